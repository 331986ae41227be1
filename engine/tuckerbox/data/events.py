"""The rows of a log, each with the time at which it happened."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tuckerbox.arrays import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Events:
    """Oldest first, and those of one time by index and value, so that row order never changes a fit.

    index:  (order, n) int32, each event's cell.
    values: (n,) finite float64, as they were before repeats were settled.
    times:  (n,) finite float64, in seconds since 1970 UTC.
    """

    index: Ints
    values: Floats
    times: Floats

    @classmethod
    def in_order(cls, index: Ints, values: Floats, times: Floats) -> Self:
        """The arrays are copied. A row whose value is NaN is no event."""
        order = np.argsort(times)
        as_next = np.append(np.diff(times[order]) == 0, False)
        places = np.flatnonzero(as_next | np.roll(as_next, 1))
        tied = order[places]
        order[places] = tied[np.lexsort((values[tied], *index[::-1, tied], times[tied]))]
        order = order[~np.isnan(values[order])]
        return cls(index.take(order, axis=1).astype(np.int32, copy=False), values[order], times[order])

    def joined(self, more: Self, in_order: bool) -> Self:
        """If these are `in_order` still, those from before all the others stay as they are."""
        cut = np.searchsorted(self.times, more.times.min(initial=np.inf)) if in_order else 0
        later = self.only(slice(cut, None)).followed_by(more)
        return self.only(slice(cut)).followed_by(self.in_order(later.index, later.values, later.times))

    def followed_by(self, more: Self) -> Self:
        index = np.hstack([self.index, more.index])
        return type(self)(index, np.append(self.values, more.values), np.append(self.times, more.times))

    def only(self, chosen: Mask | Ints | slice) -> Self:
        return type(self)(self.index[:, chosen], self.values[chosen], self.times[chosen])

    def firsts(self, pair: list[int]) -> Mask:
        """Each user's first event with each item."""
        first = np.zeros(len(self.times), bool)
        first[np.unique(self.keys(pair), return_index=True)[1]] = True
        return first

    def keys(self, pair: list[int]) -> Ints:
        """A number for each event's user and item."""
        return np.asarray(self.index[pair[0]].astype(np.int64) << 32 | self.index[pair[1]])
