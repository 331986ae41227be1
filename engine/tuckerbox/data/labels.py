"""What a label's text stands for: the rules shared by sorting labels and by looking them up."""

import re
import unicodedata
from collections.abc import Hashable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.data import spellings

# "007", "+7" and "1e5" are left out on purpose: they are codes more often than numbers.
WHOLE = r"0|-?[1-9][0-9]{0,39}"
DECIMAL = r"-?(0|[1-9][0-9]{0,39})(\.[0-9]+)?|-?[1-9](\.[0-9]+)?e-[0-9]{1,3}"
ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"

MIXED = {b"tuckerbox": b"mixed"}
"""On an Arrow field: of these texts, those that spell numbers are numbers, where a format can say so."""

_WHOLE = re.compile(rf"({WHOLE})(\.0+)?")
_DECIMAL = re.compile(DECIMAL)
_MOMENT = re.compile(rf"{ISO_DATE}([T ].+)?")
_CLOCK = re.compile(r"[0-9]{2}:[0-9]{2}(:[0-9.]+)?")


def is_text(column: pa.Array | pa.ChunkedArray) -> bool:
    return bool(column.type in (pa.string(), pa.large_string(), pa.string_view()))


def matches(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def python_labels(labels: pa.Array, field: pa.Field | None) -> list[Any]:
    values: list[Any] = labels.to_pylist()
    return list(map(number_or_text, values)) if field and field.metadata == MIXED else values


def all_match(texts: pa.Array, pattern: str) -> bool:
    """The first few settle most columns, and spare the pass over millions."""
    return all(pc.all(matches(part, pattern)).as_py() for part in (texts[:16], texts))


def label_values(labels: pa.Array) -> pa.Array:
    """The numbers, dates or times that text labels spell, if they all do; else the labels themselves."""
    if not is_text(labels):
        return labels
    types = []
    if all_match(labels, WHOLE):
        types = [pa.int64(), pa.uint64(), pa.float64()]
    elif all_match(labels, r"-?[0-9]+(\.[0-9]+)?(e-[0-9]+)?"):
        types = [pa.float64()]
    elif all_match(labels, f"{ISO_DATE}.*"):
        types = [pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")]
    elif starts := _period_starts(labels):
        return pa.array(starts, pa.timestamp("us")).cast(pa.date32())
    for candidate in types:
        with suppress(pa.ArrowInvalid):
            return labels.cast(candidate)
    return labels


def _period_starts(labels: pa.Array) -> list[datetime | None]:
    """Of labels such as 2024Q1 or "2019 Sep", if they all are. Else none."""
    spelling = spellings.spelling_of(labels, spellings.WORDS)
    return [spellings.read(label, spelling) for label in labels.to_pylist()] if spelling else []


def sort_order(labels: pa.Array) -> pa.Array:
    """By value, so that "9" comes before "10" whether the file held them as numbers or as text."""
    values = label_values(pc.utf8_trim_whitespace(labels)) if is_text(labels) else labels
    keys = pa.table({"value": values, "label": labels})
    return pc.sort_indices(keys, [("value", "ascending"), ("label", "ascending")])


def number_or_text(text: str) -> int | float | str:
    """The number that this text is the very spelling of, or else the text."""
    number = _meaning_of_text(text)
    fits = isinstance(number, float) or (isinstance(number, int) and -(2**63) <= number < 2**64)
    return cast(float, number) if fits and str(number) == text else text


def meaning(label: object) -> Hashable:
    """One key for all the spellings of a label. None for what cannot be a label."""
    match label:
        case bool():
            return str(label).lower()  # as a key, True would be the number 1
        case str():
            return _meaning_of_text(unicodedata.normalize("NFC", label.strip()))
        case float() if label.is_integer():
            return int(label)
        case int() | float() | time():
            return label
        case datetime():
            return label.astimezone(UTC) if label.tzinfo else label
        case date():
            return datetime.combine(label, time())
        case Decimal():
            return _meaning_of_text(str(label))
    return None


def _meaning_of_text(text: str) -> Hashable:
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    if _DECIMAL.fullmatch(text):
        return float(text)
    with suppress(ValueError, OverflowError):
        if _MOMENT.fullmatch(text):
            return meaning(datetime.fromisoformat(text))
        if _CLOCK.fullmatch(text):
            return time.fromisoformat(text)
    return text.lower() if text.lower() in ("true", "false") else text
