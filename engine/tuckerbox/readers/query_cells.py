"""The cells of a bulk query, or the rows to append to a model, as a table with one column for each mode."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from tuckerbox import supervision
from tuckerbox.arrays import Mask
from tuckerbox.data.conforming import WIDE_MODE
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations
from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.readers.dispatch import contents
from tuckerbox.readers.library_errors import parsing
from tuckerbox.readers.messages import listing, shown
from tuckerbox.readers.table import label_types
from tuckerbox.readers.table.column_roles import Header, folded
from tuckerbox.readers.table.numbers import NumberReader
from tuckerbox.readers.upload import MAX_SLOW_BYTES, Rows, Upload


def query_table(upload: Upload, modes: Sequence[Mode], value: str | None) -> pa.Table:
    rows = _rows(upload)
    header = Header(rows.names)
    labels = _mode_places(header, modes)
    return _tables(rows, upload, labels, [_value_place(header, value, labels)] if value else [])[0]


def appended_table(upload: Upload, own: Observations, value: str | None, timestamp: str | None) -> pa.Table:
    """Its columns have the roles that they had in the table of `own`, unless they are named."""
    rows, known = _rows(upload), own.headings
    header = Header(rows.names)
    value = value or _first_in(header, known.value, "value")
    wide = (
        not value and WIDE_MODE not in header and any(m.name == WIDE_MODE and len(m) > 1 for m in own.modes)
    )
    labels = _mode_places(header, [mode for mode in own.modes if not (wide and mode.name == WIDE_MODE)])
    labels |= {c.name: header.find(c.name, "cells") for c in own.left_out if c.name in header}
    if own.events:
        timestamp = timestamp or _first_in(header, known.timestamp) or "timestamp"
        labels["timestamp"] = header.find(timestamp, "timestamp")
    taken, unused = {*labels.values(), *header.unnamed}, set(map(folded, known.unused))
    others = [p for p, name in enumerate(header.names) if p not in taken and folded(name) not in unused]
    if wide and others:
        series = zip(others, _tables(rows, upload, labels, others), strict=True)
        return pa.concat_tables(
            t.append_column(WIDE_MODE, pa.repeat(header.names[p], len(t))) for p, t in series
        )
    if not value and own.counts_rows:
        others = []
    elif value or len(others) != 1:
        others = [_value_place(header, value or "value", labels)]
    return _tables(rows, upload, labels, others)[0]


def _rows(upload: Upload) -> Rows:
    format = upload.provenance.format
    if format == "jsonl" and upload.path.stat().st_size > MAX_SLOW_BYTES:
        raise TooLarge(f"cells in JSON Lines may take {MAX_SLOW_BYTES >> 20} MiB; send CSV, Parquet or Arrow")
    rows = contents(upload) if format in ("csv", "jsonl", "parquet", "arrow") else None
    if not isinstance(rows, Rows):
        raise InvalidInput(f"cells come as JSON, JSON Lines, CSV, Parquet or Arrow, not as {format}")
    return rows


def _first_in(header: Header, *names: str | None) -> str | None:
    return next((name for name in names if name and name in header), None)


def _mode_places(header: Header, modes: Sequence[Mode]) -> dict[str, int]:
    """A mode with one label may be left out."""
    modes = [mode for mode in modes if mode.name in header or len(mode) > 1] or modes
    return {mode.name: header.find(mode.name, "cells") for mode in modes}


def _value_place(header: Header, name: str, modes: dict[str, int]) -> int:
    if name not in header:
        raise InvalidInput(
            f"value: there is no column {shown(name)}; set `value` to one of {listing(header.names)}"
        )
    if (place := header.find(name, "value")) in modes.values():
        raise InvalidInput(f"value: column {shown(name)} cannot be both a mode and the value")
    return place


def _tables(rows: Rows, upload: Upload, labels: dict[str, int], values: list[int]) -> list[pa.Table]:
    """The labels beside each of the value columns, or alone if there is none."""
    columns = _gather(rows, [*labels.values(), *values], max(len(values), 1), upload)
    table = pa.table(
        [columns[p] if rows.typed else _tidied(columns[p]) for p in labels.values()], list(labels)
    )
    blank, numbers = _blank_rows(table, rows), NumberReader(upload)
    for place in values[1:] if not rows.typed else ():  # any of them may settle the decimal mark
        numbers.learn_mark(columns[place].combine_chunks())
    read = (numbers.read(columns[p], partial(rows.where, column=rows.names[p])) for p in values)
    tables = [table.append_column("value", pa.array(column)) for column in read] or [table]
    return [table.filter(~blank) for table in tables] if blank.any() else tables


def _gather(rows: Rows, places: list[int], cells_a_row: int, upload: Upload) -> dict[int, pa.ChunkedArray]:
    pieces, count, size = [], 0, 0
    for piece in rows.pieces:
        count += len(piece) * cells_a_row
        upload.limits.check("rows", count, "cells in the query")
        pieces.append(piece.select(places))
        size += pieces[-1].nbytes
        supervision.reserve("labels", 2 * size)
    with parsing(upload):
        return {place: _joined([piece[number] for piece in pieces]) for number, place in enumerate(places)}


def _joined(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """The type of a field may change on the way through JSON Lines."""
    kind = parts[0].type if len({part.type for part in parts}) == 1 else pa.string()
    return pa.chunked_array([chunk for part in parts for chunk in part.cast(kind).chunks], kind)


def _tidied(texts: pa.ChunkedArray) -> pa.Array:
    encoded = texts.combine_chunks().dictionary_encode()
    return label_types.tidied(encoded.dictionary, "csv").take(encoded.indices)


def _blank_rows(labels: pa.Table, rows: Rows) -> Mask:
    """An empty line is no cell, but a row that lacks only some labels is a mistake."""
    if rows.typed:
        return np.zeros(len(labels), bool)
    blanks = [label_types.blank(column) for column in labels.columns]
    empty: Mask = np.logical_and.reduce(blanks)
    for name, blank in zip(labels.column_names, blanks, strict=True):
        if (lacking := blank & ~empty).any():
            raise InvalidInput(f"{rows.where(int(lacking.argmax()), name)} has no label")
    return empty
