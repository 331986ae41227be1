"""Which shape a table has, where the options do not say: long, wide, or a log of events.

Names and types come first, since they are the same in a model's later files, and repetition is not.
"""

from dataclasses import dataclass, field

import numpy as np

from tuckerbox.readers.options import ReadOptions
from tuckerbox.readers.table.column_kinds import Column, words_of
from tuckerbox.readers.table.keys import is_measured_at
from tuckerbox.readers.table.whole_numbers import FEW_CODES

_SETTINGS = {"y", "n", "stars", "temp", "temperature", "humidity", "pressure", "load", "frequency"}
"""As whole numbers in front of a measurement, these say where or how it was made."""


@dataclass(frozen=True)
class Shape:
    values: list[Column]
    """None for an event log."""
    wide: bool = False
    timestamp: Column | None = None
    unused: list[Column] = field(default_factory=list)
    """Neither values nor modes."""


def shape_of(free: list[Column], modes: list[Column], options: ReadOptions) -> Shape | None:
    """For a table whose values no option names. None where a careful person would ask.

    `free` are the columns that the options leave open, and `modes` those that they name as modes.
    """
    columns = sorted(free + modes, key=lambda column: column.place)
    time = time_of_log(free, columns, options)
    numbers = [column for column in free if column.may_be_value and column is not time]
    if not any(map(_measures, numbers)):  # a race's time, with nothing else that was measured
        spans = [c for c in free if c.is_time and not (c.dated or c.named_as_date or c is time)]
        numbers += [column for column in spans if column.fractional]
    rated = [column for column in numbers if column.word == "rating"]
    if len(rated) == 1 and (options.timestamp or _has(columns, "user")):
        others = [c for c in numbers if c not in rated and (c.word or c.place > rated[0].place)]
        shape = long_shape(rated[0], free, modes, options, others)
        return None if not modes and _has_measured_mode(shape, numbers, columns) else shape
    prices = [column for column in numbers if column.word == "price"]
    if time and not time.has_clock and numbers == prices != [] and _has(columns, "user"):
        return None  # purchases, or each customer's prices by the day
    if (time or options.timestamp) and _has(columns, "user"):
        numbers = [column for column in numbers if column not in prices]  # they describe the item
    if options.timestamp:
        numbers = _measured(numbers)
    if not numbers and (options.timestamp or (time and _has(columns, "user") and not _has(free, "rating"))):
        coarser = [column for column in free if time and column.is_time and column is not time]
        return Shape([], timestamp=time, unused=prices + coarser)
    if not (options.timestamp or modes) and _is_wide(numbers, columns):
        return None if _may_name_series(numbers) else Shape(numbers, wide=True)
    value = _value_among(numbers, columns)
    if not value or _may_be_a_clock(value, columns) or _lists_records(value, numbers, columns):
        return None
    shape = long_shape(value, free, modes, options, [price for price in prices if price not in numbers])
    if not modes and _has_measured_mode(shape, numbers, columns):
        return None
    # A quantity in a log of several users may be something to predict, or the weight of a purchase.
    users = any(column.word == "user" and len(column.distinct) > 1 for column in columns)
    return None if shape.timestamp and value.word == "amount" and users else shape


def long_shape(
    value: Column, free: list[Column], modes: list[Column], options: ReadOptions, unused: list[Column]
) -> Shape:
    """A time that repeats and stands among the modes is one of them. Else it says when a user acted."""
    rest = [column for column in free if column is not value and column not in unused]
    time = None if modes else time_of_log(rest, rest, options)
    if time and ((_has(rest, "user") and _has(rest, "item")) or value.word == "rating"):
        moments = time.has_clock and (time.mostly_differs or value.word == "rating")
        if moments or time.place > value.place:
            return Shape([value], timestamp=time, unused=unused)
    return Shape([value], unused=unused)


def time_of_log(free: list[Column], columns: list[Column], options: ReadOptions) -> Column | None:
    """The finest time, if the table also says who or what, and has two modes without it."""
    if options.timestamp or options.bucket or not _has(columns, "user", "item"):
        return None
    times = [column for column in free if column.dated]
    if not times and _has(columns, "user") and _has(columns, "item"):
        times = [column for column in free if not column.word and column.unix_unit]
        times = times or [column for column in free if column.name.casefold() in ("ts", "timestamp")]
    time = max(times, key=lambda column: (column.has_clock, len(column.distinct)), default=None)
    keys = [c for c in columns if c is not time and not c.is_time and not (c in free and _measures(c))]
    return time if len(keys) >= 2 else None


def _may_be_a_clock(value: Column, columns: list[Column]) -> bool:
    """Unix times under a name that says nothing. Those of one log differ by a few years at most."""
    alone = not value.word and not any(column.is_time for column in columns)
    return bool(alone and value.unix_unit and 0 < np.ptp(value.numbers) < value.numbers.min() / 10)


def _lists_records(value: Column, numbers: list[Column], columns: list[Column]) -> bool:
    """Where each row is a thing of its own, its whole numbers are measurements too, and no ids."""
    scattered = [column for column in columns if column is not value and column.mostly_differs]
    if any(column in numbers and column.place > value.place for column in scattered):
        return True
    outstanding = value.fractional and not any(column.dated for column in scattered)
    named_rows = len(numbers) == len(columns) - 1 > 2 and columns[0] in scattered
    return not outstanding and (named_rows or (len(scattered) > 1 and any(c in numbers for c in scattered)))


def _has_measured_mode(shape: Shape, numbers: list[Column], columns: list[Column]) -> bool:
    """Whole numbers are no ids where the other modes leave them no rows to tell apart."""
    modes = [c for c in columns if c not in (*shape.values, *shape.unused, shape.timestamp)]
    return any(
        is_measured_at(column, [c for c in modes if c not in numbers or c.place < column.place])
        for column in modes
        if column in numbers
    )


def _has(columns: list[Column], *words: str) -> bool:
    return any(column.word in words for column in columns)


def _measures(column: Column) -> bool:
    return column.may_be_value and (column.fractional or column.word in ("amount", "price", "rating"))


def _measured(numbers: list[Column]) -> list[Column]:
    """Less the whole numbers that may be codes."""
    return [c for c in numbers if _measures(c)] or [c for c in numbers if c.fractional_later]


def _is_wide(numbers: list[Column], columns: list[Column]) -> bool:
    """A column for each period, or a row for each time and a column for each series."""
    rest = sorted({*columns} - {*numbers}, key=lambda column: column.place)
    if len(numbers) < 2 or not rest or any(column.name == "y" for column in numbers[:1]):
        return False
    if numbers[0].named_as_period and all(c.named_as_period or c.named_as_total for c in numbers):
        return True
    times = [column for column in rest if column.is_time]
    if len(times) != 1 or any(len(column.distinct) > 1 for column in rest if column not in times):
        return False
    if _has(rest, "user", "item") or (len(rest) > 1 and not all(map(_measures, numbers))):
        return False
    if 10 * len(times[0].distinct) <= 9 * (times[0].rows - times[0].blanks):  # an hour repeats in autumn
        return False
    if times[0].place > numbers[0].place and not any(map(_measures, numbers)):  # as in a log
        return False
    # One whole number in front of the one measurement is the id of its series.
    *front, last = numbers
    return not (_measures(last) and all(not _measures(c) and len(c.distinct) == 1 for c in front))


def _may_name_series(numbers: list[Column]) -> bool:
    """Codes before or after the readings, and unlike them, may say whose readings a row holds."""
    first, last = numbers[0], numbers[-1]
    flag = set(last.numbers) == {0, 1}  # as in `date,sales,promo`
    return any(
        _measures(other) or len(other.distinct) > FEW_CODES + 2 * len(column.distinct)
        for column in ([first] if flag else [first, last])
        if not (_measures(column) or column.named_as_period) and column.histogram.may_be_codes
        for other in numbers
    )


def _value_among(numbers: list[Column], columns: list[Column]) -> Column | None:
    """The one measurement. Failing that, the one column of numbers, if it stands where a value would."""
    if numbers[1:] and any(c.named_as_period and not c.fractional for c in numbers):
        return None
    if numbers[2:] and numbers[-1].named_as_total and not numbers[-1].fractional:
        return None
    measured = _measured(numbers)
    settings = {"y"} if any("x" in words_of(column.name) for column in columns) else set()
    if any(column.fractional for column in measured) and not any(column.dated for column in columns):
        settings = _SETTINGS
    measured[:-1] = [c for c in measured[:-1] if c.fractional or settings.isdisjoint(words_of(c.name))]
    # Beside other whole numbers, those with gaps may owe their points to the NaN that pandas held.
    if found := measured or [c for c in numbers if c.has_points and not (c.blanks and numbers[1:])]:
        whole = [column for column in numbers if column.place > found[0].place]
        return found[0] if len(found) == 1 and (found[0].fractional or not whole) else None
    last = len(numbers) == 1 and numbers[0] is columns[-1]
    # Beside times that never repeat, `North Store` is a series like the last column.
    keys = [column for column in columns if column.word == "key" and column.numeric]
    series = any(len(words_of(column.name)) > 1 or column.mostly_differs for column in keys)
    wide = series and any(c.is_time and c.mostly_differs and c.never_repeats for c in columns)
    return numbers[0] if last and not wide and not _has(columns, "user") else None
