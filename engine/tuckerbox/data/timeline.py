"""A mode's labels as times, counted in the steps of its calendar from its first label."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask
from tuckerbox.data import durations, spellings
from tuckerbox.data.calendar import SLACK, Calendar
from tuckerbox.data.clock import LAST, checked_zone
from tuckerbox.data.durations import DAY, HOUR, SECOND, UNITS, Duration
from tuckerbox.data.find_calendar import find_calendar, misfit, usual_step
from tuckerbox.data.grids import Even
from tuckerbox.data.labels import is_text, label_values, meaning
from tuckerbox.data.modes import Mode
from tuckerbox.data.stamps import DateLabels, Stamps
from tuckerbox.errors import InvalidInput
from tuckerbox.spec import LONGEST_SEASON, Time

FARTHEST = 1e12  # steps; beyond it a season's phase would be lost to rounding

_FOUND: WeakKeyDictionary[Mode, dict[object, tuple[Calendar, Floats]]] = WeakKeyDictionary()
"""Every trial of a search asks again."""
_READ: WeakKeyDictionary[Mode, dict[object, DateLabels]] = WeakKeyDictionary()
"""Text is read one label at a time."""


@dataclass(frozen=True, eq=False)
class TimeAxis:
    mode: int
    calendar: Calendar
    times: Floats
    seasons: list[int]
    """In steps."""
    closed: Floats
    """The closed ticks since the first time. Seasons skip them, but a level goes on moving overnight."""


@dataclass(frozen=True, eq=False)
class Timeline(ABC):
    mode: Mode
    calendar: Calendar

    @staticmethod
    def of(mode: Mode, time: Time | None = None) -> "Timeline":
        """On the calendar that the labels show, as far as the spec leaves it open."""
        asked, found = (time.timezone, time.step) if time else (None, None), _FOUND.setdefault(mode, {})
        if asked not in found:
            seen = mode if mode.unseen is None else Mode(mode.name, mode.labels.filter(mode.seen))
            line = _date_line(seen, *asked) or _number_line(seen, *asked)
            line = _checked(line if seen is mode else Timeline.on(mode, line.calendar), asked[1])
            found[asked] = line.calendar, line.times
        line = Timeline.on(mode, found[asked][0])
        vars(line)["times"] = found[asked][1]
        return line

    @staticmethod
    def on(mode: Mode, calendar: Calendar) -> "Timeline":
        return DateLine(mode, calendar) if calendar.dated else NumberLine(mode, calendar)

    @cached_property
    def times(self) -> Floats:
        return self._label_times()

    @property
    def closed(self) -> Floats:
        closed = self.calendar.closed_before(self.times + self._start)
        return np.asarray(closed - closed[0])

    @cached_property
    def _start(self) -> float:
        return 0.0

    @property
    def in_order(self) -> bool:
        """Whether each label is a time on this calendar, and later than the one before."""
        return bool((np.diff(self.times, prepend=-np.inf) > 0).all())

    def times_of(self, labels: Sequence[object]) -> Floats:
        """NaN for a label that is no time, or is one of a kind never seen, as a Sunday among working days."""
        times = self._asked_times([self.mode.with_date_read(label) for label in labels])
        return np.where(np.abs(times) < FARTHEST, times, np.nan)

    def ends_of(self, label: object) -> tuple[float, float]:
        """When it starts and ends, closed or not: a date without a time of day lasts all day. Else NaN."""
        starts, ends = self._spans(pa.array([str(self.mode.with_date_read(label))]))
        start = starts[0] if (known := self.mode.position(label)) == UNKNOWN else self.times[known]
        return start, start if ":" in str(label) else np.fmax(start, ends[0] - 1e-6)

    def labels_after(self, count: int) -> pa.Array:
        """The next labels, of the type and in the spelling of the last that the cells brought."""
        if self.mode.unseen is not None:
            labels = self.mode.labels[: np.flatnonzero(self.mode.seen)[-1] + 1]
            return Timeline.on(Mode(self.mode.name, labels), self.calendar).labels_after(count)
        try:
            return self._labels_after(count)
        except (OverflowError, ValueError) as error:
            last = self.mode.labels[-1].as_py()
            raise InvalidInput(f"steps: {count} steps after {last!r} pass the last time there is") from error

    def keys_by_step(self, keys: Mode, least: int, most: int, spare: int) -> Ints:
        """Which key each step has, or UNKNOWN: up to the last key within these bounds, and `spare` more."""
        starts, ends = self._spans(keys.labels)
        order, slack = np.argsort(starts), SLACK if self.calendar.regular else 0.5
        starts, ends = starts[order] - slack, np.maximum(ends - slack, starts + slack)[order]
        steps = np.arange(int(np.clip(np.nanmax(ends, initial=0) + 1, least, most)) + spare)
        latest = np.searchsorted(starts, steps, "right") - 1
        return np.where((latest >= 0) & (steps < ends[latest]), order[latest], UNKNOWN)

    def is_spanned(self, keys: Mode) -> bool:
        """Whether a label falls within some key, as an hour does within a date."""
        starts, ends = np.searchsorted(self.times, self._spans(keys.labels))
        return bool((starts < ends).any())

    def _spans(self, keys: pa.Array) -> tuple[Floats, Floats]:
        """When each key starts and ends. NaN if it is no time."""
        return (times := self._asked_times(keys.to_pylist())), times

    def periods(self, seasons: Sequence[int | str] | None) -> list[int]:
        """A spec's seasons, in steps."""
        periods = (self._named(s) if isinstance(s, str) else self.calendar.period(s) for s in seasons or ())
        return sorted({period for period in periods if period > 1})

    def _named(self, season: str) -> int:
        if not self.calendar.dated:
            raise InvalidInput(
                f"spec.time.seasons: the labels of {self.mode.name!r} are plain numbers, so {season!r} has "
                "no length; give it as a number of steps"
            )
        if not 2 <= (period := self.calendar.period_of(UNITS[season])) <= LONGEST_SEASON:
            raise InvalidInput(
                f"spec.time.seasons: a season takes 2 to {LONGEST_SEASON:,} steps, and {self.mode.name!r} "
                f"has {period:,} in a {season}; leave it out"
            )
        return period

    @abstractmethod
    def on_steps(self) -> Mask:
        """Which labels are steps of the calendar."""

    @abstractmethod
    def _label_times(self) -> Floats: ...

    @abstractmethod
    def _asked_times(self, labels: list[object]) -> Floats: ...

    @abstractmethod
    def _labels_after(self, count: int) -> pa.Array: ...


class NumberLine(Timeline):
    def on_steps(self) -> Mask:
        return np.asarray(np.abs(self.times - np.rint(self.times)) <= SLACK)

    def _label_times(self) -> Floats:
        labels = self.mode.labels
        if pa.types.is_integer(labels.type) or pa.types.is_floating(labels.type):
            numbers = labels.to_numpy().astype(float)
            if np.abs(numbers).max() < 2**53:  # so they are exact
                return np.asarray((numbers - numbers[0]) / self.calendar.grid.length)
        return self._asked_times(labels.to_pylist())

    def _asked_times(self, labels: list[object]) -> Floats:
        first = _number(self.mode.labels[0].as_py())  # taken off in Python, whose integers stay exact
        offsets = np.array([_number(label) - first for label in labels], float)
        return np.asarray(offsets / self.calendar.grid.length)

    def _labels_after(self, count: int) -> pa.Array:
        labels, step = self.mode.labels, float(self.calendar.grid.length)
        last, ahead = _number(like := labels[-1].as_py()), range(1, count + 1)
        exact = isinstance(last, int) and step.is_integer()
        numbers = [last + n * int(step) if exact else float(f"{last + n * step:.15g}") for n in ahead]
        if is_text(labels):
            return pa.array([str(n).zfill(len(like) * like.startswith("0")) for n in numbers], labels.type)
        whole = pa.types.is_integer(labels.type)
        return pa.array(numbers).cast(
            pa.int64() if whole and exact else pa.float64() if whole else labels.type
        )


class DateLine(Timeline):
    def on_steps(self) -> Mask:
        return self.calendar.is_step(self._moments(self._labels.stamps)[0])

    @cached_property
    def _labels(self) -> DateLabels:
        return _date_labels(self.mode, self.calendar.zone, self.calendar.spelling)

    @cached_property
    def _start(self) -> float:
        first = self.calendar.steps(
            self._moments(Stamps.of(self.mode.labels[:1], self.calendar.spelling))[1]
        )[0]
        return float(np.rint(first) if self.calendar.regular else first)

    def _moments(self, stamps: Stamps) -> tuple[Ints, Ints]:
        """On the grid's clock: as it shows them, and as they are ordered."""
        clock = self._labels.clock(stamps.moments)
        if self.calendar.utc:
            return (instants := stamps.instants(clock)), instants
        return stamps.walls(clock), stamps.steady(clock)

    def _label_times(self) -> Floats:
        return self._stamp_times(self._labels.stamps)

    def _stamp_times(self, stamps: Stamps) -> Floats:
        return np.where(stamps.valid, self.calendar.steps(self._moments(stamps)[1]) - self._start, np.nan)

    def _asked_times(self, labels: list[object]) -> Floats:
        stamps = Stamps.of(labels, self.calendar.spelling)
        shown, steady = map(self.calendar.grid.meant, self._moments(stamps))
        known = stamps.valid & self.calendar.is_open(shown)
        return np.where(known, self.calendar.steps(steady) - self._start, np.nan)

    def _spans(self, keys: pa.Array) -> tuple[Floats, Floats]:
        """Dates last all day."""
        stamps = Stamps.of(keys, self.calendar.spelling)
        whole_days = not (stamps.walls(self._labels.clock(stamps.moments)) % DAY).any()
        later = replace(stamps, moments=stamps.moments + DAY * whole_days)
        return self._stamp_times(stamps), self._stamp_times(later)

    def _labels_after(self, count: int) -> pa.Array:
        calendar, labels = self.calendar, self._labels
        last = Stamps.of(self.mode.labels[-1:], calendar.spelling)
        clock, (shown, _) = labels.clock(last.moments), self._moments(last)
        instant, length = int(last.instants(clock)[0]), calendar.grid.length
        # If the clocks are about to go back, steps that have passed come again.
        now, later = clock.offset(np.array([instant, instant + DAY])).tolist()
        back = 0 if calendar.utc else max(now - later, 0)
        step = calendar.steps(shown)[0]
        first = (math.floor(step) if calendar.regular else step) + 1 - math.ceil(back / length)
        after, size = instant + SLACK * length, count + 1
        while True:  # a change of clocks may take some steps away
            if instant + count * length / calendar.open.mean() > LAST:
                raise OverflowError
            firsts, repeats = self._instants(calendar.moments(first + np.arange(size)))
            if len(np.unique(firsts[firsts > after])) >= count:
                break
            size *= 2
        instants = np.union1d(firsts, repeats if last.zoned[0] else firsts)
        if (instants := instants[instants > after][:count])[-1] > LAST:
            raise OverflowError
        return labels.written(instants)

    def _instants(self, moments: Ints) -> tuple[Ints, Ints]:
        """Of the grid's moments, and of those that come a second time when the clocks go back."""
        if self.calendar.utc:
            return moments, moments[:0]
        first, last = self._labels.clock(moments).instants(moments)
        return first, last[last - first >= self.calendar.grid.length]


def is_dated(mode: Mode) -> bool:
    kind = label_values(mode.labels).type
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def _date_labels(mode: Mode, zone: str | None, spelling: str | None) -> DateLabels:
    return _READ.setdefault(mode, {}).setdefault((zone, spelling), DateLabels(mode.labels, zone, spelling))


def _date_line(mode: Mode, zone: str | None, step: str | float | None) -> Timeline | None:
    zone = checked_zone(zone, "spec.time.timezone").key if zone else getattr(mode.labels.type, "tz", None)
    spelling = spellings.spelling_of(mode.labels, spellings.WORDS + spellings.DIGITS)
    labels = _date_labels(mode, zone, spelling)
    # A step that is a number says that labels such as 202401 are numbers too.
    if not labels.stamps.valid.all() or (spelling in spellings.DIGITS and isinstance(step, int | float)):
        return None
    step = step or (spellings.unit_of(spelling) if spelling and len(mode) == 1 else None)
    duration = Duration.parse(step) if isinstance(step, str) else None
    if step and not duration:
        raise InvalidInput(f"spec.time.step: {step!r} is not {durations.FORM}")
    clock = labels.clock(labels.stamps.moments)
    walls, instants = np.unique(labels.stamps.walls(clock)), np.unique(labels.stamps.instants(clock))
    line = DateLine(mode, replace(find_calendar(walls, duration), spelling=spelling, zone=zone))
    too_fine = line.calendar.grid.length < SECOND  # for any season that a wall clock could show
    if not labels.stamps.zoned.any() or not (len(clock.changes) or too_fine):
        return line
    # A logger may keep to UTC whatever zone its times are given in. Hours and less keep to both clocks.
    utc = replace(find_calendar(instants, duration), spelling=spelling, zone=zone, utc=True)
    closer = utc.grid.length > HOUR and misfit(utc, instants) < misfit(line.calendar, walls)
    return DateLine(mode, utc) if closer or too_fine or not line.in_order else line


def _number_line(mode: Mode, zone: str | None, step: str | float | None) -> Timeline:
    line = NumberLine(mode, Calendar(Even(0, 1.0), regular=False, dated=False))
    if np.isnan(line.times).any():
        raise InvalidInput(
            f"spec.time.mode: the labels of {mode.name!r}, such as {mode.labels[0].as_py()!r}, are "
            "not all numbers, dates or timestamps; upload them as such (dates as 2024-01-31)"
        )
    if zone or isinstance(step, str):
        raise InvalidInput(
            f"spec.time.{'timezone' if zone else 'step'}: {zone or step!r} is for dates, and the labels of "
            f"{mode.name!r} are plain numbers; upload Unix times with `date_format=unix` and a `bucket`"
        )
    step = step or (usual_step(np.diff(line.times)) if len(mode) > 1 and line.in_order else 1.0)
    return NumberLine(mode, replace(line.calendar, grid=Even(0, step)))


def _checked(line: Timeline, step: str | float | None) -> Timeline:
    name, labels = line.mode.name, line.mode.labels
    if line.mode.unseen is not None and np.isnan(line.times).any():
        key = labels[int(np.isnan(line.times).argmax())].as_py()
        raise InvalidInput(f"features.{name}: the key {key!r} is no time, and {name!r} is the time mode")
    if not line.in_order:
        place = int((np.diff(line.times) <= 0).argmax())
        one, other = labels[place].as_py(), labels[place + 1].as_py()
        if line.times[place] > line.times[place + 1]:
            raise InvalidInput(
                f"spec.time.mode: {name!r} has {one!r} before {other!r}; upload the file again, with all "
                "its times spelled alike"
            )
        raise InvalidInput(f"spec.time.mode: two labels of {name!r} are the time {one!r}; spell them alike")
    if (
        step
        and not (np.diff(np.r_[line.times[-1], line.times_of(line.labels_after(3).to_pylist())]) > 0).all()
    ):
        raise InvalidInput(
            f"spec.time.step: {step!r} is finer than labels such as {labels[-1].as_py()!r} can tell apart"
        )
    return line


def _number(label: object) -> Any:
    """NaN if it is none."""
    key = meaning(label)
    if isinstance(key, str) and key.isascii() and key.isdigit() and len(key) < 20:
        return int(key)  # "07"
    return key if isinstance(key, int | float) and abs(key) < 1e300 else math.nan
