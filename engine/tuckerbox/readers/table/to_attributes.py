"""Tables of any format as attributes, keyed by the column that `features_of` names."""

from collections import Counter
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.arrays import Ints, Mask
from tuckerbox.data.attribute_table import AttributeTable
from tuckerbox.data.modes import Mode
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.finish import describe_mode
from tuckerbox.readers.messages import listing, shown
from tuckerbox.readers.options import split
from tuckerbox.readers.summary import AttributeReading, AttributeSummary, AttributeTableSummary
from tuckerbox.readers.table.attribute_column import AttributeReader
from tuckerbox.readers.table.column_roles import Header, ModeColumn, free_columns, listed_columns
from tuckerbox.readers.table.mode_column import ModeReader
from tuckerbox.readers.table.numbers import NumberReader
from tuckerbox.readers.upload import Rows, Upload

_TYPES: dict[pa.DataType, Any] = {pa.float64(): "number", pa.bool_(): "flag", pa.large_string(): "category"}


def table_attributes(rows: Rows, key_name: str, upload: Upload) -> AttributeReading:
    header, (first, pieces) = Header(rows.names), rows.opened(upload.limits)
    place = header.find(key_name, "features_of")
    key = ModeReader(ModeColumn(header.names[place], place), header.names[place], rows, upload)
    readers, count = _readers(header, first, place, rows, upload), 0
    for piece in chain([first], pieces):
        upload.limits.check("rows", (count + len(piece)) * max(len(readers), 1), "fields in the table")
        key.add(piece, count)
        for reader in readers:
            reader.add(piece, count)
        count += len(piece)
    upload.provenance.rows_read += count
    numbers = NumberReader(upload)
    for reader in readers:
        reader.settle_type(numbers)
    if not readers:
        raise InvalidInput(
            f"features_of: no column beside {shown(key.heading)} holds an attribute; "
            f"the columns are {listing(header.names)}"
        )
    used = {place, *(reader.place for reader in readers)}
    rows.check_columns(used)
    upload.provenance.ignored_columns += [name for p, name in enumerate(header.names) if p not in used]
    keys, key_of_row = _keys(key, readers, count, numbers.mark)
    columns = pa.table({reader.name: reader.finish(keys, key_of_row, numbers) for reader in readers})
    table = AttributeTable(keys, columns)
    return AttributeReading(table, AttributeTableSummary(**dict(upload.provenance), **describe_table(table)))


def _readers(header: Header, first: pa.Table, key: int, rows: Rows, upload: Upload) -> list[AttributeReader]:
    options = upload.options
    free = [place for place in free_columns(header, first, options) if place != key]
    usable = [p for p in free if not (options.header and p in header.unnamed) and _is_usable(first.column(p))]
    places = listed_columns(options.attributes, "attributes", header, free) or usable
    if key in places:
        raise InvalidInput(f"attributes: column {shown(header.names[key])} is the key; leave it out")
    for name, times in Counter(header.names[place] for place in places).items():
        if times > 1:
            raise InvalidInput(f"{times} columns are called {shown(name)}; rename all but one")
    categories = {header.find(name, "categories") for name in split(options.categories)}
    return [AttributeReader(p, header.names[p], p in categories, rows, upload) for p in places]


def _is_usable(column: pa.ChunkedArray) -> bool:
    """Objects are not, nor lists of them."""
    return not pa.types.is_nested(getattr(column.type, "value_type", column.type))


def _keys(key: ModeReader, readers: list[AttributeReader], count: int, mark: str | None) -> tuple[Mode, Ints]:
    """The keys as a mode, and each row's position in it: -1 for a row that is left out."""
    codes = np.empty(count, np.int32)
    key.codes.write_to(codes)
    key.close()
    if (lacking := key.lacking()) is None:
        return key.finish(codes, None, mark), codes
    _account_for(lacking, key, readers)
    positions = codes[~lacking]
    keys = key.finish(positions, ~lacking, mark)
    codes[lacking], codes[~lacking] = -1, positions
    return keys, codes


def _account_for(lacking: Mask, key: ModeReader, readers: list[AttributeReader]) -> None:
    filled = np.zeros(len(lacking), bool)
    for reader in readers:
        filled[reader.row_of] = True
    if (lost := lacking & filled).any() and key.upload.options.unlabelled != "skip":
        raise InvalidInput(
            f"{key.where(int(lost.argmax()))} has no key; fill it in, or set `unlabelled=skip` to leave "
            f"out the {lost.sum():,} such rows"
        )
    if lacking.all():
        raise InvalidInput(f"no row has a key in {shown(key.heading)}")
    for reason, mask in {"blank": lacking & ~filled, "no label": lost}.items():
        key.upload.provenance.skip(reason, int(mask.sum()), key.rows.row_number(int(mask.argmax())))


def describe_table(table: AttributeTable) -> dict[str, Any]:
    """The fields of a summary that the table alone gives."""
    keys, columns = table.keys, table.columns
    missing = sum(column.null_count for column in columns.columns)
    return {
        "features_of": keys.name,
        "modes": [describe_mode(keys)],
        "attributes": [*map(_describe, columns.column_names, columns.columns)],
        "observed": len(keys) * columns.num_columns - missing,
        "missing": missing,
    }


def _describe(name: str, column: pa.ChunkedArray) -> AttributeSummary:
    kind = _TYPES.get(column.type, "tags")
    distinct = (pc.list_flatten(column) if kind == "tags" else column).drop_null().unique()
    return AttributeSummary(
        name=name,
        type=kind,
        distinct=len(distinct),
        missing=column.null_count,
        sample=distinct[:4].to_pylist(),
    )
