"""What separates a text file's columns. The parsers take one ASCII character, which stands in for more."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import clevercsv
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.options import ReadOptions
from tuckerbox.readers.table.column_roles import folded
from tuckerbox.readers.table.header_footer import is_comment
from tuckerbox.readers.text import HEAD_SIZE, encoding_of, open_text
from tuckerbox.readers.upload import Upload

_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " ", "comma": ",", "semicolon": ";"}
_SNIFFED = 200_000  # characters
_STAND_IN = "\x1f"
_OUTER_SPACES = re.compile(r"^[ \t]+|(?<![ \t])[ \t]+(?=[\r\n]|\Z)", re.MULTILINE)


@dataclass(frozen=True)
class Delimiter:
    text: str
    repeats: bool = False
    """Any run of spaces and tabs is one."""

    @property
    def mark(self) -> str:
        """What the parsers are given."""
        return self.text if len(self.text.encode()) == 1 and not self.repeats else _STAND_IN

    def shortened(self, lines: str) -> str:
        if self.mark == self.text:
            return lines
        if _STAND_IN in lines:
            raise InvalidInput("delimiter: a file that holds the character U+001F needs one of one character")
        if self.repeats:
            return re.sub(r"[ \t]+", _STAND_IN, _OUTER_SPACES.sub("", lines))
        return lines.replace(self.text, _STAND_IN)

    @contextmanager
    def shortened_file(self, upload: Upload) -> Iterator[tuple[Path, str]]:
        """With its encoding."""
        if self.mark == self.text:
            yield upload.path, encoding_of(upload)
            return
        with TemporaryDirectory(prefix="tuckerbox-") as folder:
            path = Path(folder, "table")
            with open_text(upload, newline="") as text, path.open("wb") as file:
                while lines := text.read(HEAD_SIZE) + text.readline(8 * HEAD_SIZE):
                    file.write(self.shortened(lines).encode())
            yield path, "utf-8"

    def restored(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A delimiter between quotes is text."""
        if self.mark == self.text:
            return batch
        columns = [pc.replace_substring(column, _STAND_IN, self.text) for column in batch.columns]
        return pa.record_batch(columns, schema=batch.schema)


def find_delimiter(sample: str, upload: Upload) -> Delimiter:
    name = upload.options.delimiter or _sniff(sample, upload.options)
    if set(name) & set('"\r\n\0'):
        raise InvalidInput("delimiter: it cannot hold a double quote or a line end")
    delimiter = Delimiter(_NAMES.get(name, name), repeats=name == "whitespace")
    upload.provenance.read_as["delimiter"] = name if delimiter.repeats else delimiter.text
    return delimiter


def _sniff(sample: str, options: ReadOptions) -> str:
    rows, key = sample[:_SNIFFED].replace("\0", "").splitlines(), options.features_of
    if options.skip_footer and len(sample) < _SNIFFED:
        rows = [row for row in rows if row.strip()][: -options.skip_footer] or rows
    rows = ([row for row in rows if not is_comment(row)] or rows)[:50]
    lines = "\n".join(rows)[:16_000]
    filled = [row for row in rows if row.strip()]
    if all("::" in row for row in filled) and not all(set(row) & set(",;\t|") for row in filled):
        return "::"
    dialect = clevercsv.Sniffer().sniff(lines, delimiters=_beside(key, lines) if key else ",;\t|")
    if dialect is None:
        raise InvalidInput("what separates the columns is not clear; set `delimiter`")
    return str(dialect.delimiter or ",")


def _beside(key: str, lines: str) -> str:
    """The marks that set off the key column's name. The bars of tags would pass for a delimiter otherwise."""
    rows = [line for line in lines.splitlines() if folded(line.strip("\"'")) != folded(key)]
    fields = {mark: {folded(f.strip(" \"'")) for row in rows for f in row.split(mark)} for mark in ",;\t|"}
    return "".join(mark for mark in fields if folded(key) in fields[mark]) or ",;\t"
