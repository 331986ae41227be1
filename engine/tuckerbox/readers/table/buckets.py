"""Times gathered into periods, or into their places in a cycle."""

from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.data.clock import checked_zone
from tuckerbox.data.durations import DAY, HOUR, Duration
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import shown

CYCLES = {"hour_of_day": pc.hour, "day_of_week": lambda t: pc.day_of_week(t, count_from_zero=False)}
CYCLES["month_of_year"] = pc.month

_MANY_PERIODS = 300_000  # 34 years of hours


def bucketed(times: pa.Array, unit: str, timezone: str | None) -> pa.Array:
    """The start of each time's period, or its place in a cycle. Times without a zone are local already."""
    if times.type.tz and timezone:
        times = times.cast(pa.timestamp("us", checked_zone(timezone, "timezone").key))
    if unit in CYCLES:
        return CYCLES[unit](pc.local_timestamp(times))
    period = cast(Duration, Duration.parse(unit))
    starts = _floored(times, period)
    if period.months or period.length % DAY == 0:
        return starts.cast(pa.date32())
    first, last = _instants(starts, times.type, period)
    return pc.if_else(pc.less_equal(last, times), last, first)


def every_period(starts: pa.Array, unit: str, column: str) -> pa.Array:
    """All the periods from the first of `starts` to the last. Some may come twice."""
    period, (low, high) = cast(Duration, Duration.parse(unit)), pc.min_max(starts).values()
    step = np.timedelta64(period.months, "M") if period.months else np.timedelta64(period.length, "us")
    walls = _floored(starts.cast(pa.timestamp("us", getattr(starts.type, "tz", None))), period).to_numpy()
    walls = walls.astype("datetime64[M]") if period.months else walls
    if (span := int((walls.max() - walls.min()) // step) + 1) > max(_MANY_PERIODS, 10 * len(starts)):
        raise InvalidInput(
            f"bucket: column {shown(column)} runs from {low} to {high}, which is {span:,} times {unit}, "
            "nearly all without rows; correct a stray time, or take a longer unit"
        )
    periods = pa.array(np.arange(walls.min(), walls.max() + step, step).astype("datetime64[us]"))
    periods = pa.concat_arrays(_instants(periods, starts.type, period))
    return periods.filter(pc.and_(pc.greater_equal(periods, low), pc.less_equal(periods, high)))


def _floored(times: pa.Array, period: Duration) -> pa.Array:
    """On the wall clock."""
    return pc.floor_temporal(pc.local_timestamp(times), period.multiple, period.unit, week_starts_monday=True)


def _instants(walls: pa.Array, kind: pa.DataType, period: Duration) -> list[pa.Array]:
    """The first start and the last. An hour that the clock repeats stays two; a longer period grows."""
    if not (zone := getattr(kind, "tz", None)):
        return [walls.cast(kind)] * 2
    passes = "earliest", "latest" if period.length <= HOUR else "earliest"
    return [pc.assume_timezone(walls, zone, ambiguous=which, nonexistent="latest") for which in passes]
