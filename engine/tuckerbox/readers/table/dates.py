"""Dates as people write them."""

import re
from collections.abc import Callable
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.arrays import Floats
from tuckerbox.data.labels import all_match, is_text, label_values, matches
from tuckerbox.data.unix_times import PER_SECOND
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import shown
from tuckerbox.readers.options import ReadOptions

_DAYS = [mark.join(parts) for mark in "/.-" for parts in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))]
_DAYS += ["%Y/%m/%d", "%Y.%m.%d", "%d/%m/%y", "%m/%d/%y", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y"]
_DAYS += ["%d %B %Y", "%B %d, %Y"]
_DAYS.remove("%m.%d.%Y")  # no country writes it
_FORMATS = [
    day + clock for day in _DAYS for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
]
_FORMATS += ["%b %Y", "%B %Y"]
_DATE_LIKE = re.compile(r"(\w{1,9}[-/. ])?\w{1,9},?[-/. ]\d{1,4}( .{4,11})?")  # spares other text the trials
_NAME_OF_DATES = re.compile(
    r"(?i:(.*[ _.])?(date|datum|fecha)|date.?time|day|week|month|period|ds)|.*[a-z]Date"
)
_SERIALS = (30_000, 60_000)  # 1982 to 2064, and clear of the day counts of R, SAS and Stata
STATED_SERIALS = (10_000, 80_000)  # `date_format` holds for all columns, and small numbers are ids
_SERIAL_OF_1970 = 25_569


def serial_seconds(days: Floats) -> Floats:
    """Since 1970, from a spreadsheet's count of days."""
    return np.asarray(np.round((days - _SERIAL_OF_1970) * 86_400))


class DateReader:
    """Reads the pieces of one column of times, which all share one format."""

    def __init__(self, options: ReadOptions, column: str) -> None:
        self.given, self.column = options.date_format, column
        self._patterns = [self.given] if self.given and "%" in self.given else _FORMATS
        self.format: str | None = None

    def as_labels(self, texts: pa.Array, where: Callable[[int], str]) -> pa.Array:
        """Dates or timestamps if all the texts are such, written other than as ISO 8601. Else the texts."""
        if (serials := self._from_serials(texts)) is not None:
            whole_days = not (serials.cast(pa.int64()).to_numpy() % 86_400_000_000).any()
            return serials.cast(pa.date32()) if whole_days else serials
        if self.given in ("text", "excel") or self.given in PER_SECOND or not is_text(texts):
            return texts
        times = self._parse(texts)
        if times is None and self.given and self._candidates(texts) and not texts[0].as_py().isdigit():
            raise self._unread(texts, where)
        if times is None:
            return texts
        return times if re.search("%[HIT]", self.format or "") else times.cast(pa.date32())

    def as_times(self, labels: pa.Array, where: Callable[[int], str]) -> pa.Array:
        """Timestamps, for labels that must be times. `where` names the row of a label."""
        if (serials := self._from_serials(labels)) is not None:
            return serials
        times = labels if self.given and "%" in self.given else label_values(_plain_iso(labels))
        if self.given in PER_SECOND and (pa.types.is_integer(times.type) or pa.types.is_floating(times.type)):
            micros = pc.floor(pc.multiply(times.cast(pa.float64(), safe=False), 1e6 / PER_SECOND[self.given]))
            if pc.max(pc.abs(micros)).as_py() < 2.5e17:  # the year 9892
                return micros.cast(pa.int64()).cast(pa.timestamp("us", "UTC"))
        if pa.types.is_timestamp(times.type) or pa.types.is_date(times.type):
            return times.cast(pa.timestamp("us", getattr(times.type, "tz", None)), safe=False)
        texts = labels.cast(pa.string())
        if (parsed := self._parse(texts)) is not None:
            return parsed
        raise self._unread(texts, where)

    def as_seconds(self, labels: pa.Array, where: Callable[[int], str]) -> Floats:
        """Since 1970, or of a duration. Times without a zone count as UTC."""
        counted = pa.types.is_timestamp(labels.type) or pa.types.is_duration(labels.type)
        try:
            times = labels if counted else self.as_times(labels, where)
        except pa.ArrowException as error:
            raise InvalidInput(f"column {shown(self.column)} does not hold times: {error}") from error
        return np.asarray(times.cast(pa.int64()).to_numpy() / PER_SECOND.get(f"unix_{times.type.unit}", 1))

    def are_serials(self, numbers: Floats) -> bool:
        """Whether these count a spreadsheet's days, as dates do that have lost their format."""
        low, high = STATED_SERIALS if self.given else _SERIALS
        return self._may_be_serials() and bool(low <= np.nanmin(numbers) and np.nanmax(numbers) <= high)

    def _may_be_serials(self) -> bool:
        return self.given == "excel" or (not self.given and bool(_NAME_OF_DATES.fullmatch(self.column)))

    def _from_serials(self, labels: pa.Array) -> pa.Array | None:
        if not self._may_be_serials() or not len(labels):
            return None
        if is_text(labels) and all_match(labels, r"\d{5}([.,]\d+)?"):
            labels = pc.replace_substring(labels, ",", ".").cast(pa.float64())
        if not (pa.types.is_integer(labels.type) or pa.types.is_floating(labels.type)):
            return None
        if not self.are_serials(days := labels.cast(pa.float64(), safe=False).to_numpy()):
            return None
        self.format = "excel"
        return pa.array(serial_seconds(days).astype("datetime64[s]")).cast(pa.timestamp("us"))

    def _unread(self, texts: pa.Array, where: Callable[[int], str]) -> InvalidInput:
        place = self._first_unread(texts)
        return InvalidInput(
            f"{where(place)}: {shown(texts[place].as_py())} cannot be read as a time like the others; "
            "set `date_format` to a pattern such as %d/%m/%Y %H:%M, or to unix, unix_ms or excel"
        )

    def _candidates(self, texts: pa.Array) -> list[str]:
        first = texts[0].as_py()
        if self._patterns is _FORMATS and not _DATE_LIKE.fullmatch(first):
            return []
        return [pattern for pattern in self._patterns if _read_one(first, pattern)]

    def _parse(self, texts: pa.Array) -> pa.Array | None:
        readings = {pattern: _read_all(texts, pattern) for pattern in self._candidates(texts)}
        fitting = [(pattern, times) for pattern, times in readings.items() if not times.null_count]
        if not fitting:
            return None
        (pattern, times), *others = fitting
        for other, other_times in others:
            if (place := pc.index(pc.not_equal(times, other_times), True).as_py()) >= 0:
                raise InvalidInput(
                    f"column {shown(self.column)}: {shown(texts[place].as_py())} is ambiguous, since day and "
                    f"month may stand in either order; set `date_format` to {pattern} or {other}, or to text"
                )
        # 01/01/2024 settles nothing, so every pattern that fits stays open for the next piece.
        self.format, self._patterns = pattern, [pattern for pattern, _ in fitting]
        return times

    def _first_unread(self, texts: pa.Array) -> int:
        if patterns := self._candidates(texts):
            unread = min(
                (_read_all(texts, pattern) for pattern in patterns), key=lambda t: t.null_count
            ).is_null()
        else:
            unread = pc.invert(matches(texts, r"\d{4}-\d\d-\d\d([T ]\d\d.*)?"))
        return max(int(pc.index(unread, True).as_py()), 0)


def _plain_iso(labels: pa.Array) -> pa.Array:
    """Times as databases export them, less what Arrow cannot parse: nanoseconds, and the word UTC."""
    if not is_text(labels):
        return labels
    return pc.replace_substring_regex(pc.replace_substring(labels, " UTC", "Z"), r"(:\d\d\.\d{6})\d+", r"\1")


def _read_one(text: str, pattern: str) -> datetime | None:
    try:
        return datetime.strptime(text, pattern)
    except (ValueError, re.error):
        return None


def _read_all(texts: pa.Array, pattern: str) -> pa.Array:
    """Null where a text does not fit. Arrow's parser is eight times as fast, and Python's is strict."""
    if re.search("%[^dmYyHMSIpbB]", pattern):
        zone = "UTC" if "%z" in pattern else None
        return pa.array([_read_one(text, pattern) for text in texts.to_pylist()], pa.timestamp("us", zone))
    times = pc.strptime(texts, pattern, "us", error_is_null=True)
    # Arrow reads 31 February as 2 March, and 24 as a year.
    suspect = pc.or_(pc.less_equal(pc.day(times), 3), pc.less(pc.year(times), 1000)).fill_null(False)
    checked = [_read_one(text, pattern) for text in texts.filter(suspect).to_pylist()]
    return pc.replace_with_mask(times, suspect, pa.array(checked, times.type))
