"""JSON: records, columns or nested lists."""

from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from tuckerbox.errors import InvalidInput
from tuckerbox.readers import array_cells
from tuckerbox.readers.formats import uniform_records
from tuckerbox.readers.formats.python_values import column_of
from tuckerbox.readers.formats.records import check_nesting, field_names, records_table
from tuckerbox.readers.messages import choose, shown
from tuckerbox.readers.text import RECORD_A_LINE, open_text
from tuckerbox.readers.upload import Entries, Rows, Upload


def read_json(upload: Upload) -> Rows | Entries:
    size = upload.path.stat().st_size
    upload.limits.check("document_bytes", size, "bytes of JSON (JSON Lines may be larger)")
    with open_text(upload, newline="") as file:
        text = file.read()
    if (table := uniform_records.from_list(text.encode(), upload)) is not None:
        return Rows(table.column_names, iter([table]))
    upload.before_slow_parsing(size)
    document = _parse(text, upload)
    upload.limits.check("json_depth", _depth(document), "levels of nesting")
    if isinstance(document, dict) and not _is_columns(document):
        if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
            return _from_lists(document["columns"], document["data"], upload)
        lists = [name for name, item in document.items() if isinstance(item, list) and _depth(item) > 1]
        if lists:
            upload.provenance.read_as["variable"] = name = choose(lists, upload.options.variable, "variable")
            document = document[name]
    return _interpret(document, upload)


def _parse(text: str, upload: Upload) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        check_nesting(text, upload, "the file")
        hint = "; for a record a line, set `format=jsonl`" if RECORD_A_LINE.match(text) else ""
        raise InvalidInput(f"the file is not valid JSON: {error}{hint}") from error


def _interpret(document: Any, upload: Upload) -> Rows | Entries:
    if isinstance(document, dict) and _is_columns(document):
        return _from_columns(document)
    if not isinstance(document, list):
        raise InvalidInput(
            "the JSON must be a list of records, an object of columns, or nested lists of numbers"
        )
    if not document or isinstance(document[0], dict):
        names = field_names(document, range(1, len(document) + 1), upload)
        return Rows(names, iter([records_table(document, names, upload)]))
    if isinstance(document[0], list) and document[0] and all(isinstance(cell, str) for cell in document[0]):
        return _from_lists(document[0], document[1:], upload)
    return array_cells.array_entries(_nested(document, upload), upload)


def _depth(item: Any) -> int:
    """The nesting along the first items. Every other path is either held to it or never followed."""
    if isinstance(item, list | dict):
        return 1 + _depth(next(iter(item.values() if isinstance(item, dict) else item), None))
    return 0


def _is_columns(document: dict[str, Any]) -> bool:
    return bool(document) and all(isinstance(item, list) and _depth(item) == 1 for item in document.values())


def _from_columns(columns: dict[str, list[Any]]) -> Rows:
    (first, count), *others = ((name, len(cells)) for name, cells in columns.items())
    for name, length in others:
        if length != count:
            raise InvalidInput(f"column {shown(name)} has {length} rows but {shown(first)} has {count}")
    return Rows(list(columns), iter([pa.table({name: column_of(cells) for name, cells in columns.items()})]))


def _from_lists(header: list[Any], rows: list[Any], upload: Upload) -> Rows:
    upload.limits.check("columns", len(header), "columns")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(header):
            raise InvalidInput(f"row {number} is not a list of {len(header)} fields, as the header is")
    names = [str(name) for name in header]
    return Rows(
        names,
        iter([pa.table([column_of(cells) for cells in zip(*rows, strict=True)], names)] if rows else []),
    )


def _nested(lists: list[Any], upload: Upload) -> Any:
    shape: list[int] = []
    level: list[Any] = [lists]
    while level and isinstance(level[0], list):
        for place, item in enumerate(level):
            if not isinstance(item, list) or len(item) != len(level[0]):
                raise InvalidInput(
                    f"the lists are ragged: {_at(place, shape)} is not a list of {len(level[0])}"
                )
        shape.append(len(level[0]))
        level = list(chain.from_iterable(level))
    array_cells.check_shape(shape, upload)
    if set(map(type, level)) - {int, float, bool, type(None)}:
        place = next(p for p, item in enumerate(level) if isinstance(item, str | list | dict))
        raise InvalidInput(
            f"{_at(place, shape)} is {shown(level[place])}, but nested lists hold numbers and nulls; "
            "for rows with labels, send a list of objects"
        )
    try:
        return np.array(level, np.float64).reshape(shape)
    except OverflowError as error:
        raise InvalidInput("the lists hold a number too large to be finite") from error


def _at(place: int, shape: list[int]) -> str:
    return "".join(f"[{position}]" for position in np.unravel_index(place, shape))
