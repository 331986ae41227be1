"""Times gathered into periods, or into their places in a cycle."""

from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import shown

PERIODS = {"minute": "m", "hour": "h", "day": "D", "week": "7D", "month": "M", "year": "Y"}
CYCLES = {"hour_of_day": pc.hour, "day_of_week": lambda t: pc.day_of_week(t, count_from_zero=False)}
CYCLES["month_of_year"] = pc.month

_MANY_PERIODS = 300_000  # 34 years of hours


def bucketed(times: pa.Array, unit: str, timezone: str | None) -> pa.Array:
    """The start of each time's period, or its place in a cycle. Times without a zone are local already."""
    if times.type.tz and timezone:
        times = times.cast(pa.timestamp("us", _checked(timezone)))
    clock = pc.local_timestamp(times)
    if unit in CYCLES:
        return CYCLES[unit](clock)
    start = pc.floor_temporal(clock, unit=unit, week_starts_monday=True)
    if unit not in ("minute", "hour"):
        return start.cast(pa.date32())
    return pc.subtract(times, pc.subtract(clock, start))  # the hour that a clock change repeats stays two


def every_period(starts: pa.Array, unit: str, column: str) -> pa.Array:
    """All the periods from the first of `starts` to the last."""
    moments = starts.to_numpy(zero_copy_only=False)
    count, code = int(PERIODS[unit][:-1] or 1), PERIODS[unit][-1]
    if code in "MY":
        moments = moments.astype(f"datetime64[{code}]")
    step = np.timedelta64(count, code)  # type: ignore[call-overload]
    if (span := int((moments.max() - moments.min()) // step) + 1) > max(_MANY_PERIODS, 10 * len(starts)):
        raise InvalidInput(
            f"bucket: column {shown(column)} runs from {pc.min(starts)} to {pc.max(starts)}, which is "
            f"{span:,} {unit}s, nearly all without rows; correct a stray time, or take a longer unit"
        )
    periods = np.arange(moments.min(), moments.max() + step, step)
    return pa.array(periods.astype("datetime64[us]")).cast(starts.type)


def _checked(timezone: str) -> str:
    try:
        return ZoneInfo(timezone).key
    except (LookupError, ValueError, OSError) as error:
        raise InvalidInput(f"timezone: {shown(timezone)} is not a zone such as Europe/Oslo") from error
