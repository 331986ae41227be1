"""Lengths of time as people write them: `15min`, `2 weeks`, `quarter`."""

import re
from typing import NamedTuple, Self

SECOND = 1_000_000  # moments and their differences are counted in microseconds
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
MONTH = 2_629_746 * SECOND  # on average
YEAR = 12 * MONTH

UNITS = {"second": SECOND, "minute": MINUTE, "hour": HOUR, "day": DAY, "week": WEEK}
UNITS |= {"month": MONTH, "quarter": 3 * MONTH, "year": YEAR}
# "m" is left out: it is a minute in some libraries and a month in others.
_SHORT = {"s": "second", "sec": "second", "min": "minute", "h": "hour", "hr": "hour", "d": "day"}
_SHORT |= {"w": "week", "mo": "month", "q": "quarter", "y": "year"}
_WRITTEN = re.compile(r"([1-9][0-9]{0,5})? ?([a-z]{2,}?(?=s?$)|[a-z]$)s?")
_LONGEST = 1000 * YEAR

FORM = f"a unit among {list(UNITS)}, or a multiple such as 15min, 6h or 2weeks"


class Duration(NamedTuple):
    multiple: int
    unit: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        written = _WRITTEN.fullmatch(text.strip().lower())
        if not written or (unit := _SHORT.get(written[2], written[2])) not in UNITS:
            return None
        duration = cls(int(written[1] or 1), unit)
        return duration if duration.length <= _LONGEST else None

    @property
    def length(self) -> int:
        return self.multiple * UNITS[self.unit]

    @property
    def months(self) -> int:
        """0 unless it is counted in calendar months."""
        return self.multiple * (UNITS[self.unit] // MONTH)
