"""The rows of a log, each with the time at which it happened."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.external_sort import batches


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
        return self.only(slice(cut)).followed_by(later.ordered())

    def ordered(self) -> Self:
        """`in_order` for any number of events, none of whose values is NaN."""
        found, start = type(self)(*(spill.empty(array.shape, array.dtype) for array in self._arrays)), 0
        for times, *index, values in batches([self.times, *self.index], self.values):
            batch = self.in_order(np.array(index), values, times)
            for out, array in zip(found._arrays, batch._arrays, strict=True):
                out[..., start : start + len(times)] = array
            start += len(times)
        return found

    def followed_by(self, more: Self) -> Self:
        return type(self)(*map(spill.concatenated, self._arrays, more._arrays))

    def only(self, chosen: Mask | Ints | slice) -> Self:
        if isinstance(chosen, np.ndarray) and chosen.dtype == bool:
            return type(self)(*(spill.compress(chosen, array) for array in self._arrays))
        return type(self)(self.index[:, chosen], self.values[chosen], self.times[chosen])

    def firsts(self, pair: list[int]) -> Mask:
        """Each user's first event with each item."""
        first, numbers = spill.zeros(len(self.times), bool), spill.empty(len(self.times), np.int64)
        for piece in spill.pieces(len(numbers)):
            numbers[piece] = np.arange(piece.start, piece.stop)
        for users, items, places in batches([self.index[mode] for mode in pair], numbers):
            first[places[np.unique(_keys(users, items), return_index=True)[1]]] = True
        return first

    def keys(self, pair: list[int]) -> Ints:
        """A number for each event's user and item."""
        return _keys(self.index[pair[0]], self.index[pair[1]])

    @property
    def _arrays(self) -> tuple[Ints, Floats, Floats]:
        return self.index, self.values, self.times


def _keys(users: Ints, items: Ints) -> Ints:
    return np.asarray(users.astype(np.int64) << 32 | items)
