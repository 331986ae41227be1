"""Excel workbooks."""

import zipfile
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.formats.python_values import column_of
from tuckerbox.readers.formats.sheet_formulas import cell_name, uncalculated
from tuckerbox.readers.library_errors import check_zip, parsing
from tuckerbox.readers.messages import choose
from tuckerbox.readers.table import header_footer
from tuckerbox.readers.table.column_roles import folded
from tuckerbox.readers.table.dates import STATED_SERIALS, serial_seconds
from tuckerbox.readers.upload import Fault, Rows, Upload

_Merge: TypeAlias = tuple[tuple[int, int], tuple[int, int]]  # the first cell and the last


def read_xlsx(upload: Upload) -> Rows:
    cells, merges = _sheet(upload)
    head = [[_heading(cell) for cell in row] for row in cells[: header_footer.HEAD_ROWS]]
    names, above = header_footer.find_header(head, upload)
    _fill_merged(cells, merges, above)
    columns = [
        column_of(_dated([_tidy(cell) for cell in column])) for column in zip(*cells[above:], strict=True)
    ]
    pieces = iter([pa.table(columns, names)] if columns else [])

    def row_number(place: int) -> int:
        return above + place + 1

    kept = list(header_footer.without_footer(pieces, upload, row_number))
    data = range(above, above + sum(map(len, kept)))
    formulas = list(_formula_faults(upload, above - upload.options.header, range(data.stop, len(cells))))
    if formulas and not (upload.options.modes or upload.options.attributes):  # any column may be wanted
        raise InvalidInput(formulas[0].message)
    return Rows(names, iter(kept), False, row_number, [*formulas, *_merge_faults(cells, merges, data)])


def _formula_faults(upload: Upload, first_row: int, footer: range) -> Iterator[Fault]:
    with parsing(upload):
        found = uncalculated(upload.path, upload.provenance.read_as["sheet"])
    tops = {column: row for row, column in reversed(found) if row >= first_row and row not in footer}
    for column, row in sorted(tops.items()):
        message = (
            f"cell {cell_name(row, column)} holds a formula with no stored value; open the workbook in a "
            "spreadsheet, let it calculate and save it, or write values instead of formulas"
        )
        yield Fault(column, message, in_labels_too=True)


def _merge_faults(cells: list[list[Any]], merges: list[_Merge], data: range) -> Iterator[Fault]:
    for (top, column), last in merges:
        if top in data and column < len(cells[top]) and any(map(str.isdigit, str(cells[top][column]))):
            message = (
                f"the value in cell {cell_name(top, column)} is merged up to {cell_name(*last)}, so it may "
                "belong to each cell or be their sum; unmerge them, and give each its value"
            )
            yield Fault(column, message, in_labels_too=False)


def _sheet(upload: Upload) -> tuple[list[list[Any]], list[_Merge]]:
    if zipfile.is_zipfile(upload.path):
        check_zip(upload)
    with parsing(upload), upload.path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
        names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if upload.options.sheet is None and len(names) > 1:
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            names = [sheet.name for sheet in sheets if _may_hold_the_table(sheet, upload)] or names
        upload.provenance.read_as["sheet"] = name = choose(names, upload.options.sheet, "sheet")
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        return _cells(sheet, upload), sheet.merged_cell_ranges


def _fill_merged(cells: list[list[Any]], merges: list[_Merge], above: int) -> None:
    """A label merged over several rows belongs to each of them."""
    for (top, column), (bottom, _) in merges:
        if above <= top < len(cells) and column < len(cells[top]):
            for row in cells[top + 1 : bottom + 1]:
                row[column] = cells[top][column]


def _may_hold_the_table(sheet: CalamineSheet, upload: Upload) -> bool:
    """False for a sheet of notes, and for one without the columns that the options name."""
    if min(sheet.height, sheet.width) < 2:
        return False
    headings = {
        folded(_heading(cell)) for row in _cells(sheet, upload, header_footer.HEAD_ROWS) for cell in row
    }
    return not upload.options.header or headings.issuperset(map(folded, upload.options.named_columns))


def _cells(sheet: CalamineSheet, upload: Upload, rows: int | None = None) -> list[list[Any]]:
    upload.limits.check("rows", (sheet.total_height + 1) * (sheet.total_width + 1), "cells on the sheet")
    return sheet.to_python(skip_empty_area=False, nrows=rows, preserve_errors=True)


def _tidy(cell: Any) -> Any:
    """A sheet has one type of number, and keeps 15 digits of it."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    if isinstance(cell, CellError):
        return cell.value
    return None if cell == "" else cell


def _dated(column: list[Any]) -> list[Any]:
    """Among dates, a number is a date whose cell has lost its format."""
    kinds = set(map(type, column)) - {type(None)}
    if not (kinds & {date, datetime} and kinds & {int, float} and kinds <= {date, datetime, int, float}):
        return column
    low, high = STATED_SERIALS
    return [
        _from_serial(cell) if isinstance(cell, int | float) and low <= cell <= high else cell
        for cell in column
    ]


def _from_serial(days: float) -> date:
    time = datetime(1970, 1, 1) + timedelta(seconds=float(serial_seconds(np.array(days))))
    return time if days % 1 else time.date()


def _heading(cell: Any) -> str:
    return "" if cell == "" else str(_tidy(cell))
