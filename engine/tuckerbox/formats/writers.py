"""Tables out: CSV, Parquet, Arrow and JSON, a batch at a time."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, Literal, TypeAlias

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.data.labels import is_text, python_labels

TableFormat: TypeAlias = Literal["csv", "parquet", "arrow", "json", "jsonl"]

MEDIA_TYPES: dict[TableFormat, str] = {
    "csv": "text/csv; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
    "arrow": "application/vnd.apache.arrow.stream",
    "json": "application/json",
    "jsonl": "application/x-ndjson",
}

FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"
"""How text begins if a spreadsheet would run it, or if it would pass for such text made safe."""

_JSON_ROWS = 8192  # orjson holds the GIL for a column of this many


def encode(reader: pa.RecordBatchReader, format: TableFormat) -> Iterator[bytes]:
    """The bytes of a file of this format, in pieces. JSON is an array of objects."""
    encoders = {"csv": _csv, "parquet": _parquet, "arrow": _arrow, "json": _json, "jsonl": _jsonl}
    return filter(None, encoders[format](reader))


class _Sink(io.RawIOBase):
    """A file that hands over what was written to it."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def _stream(
    open_writer: Callable[[_Sink, pa.Schema], Any], schema: pa.Schema, batches: Iterator[pa.RecordBatch]
) -> Iterator[bytes]:
    sink = _Sink()
    with open_writer(sink, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            yield sink.drain()
    yield sink.drain()


def _arrow(reader: pa.RecordBatchReader) -> Iterator[bytes]:
    return _stream(pa.ipc.new_stream, reader.schema, reader)


def _parquet(reader: pa.RecordBatchReader) -> Iterator[bytes]:
    from pyarrow.parquet import ParquetWriter

    repeating = [field.name for field in reader.schema if not pa.types.is_floating(field.type)]
    return _stream(partial(ParquetWriter, use_dictionary=repeating), reader.schema, reader)


def _csv(reader: pa.RecordBatchReader) -> Iterator[bytes]:
    from pyarrow.csv import CSVWriter

    schema = _for_spreadsheets(pa.RecordBatch.from_pylist([], reader.schema)).schema
    return _stream(CSVWriter, schema, map(_for_spreadsheets, reader))


def _for_spreadsheets(batch: pa.RecordBatch) -> pa.RecordBatch:
    names = _escape_formulas(pa.array(batch.schema.names, pa.string())).to_pylist()
    return pa.record_batch([_csv_column(column) for column in batch.columns], names=names)


def _csv_column(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
    if pa.types.is_timestamp(column.type) or pa.types.is_time(column.type):
        return pc.replace_substring(column.cast(pa.string()), ".000000", "")
    return _escape_formulas(column) if is_text(column) else column


def _escape_formulas(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run. The CSV reader takes it off again."""
    distinct = texts.cast(pa.large_string()).dictionary_encode()
    safe = pc.replace_substring_regex(distinct.dictionary, f"^({FORMULA})", r"'\1", max_replacements=1)
    is_number = pc.match_substring_regex(distinct.dictionary, r"^-[0-9]+(\.[0-9]+)?$")
    return pc.if_else(is_number, distinct.dictionary, safe).take(distinct.indices)


def _json(reader: pa.RecordBatchReader) -> Iterator[bytes]:
    yield b"["
    for number, objects in enumerate(_objects(reader, b",")):
        yield (b"," if number else b"") + objects[:-1]
    yield b"]"


def _jsonl(reader: pa.RecordBatchReader) -> Iterator[bytes]:
    return _objects(reader, b"\n")


def _objects(reader: pa.RecordBatchReader, after_each: bytes) -> Iterator[bytes]:
    """Put together by columns, since making a Python object of each row takes several times as long."""
    for batch in reader:
        for start in range(0, len(batch), _JSON_ROWS):
            rows = _json_values(batch.slice(start, _JSON_ROWS).to_struct_array())
            yield _joined(rows, [0, len(rows)], after_each)[0].as_py() + after_each


def _json_values(column: pa.Array, field: pa.Field | None = None) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _json_values(column.dictionary_decode())
    if is_text(column) or pa.types.is_temporal(kind) or pa.types.is_boolean(kind):
        encoded = column.dictionary_encode(null_encoding="encode")
        return _each_as_json(encoded.dictionary, field).take(encoded.indices)
    if column.null_count or not len(column):
        return _each_as_json(column)
    if kind in (pa.float64(), pa.int64()):
        numbers = orjson.dumps(column.to_numpy(), option=orjson.OPT_SERIALIZE_NUMPY)
        return pc.split_pattern(pa.array([numbers[1:-1]]), b",").values
    if pa.types.is_struct(kind):
        keys = ((b"," if n else b"{") + orjson.dumps(part.name) + b":" for n, part in enumerate(kind))
        pairs = zip(keys, map(_json_values, column.flatten(), kind), strict=True)
        return pc.binary_join_element_wise(*chain.from_iterable(pairs), b"}", b"")
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        offsets = np.append(0, np.cumsum(pc.list_value_length(column)))
        return pc.binary_join_element_wise(
            b"[", _joined(_json_values(column.flatten()), offsets, b","), b"]", b""
        )
    return _each_as_json(column)


def _joined(texts: pa.Array, offsets: Any, between: bytes) -> pa.Array:
    return pc.binary_join(pa.ListArray.from_arrays(offsets, texts), between)


def _each_as_json(values: pa.Array, field: pa.Field | None = None) -> pa.Array:
    return pa.array(map(orjson.dumps, python_labels(values, field)), pa.binary())
