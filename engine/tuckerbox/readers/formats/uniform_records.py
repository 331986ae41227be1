"""The second JSON parser, Arrow's, for long runs of flat records that keep their types.

It makes an upload four times as fast and frees the GIL. It keeps labels as sent only if it is given their
types, so the general parser reads a sample first. On anything irregular, None leaves it all to that one.
"""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json
from pydantic_core import from_json

from tuckerbox.errors import TuckerboxError
from tuckerbox.readers.formats.records import check_fields, field_names, records_table
from tuckerbox.readers.upload import Upload

_BLOCK_BYTES = 1 << 18  # Arrow takes no object above a megabyte
_START = re.compile(rb"[ \t\r\n]{0,200}\[(?=\s{0,200}\{)")
_BETWEEN = re.compile(rb"\}[ \t\r\n]{0,200}(,)\s{0,200}\{")


def from_lines(text: bytes, schema: pa.Schema | None, upload: Upload) -> pa.Table | None:
    """A record a line, under the schema of the lines before them if there were any."""
    if schema is None and len(text) > 2 * _BLOCK_BYTES:
        sample = _sampled(text[: max(text.rfind(b"\n", 0, _BLOCK_BYTES), 0)].replace(b"\n", b","), upload)
        schema = sample.schema if sample else None
    lines = text.count(b"\n", 0, -1) + 1
    if schema is None or text.count(b"\n{") + text.startswith(b"{") != lines:
        return None
    table = _parsed(schema, schema, text)
    return table if table and len(table) == lines and _is_exact(table) else None


def from_list(text: bytes, upload: Upload) -> pa.Table | None:
    """One list, cut between its records. A cut inside a string gives None too: its block is not JSON."""
    start, stop = _START.match(text), text.rfind(b"]")
    if not start or text[stop + 1 :].strip(b" \t\r\n"):
        return None
    sample, *others = _blocks(text, start.end(), stop)
    if (
        not others
        or stop - others[-1].start > 2 * _BLOCK_BYTES
        or not (first := _sampled(text[sample], upload))
    ):
        return None
    tables = [first]
    with ThreadPoolExecutor(min(pa.cpu_count(), 4)) as pool:
        for table in pool.map(partial(_like, first.schema, text), others):
            if table is None:
                pool.shutdown(cancel_futures=True)
                return None
            tables.append(table)
    whole = pa.concat_tables(tables)
    check_fields(len(whole), whole.num_columns, upload)
    return whole


def _blocks(text: bytes, start: int, stop: int) -> Iterator[slice]:
    while between := _BETWEEN.search(text, start + _BLOCK_BYTES, start + 2 * _BLOCK_BYTES):
        yield slice(start, between.start(1))
        start = between.end(1)
    yield slice(start, stop)


def _sampled(block: bytes, upload: Upload) -> pa.Table | None:
    try:
        records = from_json(b"[%b]" % block)
        names = field_names(records, range(len(records)), upload)
    except (ValueError, TuckerboxError):  # the general parser will say where
        return None
    return None if len(names) * len(records) > len(block) else records_table(records, names, upload)


def _like(schema: pa.Schema, text: bytes, block: slice) -> pa.Table | None:
    found = _parsed(schema, pa.schema({"rows": pa.list_(pa.struct(schema))}), b'{"rows":[%b]}' % text[block])
    if found is None or len(found) != 1 or (rows := found["rows"][0].values).null_count:
        return None
    table = pa.Table.from_struct_array(rows)
    return table if _is_exact(table) else None


def _parsed(record: pa.Schema, schema: pa.Schema, text: bytes) -> pa.Table | None:
    # Arrow makes room for every field in every row, even if the row is `{}` or a bare `null`.
    rows = np.count_nonzero(np.frombuffer(text, np.uint8) == ord("{"))
    if nulls := text.count(b"null"):
        rows += nulls - text.count(b":null") - text.count(b": null")
    if not 0 < int(rows) * len(record) <= len(text) // 2 or any(map(pa.types.is_nested, record.types)):
        return None
    exactly = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    with suppress(pa.ArrowException):
        table = arrow_json.read_json(pa.BufferReader(text), parse_options=exactly)
        table.validate(full=True)
        return table
    return None


def _is_exact(table: pa.Table) -> bool:
    """False if a whole number among fractions may have been rounded."""
    floats = (column for column in table.columns if pa.types.is_floating(column.type))
    return not any(pc.any(pc.greater_equal(pc.abs(column), 2.0**53)).as_py() for column in floats)
