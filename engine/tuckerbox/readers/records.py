"""JSON objects as the rows of a table, for documents and for JSON Lines."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json
from pydantic_core import from_json

from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.readers.columns import folded
from tuckerbox.readers.objects import column_of
from tuckerbox.readers.text import undecodable
from tuckerbox.readers.upload import Upload, shown


def parse_json(text: bytes, upload: Upload, where: str) -> Any:
    try:
        return from_json(text.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        if "recursion limit" in str(error):
            raise TooLarge(
                f"{where} nests deeper than {upload.limits.json_depth} levels (json_depth)"
            ) from error
        if "invalid unicode" in str(error):
            raise undecodable(upload) from error
        hint = "; for a record a line, set `format=jsonl`" if "trailing characters" in str(error) else ""
        raise InvalidInput(f"{where} is not valid JSON: {error}{hint}") from error


def field_names(records: list[Any], numbers: Sequence[int], upload: Upload) -> list[str]:
    if set(map(type, records)) - {dict}:
        place = next(place for place, record in enumerate(records) if not isinstance(record, dict))
        raise InvalidInput(f"row {numbers[place]} is {shown(records[place])}, not an object")
    names = list(dict.fromkeys(chain.from_iterable(records)))
    upload.limits.check("columns", len(names), "columns")
    spellings: dict[str, str] = {}
    for name in names:
        other = spellings.setdefault(folded(name), name)
        if other != name and not any(name in record and other in record for record in records):
            row = next(number for number, record in zip(numbers, records, strict=True) if name in record)
            raise InvalidInput(
                f"row {row} has {shown(name)} where others have {shown(other)}; spell them alike"
            )
    return names


def records_table(records: list[dict[str, Any]], names: list[str], upload: Upload) -> pa.Table:
    check_fields(len(records), len(names), upload)
    return pa.table({name: column_of([record.get(name) for record in records]) for name in names})


def check_fields(rows: int, columns: int, upload: Upload) -> None:
    upload.limits.check("rows", rows * columns, "fields in the table that the records make")


def parse_as(schema: pa.Schema, text: bytes) -> pa.Table | None:
    """None unless every object fits the schema.

    Arrow's parser is ten times as fast and frees the GIL, but keeps labels as sent only if given their types.
    """
    exactly = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    try:
        table = arrow_json.read_json(pa.BufferReader(text), parse_options=exactly)
        table.validate(full=True)
    except pa.ArrowException:
        return None
    return table


def suits_arrow(schema: pa.Schema, text: bytes) -> bool:
    """Arrow makes room for every field in every row, even if the row is `{}` or a bare `null`."""
    rows = np.count_nonzero(np.frombuffer(text, np.uint8) == ord("{"))
    if nulls := text.count(b"null"):
        rows += nulls - text.count(b":null") - text.count(b": null")
    return 0 < int(rows) * len(schema) <= len(text) // 2 and not any(map(pa.types.is_nested, schema.types))


def is_exact(table: pa.Table) -> bool:
    """False if a whole number among fractions may have been rounded."""
    floats = (column for column in table.columns if pa.types.is_floating(column.type))
    return not any(pc.any(pc.greater_equal(pc.abs(column), 2.0**53)).as_py() for column in floats)
