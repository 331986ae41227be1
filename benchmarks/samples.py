"""The inputs of `interfaces`, and each of them as a file of every format."""

import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import io, sparse

from benchmarks.planted import cp_at
from tuckerbox.arrays import Floats, Ints
from tuckerbox.formats.writers import TableFormat, encode

DAYS = 48
SHEET_ROWS = 100_000


class Sample(NamedTuple):
    index: Ints
    values: Floats

    def table(self) -> pa.Table:
        """Labels of the three usual kinds: text, whole numbers and dates."""
        users, items, days = self.index
        names = pc.binary_join_element_wise("user ", pa.array(users).cast(pa.string()), "")
        dates = np.datetime64("2024-01-01") + days
        return pa.table({"user": names, "item": items, "day": dates, "value": self.values})

    def matrix(self) -> sparse.coo_array:
        return sparse.coo_array((self.values, tuple(self.index[:2])))

    def array(self) -> Floats:
        """As many entries as the sample has cells. Those that no cell lands on are gaps."""
        side = round(len(self.values) ** (1 / 3))
        dense = np.full((side,) * 3, np.nan)
        dense[tuple(self.index * side // (self.index.max(axis=1, keepdims=True) + 1))] = self.values
        return dense


def sample(count: int, skewed: bool = False) -> Sample:
    """About twenty cells a user and fifty an item. Skewed, a hundredth of either has a third of the cells."""
    rng, shape = np.random.default_rng(0), np.array([[count // 20], [count // 50], [DAYS]])
    powers = [[4], [4], [1]] if skewed else 1
    index = (shape * rng.random((3, count)) ** powers).astype(np.int64)
    signal = cp_at([rng.standard_normal((size, 4)) for size in shape.ravel()], index) / 2
    return Sample(index, (signal + 0.3 * rng.standard_normal(count)).round(3))


def _write_table(format: TableFormat, cells: Sample, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(encode(cells.table().to_reader(), format))


def _write_workbook(cells: Sample, path: Path) -> None:
    """The least that a workbook needs. A library would take longer to write it than the benchmark runs."""
    table, schemas = cells.table()[:SHEET_ROWS], "http://schemas.openxmlformats.org"
    related = f"{schemas}/officeDocument/2006/relationships"

    def link(kind: str, target: str) -> str:
        one = f'<Relationship Id="r1" Type="{related}/{kind}" Target="{target}"/>'
        return f'<Relationships xmlns="{schemas}/package/2006/relationships">{one}</Relationships>'

    def cell(value: object) -> str:
        is_number = isinstance(value, int | float)
        return f"<c><v>{value}</v></c>" if is_number else f'<c t="inlineStr"><is><t>{value}</t></is></c>'

    rows = [table.column_names, *(row.values() for row in table.to_pylist())]
    sheet = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
    sheets = '<sheets><sheet name="data" sheetId="1" r:id="r1"/></sheets>'
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("_rels/.rels", link("officeDocument", "xl/workbook.xml"))
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{related}">{sheets}</workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", link("worksheet", "worksheets/sheet1.xml"))
        book.writestr("xl/worksheets/sheet1.xml", f"<worksheet><sheetData>{sheet}</sheetData></worksheet>")


def _write_frostt(cells: Sample, path: Path) -> None:
    columns = [pa.array(column).cast(pa.string()) for column in (*(cells.index + 1), cells.values)]
    path.write_text("\n".join(pc.binary_join_element_wise(*columns, " ").to_pylist()))


WRITERS: dict[str, Callable[[Sample, Path], object]] = {
    **{format: partial(_write_table, format) for format in ("csv", "parquet", "arrow", "json", "jsonl")},
    "xlsx": _write_workbook,
    "npy": lambda cells, path: np.save(path, cells.array()),
    "npz": lambda cells, path: sparse.save_npz(path, cells.matrix()),
    "mat": lambda cells, path: io.savemat(path, {"x": cells.array()}),
    "tns": _write_frostt,
    "mtx": lambda cells, path: io.mmwrite(path, cells.matrix()),
}
