"""How much noise a series can have at most, from its changes over time."""

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.observations import fibres

MOST_CELLS = 50_000
LEAST = 1e-5  # a chain's first sweep may be in float32


def roughness(index: Ints, shape: tuple[int, ...], mode: int, y: Floats) -> float:
    """Noise of variance s gives first differences along `mode` the mean square 2 s, and second ones 6 s."""
    keys = fibres(index, shape, mode)
    cells = np.flatnonzero(keys % (len(y) // MOST_CELLS + 1) == 0)
    cells = cells[np.lexsort((index[mode, cells], keys[cells]))]
    steps, same = np.diff(y[cells]), np.diff(keys[cells]) == 0
    if not len(bends := np.diff(steps)[same[1:] & same[:-1]]):
        return np.inf
    return max(float(min(np.mean(steps[same] ** 2) / 2, np.mean(bends**2) / 6)), LEAST)
