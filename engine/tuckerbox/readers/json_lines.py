"""JSON Lines: a record a line."""

import io
from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
from pyarrow import json as arrow_json

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.documents import field_names, parse_json, records_table
from tuckerbox.readers.text import open_text
from tuckerbox.readers.upload import Rows, Upload, line_after_gaps, shown

_BLOCK_CHARACTERS = 4 << 20


def read_jsonl(upload: Upload) -> Rows:
    lines = _Lines(upload)
    pieces = lines.pieces()
    first = next(pieces, pa.table({}))
    return Rows(first.column_names, chain([first], pieces), row_number=lines.row_number)


class _Lines:
    def __init__(self, upload: Upload) -> None:
        self.upload = upload
        self.blanks: list[int] = []
        self.schema: pa.Schema | None = None

    def row_number(self, place: int) -> int:
        return line_after_gaps(place + 1, self.blanks)

    def pieces(self) -> Iterator[pa.Table]:
        start = 1
        with open_text(self.upload) as stream:
            text = io.TextIOWrapper(io.BufferedReader(stream), "utf-8-sig")
            while block := text.read(_BLOCK_CHARACTERS) + text.readline(self.upload.limits.document_bytes):
                count = block.count("\n") + (not block.endswith("\n"))
                piece = self._like_the_last(block, count) or self._line_by_line(block, start)
                start += count
                if piece:
                    self.schema = piece.schema
                    yield piece

    def _like_the_last(self, block: str, count: int) -> pa.Table | None:
        """Arrow's parser is ten times as fast, but keeps labels as sent only when it is given their types."""
        if self.schema is None or any(map(pa.types.is_nested, self.schema.types)):
            return None
        exactly = arrow_json.ParseOptions(explicit_schema=self.schema, unexpected_field_behavior="error")
        try:
            piece = arrow_json.read_json(pa.BufferReader(block.encode()), parse_options=exactly)
            piece.validate(full=True)
        except pa.ArrowException:
            return None
        return piece if len(piece) == count else None

    def _line_by_line(self, block: str, start: int) -> pa.Table | None:
        records, numbers = [], []
        for number, line in enumerate(io.StringIO(block), start):
            if line.isspace():
                self.blanks.append(number)
            else:
                records.append(parse_json(line.rstrip().encode(), self.upload, f"row {number}"))
                numbers.append(number)
        self.upload.limits.check("blank_rows", len(self.blanks), "blank lines")
        names = field_names(records, numbers, self.upload)
        if self.schema and (late := set(names) - set(self.schema.names)):
            row = next(n for n, record in zip(numbers, records, strict=True) if min(late) in record)
            raise InvalidInput(
                f"row {row} has the field {shown(min(late))}, which the file's first rows lack; "
                "give it to the first row too, as null"
            )
        if records and not (names or self.schema):
            raise InvalidInput(f"row {numbers[0]} has no fields")
        return records_table(records, self.schema.names if self.schema else names) if records else None
