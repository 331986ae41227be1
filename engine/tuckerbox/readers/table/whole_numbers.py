"""Whether a column's whole numbers are ids or measurements, by how they are spread over its rows."""

from dataclasses import dataclass

import numpy as np

from tuckerbox.arrays import Floats, Ints

FEW_CODES = 12


@dataclass(frozen=True)
class Histogram:
    numbers: Floats
    """Distinct and ascending."""
    counts: Ints

    @property
    def may_be_codes(self) -> bool:
        """Each comes again and again, as the ids of series that take turns do."""
        if len(self.numbers) < 2 or self.numbers[0] < 0 or np.median(self.counts) < 2:
            return False
        if self.heaped and self._smooth and not self.ranked:
            return False
        return (len(self.numbers) <= FEW_CODES or self._level or self.numbered) and not self.tallies

    @property
    def tallies(self) -> bool:
        """Mostly none or a few, as faults a day are, or a flag that is seldom set."""
        return bool(self.numbers[0] == 0) and self._thins_out

    @property
    def numbered(self) -> bool:
        """As things are: from 1 with few gaps, or in even steps where each has one row."""
        from_one = 0 <= self.numbers[0] <= 1 and self.numbers[-1] < 2 * len(self.numbers)
        return bool(from_one or (self.counts.max() == 1 and not np.diff(self.numbers, 2).any()))

    @property
    def ranked(self) -> bool:
        """The lowest are the commonest, as ids are that were given out by popularity or on first sight."""
        return bool(np.argmax([quarter.sum() for quarter in np.array_split(self.counts, 4)]) == 0)

    @property
    def scattered(self) -> bool:
        return len(self.numbers) >= FEW_CODES and bool(2 * len(self.numbers) > self.counts.sum())

    @property
    def heaped(self) -> bool:
        """Measurements have a bulk and a tail, whereas an id's size says nothing of how often it comes."""
        if len(self.numbers) <= FEW_CODES or self._level:
            return False
        shares = np.cumsum(self.counts) / self.counts.sum()
        lower, upper = self.numbers[np.searchsorted(shares, [0.25, 0.75])]
        return self._thins_out or (not self.numbered and bool(3 * (upper - lower) < np.ptp(self.numbers)))

    @property
    def _smooth(self) -> bool:
        """Neighbours come about as often as each other, unlike ids that are popular at random."""
        return bool(np.diff(self.counts).var() < self.counts.var())

    @property
    def _level(self) -> bool:
        """None is rare beside the others."""
        return bool(self.counts.min() > max(1, self.counts.mean() / 4))

    @property
    def _thins_out(self) -> bool:
        """The highest quarter come half as often as the rest. In logs, so that one hit does not decide."""
        rest, highest = np.split(np.log2(self.counts), [len(self.counts) * 3 // 4])
        return bool(len(rest) and highest.mean() < rest.mean() - 1)
