"""The rows that lack a label or a time, counted by what they lack."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import Floats, Mask


class Blanks:
    """Rows are of one kind if they lack the same. The fields have an entry for each kind, in order of rows.

    `lacks` tells for each column which rows of a piece lack it.
    """

    def __init__(self, lacks: Sequence[Callable[[slice], Mask]], values: Floats) -> None:
        self._kinds = spill.empty(len(values), np.min_scalar_type(2 << len(lacks)))
        firsts: dict[int, int] = {}
        counts: dict[int, int] = {}
        for piece in spill.pieces(len(values)):
            kinds = self._kinds[piece]
            kinds[:] = np.isnan(values[piece]).all(axis=1)
            for lack in lacks:
                kinds[:] = 2 * kinds + lack(piece)
            for kind, first, count in zip(
                *np.unique(kinds, return_index=True, return_counts=True), strict=True
            ):
                firsts.setdefault(kind, piece.start + first)
                counts[kind] = counts.get(kind, 0) + count
        self._found = np.array(sorted(firsts, key=firsts.__getitem__))
        self.firsts = np.array([firsts[kind] for kind in self._found])
        self.counts = np.array([counts[kind] for kind in self._found])
        self.lacking: list[Any] = [self._found >> bit & 1 == 1 for bit in range(len(lacks))][::-1]

    def rows(self, kinds: Mask) -> Mask:
        return spill.computed(lambda piece: np.isin(piece, self._found[kinds]), self._kinds)
