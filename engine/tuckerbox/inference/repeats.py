"""Cells that are listed more than once, and how much each of their values adds.

Repeats often share an error: copies share all of it, and replicates may share an effect of their cell.
Taken as independent they would pass that error off as structure. If n errors have the correlation rho,
they tell as much as n / (1 + (n - 1) rho) independent ones, and each is weighed down to match.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.observations import first_of_each_cell

MOST_CELLS = 4000  # that rho is learned from


@dataclass(frozen=True, eq=False)
class Repeats:
    counts: Ints
    """For each listed value, how many its cell has."""
    witnesses: Ints
    """The places of the values that rho is learned from: those of some cells with repeats, cell by cell."""
    starts: Ints
    """Where each cell starts among the witnesses."""
    correlation: float = 1.0

    @classmethod
    def of(cls, index: Ints, y: Floats) -> Self | None:
        """None if no cell is repeated, or if what a cell's repeats share may as well be its label's effect.

        At first all that repeats share counts as error: a fit that had absorbed it would show no trace of it.
        """
        if (first := first_of_each_cell(index)).all() or _nested(index[:, first]):
            return None
        sizes = np.diff(np.flatnonzero(first), append=len(first)).astype(np.int32)
        repeated, chosen = np.flatnonzero(sizes > 1), np.zeros(len(sizes), bool)
        chosen[repeated[:: len(repeated) // MOST_CELLS + 1]] = True
        witnesses = np.flatnonzero(np.repeat(chosen, sizes))
        repeats = cls(np.repeat(sizes, sizes), witnesses, np.flatnonzero(first[witnesses]))
        return repeats.learned(y[witnesses] - y.mean(), np.zeros(len(witnesses)))

    @cached_property
    def shares(self) -> Floats:
        """Each value's weight."""
        return np.asarray(1 / (1 + (self.counts - 1) * self.correlation))

    def only(self, places: Ints) -> Self:
        """For some of the values, with no witnesses: the correlation stays as it is."""
        return replace(self, counts=self.counts[places], witnesses=places[:0], starts=places[:0])

    def learned(self, residuals: Floats, doubts: Floats) -> Self:
        """From the witnesses' standardised residuals, and the variance that the fit's doubt adds to each."""
        sums, squares, doubt = np.add.reduceat([residuals, residuals**2, doubts], self.starts, axis=1)
        counts = self.counts[self.witnesses[self.starts]]
        shared = np.sum(((sums**2 - squares) / (counts - 1) + doubt) / counts)
        whole = np.sum((squares + doubt) / counts)
        return replace(self, correlation=float(np.clip(shared / whole, 0, 1))) if 0 < whole < np.inf else self


def _nested(cells: Ints) -> bool:
    """Whether most cells are told by one mode's label alone, as a class tells its school."""
    return any(2 * (np.bincount(labels) == 1).sum() > len(labels) for labels in cells)
