"""Files as pandas, Polars, MATLAB, archivers and programs that write workbooks leave them."""

import io
import zipfile
from datetime import date
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse

from tests.readers.files import cells, labels, load, npy, refusal, saved, table_file, workbook
from tuckerbox.errors import TooLarge

COLUMNS = {"u": ["a", "a", "b"], "i": ["x", "y", "x"], "value": [1.5, 2.5, 3.5]}
CELLS = [("a", "x", 1.5), ("a", "y", 2.5), ("b", "x", 3.5)]


@pytest.mark.parametrize("writer", ["to_parquet", "to_feather"])
@pytest.mark.parametrize("years", [range(2001, 2004), [2001, 2002, 2007]])
def test_a_named_index_is_a_mode(years, writer):
    frame = pd.DataFrame(COLUMNS, pd.Index(years, name="year"))
    assert cells(load(saved(getattr(frame, writer)))) == [(y, *c) for y, c in zip(years, CELLS, strict=True)]


def test_row_numbers_and_a_stale_index_are_no_modes():
    assert cells(load(saved(pd.DataFrame(COLUMNS).rename_axis("id").to_parquet))) == CELLS
    table = pa.table(pd.DataFrame(COLUMNS, pd.RangeIndex(2001, 2004, name="year")))[1:]
    assert cells(load(saved(lambda file: pq.write_table(table, file)))) == CELLS[1:]


@pytest.mark.parametrize("start", ["1969-11-05", "2024-01-17"])
@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-JAN", "M", "2M", "W", "W-WED", "D", "h", "min", "s"]
)
def test_periods_are_their_first_moments(frequency, start):
    periods = pd.period_range(start, periods=3, freq=frequency)
    reading = load(saved(pd.DataFrame(COLUMNS | {"u": periods}).to_parquet))
    assert list(map(pd.Timestamp, labels(reading))) == list(periods.start_time)


def test_periods_where_pandas_has_not_registered_them():
    marks = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    table = pa.table(COLUMNS).set_column(0, pa.field("u", pa.int64(), metadata=marks), [[648, 648, 649]])
    assert labels(load(table_file(table, "arrow"))) == [date(2024, 1, 1), date(2024, 2, 1)]


def test_intervals_are_labels():
    ages = pd.interval_range(0, 30, 3)
    assert labels(load(saved(pd.DataFrame(COLUMNS | {"u": ages}).to_parquet))) == list(map(str, ages))


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["b", "a"])])
@pytest.mark.parametrize("writer", ["write_ipc", "write_ipc_stream", "write_parquet"])
@pytest.mark.parametrize("compression", ["uncompressed", "zstd"])
def test_what_polars_writes(compression, writer, kind):
    frame = pl.DataFrame(COLUMNS, schema_overrides={"u": kind})
    assert cells(load(saved(getattr(frame, writer), compression=compression))) == CELLS


def test_a_polars_file_is_sized_before_it_is_unpacked():
    content = saved(pl.DataFrame({"value": np.zeros(100_000)}).write_ipc, compression="zstd")
    assert "decompressed_bytes" in refusal(content, TooLarge, limits={"decompressed_bytes": 100_000})


@pytest.mark.parametrize("format", ["parquet", "arrow"])
@pytest.mark.parametrize("decimal", [pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256])
def test_decimals_of_every_width(decimal, format):
    users = pa.array(map(Decimal, "112"), decimal(8, 0))
    values = pa.array(map(Decimal, ["0.10", "2.50", "3.35"]), decimal(5, 2))
    try:
        content = table_file(COLUMNS | {"u": users, "value": values}, format)
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow cannot write narrow decimals as Parquet")
    assert cells(load(content)) == [(1, "x", 0.1), (1, "y", 2.5), (2, "x", 3.35)]


@pytest.mark.parametrize("kind", ["<f2", ">f2", "<f4", ">f4", ">f8", np.longdouble])
def test_a_sentinel_in_any_float_type(kind):
    assert cells(load(npy(np.array([[-999.9, 1]], kind)), missing="-999.9")) == [(0, 1, 1)]


@pytest.mark.parametrize(
    "values", [np.float16([-999.9, 2.5, 3.5]), np.float32([-999.9, 2.5, 3.5]).astype(float)]
)
def test_a_sentinel_in_a_narrow_or_widened_column(values):
    assert cells(load(table_file(COLUMNS | {"value": values}, "parquet"), missing="-999.9")) == CELLS[1:]


def test_big_endian_records():
    records = np.array([(1, 2, 0.5)], [("u", ">i4"), ("i", ">i2"), ("value", ">f4")])
    assert cells(load(npy(records))) == [(1, 2, 0.5)]


@pytest.mark.parametrize("compressed", [False, True])
def test_a_sparse_logical_matrix_is_sized_by_its_entries(compressed):
    links = scipy.sparse.coo_array(([True, True], ([0, 19_999], [5, 7])), (20_000, 20_000))
    content = saved(scipy.io.savemat, {"title": "links", "A": links}, do_compression=compressed)
    assert cells(load(content)) == [(0, 5, 1), (19_999, 7, 1)]


def test_tensors_of_the_tensor_toolbox():
    sparse = {"subs": [[1.0, 1, 1], [2, 1, 2]], "vals": [[1.0], [2.0]], "size": [2.0, 2, 3]}
    reading = load(saved(scipy.io.savemat, {"X": sparse, "about": {"year": 2024}}))
    assert cells(reading) == [(0, 0, 0, 1), (1, 0, 1, 2)]
    assert ([mode.size for mode in reading.summary.modes], reading.summary.absent) == ([2, 2, 3], "zero")
    dense = {"data": np.array([[[1.0, 2]], [[3, 4]]]), "size": [2, 1, 2]}
    assert cells(load(saved(scipy.io.savemat, {"X": dense})))[1:3] == [(0, 0, 1, 2), (1, 0, 0, 3)]
    assert "indexes from 1" in refusal(saved(scipy.io.savemat, {"X": sparse | {"size": [2, 2, 1]}}))


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet", "xlsx"])
def test_a_zip_of_one_table(format):
    files = {
        "d/": "",
        f"d/t.{format}": table_file(COLUMNS, format),
        "__MACOSX/d/._t": "x",
        "README.txt": "Hi",
    }
    reading = load(zipped(files))
    assert (cells(reading), reading.summary.format) == (CELLS, format)


def test_a_zip_of_several_tables_says_which():
    content = zipped({"a.csv": "u,i\n" * 1000, "b.csv": table_file(COLUMNS, "csv")})
    assert "`member` to one of a.csv, b.csv" in refusal(content)
    assert cells(load(content, member="b.csv")) == CELLS
    assert "unpacked" in refusal(content, TooLarge, member="a.csv", limits={"decompressed_bytes": 3000})


def with_formulas(rows, stored="<v />"):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    with zipfile.ZipFile(io.BytesIO(saved(book.save))) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    return zipped({n: text.replace("<v></v>", "<v />").replace("<v />", stored) for n, text in parts.items()})


@pytest.mark.parametrize("options", [{}, {"modes": "u,i"}])
@pytest.mark.parametrize("stored", ["<v />", "", "<v>0</v>"])
def test_a_formula_that_was_never_calculated_is_no_gap(stored, options):
    content = with_formulas([list(COLUMNS), CELLS[0], ["a", "y", "=5/2"]], stored)
    assert "cell C3 holds a formula with no stored value" in refusal(content, **options)


def test_formulas_that_are_calculated_or_not_used_do_no_harm():
    assert (
        cells(load(with_formulas([list(COLUMNS), CELLS[0], ["a", "y", "=5/2"]], "<v>2.5</v>"))) == CELLS[:2]
    )
    rows = [[*COLUMNS, "twice"], *([*cell, "=2*C2"] for cell in CELLS), ["Total", None, "=SUM(C2:C4)"]]
    assert cells(load(with_formulas(rows), modes="u,i", totals="skip")) == CELLS


def test_a_merged_value_is_refused_but_not_a_merged_year():
    rows = [list(COLUMNS), [2024, "x", 1.5], [2024, "y", 2.5]]
    assert "cell C2 is merged up to C3" in refusal(workbook({"s": rows}, merged=["C2:C3"]))
    assert cells(load(workbook({"s": rows}, merged=["A2:A3"]))) == [(2024, "x", 1.5), (2024, "y", 2.5)]
