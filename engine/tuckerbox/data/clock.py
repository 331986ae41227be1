"""A wall clock: its offset from UTC, and the instants at which that changes. All in microseconds."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from tuckerbox.arrays import Ints
from tuckerbox.data.durations import DAY, SECOND
from tuckerbox.errors import InvalidInput

EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
FIRST, LAST = ((moment - EPOCH) // MICROSECOND for moment in (datetime.min, datetime.max))


def checked_zone(name: str, field: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError) as error:
        raise InvalidInput(f"{field}: {name!r} is not a zone such as Europe/Oslo") from error


@dataclass(frozen=True, eq=False)
class Clock:
    changes: Ints
    offsets: Ints
    """Before the first change, and after each."""

    @classmethod
    def of_zone(cls, name: str, near: Ints) -> Self:
        """Right within a day of these moments. The name is Arrow's, so it may also be an offset."""
        zone = pa.scalar(0, pa.timestamp("s", name)).as_py().tzinfo
        days = np.unique(np.unique(near // DAY)[:, None] + np.arange(-2, 4)) * DAY
        offsets = np.array([_offset(zone, day) for day in days.tolist()] or [0])
        changed = np.flatnonzero(np.diff(offsets))
        changes = [_change(zone, int(days[place]), int(days[place + 1])) for place in changed]
        return cls(np.array(changes, np.int64), offsets[np.append(0, changed + 1)])

    @classmethod
    def shown_by(cls, instants: Ints, offsets: Ints) -> Self:
        """From times written with their offsets. The last offset holds from then on."""
        changed = np.flatnonzero(np.diff(offsets))
        gaps, shifts = np.diff(instants)[changed], np.abs(np.diff(offsets)[changed])
        changes = instants[changed + 1] - (gaps > shifts) * (gaps // 2)
        return cls(changes, np.append(offsets[:1] if len(offsets) else 0, offsets[changed + 1]))

    def offset(self, instants: Ints) -> Ints:
        return self.offsets[np.searchsorted(self.changes, instants, "right")]

    def steady(self, instants: Ints) -> Ints:
        """The wall time, except that an hour which is repeated passes once, at half speed. So it rises."""
        walls, shifts = instants + self.offset(instants), -np.diff(self.offsets)
        if not len(back := np.flatnonzero(shifts > 0)):
            return np.asarray(walls)
        starts = self.changes[back] - shifts[back]
        latest = np.maximum(np.searchsorted(starts, instants, "right") - 1, 0)
        start, change = starts[latest], back[latest]
        within = (start <= instants) & (instants < start + 2 * shifts[change])
        return np.where(within, start + self.offsets[change] + (instants - start) // 2, walls)

    def instants(self, walls: Ints) -> tuple[Ints, Ints]:
        """The first and the last at which the clock shows each time. One that it skips is moved on."""
        early, late = walls - self.offset(walls - DAY), walls - self.offset(walls + DAY)
        shown_early, shown_late = (at + self.offset(at) == walls for at in (early, late))
        return np.where(shown_late & ~shown_early, late, early), np.where(shown_late, late, early)


def _offset(zone: tzinfo, instant: int) -> int:
    utc = EPOCH.replace(tzinfo=UTC) + min(max(instant, FIRST + 2 * DAY), LAST - 2 * DAY) * MICROSECOND
    return (utc.astimezone(zone).utcoffset() or timedelta()) // MICROSECOND


def _change(zone: tzinfo, low: int, high: int) -> int:
    """By bisection, since `zoneinfo` does not list its changes."""
    before = _offset(zone, low)
    while high - low > SECOND:
        middle = (low + high) // (2 * SECOND) * SECOND
        low, high = (middle, high) if _offset(zone, middle) == before else (low, middle)
    return high
