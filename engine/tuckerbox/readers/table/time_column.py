"""The `timestamp` column of a table, from its pieces to seconds since 1970."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox import spill
from tuckerbox.arrays import Floats, Mask
from tuckerbox.data.labels import is_text
from tuckerbox.data.unix_times import PER_SECOND, units_that_fit
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import shown
from tuckerbox.readers.summary import TimeSummary
from tuckerbox.readers.table import label_types
from tuckerbox.readers.table.dates import DateReader, serial_seconds
from tuckerbox.readers.table.label_codes import coded
from tuckerbox.readers.table.numbers import NumberReader, is_numeric
from tuckerbox.readers.table.row_pieces import RowPieces
from tuckerbox.readers.upload import Rows, Times, Upload

_YEARS_1_TO_9999 = (-62_135_596_800, 253_402_300_799)
_DIGITS = {"%Y%m%d": 1, "%Y%m%d%H%M%S": 1e6}  # dates that pass for numbers, and what follows their day


class TimeReader:
    def __init__(self, place: int, heading: str, rows: Rows, upload: Upload) -> None:
        self.place, self.heading, self.rows, self.upload = place, heading, rows, upload
        self._dates, self._numbers = DateReader(upload.options, heading), NumberReader(upload)
        self.times = RowPieces()
        self._are_numbers: bool | None = False if "%" in (upload.options.date_format or "") else None

    def where(self, place: int) -> str:
        return self.rows.where(place, self.heading)

    def add(self, piece: pa.Table, start: int) -> None:
        column = piece.column(self.place)
        if self._are_numbers is None and is_numeric(column.type) and column.null_count < len(column):
            self._are_numbers = True
        if self._are_numbers:
            times = self._numbers.read(column, lambda place: self.where(start + place))
        else:
            distinct, codes = coded(column, self.heading, self.upload.limits)
            times = self._read(distinct, lambda code: self.where(start + int(np.argmax(codes == code))))[
                codes
            ]
        self.times.append(times)

    def lacking(self) -> Mask | None:
        """Which rows lack a time, if any do."""
        lacks = spill.computed(np.isnan, self.times.joined())
        return lacks if lacks.any() else None

    def finish(self, kept: Mask | None) -> Times:
        """`kept` says which of the file's rows are wanted."""
        times, spelling = self.times.joined(), self._dates.format
        if self._are_numbers:
            times, spelling = self._from_numbers(times)
        if dated := bool(spelling or not self._are_numbers):
            early, late = _YEARS_1_TO_9999
            if (far := spill.computed(lambda some: (some < early) | (some > late), times)).any():
                raise InvalidInput(
                    f"{self.where(int(far.argmax()))} does not lie in the years 1 to 9999; "
                    "correct it, or `date_format`"
                )
        times = times if kept is None else spill.compress(kept, times)
        first, last = (_iso(end) if dated else float(end) for end in (np.nanmin(times), np.nanmax(times)))
        return Times(times, TimeSummary(column=self.heading, first=first, last=last), spelling)

    def _read(self, distinct: pa.Array, where: Callable[[int], str]) -> Floats:
        """NaN where there is no time. The first entries settle whether the column holds numbers or dates."""
        distinct = label_types.tidied(distinct, self.upload.provenance.format)
        times = np.full(len(distinct), np.nan)
        gaps = self._numbers.gaps(distinct) if is_text(distinct) else label_types.blank(distinct)
        if not len(places := np.flatnonzero(~gaps)):
            return times
        present = distinct.take(places)
        if self._are_numbers is None:
            self._are_numbers = is_numeric(present.type) or (
                is_text(present) and self._numbers.fit(present[:100]).mean() > 0.5
            )
        if self._are_numbers:
            times[places] = self._numbers.read(pa.chunked_array([present]), lambda n: where(places[n]))
        else:
            times[places] = self._dates.as_seconds(present, lambda n: where(places[n]))
        return times

    def _from_numbers(self, numbers: Floats) -> tuple[Floats, str | None]:
        """With the `date_format` that they have. Without one they only order the rows, as weeks would."""
        if (given := self.upload.options.date_format) in PER_SECOND:
            return _from_unix(numbers, given)
        if self._dates.are_serials(numbers):
            return spill.computed(serial_seconds, numbers), "excel"
        masks = spill.computed(lambda some: np.array([*units_that_fit(some).values()]), numbers)
        fits = dict(zip(PER_SECOND, masks, strict=True))
        unit, other, *_ = sorted(fits, key=lambda name: -np.count_nonzero(fits[name]))
        if 2 * (np.count_nonzero(fits[unit]) + np.count_nonzero(fits[other])) <= _known(numbers):
            return _from_digits(numbers)
        if fits[other].any():
            raise InvalidInput(
                f"{self.where(int(fits[other].argmax()))} looks like {other}, and most of "
                f"{shown(self.heading)} like {unit}; give all times one unit, or set `date_format`"
            )
        return _from_unix(numbers, unit)


def _from_unix(numbers: Floats, unit: str) -> tuple[Floats, str]:
    return spill.computed(lambda some: some / PER_SECOND[unit], numbers), unit


def _from_digits(numbers: Floats) -> tuple[Floats, str | None]:
    for pattern, scale in _DIGITS.items():
        if np.nanmin(numbers) / scale > 1900e4 and np.nanmax(numbers) / scale < 2100e4:
            seconds = spill.computed(partial(_parsed, pattern), numbers)
            if _known(seconds) == _known(numbers):
                return seconds, pattern
    return numbers, None


def _parsed(pattern: str, numbers: Floats) -> Floats:
    texts = pa.array(numbers, from_pandas=True).cast(pa.int64(), safe=False).cast(pa.string())
    times = pc.strptime(texts, pattern, "s", error_is_null=True)
    return np.asarray(times.cast(pa.int64()).to_numpy(zero_copy_only=False), float)


def _known(times: Floats) -> int:
    return sum(int(np.count_nonzero(~np.isnan(times[piece]))) for piece in spill.pieces(len(times)))


def _iso(seconds: float) -> str:
    return (datetime(1970, 1, 1) + timedelta(milliseconds=round(seconds * 1000))).isoformat() + "Z"
