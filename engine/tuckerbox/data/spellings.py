"""Quarters, months, weeks and days as people write them: 2024Q1, 2019 Sep, 2024-W05, 202401.

A spelling is a `strptime` pattern, in which %q is also a quarter and %h half a year.
"""

import re
from datetime import datetime

import pyarrow as pa

_PARTS = ("Q%q", "H%h", "S%h", "M%m", "W%V", "%b", "%B")
_WORDS = [
    mark.join(pair) for part in _PARTS for pair in (("%Y", part), (part, "%Y")) for mark in ("", *" -/")
]
WORDS = [spelling.replace("%Y", "%G") if "%V" in spelling else spelling for spelling in _WORDS]
WORDS += ["%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%qQ%Y", "%qQ %Y"]
DIGITS = ["%Y%m%d", "%Y%m", "%G%V", "%Y%m%d%H", "%Y%m%d%H%M"]
"""These may as well be ids, so they are tried only on a mode that is known to be time."""

_MONTHS_IN = {"%q": 3, "%h": 6}
_UNITS = {"%M": "minute", "%H": "hour", "%d": "day", "%V": "week", "%q": "quarter", "%h": "6months"}
_HAS_YEAR = re.compile(r"(19|2[01])\d\d.{2,10}|.{2,10}(19|2[01])\d\d|1[678]\d\d\D.{1,9}")


def spelling_of(labels: pa.Array, among: list[str]) -> str | None:
    """The first that reads all the labels."""
    if not len(labels) or not _HAS_YEAR.fullmatch(str(labels[0])):
        return None
    return next((spelling for spelling in among if all(read(label, spelling) for label in labels)), None)


def read(label: object, spelling: str) -> datetime | None:
    """The start of the period that the label names."""
    text, code = str(label).strip(), next((code for code in _MONTHS_IN if code in spelling), None)
    try:
        if "%V" in spelling:
            start = datetime.strptime(f"{text} 1", f"{spelling} %u")
        else:
            start = datetime.strptime(text, spelling.replace(code, "%m") if code else spelling)
        start = start.replace(month=(start.month - 1) * _MONTHS_IN[code] + 1) if code else start
    except ValueError:
        return None
    # strptime takes 20241 for a month, and week 53 of a year that has 52.
    if spelling in DIGITS:
        return start if 1900 <= start.year < 2200 and write(start, spelling) == text else None
    return start if "%V" not in spelling or f"{start:%G}" in text else None


def write(moment: datetime, spelling: str) -> str:
    for code, months in _MONTHS_IN.items():
        spelling = spelling.replace(code, str((moment.month - 1) // months + 1))
    return moment.strftime(spelling)


def unit_of(spelling: str) -> str:
    return next((unit for code, unit in _UNITS.items() if code in spelling), "month")
