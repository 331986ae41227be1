"""What pandas keeps in the metadata of Parquet and Arrow files, put back into plain columns."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import shown
from tuckerbox.readers.options import ReadOptions
from tuckerbox.readers.table.column_roles import folded

_ROW_NUMBER = re.compile(r"(row|record)?[ _]?(id|idx|index|no|number)?")
_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
_CLOCK_UNITS = {"h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "S": "s"}
_CLOCK_UNITS |= {"ms": "ms", "L": "ms", "us": "us", "U": "us", "ns": "ns", "N": "ns"}


class Frame:
    """A file's columns as its writer had them. `schema` holds those that are read."""

    def __init__(self, schema: pa.Schema, count_rows: Callable[[], int], options: ReadOptions) -> None:
        indexes = _indexes(schema)
        self._range = _named_range(indexes, schema, count_rows, options)
        self._order = _index_first(schema, indexes, options)
        self.names = [schema.names[place] for place in self._order]
        self.names[:0] = [self._range[0]] if self._range else []

    def restored(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in batches:
            columns = [_plain(batch.column(place), batch.schema.field(place)) for place in self._order]
            if self._range:
                part = self._range[1][start : start + len(batch)]
                columns.insert(0, pa.array(np.arange(part.start, part.stop, part.step)))
            start += len(batch)
            yield pa.record_batch(columns, self.names)


def is_interval(field: pa.Field) -> bool:
    kind = getattr(field.type, "storage_type", field.type)
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return (
        _extension(field)[0] == "pandas.interval"
        and pa.types.is_struct(kind)
        and all(pa.types.is_primitive(end.type) for end in kind)
    )


def _indexes(schema: pa.Schema) -> list[Any]:
    try:
        return list(schema.pandas_metadata["index_columns"])
    except (TypeError, KeyError, ValueError):
        return []


def _named_range(
    indexes: list[Any], schema: pa.Schema, count_rows: Callable[[], int], options: ReadOptions
) -> tuple[str, range] | None:
    """pandas stores no column for an index of evenly spaced whole numbers, such as years."""
    match indexes:
        case [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}] if step:
            asked = folded(name) in map(folded, options.named_columns)
            wanted = name not in schema.names and (asked or not _ROW_NUMBER.fullmatch(folded(name)))
            # Arrow keeps the metadata of a table whose rows are filtered.
            if wanted and len(labels := range(start, stop, step)) == count_rows():
                return name, labels
    return None


def _index_first(schema: pa.Schema, indexes: list[Any], options: ReadOptions) -> list[int]:
    """pandas stores an index last, where it would leave the values between two modes."""
    index = [place for place, name in enumerate(schema.names) if name in indexes]
    others = [place for place, name in enumerate(schema.names) if name not in indexes]
    if len(others) > 1 and not options.count:
        last, value = schema.field(others[-1]), folded(options.value or "value")
        is_named = value in map(folded, schema.names)
        if folded(last.name) == value if is_named else pa.types.is_floating(last.type):
            return index + others
    return list(range(len(schema)))


def _extension(field: pa.Field) -> tuple[str, bytes]:
    """Its name and parameters, whether or not pandas has registered the type in this process."""
    if isinstance(field.type, pa.ExtensionType):
        return field.type.extension_name, field.type.__arrow_ext_serialize__()
    metadata = field.metadata or {}
    name = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace")
    return name, metadata.get(b"ARROW:extension:metadata", b"")


def _plain(column: pa.Array, field: pa.Field) -> pa.Array:
    name, parameters = _extension(field)
    if name == "pandas.period":
        return _period_starts(_stored(column), json.loads(parameters)["freq"], field.name)
    if is_interval(field):
        return _interval_texts(_stored(column), json.loads(parameters)["closed"])
    kind = column.type
    if pa.types.is_decimal(kind) and kind.bit_width < 128:  # few of Arrow's kernels take these
        return column.cast(pa.decimal128(kind.precision, kind.scale))
    if pa.types.is_dictionary(kind) and kind.value_type == pa.string_view():  # as Polars writes categories
        return pa.DictionaryArray.from_arrays(column.indices, column.dictionary.cast(pa.large_string()))
    return column


def _stored(column: pa.Array) -> pa.Array:
    column = getattr(column, "storage", column)
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _period_starts(ordinals: pa.Array, frequency: str, name: str) -> pa.Array:
    """An ordinal counts periods from the one around 1970-01-01. The anchor is where a year or week ends."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    counts, gaps = ordinals.fill_null(0).to_numpy(), np.asarray(ordinals.is_null())
    if unit in _CLOCK_UNITS:
        times = counts.astype(f"datetime64[{_CLOCK_UNITS[unit]}]")
        return pa.array(times.astype("datetime64[s]") if _CLOCK_UNITS[unit] in "hm" else times, mask=gaps)
    if months := {"Y": 12, "A": 12, "Q": 3, "M": 1}.get(unit.removesuffix("E")):
        days = (counts * months + _MONTHS.index(anchor or "DEC") - 11).astype("datetime64[M]")
    elif unit == "W":
        days = counts * 7 - 10 + _WEEKDAYS.index(anchor or "SUN")
    elif unit == "B":
        days = np.busday_offset(np.datetime64("1970-01-01"), counts)
    elif unit == "D":
        days = counts
    else:
        raise InvalidInput(f"column {shown(name)} holds periods of {shown(frequency)}; store them as dates")
    return pa.array(days.astype("datetime64[D]"), mask=gaps)


def _interval_texts(intervals: pa.Array, closed: str) -> pa.Array:
    """As pandas prints them: (0, 10]."""
    left, right = (
        pa.array(map(str, ends.dictionary.to_pylist()), pa.string()).take(ends.indices)
        for ends in map(pc.dictionary_encode, intervals.flatten())
    )
    opening, closing = "(["[closed in ("left", "both")], ")]"[closed in ("right", "both")]
    return pc.binary_join_element_wise(opening, left, ", ", right, closing, "")
