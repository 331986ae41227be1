"""Tables laid out for people, in CSV or on a sheet: titles above the header, totals and notes below."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, dropwhile, islice, pairwise, takewhile

import pyarrow as pa

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import listing, shown
from tuckerbox.readers.table.column_roles import folded
from tuckerbox.readers.table.first_row import kind_of_row
from tuckerbox.readers.upload import Upload

HEAD_ROWS = 1100
"""Enough for the most rows that `skip_rows` may name, the header and some data."""

MOST_FOOTER_ROWS = 1000
TAIL_ROWS = 5000
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def find_header(head: Sequence[Sequence[str]], upload: Upload) -> tuple[list[str], int]:
    """The column names, and the number of rows above the data."""
    options = upload.options
    start = _header_row(head, upload) if options.skip_rows is None else options.skip_rows
    if start >= len(head):
        raise InvalidInput(f"skip_rows: the file has only {len(head)} rows")
    upload.limits.check("columns", len(head[start]), "columns")
    if options.header and options.skip_rows is None and _is_data(head, start, upload):
        raise InvalidInput(
            f"row {start + 1} ({listing(head[start])}) looks like data, not column names; set "
            "`header=false`, which calls the columns column1, column2 and so on. If the file has a "
            "header, set `skip_rows` to the number of rows above it"
        )
    upload.provenance.skip("above the header", start, 1)
    upload.provenance.read_as["skip_rows"] = str(start)
    return (list(head[start]), start + 1) if options.header else ([""] * len(head[start]), start)


def is_comment(text: str) -> bool:
    return text.startswith("#") and not text.upper().startswith("#N/A")


def _is_data(head: Sequence[Sequence[str]], place: int, upload: Upload) -> bool:
    named = set(map(folded, upload.options.named_columns)) & set(map(folded, head[place]))
    return kind_of_row(head, place, named, bool(upload.options.values)) == "data"


def _header_row(head: Sequence[Sequence[str]], upload: Upload) -> int:
    """The first row with the columns that the options name, or else the first as full as the data."""
    options = upload.options
    body = next((p for p, row in enumerate(head) if any(row) and not is_comment(row[0])), 0)
    rows = enumerate(head[: body + 100])
    filled = {p: count for p, row in rows if (count := sum(bool(cell.strip()) for cell in row))}
    if not filled:
        raise InvalidInput("the file has no rows")
    counts = [count for p, count in filled.items() if p >= body] or [1]
    without_notes = list(dropwhile(lambda count: count == 1, reversed(counts)))
    usual = _usual(without_notes if len(without_notes) > 1 else counts)
    if not options.header:  # a label may begin with # too
        return next(p for p in filled if p >= body or not _is_remark(head[p], len(head[body])))
    wanted = set(map(folded, options.named_columns or ([] if options.count else ["value"])))
    half = _usual(counts) / 2
    naming = (p for p in filled if wanted and filled[p] > half and wanted <= set(map(folded, head[p])))
    # pandas and R leave the first column without a name.
    spanning = [p for p in filled if filled[p] + (not head[p][0].strip()) >= usual]
    # The header itself may be written as a comment, as NumPy does.
    commented = [p for p in spanning if p < body and len(head[p]) == len(head[body])][-1:]
    plain = [p for p in spanning if p >= body]
    if commented and not _is_remark(head[commented[0]], len(head[body])):
        commented = [p for p in spanning if not _is_remark(head[p], len(head[body]))][:1]
    elif commented and plain and kind_of_row(head, plain[0]) == "names":
        commented = []
    return next(chain(naming, commented, plain, filled))


def _usual(counts: list[int]) -> int:
    return sorted(counts)[len(counts) * 3 // 4]


def _is_remark(row: Sequence[str], width: int) -> bool:
    return len(row) != width or row[0].startswith("# ") or not any(row[1:])


def without_footer(
    pieces: Iterator[pa.Table],
    upload: Upload,
    row_number: Callable[[int], int],
    misfits: Sequence[tuple[int, InvalidInput]] = (),
) -> Iterator[pa.Table]:
    """The pieces less their footer. `misfits` are the rows of another width, which only it may have."""
    held, start = next(pieces, None), 0
    if held is None:
        return
    for piece in pieces:
        if (ready := len(held) - TAIL_ROWS) >= TAIL_ROWS:
            yield held[:ready]
            held, start = held[ready:], start + ready
        held = pa.concat_tables([held, piece])
    tail = _Tail(held, lambda place: row_number(start + place))
    end = tail.end_of_data(upload)
    if misfits and misfits[0][0] < tail.row_number(end):
        raise InvalidInput(f"{misfits[0][1]}{tail.advice([row for row, _ in misfits])}")
    upload.provenance.skip("footer", len(held) - end, tail.row_number(end))
    yield held[:end]


class _Tail:
    """The last rows of a table."""

    def __init__(self, table: pa.Table, row_number: Callable[[int], int]) -> None:
        self.table, self.row_number = table, row_number

    def end_of_data(self, upload: Upload) -> int:
        options = upload.options
        if options.skip_footer is not None:
            last = list(islice(self._filled(), options.skip_footer))
            if len(last) < options.skip_footer:
                rows = min(len(self.table), TAIL_ROWS)
                raise InvalidInput(f"skip_footer: the last {rows:,} rows are fewer, or blank")
            return last[-1] if last else len(self.table)
        lone = list(takewhile(lambda place: len(self._texts(place)) == 1, self._filled()))
        above = next(islice(self._filled(), len(lone), None), None)
        bare = [place for place in lone[-1:] if self._is_total(place)]  # as formulas without values leave it
        for place in [] if options.keeps_totals else bare or ([] if above is None else [above]):
            if self._is_total(place):
                return self._end_before_total(place, options.totals)
        # Notes are rows of one cell, set off by a blank row.
        for before, place in pairwise([] if above is None else [above, *reversed(lone)]):
            if self.row_number(place) > self.row_number(before) + 1:
                return place
        return len(self.table)

    def advice(self, misfits: list[int]) -> str:
        """How to leave out the rows from the first misfit on, unless most of them fit the table."""
        rows = list(takewhile(lambda place: self.row_number(place) >= misfits[0], self._filled()))
        if sum(len(self._texts(place)) > 1 for place in rows) > 2 * len(misfits) - 1:
            return ""
        rows += filter(self._is_total, islice(self._filled(), len(rows), len(rows) + 1))
        if not 0 < len(rows) <= MOST_FOOTER_ROWS:
            return ""
        return (
            f". If no data stands from row {self.row_number(rows[-1])} on, set `skip_footer={len(rows)}` "
            "to leave out all of that"
        )

    def _end_before_total(self, place: int, totals: str) -> int:
        if totals == "skip":
            return place
        raise InvalidInput(
            f"row {self.row_number(place)} begins with {shown(self._texts(place)[0])} and looks like a row "
            f"of totals; set `totals=skip` to leave out the rows from there on, and other totals, "
            "or `totals=keep`"
        )

    def _filled(self) -> Iterator[int]:
        """The places of the rows that are not blank, from the end."""
        places = range(len(self.table) - 1, max(len(self.table) - TAIL_ROWS, 0) - 1, -1)
        return filter(self._texts, places)

    def _texts(self, place: int) -> list[str]:
        """The first two cells that hold any."""
        return list(islice(filter(None, (_text(column[place]) for column in self.table.itercolumns())), 2))

    def _is_total(self, place: int) -> bool:
        column = next(column for column in self.table.itercolumns() if _text(column[place]))
        return bool(_TOTAL.fullmatch(_text(column[place]))) and column.index(column[place]).as_py() == place


def _text(cell: pa.Scalar) -> str:
    return str(cell).strip() if cell.is_valid else ""
