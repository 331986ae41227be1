"""Cells that are listed more than once, and how much each of their values adds.

Repeats often share an error: copies share all of it, and replicates may share an effect of their cell.
Taken as independent they would pass that error off as structure. If n errors have the correlation rho,
they tell as much as n / (1 + (n - 1) rho) independent ones, and each is weighed down to match.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tuckerbox import spill
from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.observations import first_of_each_cell
from tuckerbox.data.piecewise import places_of
from tuckerbox.likelihoods.slices import repeat_shares

PROBED_CELLS = 4000  # that rho is learned from


@dataclass(frozen=True, eq=False)
class Repeats:
    counts: Ints
    """For each listed value, how many its cell has."""
    probes: Ints
    """The places of the values that rho is learned from: those of some cells with repeats, cell by cell."""
    starts: Ints
    """Where each cell starts among the probes."""
    correlation: float = 1.0

    @classmethod
    def of(cls, index: Ints) -> Self | None:
        """None if no cell is repeated, or if what its repeats share may as well be a label's effect."""
        if (first := first_of_each_cell(index)).all() or _nested(index, first):
            return None
        counts = spill.empty(len(first), np.int32)
        _run_lengths(first, counts)
        heads = spill.computed(lambda is_first, count: is_first & (count > 1), first, counts)
        chosen = places_of(heads)[:: np.count_nonzero(heads) // PROBED_CELLS + 1]
        starts = np.cumsum(sizes := counts[chosen], dtype=np.int64) - sizes
        return cls(counts, np.repeat(chosen - starts, sizes) + np.arange(sizes.sum()), starts)

    def started(self, departures: Floats) -> Self:
        """From how far the probes' values lie from the mean.

        At first all that repeats share counts as error: a fit that had absorbed it would show no trace of it.
        """
        return self.learned(departures, np.zeros(len(departures)))

    @cached_property
    def shares(self) -> Floats:
        """Each value's weight."""
        return repeat_shares(self.counts, self.correlation)

    def only(self, places: Ints) -> Self:
        """For some of the values, with no probes: the correlation stays as it is."""
        return replace(self, counts=self.counts[places], probes=places[:0], starts=places[:0])

    def learned(self, residuals: Floats, variances: Floats) -> Self:
        """From the probes' standardised residuals, and the variance that the fit's own adds to each."""
        sums, squares, variance = np.add.reduceat([residuals, residuals**2, variances], self.starts, axis=1)
        counts = self.counts[self.probes[self.starts]]
        shared = np.sum(((sums**2 - squares) / (counts - 1) + variance) / counts)
        whole = np.sum((squares + variance) / counts)
        return replace(self, correlation=float(np.clip(shared / whole, 0, 1))) if 0 < whole < np.inf else self


def _nested(index: Ints, first: Mask) -> bool:
    """Whether most cells are told by one mode's label alone, as a class tells its school."""
    cells = (spill.totals(labels, int(labels.max()) + 1, first.__getitem__) for labels in index)
    return any(2 * (counts == 1).sum() > counts.sum() for counts in cells)


@kernel
def _run_lengths(first: Mask, out: Ints) -> None:
    start = 0
    for stop in range(1, len(first) + 1):
        if stop == len(first) or first[stop]:
            out[start:stop] = stop - start
            start = stop
