"""The quick way through a long JSON list of flat records: cut between records, and parsed by Arrow."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa

from tuckerbox.errors import TuckerboxError
from tuckerbox.readers import records
from tuckerbox.readers.upload import Upload

_BLOCK_BYTES = 1 << 18  # Arrow takes no object above a megabyte
_START = re.compile(rb"(?:\xef\xbb\xbf)?[ \t\r\n]{0,200}\[(?=\s{0,200}\{)")
_BETWEEN = re.compile(rb"\}[ \t\r\n]{0,200}(,)\s{0,200}\{")


def uniform_table(text: bytes, upload: Upload) -> pa.Table | None:
    """None for any other document. A cut inside a string gives None too: its block is not JSON."""
    start, stop = _START.match(text), text.rfind(b"]")
    if not start or text[stop + 1 :].strip(b" \t\r\n"):
        return None
    sample, *others = _blocks(text, start.end(), stop)
    if not others or stop - others[-1].start > 2 * _BLOCK_BYTES:
        return None
    if (first := _sampled(text[sample], upload)) is None:
        return None
    tables = [first]
    with ThreadPoolExecutor(min(pa.cpu_count(), 4)) as pool:
        for table in pool.map(partial(_like, first.schema, text), others):
            if table is None:
                pool.shutdown(cancel_futures=True)
                return None
            tables.append(table)
    whole = pa.concat_tables(tables)
    records.check_fields(len(whole), whole.num_columns, upload)
    return whole


def _blocks(text: bytes, start: int, stop: int) -> Iterator[slice]:
    while between := _BETWEEN.search(text, start + _BLOCK_BYTES, start + 2 * _BLOCK_BYTES):
        yield slice(start, between.start(1))
        start = between.end(1)
    yield slice(start, stop)


def _sampled(block: bytes, upload: Upload) -> pa.Table | None:
    try:
        parsed = records.parse_json(b"[%b]" % block, upload, "the file")
        names = records.field_names(parsed, range(len(parsed)), upload)
    except TuckerboxError:  # the whole document's parser will say where
        return None
    is_sparse = len(names) * len(parsed) > len(block)
    return None if is_sparse else records.records_table(parsed, names, upload)


def _like(schema: pa.Schema, text: bytes, block: slice) -> pa.Table | None:
    wrapped = b'{"rows":[%b]}' % text[block]
    if not records.suits_arrow(schema, wrapped):
        return None
    found = records.parse_as(pa.schema({"rows": pa.list_(pa.struct(schema))}), wrapped)
    if found is None or len(found) != 1 or (rows := found["rows"][0].values).null_count:
        return None
    table = pa.Table.from_struct_array(rows)
    return table if records.is_exact(table) else None
