"""JSON Lines: a record a line."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa
from pydantic_core import from_json

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.formats import uniform_records
from tuckerbox.readers.formats.records import check_nesting, field_names, records_table
from tuckerbox.readers.messages import shown
from tuckerbox.readers.text import BYTE_ORDER_MARK, open_text
from tuckerbox.readers.upload import Rows, Upload, line_after_gaps

_BLOCK_CHARACTERS = 4 << 20


def read_jsonl(upload: Upload) -> Rows:
    blanks: list[int] = []
    pieces = _pieces(upload, blanks)
    first = next(pieces, pa.table({}))
    return Rows(
        first.column_names, chain([first], pieces), row_number=lambda row: line_after_gaps(row + 1, blanks)
    )


def _pieces(upload: Upload, blanks: list[int]) -> Iterator[pa.Table]:
    """The first piece settles the columns. The numbers of blank lines are added to `blanks`."""
    schema, start, slow_size = None, 1, 0
    with open_text(upload) as text:
        while block := text.read(_BLOCK_CHARACTERS) + text.readline(upload.limits.document_bytes):
            ordinary = len(block) < 2 * _BLOCK_CHARACTERS  # else it ends in a very long line
            if not (piece := ordinary and uniform_records.from_lines(block.encode(), schema, upload)):
                upload.before_slow_parsing(slow_size := slow_size + len(block))
                piece = _table(
                    *_parse(block.removesuffix("\n").split("\n"), start, blanks, upload), schema, upload
                )
            start += block.count("\n")
            if piece:
                schema = piece.schema
                yield piece


def _table(records: list[Any], numbers: list[int], earlier: pa.Schema | None, upload: Upload) -> pa.Table:
    fields = field_names(records, numbers, upload)
    names = earlier.names if earlier else fields
    if records and not names:
        raise InvalidInput(f"row {numbers[0]} has no fields")
    if late := set(fields) - set(names):
        row = next(n for n, record in zip(numbers, records, strict=True) if min(late) in record)
        raise InvalidInput(
            f"row {row} has the field {shown(min(late))}, which the file's first rows lack; "
            "give it to the first row too, as null"
        )
    return records_table(records, names, upload)


def _parse(lines: list[str], start: int, blanks: list[int], upload: Upload) -> tuple[list[Any], list[int]]:
    """The records, and the number of each one's line."""
    records, numbers = [], []
    for number, line in enumerate(map(str.rstrip, lines), start):
        if not line:
            blanks.append(number)
            continue
        try:
            records.append(from_json(line.removeprefix(BYTE_ORDER_MARK)))  # of files that were joined
        except ValueError as error:
            check_nesting(line, upload, f"row {number}")
            raise InvalidInput(f"row {number} is not valid JSON: {error}") from error
        numbers.append(number)
    upload.limits.check("blank_rows", len(blanks), "blank lines")
    return records, numbers
