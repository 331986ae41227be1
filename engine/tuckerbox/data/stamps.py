"""Labels that are dates or timestamps, as microseconds since 1970, and back in a mode's own spelling."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from tuckerbox.arrays import Ints, Mask
from tuckerbox.data import spellings
from tuckerbox.data.clock import EPOCH, MICROSECOND, Clock
from tuckerbox.data.labels import is_text, meaning
from tuckerbox.data.unix_times import in_seconds
from tuckerbox.errors import InvalidInput

_MONTH = re.compile(r"[0-9]{4}-[0-9]{2}")
_OFFSET = re.compile(r"(?<=.{11})(Z|[+-][0-9:]+)$")


@dataclass(frozen=True, eq=False)
class Stamps:
    moments: Ints
    """Instants where `zoned`, and else times on the wall."""
    zoned: Mask
    valid: Mask
    """False for labels that are no dates."""

    @classmethod
    def of(cls, labels: pa.Array | Sequence[object], spelling: str | None = None) -> Self:
        if isinstance(labels, pa.Array):
            if pa.types.is_timestamp(labels.type) or pa.types.is_date(labels.type):
                zone, every = getattr(labels.type, "tz", None), np.ones(len(labels), bool)
                moments = labels.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
                return cls(moments.to_numpy(), every & bool(zone), every)
            labels = labels.to_pylist()
        read = [_datetime(label, spelling) for label in labels]
        return cls(
            np.array([((at or EPOCH).replace(tzinfo=None) - EPOCH) // MICROSECOND for at in read], np.int64),
            np.array([bool(at and at.tzinfo) for at in read], bool),
            np.array([at is not None for at in read], bool),
        )

    def walls(self, clock: Clock) -> Ints:
        return self.moments + self.zoned * clock.offset(self.moments)

    def steady(self, clock: Clock) -> Ints:
        return np.where(self.zoned, clock.steady(self.moments), self.moments)

    def instants(self, clock: Clock) -> Ints:
        return np.where(self.zoned, self.moments, clock.instants(self.moments)[0])


@dataclass(frozen=True, eq=False)
class DateLabels:
    """A mode's labels, with the clock that they are read on."""

    labels: pa.Array
    zone: str | None = None
    spelling: str | None = None

    @cached_property
    def stamps(self) -> Stamps:
        return Stamps.of(self.labels, self.spelling)

    def clock(self, near: Ints) -> Clock:
        zone = self.zone or getattr(self.labels.type, "tz", None)
        return Clock.of_zone(zone, near) if zone else self._shown

    def written(self, instants: Ints) -> pa.Array:
        """In the type of the labels, and in the spelling of the last."""
        kind, clock = self.labels.type, self.clock(np.append(instants, self.stamps.moments[-1]))
        if getattr(kind, "tz", None):
            return pa.array(instants, pa.timestamp("us", kind.tz)).cast(kind)
        offsets = clock.offset(instants)
        walls = (instants + offsets).astype("datetime64[us]")
        if self.spelling:
            texts = pa.array([spellings.write(wall, self.spelling) for wall in walls.tolist()], pa.string())
            return texts.cast(pa.int64() if pa.types.is_integer(kind) else kind)
        if not is_text(self.labels):
            return pa.array(walls).cast(kind)
        like = self.labels[-1].as_py().strip()
        own = _written_offset(like) or 0
        if self.stamps.zoned[-1] and (like.endswith("Z") or own != clock.offset(self.stamps.moments[-1])):
            offsets = np.full(len(instants), own)  # the labels are not written on this clock
        pairs = zip((instants + offsets).tolist(), offsets.tolist(), strict=True)
        return pa.array([_iso(wall, offset, like) for wall, offset in pairs], kind)

    def adopted(self, others: pa.Array) -> pa.Array:
        """Other labels as these would have them, where a plain cast would read them on the wrong clock."""
        typed = pa.types.is_timestamp(self.labels.type)
        if not (typed or is_text(self.labels)) or not Stamps.of(self.labels[-1:]).valid.all():
            return others
        zoned, theirs = self.stamps.zoned[-1], Stamps.of(others)
        on_a_clock = (zoned or self.zone) and theirs.valid.all() and self.stamps.valid.all()
        if not on_a_clock or ((theirs.zoned == zoned).all() and not (typed and zoned)):
            return others
        return self.written(theirs.instants(self.clock(theirs.moments)))

    @cached_property
    def _shown(self) -> Clock:
        places = np.flatnonzero(self.stamps.zoned)
        offsets = np.array([_written_offset(text) for text in self.labels.take(places).to_pylist()], float)
        written = ~np.isnan(offsets)
        return Clock.shown_by(self.stamps.moments[places[written]], offsets[written].astype(np.int64))


def seconds_of(time: object, field: str) -> float:
    """Since 1970, of a caller's ISO 8601 time or Unix time. One without a zone counts as UTC."""
    moment = _datetime(time, None) or _in_digits(meaning(time)) or meaning(time)
    if isinstance(moment, datetime):
        return (moment.replace(tzinfo=None) - EPOCH).total_seconds()
    if isinstance(moment, int | float) and abs(moment) < 1e19:
        return in_seconds(moment)
    raise InvalidInput(f"{field}: {time!r:.60} is no ISO 8601 time and no Unix time")


def _in_digits(number: object) -> datetime | None:
    """Such as 20240331, which an upload takes for a date too."""
    pattern = {8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}.get(len(digits := str(number)))
    with suppress(ValueError):
        return (
            datetime.strptime(digits, pattern)
            if pattern and isinstance(number, int) and "19" <= digits < "21"
            else None
        )
    return None


def _datetime(label: object, spelling: str | None) -> datetime | None:
    """In UTC, if it has a zone."""
    key = meaning(f"{label}-01" if isinstance(label, str) and _MONTH.fullmatch(label) else label)
    if isinstance(key, datetime):
        return key
    return spellings.read(key, spelling) if spelling else None


def _written_offset(text: str) -> int | None:
    """A "Z" gives the instant, and says nothing of the clock on the wall."""
    with suppress(ValueError):
        offset = datetime.fromisoformat(text.strip()).utcoffset()
        return None if offset is None or text.strip().endswith("Z") else offset // MICROSECOND
    return None


def _iso(wall: int, offset: int, like: str) -> str:
    """As many digits as `like` has, or as the time needs."""
    moment, (clock, *suffix) = EPOCH + wall * MICROSECOND, _OFFSET.split(like)
    full = moment.isoformat(like[10:11] or "T", "microseconds")
    needed = next(size for size in (0, 16, 19, 26) if not full[max(size, len(clock), 11) :].strip("0:."))
    if suffix and offset != (_written_offset(like) or 0):
        suffix = [
            moment.replace(tzinfo=timezone(timedelta(microseconds=offset))).isoformat(" ", "hours")[13:]
        ]
    return full[: max(len(clock), needed)] + "".join(suffix)
