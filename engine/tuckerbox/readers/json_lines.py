"""JSON Lines: a record a line."""

import io
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from tuckerbox.arrays import Ints
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.records import (
    field_names,
    is_exact,
    parse_as,
    parse_json,
    records_table,
    suits_arrow,
)
from tuckerbox.readers.text import open_text
from tuckerbox.readers.upload import Rows, Upload, line_after_gaps, shown

_BLOCK_CHARACTERS = 4 << 20
_SAMPLE_BYTES = 1 << 18
_LONGEST_BLOCK = 4 * _BLOCK_CHARACTERS  # bytes; a longer one ends in a very long line


def read_jsonl(upload: Upload) -> Rows:
    lines = _Lines(upload)
    pieces = lines.pieces()
    first = next(pieces, pa.table({}))
    return Rows(first.column_names, chain([first], pieces), row_number=lines.row_number)


class _Lines:
    def __init__(self, upload: Upload) -> None:
        self.upload = upload
        self.blanks: list[int] = []
        self.slow_bytes = 0
        self.schema: pa.Schema | None = None

    def row_number(self, place: int) -> int:
        return line_after_gaps(place + 1, self.blanks)

    def pieces(self) -> Iterator[pa.Table]:
        start = 1
        for block in self._blocks():
            initials = _initials(block)
            piece = self._by_arrow(block, initials) or self._line_by_line(block, start)
            start += len(initials)
            if piece:
                self.schema = piece.schema
                yield piece

    def _blocks(self) -> Iterator[bytes]:
        with open_text(self.upload) as stream:
            text = io.TextIOWrapper(io.BufferedReader(stream), "utf-8-sig")
            while block := text.read(_BLOCK_CHARACTERS) + text.readline(self.upload.limits.document_bytes):
                yield block.encode()

    def _by_arrow(self, block: bytes, initials: Ints) -> pa.Table | None:
        if len(block) > _LONGEST_BLOCK or (initials != ord("{")).any():
            return None
        schema = self.schema or self._sampled(block)
        if schema is None or not suits_arrow(schema, block):
            return None
        piece = parse_as(schema, block)
        return piece if piece and len(piece) == len(initials) and is_exact(piece) else None

    def _sampled(self, block: bytes) -> pa.Schema | None:
        """The types of the file's first lines, if there are many more."""
        end = block.rfind(b"\n", 0, _SAMPLE_BYTES) + 1
        sample = self._line_by_line(block[:end], 1) if len(block) > 2 * _SAMPLE_BYTES else None
        return sample.schema if sample else None

    def _line_by_line(self, block: bytes, start: int) -> pa.Table | None:
        self.slow_bytes += len(block)
        self.upload.before_slow_parsing(self.slow_bytes)
        records, numbers = [], []
        for number, line in enumerate(io.StringIO(block.decode()), start):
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
        names = self.schema.names if self.schema else names
        return records_table(records, names, self.upload) if records else None


def _initials(block: bytes) -> Ints:
    """The first byte of each line."""
    characters = np.frombuffer(block, np.uint8)
    return np.append(characters[0], characters[1:][characters[:-1] == ord("\n")])
