"""A tensor as a list of cells: what every reader yields and every fit takes."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.cell_rules import Absent, Duplicates
from tuckerbox.data.modes import Label, Mode
from tuckerbox.data.sorting import sort_cells


@dataclass(frozen=True, eq=False)
class Observations:
    """Cells in one canonical order (by index, then value), so that row order never changes a fit.

    index:  (order, n) int32 positions in `modes`. A cell may repeat.
    values: (n,) finite float64.
    gaps:   (order, g) distinct cells, none of them in `index`, that are missing although `absent` is
            "zero" or "implicit". Empty when `absent` is "missing".
    """

    modes: tuple[Mode, ...]
    index: Ints
    values: Floats
    absent: Absent
    gaps: Ints
    duplicates: Duplicates = "keep"
    """The rule that repeats were settled by, which updates go on following."""

    @classmethod
    def from_cells(
        cls,
        modes: tuple[Mode, ...],
        index: Ints,
        values: Floats,
        absent: Absent = "missing",
        *,
        reuse_index: bool = False,
    ) -> Self:
        """Put cells in canonical order. A NaN value marks a missing cell.

        Arrays that are in order already are shared, not copied. `reuse_index` lets `index` be overwritten.
        """
        index = np.ascontiguousarray(index, np.int32)
        values = np.ascontiguousarray(values, np.float64)
        shape = [len(mode) for mode in modes]
        index, values = sort_cells(index, values, shape, by_value=True, reuse_index=reuse_index)
        missing = np.isnan(values)
        gaps = np.empty((len(modes), 0), np.int32)
        if missing.any():
            if absent != "missing":
                gaps = index.compress(missing & first_of_each_cell(index), axis=1)
            index, values = index.compress(~missing, axis=1), values[~missing]
        return cls(modes, index, values, absent, gaps)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(mode) for mode in self.modes)

    @property
    def size(self) -> int:
        """The number of cells of the whole tensor, which may pass 2**63."""
        return math.prod(self.shape)

    def only(self, chosen: Mask) -> Self:
        """With these listed cells alone."""
        return replace(self, index=self.index.compress(chosen, axis=1), values=self.values[chosen])

    def without(self, dropped: Mask) -> Self:
        """As if these values were missing."""
        if not dropped.any():
            return self
        gaps = self.gaps
        if self.absent != "missing":
            first = first_of_each_cell(self.index)
            first[first] = np.logical_and.reduceat(dropped, np.flatnonzero(first))
            gaps = np.hstack([gaps, self.index[:, first]])
        return replace(self.only(~dropped), gaps=gaps)

    def cell(self, number: int) -> dict[str, Label]:
        """The labels of the listed cell at this place."""
        return {mode.name: mode.labels_at(self.index[m, [number]])[0] for m, mode in enumerate(self.modes)}


def first_of_each_cell(index: Ints) -> Ints:
    """For cells in canonical order, a mask that is False at each repeat."""
    first = np.zeros(index.shape[1], bool)
    first[:1] = True
    for positions in index:
        first[1:] |= positions[1:] != positions[:-1]
    return first
