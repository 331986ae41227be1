"""A source gives what an upload of the same rows gives. Pieces are tiny here, so that there are many."""

import tracemalloc
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tuckerbox import spill
from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.readers import read
from tuckerbox.readers.formats import parquet_arrow
from tuckerbox.readers.options import ReadLimits, ReadOptions
from tuckerbox.readers.source import read_source
from tuckerbox.readers.table import repeats

ROWS = 6000
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def tiny_pieces(monkeypatch, tmp_path):
    monkeypatch.setattr(spill, "PIECE", 128)
    monkeypatch.setattr(spill, "LEAST_BYTES", 1)
    monkeypatch.setattr(parquet_arrow, "_PIECE_CELLS", 4096)
    monkeypatch.setattr(repeats, "SAMPLE_ROWS", 100)


def ids(size, rows=ROWS):
    return rng.integers(size, size=rows)


def texts(prefix, numbers):
    return np.char.add(prefix, numbers.astype(str))


def holed(column, share=0.1):
    return pa.array(column, mask=rng.random(len(column)) < share)


def ratings(**columns):
    return {"user": texts("u", ids(40)), "item": ids(30) * 7, "value": rng.normal(size=ROWS)} | columns


def log(times):
    return {"user": ids(300), "item": texts("i", ids(50)), "when": times}


def with_totals():
    shops, years = np.divmod(np.arange(ROWS), 100)
    sales = ids(90).reshape(-1, 100)
    sales[-1] = sales[:-1].sum(axis=0)
    return {"shop": np.where(shops == 59, "Total", texts("s", shops)), "year": years, "value": sales.ravel()}


def twins(stray):
    table = ratings(user=(users := ids(900)))
    names = texts("n", users)
    names[-1] = names[0] if stray else names[-1]
    return {"user": users, "user_name": names, "unit": ["kg"] * ROWS} | table


def wide():
    return {"day": days(np.arange(ROWS)), "north": holed(rng.random(ROWS)), "east": rng.random(ROWS)}


def days(numbers):
    return np.datetime64("2001-01-01") + numbers


SECONDS = 1_700_000_000 + ids(400_000)
RULES = ["keep", "sum", "mean", "last"]
ONE_CELL = {"user": np.r_[[0] * (ROWS - 2), 1, 2], "item": np.r_[[0] * (ROWS - 1), 1]}
BLANKS = ratings(user=holed(texts("u", ids(40))), item=holed(ids(30)), value=holed(rng.random(ROWS), 0.4))
CASES = {
    **{
        f"{rule} with gaps": (
            ratings(value=holed(rng.random(ROWS), 0.5)),
            {"duplicates": rule, "absent": "zero"},
        )
        for rule in RULES
    },
    **{f"{rule} of one huge cell": (ratings(**ONE_CELL), {"duplicates": rule}) for rule in RULES},
    "counts of one huge cell": (ONE_CELL, {"count": True}),
    "new names": (ratings(), {"names": "a,b", "modes": "item,user"}),
    "missing": (ratings(value=ids(5)), {"missing": "0"}),
    "a mark for gaps": (ratings(value=np.where(ids(9), ids(5), -999)), {}),
    "texts as values": (ratings(value=texts("1,", ids(99))), {}),
    "skipped blanks": (BLANKS, {"unlabelled": "skip"}),
    "named blanks": (BLANKS, {"unlabelled": "keep"}),
    "spaces that only a late file shows": (ratings(user=np.r_[[" a"] * 3000, ["b", "a"] * 1500]), {}),
    "dates that only a late file settles": (ratings(item=["01/02/2024"] * (ROWS - 1) + ["13/02/2024"]), {}),
    "twins": (twins(stray=False), {}),
    "twins but for one row": (twins(stray=True), {}),
    "totals": (with_totals(), {"totals": "skip"}),
    "unix times": (log(SECONDS), {}),
    "milliseconds, some lost": (log(holed(SECONDS * 1000)), {"timestamp": "when", "unlabelled": "skip"}),
    "times of zero at first": (log(np.r_[[0] * 1000, SECONDS[1000:]]), {"timestamp": "when"}),
    "days as digits": (log(20240301 + ids(28)), {"timestamp": "when"}),
    "ordinals as times": (log(ids(3)), {"timestamp": "when"}),
    "rated events": (log(days(ids(3))) | {"rating": holed(ids(5))}, {"duplicates": "last"}),
    "buckets": (log(SECONDS.astype("datetime64[s]")), {"count": True, "bucket": "when:15min"}),
    "wide": (wide(), {}),
    "wide events": (
        log(SECONDS) | {"a": ids(5), "b": ids(5)},
        {"timestamp": "when", "values": "b,a", "modes": "user"},
    ),
    "one series": ({"day": days(np.arange(ROWS)), "sales": rng.random(ROWS)}, {}),
    "lists beside": (ratings(tags=[[1]] * ROWS), {}),
    "attributes": ({"item": np.arange(ROWS), "tags": [["a", "b"], ["c"]] * 3000}, {"features_of": "item"}),
}


def written(folder, tables):
    files = {name: folder / "source" / name for name in tables}
    for name, table in tables.items():
        files[name].parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(table), files[name], row_group_size=700)
    return files


def in_parts(columns):
    table, edges = pa.table(columns), [0, 1, 1, 900, 5000, None]
    return {f"part-{n}": table[edges[n] : edges[n + 1]] for n in range(5)}


def from_source(folder, files, most_rows=10**9, **options):
    with spill.into(folder):
        return read_source(files, ReadOptions(**options), ReadLimits(rows=2 * ROWS - 1), most_rows)


def uploaded(folder, columns, **options):
    pq.write_table(pa.table(columns), folder / "whole.parquet")
    return read(folder / "whole.parquet", ReadOptions(**options))


def assert_same(folder, found, expected):
    assert found.summary.model_dump() == expected.summary.model_dump()
    found.save(folder / "found")
    expected.save(folder / "expected")
    assert (folder / "found").read_bytes() == (folder / "expected").read_bytes()


def files_under(folder):
    return {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*.parquet"))}


@pytest.mark.parametrize("case", CASES)
def test_the_stored_file_and_the_summary_are_those_of_an_upload(tmp_path, case):
    columns, options = CASES[case]
    found = from_source(tmp_path, written(tmp_path, in_parts(columns)), **options)
    assert_same(tmp_path, found, uploaded(tmp_path, columns, **options))


@pytest.mark.parametrize("rule", RULES[1:])
def test_the_cells_are_those_of_pandas(tmp_path, rule):
    columns = ratings()
    cells = from_source(tmp_path, written(tmp_path, in_parts(columns)), duplicates=rule).observations
    found = {tuple(cells.cell(n).values()): value for n, value in enumerate(cells.values)}
    assert found == pytest.approx(pd.DataFrame(columns).groupby(["user", "item"]).value.agg(rule).to_dict())


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (with_totals(), {}),
        (ratings(value=[None] * ROWS), {}),
        (ratings(), {"value": "stars"}),
        (ratings(user=[None] * ROWS), {"unlabelled": "skip"}),
        ({"a": rng.random(ROWS), "b": rng.random(ROWS), "c": ids(5)}, {}),
    ],
)
def test_it_is_refused_in_the_words_of_an_upload(tmp_path, columns, options):
    with pytest.raises(InvalidInput) as expected:
        uploaded(tmp_path, columns, **options)
    with pytest.raises(InvalidInput) as found:
        from_source(tmp_path, written(tmp_path, in_parts(columns)), **options)
    assert str(found.value) == str(expected.value)


def test_files_may_differ_in_order_width_and_coding(tmp_path):
    first = {"user": ["a", "b"], "item": pa.array([1, 2], pa.int8()), "value": [1, 2]}
    coded = pa.array(["c", "a"], pa.large_string()).dictionary_encode()
    second = {"value": [0.5, 4], "item": [2**40, 1], "user": coded, "__index_level_0__": [3, 9]}
    third = {"user": ["d"], "item": pa.array([3], pa.uint16()), "value": pa.nulls(1)}
    files = written(tmp_path, {"empty": {"other": pa.nulls(0)}, "1": first, "2": second, "3": third})
    whole = {"user": list("abcad"), "item": [1, 2, 2**40, 1, 3], "value": [1, 2, 0.5, 4, None]}
    assert_same(tmp_path, from_source(tmp_path, files), uploaded(tmp_path, whole))


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_partition_folders_are_columns(tmp_path, writer):
    shops = np.array(["a/b c", "50%", None], object)[ids(3)]
    columns = ratings(shop=shops, day=[date(2024, 3, 1 + n) for n in ids(2)], size=ids(2) + 9)
    keys, folder = ["shop", "day", "size"], tmp_path / "table"
    if writer == "pandas":
        pd.DataFrame(columns).to_parquet(folder, partition_cols=keys)
    else:
        pl.from_arrow(pa.table(columns)).write_parquet(folder, partition_by=keys)
    options = {"modes": "user,item,shop,day,size", "unlabelled": "keep"}
    found = from_source(tmp_path, files_under(folder), **options)
    assert_same(tmp_path, found, uploaded(tmp_path, columns, **options))


def test_pandas_indexes_and_periods_are_restored_in_each_file(tmp_path):
    months = pd.period_range("2020-01", periods=4, freq="M")
    frame = pd.DataFrame({"month": months, "value": [0.5, 1, 2, 3]}, pd.Index([1, 2, 3, 4], name="shop"))
    frame[:2].set_axis(pd.RangeIndex(1, 3, name="shop")).to_parquet(tmp_path / "a.parquet")
    frame[2:].to_parquet(tmp_path / "b.parquet")
    found = from_source(tmp_path, files_under(tmp_path))
    assert_same(tmp_path, found, uploaded(tmp_path, frame))


GOOD = {"user": ["a", "b"], "item": [1, 2], "value": [0.5, 2]}


@pytest.mark.parametrize(
    ("name", "bad", "told"),
    [
        ("bad", GOOD | {"item": ["x", "y"]}, "bad: column 'item' holds string, but int64 in good"),
        ("bad", {"user": ["a"], "value": [1]}, "bad: beside good, it lacks 'item'"),
        ("day=1/bad", GOOD, "day=1/bad: beside good, it also has 'day'"),
        ("bad", GOOD | {"item": pa.array([1, 2**63], pa.uint64())}, "bad: column 'item' does not fit"),
        ("bad", GOOD | {"user": ["a", None]}, "bad, row 2, column 'user' has no label.* the 1 such rows"),
        ("bad", GOOD | {"value": [np.inf, 1]}, "bad, row 1, column 'value' is infinite"),
        ("bad", b"user,item\n", "bad: it is no Parquet file"),
        ("bad", b"PAR1 and no more", "bad: the file cannot be read as parquet"),
    ],
)
def test_an_error_names_its_file(tmp_path, name, bad, told):
    files = written(tmp_path, {"good": GOOD, name: GOOD if isinstance(bad, bytes) else bad})
    if isinstance(bad, bytes):
        files[name].write_bytes(bad)
    with pytest.raises(InvalidInput, match=told):
        from_source(tmp_path, files)


def test_it_has_a_limit_of_its_own(tmp_path):
    files = written(tmp_path, {"one": ratings(), "two": ratings()})
    assert from_source(tmp_path, files).summary.observed == 2 * ROWS
    with pytest.raises(TooLarge, match=r"12,000 rows.*MAX_SOURCE_ROWS"):
        from_source(tmp_path, files, most_rows=ROWS)


def one_event(rows):
    columns = {"user": holed(ids(1, rows)), "item": ids(1, rows), "when": 1_700_000_000_000 + ids(1, rows)}
    return columns, {"timestamp": "when"}


def whole_readings(cells):
    columns = {"day": days(np.arange(rows := cells // 25))}
    return columns | {f"m{n}": holed(100 + ids(10**5, rows)) for n in range(25)}, {}


@pytest.mark.parametrize("table", [one_event, whole_readings])
def test_memory_does_not_follow_the_rows(tmp_path, monkeypatch, table):
    """Not by a byte for each, though all are of one cell and one time, or the table is wide."""
    monkeypatch.setattr(spill, "PIECE", 4096)
    monkeypatch.setattr(parquet_arrow, "_PIECE_CELLS", 1 << 15)

    def peak(rows):
        columns, options = table(rows)
        pq.write_table(pa.table(columns), tmp_path / "one")
        tracemalloc.start()
        try:
            reading = from_source(tmp_path, {"one": tmp_path / "one"}, unlabelled="skip", **options)
            reading.save(tmp_path / "dataset")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    fewer = peak(150_000)
    assert peak(750_000) - fewer < 600_000
