"""Series of any lengths, one after another, and sums and quantiles by series."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Floats, Ints, Mask, Numbers

Scalar = TypeVar("Scalar", bound=np.generic)

LEAST_CELLS = 12  # of a series, to tell what is usual in it


@dataclass(frozen=True, eq=False)
class Panel:
    """Distinct cells, by series and then by time. Each series has at least LEAST_CELLS."""

    series: Ints
    columns: Ints
    """Each cell's place in `times`."""
    times: Floats
    """In steps."""
    values: Floats
    adjusted: Floats
    """The values less the effect of any covariates."""
    periods: tuple[int, ...] = ()
    phases: dict[int, tuple[Ints, Ints, Ints]] = field(default_factory=dict)
    """By period, how `seasons` has grouped the cells."""

    @cached_property
    def starts(self) -> Ints:
        return starts_of(self.series, self.series[-1] + 1)

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def steps(self) -> Floats:
        return self.times[self.columns]

    @cached_property
    def places(self) -> Ints:
        """Each cell's place in its series."""
        return np.arange(len(self.series)) - self.starts[self.series]

    def by_cell(self, by_series: NDArray[Scalar]) -> NDArray[Scalar]:
        """`by_series[..., self.series]`, several times as fast."""
        return np.repeat(by_series, self.lengths, axis=-1)

    def sums(self, numbers: Floats | Mask) -> Floats:
        return np.add.reduceat(numbers, self.starts[:-1], dtype=np.float64)

    def means(self, numbers: Floats, chosen: Mask) -> Floats:
        return self.sums(np.where(chosen, numbers, 0)) / np.maximum(self.sums(chosen), 1)

    def quantiles(self, numbers: Floats, *levels: Numbers) -> Floats:
        """(levels, series), ignoring NaN. 0 for a series with nothing else."""
        return quantiles(self.starts, numbers, *levels)

    def changes(self, numbers: Floats, lags: Ints | int = 1) -> Floats:
        """Since so many cells before in the series, or NaN."""
        earlier = np.maximum(np.arange(len(numbers)) - lags, 0)
        return np.where(self.places >= lags, numbers - numbers[earlier], np.nan)


def starts_of(groups: Ints, count: int) -> Ints:
    """Of sorted groups, and the end of the last."""
    return np.searchsorted(groups, np.arange(count + 1))


def quantiles(starts: Ints, numbers: Floats, *levels: Numbers) -> Floats:
    """(levels, groups) of numbers[starts[g]:starts[g + 1]]. A level may differ by group."""
    lengths, by_group = np.diff(starts), np.array([np.broadcast_to(each, len(starts) - 1) for each in levels])
    found, sizes = np.zeros(by_group.shape), np.frexp(lengths)[1]
    numbers = np.require(numbers, np.float64, ["C", "W"])  # one signature for the kernel
    for size in np.unique(sizes[lengths > 0]):  # groups of a like length are sorted as the rows of one table
        groups = np.flatnonzero(sizes == size)
        table = np.empty((len(groups), lengths[groups].max()))
        counts = _fill_rows(starts[groups], lengths[groups], numbers, table)
        table.sort(axis=1)
        places = by_group[:, groups] * np.maximum(counts - 1, 0)
        below, above = (table[np.arange(len(groups)), end(places).astype(int)] for end in (np.floor, np.ceil))
        found[:, groups] = np.nan_to_num(below + places % 1 * (above - below))
    return found


@kernel
def _fill_rows(firsts: Ints, lengths: Ints, numbers: Floats, table: Floats) -> Ints:
    """Each row gets a run of the numbers, and then NaN. Gives how many of each row are not NaN."""
    counts = np.zeros(len(table), np.int64)
    for r in range(len(table)):
        run, count = numbers[firsts[r] : firsts[r] + lengths[r]], 0
        for n in range(len(run)):
            table[r, n] = run[n]
            count += run[n] == run[n]
        table[r, len(run) :] = np.nan
        counts[r] = count
    return counts
