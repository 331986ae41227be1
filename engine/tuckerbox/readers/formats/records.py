"""JSON objects as the rows of a table, for documents and for JSON Lines."""

import re
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import pyarrow as pa

from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.readers.formats.python_values import column_of
from tuckerbox.readers.messages import shown
from tuckerbox.readers.table.column_roles import folded
from tuckerbox.readers.upload import Upload

_BETWEEN_BRACKETS = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++)++')


def check_nesting(text: str, upload: Upload, where: str) -> None:
    """For text that the parser refused, which it does alike for bad syntax and for deep nesting."""
    steps = (1 if bracket in "[{" else -1 for bracket in _BETWEEN_BRACKETS.sub("", text))
    if any(depth > upload.limits.json_depth for depth in accumulate(steps)):
        raise TooLarge(f"{where} nests deeper than {upload.limits.json_depth} levels (json_depth)")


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
