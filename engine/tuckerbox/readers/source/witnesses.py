"""A bounded choice of rows, for the checks that compare a table's modes."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import Ints
from tuckerbox.data.modes import Mode
from tuckerbox.readers.table.column_kinds import SAMPLE_ROWS

SAMPLE_PIECES = 4


def witnesses(modes: Sequence[Mode], index: Ints) -> Ints:
    """The first rows and a sample, with every label. Two modes pair off in these only if they do in all."""
    count, most = index.shape[1], max(SAMPLE_PIECES * spill.PIECE, 2 * max(map(len, modes)))
    if count <= most + SAMPLE_ROWS:
        return index
    drawn = np.sort(np.random.default_rng(0).integers(SAMPLE_ROWS, count, most))
    chosen = index.take(np.r_[:SAMPLE_ROWS, drawn], axis=1)
    for number, mode in enumerate(modes):
        rows = _with_other_labels(index[number], chosen[number], len(mode))
        chosen = np.hstack([chosen, index.take(rows, axis=1)])
    for one, other in combinations(range(len(modes)), 2):
        if len(modes[one]) == len(modes[other]):
            partners = np.zeros(len(modes[one]), np.int32)
            partners[chosen[one]] = chosen[other]
            chosen = np.hstack([chosen, index[:, [*_first_unpaired(index[one], index[other], partners)]]])
    return np.asarray(chosen)


def _with_other_labels(positions: Ints, known: Ints, size: int) -> Ints:
    row_of = np.full(size, -1)
    for piece in spill.pieces(len(positions)):
        row_of[positions[piece]] = np.arange(piece.start, piece.stop)
    row_of[known] = -1
    return np.asarray(row_of[row_of >= 0])


def _first_unpaired(keys: Ints, positions: Ints, partners: Ints) -> Iterator[int]:
    for piece in spill.pieces(len(keys)):
        if (unpaired := partners[keys[piece]] != positions[piece]).any():
            yield piece.start + int(unpaired.argmax())
            return
