"""The cells of each label of a mode."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from tuckerbox import spill, supervision
from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Ints


class LabelCells(NamedTuple):
    """Label i has the cells order[starts[i] : starts[i + 1]], ascending."""

    starts: Ints
    order: Ints | None
    """None where the cells are in that order already."""

    @classmethod
    def of_sorted(cls, labels: Ints, size: int) -> Self:
        return cls(np.searchsorted(labels, np.arange(size + 1, dtype=labels.dtype)), None)

    @classmethod
    def of(cls, labels: Ints, counts: Ints) -> Self:
        """A counting sort. A label whose count is given as 0 is left out."""
        starts = np.r_[0, np.cumsum(counts)]
        order = spill.empty(int(starts[-1]), np.int32 if len(labels) < 2**31 else np.int64)
        free, labels = np.where(counts > 0, starts[:-1], -1), np.ascontiguousarray(labels).view()
        labels.flags.writeable = False  # as when mapped from a file, so that one compiled kernel serves
        for piece in spill.pieces(len(labels)):
            supervision.check()
            _deal(labels[piece], piece.start, free, order)
        return cls(starts, order)

    def places(self, first: int, last: int) -> Ints:
        """Of the cells of the labels from `first` to before `last`."""
        return self._between(self.starts[first], self.starts[last])

    def pieces(self, first: int, last: int) -> Iterator[Ints]:
        """The same, a piece at a time."""
        start = self.starts[first]
        for piece in spill.pieces(self.starts[last] - start):
            yield self._between(start + piece.start, start + piece.stop)

    def _between(self, start: int, stop: int) -> Ints:
        return np.arange(start, stop) if self.order is None else self.order[start:stop]


def whole_labels(counts: Ints) -> Iterator[slice]:
    """Runs of labels that have at most a piece of cells together. A label with more is a run by itself."""
    starts, first = np.r_[0, np.cumsum(counts)], 0
    while first < len(counts):
        last = max(int(np.searchsorted(starts, starts[first] + spill.PIECE, "right")) - 1, first + 1)
        yield slice(first, last)
        first = last


@kernel
def _deal(labels: Ints, first: int, free: Ints, order: Ints) -> None:
    """`free` has each label's next place in the order."""
    for n, label in enumerate(labels):
        if free[label] >= 0:
            order[free[label]] = first + n
            free[label] += 1
