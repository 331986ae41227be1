"""A mode's labels as times, counted in the mode's usual step from its first label."""

import calendar
import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tuckerbox.arrays import Floats
from tuckerbox.data.labels import is_text, label_values, meaning
from tuckerbox.data.modes import Mode
from tuckerbox.errors import InvalidInput

MICROSECOND = timedelta(microseconds=1)
DAY = timedelta(days=1) / MICROSECOND
FARTHEST = 1e12  # steps; beyond it a season's phase would be lost to rounding


@dataclass(frozen=True, eq=False)
class Timeline:
    mode: Mode
    first: Any  # a number, or a datetime
    monthly: bool
    step: float
    """In the labels' own unit for numbers, in months if `monthly`, and otherwise in microseconds."""
    times: Floats
    compact: bool
    """Whether dates are written as numbers, such as 20240131."""

    @classmethod
    def of(cls, mode: Mode, step: float | None = None) -> Self:
        moments = _moments(mode)
        if moments is None:
            raise InvalidInput(
                f"spec.time.mode: the labels of {mode.name!r}, such as {mode.labels[0].as_py()!r}, are "
                "not all numbers, dates or timestamps; upload them as such (dates as 2024-01-31)"
            )
        days = [day for moment in moments if (day := _compact_date(moment))]
        compact = len(days) == len(moments)
        moments = days if compact else moments
        monthly = isinstance(moments[0], datetime) and _monthly(moments)
        offsets = np.array([_offset(moment, moments[0], monthly) for moment in moments], float)
        if (np.diff(offsets) <= 0).any():
            twice = mode.labels[int((np.diff(offsets) <= 0).argmax())].as_py()
            raise InvalidInput(
                f"spec.time.mode: two labels of {mode.name!r} are the time {twice!r}; spell them alike"
            )
        unit = DAY if isinstance(moments[0], datetime) and not monthly else 1.0
        step = step or _usual_step(np.diff(offsets), unit)
        return cls(mode, moments[0], monthly, step, offsets / step, compact)

    @property
    def dated(self) -> bool:
        return isinstance(self.first, datetime)

    def time_of(self, label: object) -> float:
        """NaN if the label is no time of this kind."""
        moment = self._read(label)
        if moment is None or isinstance(moment, datetime) != self.dated:
            return math.nan
        time = _offset(moment, self.first, self.monthly) / self.step
        return time if abs(time) < FARTHEST else math.nan

    def labels_after(self, count: int) -> pa.Array:
        """The next labels, of the type and in the spelling of the last."""
        labels, last = self.mode.labels, self.mode.labels[-1].as_py()
        try:
            moments = [self._after(self._read(last), ahead) for ahead in range(1, count + 1)]
            moments = [int(f"{moment:%Y%m%d}") for moment in moments] if self.compact else moments
            if is_text(labels):
                return pa.array([_spelled(moment, last) for moment in moments], labels.type)
            return pa.array(moments).cast(pa.int64() if pa.types.is_integer(labels.type) else labels.type)
        except (OverflowError, ValueError) as error:
            raise InvalidInput(f"steps: {count} steps after {last!r} pass the last time there is") from error

    def _read(self, label: object) -> Any:
        return _compact_date(_moment(label)) if self.compact else _moment(label)

    def _after(self, moment: Any, steps: int) -> Any:
        if not self.dated:
            exact = isinstance(moment, int) and self.step.is_integer()
            return moment + steps * int(self.step) if exact else float(f"{moment + steps * self.step:.15g}")
        if not self.monthly:
            return moment + steps * self.step * MICROSECOND
        year, month = divmod(moment.year * 12 + moment.month - 1 + steps * int(self.step), 12)
        day = moment.day if moment.day == self.first.day <= 28 else calendar.monthrange(year, month + 1)[1]
        return moment.replace(year=year, month=month + 1, day=day)


def is_dated(mode: Mode) -> bool:
    kind = label_values(mode.labels).type
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def _moment(label: object) -> Any:
    """A number, or a datetime without a zone (in UTC if it had one), or None."""
    if isinstance(label, str) and len(label) == 7 and label[4] == "-":
        label += "-01"  # a month
    key = meaning(label)
    if isinstance(key, datetime):
        return key.astimezone(UTC).replace(tzinfo=None) if key.tzinfo else key
    if isinstance(key, str) and key.isascii() and key.isdigit() and len(key) < 20:
        return int(key)  # "07"
    return key if isinstance(key, int | float) and math.isfinite(key) else None


def _compact_date(number: Any) -> datetime | None:
    if isinstance(number, int) and 19000101 <= number <= 21991231:
        with suppress(ValueError):
            return datetime(number // 10_000, number // 100 % 100, number % 100)
    return None


def _moments(mode: Mode) -> list[Any] | None:
    moments = [_moment(label) for label in mode.labels.to_pylist()]
    kinds = {None if moment is None else isinstance(moment, datetime) for moment in moments}
    return moments if kinds in ({True}, {False}) else None


def _monthly(moments: list[datetime]) -> bool:
    same_day = len({moment.day for moment in moments}) == 1 and moments[0].day <= 28
    month_ends = all(moment.day == calendar.monthrange(moment.year, moment.month)[1] for moment in moments)
    return len(moments) > 1 and (same_day or month_ends) and len({moment.time() for moment in moments}) == 1


def _offset(moment: Any, first: Any, monthly: bool) -> float:
    if monthly:
        return float((moment.year - first.year) * 12 + moment.month - first.month)
    return float((moment - first) / MICROSECOND if isinstance(first, datetime) else moment - first)


def _usual_step(gaps: Floats, default: float) -> float:
    """The step that all the gaps are multiples of or, for irregular times, the median gap."""
    if not len(gaps):
        return default
    least = float(f"{gaps.min():.12g}")
    if np.allclose(gaps / least, np.round(gaps / least), atol=1e-6) and np.mean(gaps < 1.5 * least) >= 0.1:
        return least
    return float(np.sort(gaps)[len(gaps) // 2])


def _spelled(moment: Any, like: str) -> str:
    if not isinstance(moment, date):
        return str(moment).zfill(len(like) if like.startswith("0") else 0)
    assert isinstance(moment, datetime)
    zone = datetime.fromisoformat(like).tzinfo if len(like) > 10 else None
    local = moment.replace(tzinfo=UTC).astimezone(zone).replace(tzinfo=None) if zone else moment
    clock = like[:10] + like[10:].replace("-", "+").replace("Z", "+").split("+")[0]
    return local.isoformat(like[10:11] or "T", "microseconds")[: len(clock)] + like[len(clock) :]


@dataclass(frozen=True, eq=False)
class TimeAxis:
    mode: int
    step: float
    times: Floats
    seasons: list[int]
