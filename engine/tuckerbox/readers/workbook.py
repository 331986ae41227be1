"""Excel workbooks."""

import zipfile
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum

from tuckerbox.readers import grid
from tuckerbox.readers.faults import check_zip, parsing
from tuckerbox.readers.objects import choose, column_of
from tuckerbox.readers.upload import Rows, Upload


def read_xlsx(upload: Upload) -> Rows:
    cells = _sheet(upload)
    head = [[_heading(cell) for cell in row] for row in cells[: grid.HEAD_ROWS]]
    names, above = grid.find_header(head, upload)
    columns = [column_of([_tidy(cell) for cell in column]) for column in zip(*cells[above:], strict=True)]
    pieces = iter([pa.table(columns, names)] if columns else [])

    def row_number(place: int) -> int:
        return above + place + 1

    return Rows(names, grid.without_footer(pieces, upload, row_number), False, row_number)


def _sheet(upload: Upload) -> list[list[Any]]:
    if zipfile.is_zipfile(upload.path):
        check_zip(upload)
    with parsing(upload), upload.path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
        names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if upload.options.sheet is None and len(names) > 1:
            names = [name for name in names if book.get_sheet_by_name(name).height]
        upload.provenance.read_as["sheet"] = name = choose(names, upload.options.sheet, "sheet")
        sheet = book.get_sheet_by_name(name)
        upload.limits.check("rows", (sheet.total_height + 1) * (sheet.total_width + 1), "cells on the sheet")
        return sheet.to_python(skip_empty_area=False)


def _tidy(cell: Any) -> Any:
    """A sheet has one type of number, and keeps 15 digits of it."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return None if cell == "" else cell


def _heading(cell: Any) -> str:
    return "" if cell == "" else str(_tidy(cell))
