"""Ticks in time, numbered by the integers: evenly spaced, or on certain days of the month."""

from dataclasses import dataclass, replace

import numpy as np

from tuckerbox.arrays import Floats, Ints, Numbers
from tuckerbox.data.durations import DAY, MONTH, WEEK, YEAR

EVERY_DAY = "1111111"


@dataclass(frozen=True)
class Even:
    origin: int
    length: float

    def __post_init__(self) -> None:
        if not self.length > 0:
            raise ValueError("a step has no length")

    @property
    def cycles(self) -> list[int]:
        """The ticks in a day and in a week, as far as there are several and they come out even."""
        return [
            int(span // self.length) for span in (DAY, WEEK) if span % self.length == 0 < span - self.length
        ]

    def moments(self, ticks: Numbers) -> Ints:
        return np.asarray(self.origin + np.rint(np.multiply(ticks, self.length)).astype(np.int64))

    def ticks(self, moments: Ints) -> Floats:
        return np.asarray((moments - self.origin) / self.length)

    def meant(self, moments: Ints) -> Ints:
        return moments


@dataclass(frozen=True)
class MonthDay:
    """Start on `day`, or on the last of a shorter month. Roll to one of `weekdays`, and count on in those."""

    day: int
    weekdays: str = EVERY_DAY
    """From Monday."""
    backward: bool = False
    further: int = 0

    @property
    def plain(self) -> bool:
        return self.weekdays == EVERY_DAY and not self.further

    def days(self, months: Ints) -> Ints:
        """Both are counted from January 1970."""
        first, following = ((months + n).astype("datetime64[M]").astype("datetime64[D]") for n in (0, 1))
        start = np.minimum(first + self.day, following) - 1
        days = np.busday_offset(
            start, self.further, "backward" if self.backward else "forward", self.weekdays
        )
        return np.asarray(days.astype(np.int64))


@dataclass(frozen=True)
class Monthly:
    first: int
    """The month of tick 0."""
    stride: int
    """3 for quarters. It is 1 if there are several days."""
    days: tuple[MonthDay, ...]
    time: int
    """Of day."""

    def __post_init__(self) -> None:
        if self.stride < 1 or not self.days:
            raise ValueError("a step has no length")

    @property
    def length(self) -> float:
        """On average."""
        return self.stride * MONTH / len(self.days)

    @property
    def cycles(self) -> list[int]:
        """The ticks in a year, if there are several and they come out even."""
        return [round(YEAR / self.length)] if 12 % self.stride == 0 and self.length < YEAR else []

    def moments(self, ticks: Numbers) -> Ints:
        strides, which = np.divmod(np.asarray(ticks, np.int64), len(self.days))
        distinct, places = np.unique(strides, return_inverse=True)
        days = np.sort([day.days(self.first + distinct * self.stride) for day in self.days], axis=0)
        return np.asarray(days[which, places] * DAY + self.time)

    def ticks(self, moments: Ints) -> Floats:
        months = np.unique(months_of(moments) - self.first)
        months = np.unique(months[:, None] + np.arange(-2, 3))  # a day may roll into another month
        around = (months[:, None] * len(self.days) + np.arange(len(self.days))).ravel()
        return np.asarray(np.interp(moments, replace(self, stride=1).moments(around), around) / self.stride)

    def meant(self, moments: Ints) -> Ints:
        """Where one date stands for its month, so does any other of that month."""
        if len(self.days) > 1 or not self.days[0].plain:
            return moments
        return np.asarray(self.days[0].days(months_of(moments)) * DAY + self.time)


Grid = Even | Monthly


def months_of(moments: Ints) -> Ints:
    return moments.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)
