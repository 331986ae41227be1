"""A tensor as a list of cells: what every reader yields and every fit takes."""

import math
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.modes import Label, Mode

Absent: TypeAlias = Literal["missing", "zero", "implicit"]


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

    @classmethod
    def from_cells(
        cls, modes: tuple[Mode, ...], index: Ints, values: Floats, absent: Absent = "missing"
    ) -> Self:
        """Put cells in canonical order. A NaN value marks a missing cell."""
        index = np.asarray(index, np.int32)
        values = np.asarray(values, np.float64)
        order = np.lexsort((values, *index[::-1]))
        index, values = index[:, order], values[order]
        missing = np.isnan(values)
        gaps = missing & first_of_each_cell(index) & (absent != "missing")
        return cls(
            modes, index.compress(~missing, axis=1), values[~missing], absent, index.compress(gaps, axis=1)
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(mode) for mode in self.modes)

    @property
    def size(self) -> int:
        """The number of cells of the whole tensor, which may pass 2**63."""
        return math.prod(self.shape)

    def cell(self, number: int) -> dict[str, Label]:
        """The labels of the listed cell at this place."""
        return {mode.name: mode.labels_at(self.index[m, [number]])[0] for m, mode in enumerate(self.modes)}


def first_of_each_cell(index: Ints) -> Ints:
    """For cells in canonical order, a mask that is False at each repeat."""
    first = np.ones(index.shape[1], bool)
    first[1:] = (index[:, 1:] != index[:, :-1]).any(axis=0)
    return first
