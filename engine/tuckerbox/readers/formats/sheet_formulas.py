"""Formulas that no spreadsheet has calculated, which the workbook's library gives as empty cells or zeros."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
_BOOK, _LINKS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"


def uncalculated(path: Path, sheet: str) -> list[tuple[int, int]]:
    """The row and column of each, from 0."""
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        if not {_BOOK, _LINKS} <= set(archive.namelist()):
            return []
        book = ElementTree.fromstring(archive.read(_BOOK))
        part = _part_of(sheet, book, archive)
        formulas = list(_formulas(archive, part)) if part and _FORMULA.search(archive.read(part)) else []
    # Some programs store 0 for every formula, and ask the spreadsheet to calculate on opening.
    deferred = any(asked.get("fullCalcOnLoad") in ("1", "true") for asked in book.iterfind("{*}calcPr"))
    placeholders = deferred and all(stored == "0" for _, stored in formulas)
    return [cell for cell, stored in formulas if stored is None or placeholders]


def cell_name(row: int, column: int) -> str:
    letters = ""
    while column >= 0:
        letters, column = chr(ord("A") + column % 26) + letters, column // 26 - 1
    return f"{letters}{row + 1}"


def _part_of(sheet: str, book: ElementTree.Element, archive: zipfile.ZipFile) -> str | None:
    entries = (entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
    ids = [text for entry in entries for key, text in entry.items() if key.endswith("}id")]
    links = ElementTree.fromstring(archive.read(_LINKS))
    targets = (link.get("Target", "") for link in links if link.get("Id") in ids)
    parts = (target[1:] if target.startswith("/") else f"xl/{target}" for target in targets)
    return next((part for part in parts if part in archive.namelist()), None)


def _formulas(archive: zipfile.ZipFile, part: str) -> Iterator[tuple[tuple[int, int], str | None]]:
    """Each one's cell and stored value. A row or cell that states no place follows the one before it."""
    row = -1
    with archive.open(part) as file:
        for _, element in ElementTree.iterparse(file):
            if not element.tag.endswith("}row"):
                continue
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                column = _column(cell.attrib["r"]) if "r" in cell.attrib else column + 1
                fields = {child.tag.rpartition("}")[2]: child.text for child in cell}
                if "f" in fields:
                    may_be_empty = cell.get("t") in ("str", "inlineStr")
                    yield (row, column), fields.get("v") or ("" if may_be_empty else None)
            element.clear()


def _column(name: str) -> int:
    number = 0
    for letter in name.rstrip("0123456789"):
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1
