"""A calendar numbers the steps of a time mode: they are the ticks of a grid, less those that are closed.

Working days are a grid of days with two ticks in each seven closed. A time between two steps gets a
fraction, so every time has a number, and later times have higher ones.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tuckerbox.arrays import Floats, Ints, Mask, Numbers
from tuckerbox.data.grids import Grid

SLACK = 0.1  # of a tick: how early or late a time may be, and still count as on it


@dataclass(frozen=True, eq=False)
class Calendar:
    """Stored with a model, under the names that its fields and its grid's have here."""

    grid: Grid
    open: Mask = field(default_factory=lambda: np.ones(1, bool))
    """For each tick of one cycle, such as a week."""
    regular: bool = True
    """Whether the labels keep to the grid. If not, only its step counts, from the first label or the last."""
    dated: bool = True
    """False for plain numbers."""
    spelling: str | None = None
    zone: str | None = None
    utc: bool = False
    """Whether the grid takes no notice of the zone's changes of clock."""

    def __post_init__(self) -> None:
        if self.open.dtype != bool or self.open.ndim != 1 or not self.open.any():
            raise ValueError("a calendar is never open")

    def steps(self, moments: Ints) -> Floats:
        ticks = self.grid.ticks(moments)
        if len(self.open) == 1:
            return ticks
        cycles, phases = np.divmod(ticks, size := len(self.open))
        around = np.r_[self._opened[-1] - size, self._opened, self._opened[0] + size]
        return np.asarray(cycles * len(self._opened) + np.interp(phases, around, np.arange(len(around)) - 1))

    def moments(self, steps: Numbers) -> Ints:
        if len(self.open) == 1:
            return self.grid.moments(steps)
        cycles, which = np.divmod(np.asarray(steps, np.int64), len(self._opened))
        return self.grid.moments(cycles * len(self.open) + self._opened[which])

    def closed_before(self, steps: Floats) -> Floats:
        """The closed ticks that have passed since tick 0."""
        cycles, within = np.divmod(steps, count := len(self._opened))
        closed = np.r_[self._opened, self._opened[0] + len(self.open)] - np.arange(count + 1)
        return np.asarray(cycles * (len(self.open) - count) + np.interp(within, np.arange(count + 1), closed))

    def is_open(self, moments: Ints) -> Mask:
        """A tick lasts until the next: Friday afternoon belongs to Friday."""
        return self.open[np.floor(self.grid.ticks(moments) + SLACK).astype(np.int64) % len(self.open)]

    def is_step(self, moments: Ints) -> Mask:
        ticks = self.grid.ticks(moments)
        return np.asarray((np.abs(ticks - np.rint(ticks)) <= SLACK) & self.is_open(moments))

    @property
    def cycles(self) -> list[int]:
        """The steps in a day and a week, or in a year: the seasons to expect."""
        return [self.period(ticks) for ticks in self.grid.cycles] if self.dated else []

    def period(self, ticks: int) -> int:
        """The steps in a season. Whole cycles lose their closed ticks; any other number stays."""
        if ticks % len(self.open) == 0:
            return ticks // len(self.open) * len(self._opened)
        if ticks not in self.grid.cycles:
            return ticks
        phases = self._opened % ticks
        each = len(np.unique(phases))
        # Days with different hours have no common period but the week.
        return each if np.array_equal(phases, np.roll(phases, each)) else len(self._opened)

    def period_of(self, length: float) -> int:
        """The steps in a length of time, to the nearest."""
        ticks = round(length / self.grid.length)
        whole = ticks in self.grid.cycles
        return self.period(ticks) if whole else round(length / self.grid.length * self.open.mean())

    def season(self, period: int) -> int:
        """The inverse of `period`: 7 for five working days. So a spec does not depend on what is closed."""
        if period % len(self._opened) == 0:
            return period // len(self._opened) * len(self.open)
        return next((ticks for ticks in self.grid.cycles if self.period(ticks) == period), period)

    @cached_property
    def _opened(self) -> Ints:
        return np.flatnonzero(self.open)
