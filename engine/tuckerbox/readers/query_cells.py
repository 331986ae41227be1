"""The cells of a bulk query, as a table with one column for each mode."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tuckerbox import supervision
from tuckerbox.data.modes import Mode
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.dispatch import contents
from tuckerbox.readers.messages import listing, shown
from tuckerbox.readers.table import label_types
from tuckerbox.readers.table.column_roles import Header
from tuckerbox.readers.table.numbers import NumberReader
from tuckerbox.readers.upload import Rows, Upload


def query_table(upload: Upload, modes: Sequence[Mode], value: str | None, if_no_value: str) -> pa.Table:
    rows = contents(upload) if upload.provenance.format in ("csv", "parquet", "arrow") else None
    if not isinstance(rows, Rows):
        raise InvalidInput(f"cells come as JSON, CSV, Parquet or Arrow, not as {upload.provenance.format}")
    header = Header(rows.names)
    modes = [mode for mode in modes if mode.name in header or len(mode) > 1] or modes
    places = {mode.name: header.find(mode.name, "cells") for mode in modes}
    if value and value not in header and if_no_value != "refuse":
        others = [name for place, name in enumerate(rows.names) if place not in places.values()]
        value = None if if_no_value == "go on" else others[0] if len(others) == 1 else value
    places |= {"value": _value_place(header, value, places)} if value else {}
    table = _gather(rows, places, upload)
    columns = {mode.name: table[mode.name] if rows.typed else _tidied(table[mode.name]) for mode in modes}
    if value:
        columns["value"] = NumberReader(upload).read(table["value"], lambda place: rows.where(place, value))
    return _without_blank_rows(pa.table(columns), [mode.name for mode in modes], rows)


def _value_place(header: Header, name: str, modes: dict[str, int]) -> int:
    if name not in header:
        raise InvalidInput(
            f"value: there is no column {shown(name)}; set `value` to one of {listing(header.names)}"
        )
    if (place := header.find(name, "value")) in modes.values():
        raise InvalidInput(f"value: column {shown(name)} cannot be both a mode and the value")
    return place


def _gather(rows: Rows, places: dict[str, int], upload: Upload) -> pa.Table:
    pieces, count, size = [], 0, 0
    for piece in rows.pieces:
        count += len(piece)
        upload.limits.check("rows", count, "cells in the query")
        pieces.append(piece.select(list(places.values())).rename_columns(list(places)))
        size += pieces[-1].nbytes
        supervision.reserve("labels", 2 * size)
    return pa.concat_tables(pieces) if pieces else pa.schema(dict.fromkeys(places, pa.string())).empty_table()


def _tidied(texts: pa.ChunkedArray) -> pa.Array:
    encoded = texts.combine_chunks().dictionary_encode()
    return label_types.tidied(encoded.dictionary, "csv").take(encoded.indices)


def _without_blank_rows(table: pa.Table, names: list[str], rows: Rows) -> pa.Table:
    """An empty line is no cell, but a row that lacks only some labels is a mistake."""
    if rows.typed:
        return table
    blanks = [label_types.blank(table[name]) for name in names]
    empty = np.logical_and.reduce(blanks)
    for name, blank in zip(names, blanks, strict=True):
        if (lacking := blank & ~empty).any():
            raise InvalidInput(f"{rows.where(int(lacking.argmax()), name)} has no label")
    return table.filter(~empty) if empty.any() else table
