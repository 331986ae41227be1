"""From the distinct entries of a column to the labels of a mode."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.arrays import Ints, Mask
from tuckerbox.data.labels import (
    DECIMAL,
    ISO_DATE,
    WHOLE,
    all_match,
    is_text,
    label_values,
    matches,
    sort_order,
)
from tuckerbox.data.modes import Mode
from tuckerbox.errors import InvalidInput
from tuckerbox.formats.writers import FORMULA

_ESCAPED_FORMULA = f"^'({FORMULA})"


def tidied(entries: pa.Array, format: str) -> pa.Array:
    """Text without what editors, spreadsheets and our own CSV export add to it."""
    if not is_text(entries):
        return entries
    texts = _normal(entries)
    if format == "csv" and pc.any(pc.starts_with(texts, "'")).as_py():
        return _normal(pc.replace_substring_regex(texts, _ESCAPED_FORMULA, r"\1", max_replacements=1))
    return texts


def unified(entries: pa.Array) -> pa.Array:
    """Text as it was sent, but for entries that differ by outer spaces or composed accents alone."""
    if not is_text(entries) or (normal := _normal(entries)).equals(entries):
        return entries
    codes = normal.dictionary_encode(null_encoding="encode").indices.to_numpy()
    return pc.if_else(np.bincount(codes)[codes] > 1, normal, entries)


def _normal(texts: pa.Array) -> pa.Array:
    texts = pc.utf8_trim_whitespace(texts)
    accented = pc.invert(pc.string_is_ascii(texts)).fill_null(False)
    composed = [unicodedata.normalize("NFC", text) for text in texts.filter(accented).to_pylist()]
    return pc.replace_with_mask(texts, accented, pa.array(composed, texts.type)) if composed else texts


def blank(entries: pa.Array) -> Mask:
    """Which entries are no label. "NA" and "null" are labels."""
    absent = pc.equal(entries, "").fill_null(True) if is_text(entries) else entries.is_null(nan_is_null=True)
    return np.asarray(absent, bool)


def inferred(texts: pa.Array, decimal: str | None) -> pa.Array:
    """Numbers, dates or truth values, if every text is one and would be written the same way again."""
    if not is_text(texts):
        return texts
    numbers = pc.replace_substring(texts, ",", ".") if decimal == "," else texts
    values = label_values(numbers)
    if pa.types.is_integer(values.type) or (pa.types.is_floating(values.type) and _survive(numbers, values)):
        return values
    if all_match(texts, "(?i:true|false)"):
        return texts.cast(pa.bool_())
    return values if all_match(texts, ISO_DATE) else texts


def _survive(texts: pa.Array, numbers: pa.Array) -> bool:
    if (
        all_match(texts, WHOLE)
        or pc.any(matches(texts, r"-0(\.0)?")).as_py()
        or not all_match(texts, DECIMAL)
    ):
        return False
    written = (re.sub(r"\.0$", "", text) for text in texts.to_pylist())
    return all(
        text == repr(n).removesuffix(".0") for text, n in zip(written, numbers.to_pylist(), strict=True)
    )


def storable(labels: pa.Array, where: Callable[[int], str]) -> pa.Array:
    """Labels in the few types that a mode holds."""
    kind = labels.type
    if pa.types.is_decimal(kind):
        return inferred(labels.cast(pa.string()), None)
    if pa.types.is_floating(kind):
        if (place := pc.index(pc.greater_equal(pc.abs(labels), 2.0**53), True).as_py()) >= 0:
            raise InvalidInput(
                f"{where(place)}: the label {labels[place]} is a float too large to be exact; "
                "store the column as text or as integers"
            )
        return pc.add(labels, 0.0)  # -0.0 is 0.0
    if pa.types.is_temporal(kind):
        return _storable_times(labels, where)
    with suppress(pa.ArrowInvalid):
        return labels.cast(pa.int64()) if kind == pa.uint64() else labels
    return labels


def _storable_times(labels: pa.Array, where: Callable[[int], str]) -> pa.Array:
    kind = labels.type
    try:
        if pa.types.is_duration(kind):
            return pc.divide(labels.cast(pa.duration("us")).cast(pa.int64()), 1e6)
        if pa.types.is_timestamp(kind):
            labels = labels.cast(pa.timestamp("us", kind.tz))
        else:
            labels = labels.cast(pa.date32() if pa.types.is_date(kind) else pa.time64("us"))
        pc.min_max(labels).as_py()
    except (ValueError, OverflowError, LookupError) as error:
        raise InvalidInput(
            f"{where(0)}: times must lie in the years 1 to 9999, in a known zone, and be no finer than "
            f"microseconds; correct the column, or set `bucket` ({error})"
        ) from error
    return labels


def sorted_mode(name: str, labels: pa.Array, date_format: str | None = None) -> tuple[Mode, Ints]:
    """The mode of these labels, which may repeat, and the position of each."""
    encoded = labels.dictionary_encode()
    distinct = encoded.dictionary.cast(pa.large_string()) if is_text(labels) else encoded.dictionary
    order = sort_order(distinct).to_numpy()
    positions = np.empty(len(order), np.int32)
    positions[order] = np.arange(len(order))
    return Mode(name, distinct.take(order), date_format), positions[encoded.indices.to_numpy()]
