"""CSV and its kin, read as text: what a column holds is decided once its role is known.

Python's parser reads the head, where titles make rows of any width. Arrow's reads the body, over ten
times as fast.
"""

import csv
import io
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tuckerbox.data.labels import all_match
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.formats.delimiters import Delimiter, find_delimiter
from tuckerbox.readers.library_errors import parsing
from tuckerbox.readers.messages import shown
from tuckerbox.readers.table import header_footer
from tuckerbox.readers.text import HEAD_SIZE, open_text, undecodable
from tuckerbox.readers.upload import Rows, Upload, line_after_gaps

_BLOCK_BYTES = 8 << 20


def read_csv(upload: Upload) -> Rows:
    with open_text(upload, newline="") as text:
        sample = text.read(HEAD_SIZE)
    delimiter = find_delimiter(sample, upload)
    head = _head_rows(sample, delimiter, upload)
    names, above = header_footer.find_header(head, upload)
    if len(head) <= above:
        return Rows(names, iter([]), typed=False)
    body = _Body(upload, delimiter, above, len(names), _usual_width(head[above:], names))
    hashtags = any(len(row) == body.width and _is_hashtag(row[0]) for row in head[above:])
    body.has_comments = upload.options.comments == "skip" if upload.options.comments else not hashtags
    body.has_remarks = any(row[0].startswith("# ") for row in head[: max(above - 1, 0)] if row)
    names = (names + [""] * body.width)[: body.width]
    pieces = body.pieces()
    if upload.options.quote == '"' and f'{delimiter.text} "' in sample:
        names, pieces = _unquoted(pa.array(names)).to_pylist(), map(_without_late_quotes, pieces)
    pieces = header_footer.without_footer(pieces, upload, body.row_number, body.misfits)
    return Rows(names, pieces, False, body.row_number)


def _is_hashtag(label: str) -> bool:
    return header_footer.is_comment(label) and label[1:2].isalnum()


def _without_late_quotes(piece: pa.Table) -> pa.Table:
    return pa.table(list(map(_unquoted, piece.columns)), piece.column_names)


def _unquoted(fields: pa.Array) -> pa.Array:
    """The parser takes quotes for text if a space stands between them and the delimiter."""
    return pc.replace_substring_regex(fields, r'^ +"([^"]*)" *$', r"\1")


def _head_rows(text: str, delimiter: Delimiter, upload: Upload) -> list[list[str]]:
    quote = None if upload.options.quote == "none" else upload.options.quote
    lines = io.StringIO(delimiter.shortened(text), newline="")
    with parsing(upload):
        rows = islice(csv.reader(lines, delimiter=delimiter.mark, quotechar=quote), header_footer.HEAD_ROWS)
        return [[field.replace(delimiter.mark, delimiter.text) for field in row] for row in rows]


def _usual_width(data: list[list[str]], names: list[str]) -> int:
    """The header's width, unless it and the data differ by trailing separators alone."""
    filled = [row for row in data if "".join(row).strip()]
    widths = Counter(map(len, [row for row in filled if not header_footer.is_comment(row[0])] or filled))
    width = widths.most_common(1)[0][0] if widths else len(names)
    return len(names) if "".join(names[width:]).strip() else width


class _Body:
    """The rows below the header."""

    def __init__(self, upload: Upload, delimiter: Delimiter, above: int, named: int, width: int) -> None:
        upload.limits.check("columns", width, "columns")
        self.upload, self.delimiter, self.above = upload, delimiter, above
        self.named, self.width = named, width  # the fields of the header, and of a row
        self.has_comments = True  # rows of another width that begin with # are no broken data
        self.has_remarks = False  # above the header
        self.dropped: list[int] = []  # the numbers of the blank rows and comments that have another width
        self.comments: list[int] = []
        self.misfits: list[tuple[int, InvalidInput]] = []  # other such rows, which may be a footer
        self._misfit_texts: list[str] = []

    def row_number(self, place: int) -> int:
        return line_after_gaps(self.above + place + 1, self.dropped)

    def pieces(self) -> Iterator[pa.Table]:
        start, last, held = 0, None, []
        for parsed in self._batches():
            batch = self._without_comments(parsed, start)
            self._check_surplus(batch, start)
            start, last = start + len(batch), batch[-1][-1].as_py() if len(batch) else last
            if not self.misfits or start <= self._place(self.misfits[0][0]):
                yield pa.Table.from_batches([batch])
            elif start < self._place(self.misfits[0][0]) + header_footer.TAIL_ROWS:
                held.append(batch)
            else:
                raise self.misfits[0][1]
        if self.misfits:
            yield self._with_misfits(held, start - sum(map(len, held)))
        if last and set(last) & set("\r\n") and not self._ends_in_a_quote():
            raise InvalidInput(
                f"row {self.row_number(start - 1)}: a quote is never closed; close it, or set `quote=none`"
            )
        self.upload.provenance.rows_read += len(self.dropped)
        blank = sorted(set(self.dropped) - set(self.comments))
        for reason, rows in (("blank", blank), ("comment", self.comments)):
            self.upload.provenance.skip(reason, len(rows), min(rows, default=None))

    def _without_comments(self, batch: pa.RecordBatch, start: int) -> pa.RecordBatch:
        """One as wide as the table may also be a row whose label begins with #."""
        choice, firsts = self.upload.options.comments, batch.column(0)
        if choice == "keep" or not pc.any(pc.starts_with(firsts, "#")).as_py():
            return batch
        marked = pc.and_not(pc.starts_with(firsts, "#"), pc.starts_with(firsts, "#N/A", ignore_case=True))
        gaps = np.sort([*self.dropped, *(row for row, _ in self.misfits)])
        counts = self.above + start + 1 + np.flatnonzero(marked)
        rows = (counts + np.searchsorted(gaps - np.arange(len(gaps)), counts, "right")).tolist()
        others = batch.filter(pc.invert(marked))
        if choice == "skip":
            self.comments += rows
            self.dropped += rows
            self.dropped.sort()
            return others
        filled = pc.not_equal(pc.binary_join_element_wise("", *batch.filter(marked).columns[1:], ""), "")
        doubtful = pc.and_(filled, self._like_comments(firsts.filter(marked), others.column(0)))
        if (place := pc.index(doubtful, True).as_py()) >= 0:
            raise InvalidInput(
                f"row {rows[place]} begins with # and may be a comment; set `comments=skip` to leave out all "
                "rows that do, or `comments=keep` if they are data"
            )
        return batch

    def _like_comments(self, marked: pa.Array, labels: pa.Array) -> pa.Array:
        """A remark, or a row of data that was struck out."""
        like = pc.is_in(pc.utf8_ltrim(marked, "# "), labels.filter(pc.not_equal(labels, "")))
        if self.has_remarks or self.comments:
            like = pc.or_(like, pc.starts_with(marked, "# "))
        among_numbers = len(labels) > len(marked) and all_match(labels, r"(\d[-\d/.: T]*)?")
        return pc.or_(like, among_numbers)

    def _place(self, row: int) -> int:
        return row - self.above - 1 - bisect(self.dropped, row)

    def _with_misfits(self, batches: list[pa.RecordBatch], start: int) -> pa.Table:
        """The last batches, from the place `start` on, with the misfits among them at the table's width."""
        rows = (_head_rows(text, self.delimiter, self.upload)[0] for text in self._misfit_texts)
        columns = zip(*((row + [""] * self.width)[: self.width] for row in rows), strict=True)
        misfits = pa.record_batch(list(map(pa.array, columns)), list(map(str, range(self.width))))
        count = sum(map(len, batches))
        before = [self._place(row) - start - n for n, (row, _) in enumerate(self.misfits)]
        order = np.insert(np.arange(count), before, count + np.arange(len(before)))
        return pa.Table.from_batches([*batches, misfits]).take(order)

    def _ends_in_a_quote(self) -> bool:
        with self.upload.path.open("rb") as file:
            file.seek(max(self.upload.path.stat().st_size - 4096, 0))
            return file.read().rstrip(b" \t\r\n\0").endswith(self.upload.options.quote.encode())

    def _batches(self) -> Iterator[pa.RecordBatch]:
        with (
            self.delimiter.shortened_file(self.upload) as (path, encoding),
            parsing(self.upload),
            pa.OSFile(str(path)) as file,
        ):
            try:
                for batch in self._open(file, encoding):
                    self._check_text(batch)
                    yield self.delimiter.restored(batch)
            except UnicodeError as error:
                raise undecodable(self.upload) from error
            except pa.ArrowInvalid as error:
                self.upload.limits.check("blank_rows", len(self.dropped), "lines of spaces")
                raise (self.misfits[0][1] if self.misfits else error) from None

    def _check_text(self, batch: pa.RecordBatch) -> None:
        """Apart from parsing, whose errors do not tell bad bytes from bad rows."""
        try:
            batch.validate(full=True)
        except pa.ArrowInvalid as error:
            raise undecodable(self.upload) from error

    def _open(self, stream: pa.NativeFile, encoding: str) -> pa.RecordBatchReader:
        names = [str(place) for place in range(self.width)]
        return arrow_csv.open_csv(
            stream,
            arrow_csv.ReadOptions(
                use_threads=False,  # threads would lose the row numbers
                block_size=_BLOCK_BYTES,
                encoding=encoding,
                column_names=names,
                skip_rows_after_names=self.above,
            ),
            arrow_csv.ParseOptions(
                delimiter=self.delimiter.mark,
                quote_char=self.upload.options.quote != "none" and self.upload.options.quote,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=self._ragged,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )

    def _ragged(self, row: arrow_csv.InvalidRow) -> str:
        is_comment = self.has_comments and header_footer.is_comment(row.text)
        text = row.text.replace(self.delimiter.mark, self.delimiter.text)
        # A quote that is never closed takes in the rows below it.
        runs_on = bool(set(text) & set("\r\n")) and not (row.actual_columns == 1 and text.endswith('"'))
        if not row.text.strip(f'{self.delimiter.mark} \t"\x1a\xa0') or (is_comment and not runs_on):
            self.dropped.append(row.number)
            self.comments += [row.number] * is_comment
            return "skip" if len(self.dropped) <= self.upload.limits.blank_rows else "error"
        self.misfits.append(
            (row.number, self._misfit(row.number, f"{row.actual_columns} fields ({shown(text)})"))
        )
        self._misfit_texts.append(text)
        return "error" if runs_on or len(self.misfits) > header_footer.MOST_FOOTER_ROWS else "skip"

    def _check_surplus(self, batch: pa.RecordBatch, start: int) -> None:
        for column in batch.columns[self.named :]:
            if filled := next((cell for cell in column.unique() if cell.as_py().strip()), None):
                row = self.row_number(start + column.index(filled).as_py())
                earlier = (error for number, error in self.misfits if number <= row)
                raise next(earlier, self._misfit(row, f"{self.width} fields"))

    def _misfit(self, row: int, fields: str) -> InvalidInput:
        return InvalidInput(
            f"row {row} has {fields} where the header has {self.named}; the file may be cut short, "
            f"have an unquoted {shown(self.delimiter.text)} in a field, or need `delimiter` or `skip_rows`"
        )
