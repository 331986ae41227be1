"""Tables laid out for people, in CSV or on a sheet: titles above the header and totals below the data."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

import pyarrow as pa

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import shown
from tuckerbox.readers.table.column_roles import folded
from tuckerbox.readers.upload import Upload

HEAD_ROWS = 1100
"""Enough for the most rows that `skip_rows` may name, the header and some data."""

_TAIL_ROWS = 5000
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def find_header(head: Sequence[Sequence[str]], upload: Upload) -> tuple[list[str], int]:
    """The column names, and the number of rows above the data."""
    options = upload.options
    start = _header_row(head, upload) if options.skip_rows is None else options.skip_rows
    if start >= len(head):
        raise InvalidInput(f"skip_rows: the file has only {len(head)} rows")
    upload.limits.check("columns", len(head[start]), "columns")
    upload.provenance.skip("above the header", start, 1)
    upload.provenance.read_as["skip_rows"] = str(start)
    return (list(head[start]), start + 1) if options.header else ([""] * len(head[start]), start)


def _header_row(head: Sequence[Sequence[str]], upload: Upload) -> int:
    """The first row with the columns that the options name, or else the first as full as the data."""
    options = upload.options
    filled = {p: count for p, row in enumerate(head[:100]) if (count := sum(bool(c.strip()) for c in row))}
    if not filled:
        raise InvalidInput("the file has no rows")
    if not options.header:
        return min(filled)
    usual = sorted(filled.values())[len(filled) * 3 // 4]
    wanted = set(map(folded, options.named_columns or ([] if options.count else ["value"])))
    naming = (p for p in filled if wanted and 2 * filled[p] > usual and wanted <= set(map(folded, head[p])))
    # pandas and R leave the first column without a name.
    spanning = (p for p in filled if filled[p] + (not head[p][0].strip()) >= usual)
    return next(chain(naming, spanning))


def without_footer(
    pieces: Iterator[pa.Table], upload: Upload, row_number: Callable[[int], int]
) -> Iterator[pa.Table]:
    """The pieces less `skip_footer` rows. Without that option, a row of totals is refused."""
    held, start = next(pieces, None), 0
    if held is None:
        return
    for piece in pieces:
        if (ready := len(held) - _TAIL_ROWS) >= _TAIL_ROWS:
            yield held[:ready]
            held, start = held[ready:], start + ready
        held = pa.concat_tables([held, piece])
    count = upload.options.skip_footer
    last = list(islice(_filled_from_end(held), 1 if count is None else count))
    if count and len(last) < count:
        raise InvalidInput(f"skip_footer: the last {min(len(held), _TAIL_ROWS):,} rows are fewer, or blank")
    if count is None and last:
        _refuse_totals(held, last[0], row_number(start + last[0]))
    elif last:
        upload.provenance.skip("footer", len(held) - last[-1], row_number(start + last[-1]))
        held = held.slice(0, last[-1])
    yield held


def _filled_from_end(table: pa.Table) -> Iterator[int]:
    for place in range(len(table) - 1, max(len(table) - _TAIL_ROWS, 0) - 1, -1):
        if any(_text(column[place]) for column in table.columns):
            yield place


def _text(cell: pa.Scalar) -> str:
    return str(cell).strip() if cell.is_valid else ""


def _refuse_totals(table: pa.Table, place: int, row: int) -> None:
    column = next(column for column in table.columns if _text(column[place]))
    if _TOTAL.fullmatch(_text(column[place])) and column.index(column[place]).as_py() == place:
        raise InvalidInput(
            f"row {row} begins with {shown(_text(column[place]))} and looks like a row of totals; "
            "set `skip_footer=1` to leave it out, or `skip_footer=0` to keep it"
        )
