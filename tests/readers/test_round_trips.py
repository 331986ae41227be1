import gzip
import io
import json
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests.readers.files import cells, json_file, labels, load, npy, refusal, saved, table_file

TABLE_FORMATS = ["csv", "parquet", "arrow", "json", "jsonl", "xlsx"]
AWKWARD = ["007", "NA", "null", "1e5", "=1+1", "<b>", "東京", "'=x", "-a", 'say "hi"', "a,b;c", "two\nlines"]

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)
words = st.text("abXé東 ,;|\t\"'=@+-\\", min_size=1, max_size=6).filter(lambda text: text == text.strip())
label_kinds = st.sampled_from(
    [
        words | st.sampled_from(AWKWARD),
        st.integers(-(10**14), 10**14),
        st.integers(-999, 999).map(lambda number: number / 8),
        st.dates(date(1950, 1, 1), date(2100, 1, 1)),
        st.booleans(),
    ]
)
numbers = st.floats(-1e300, 1e300).map(lambda number: float(f"{number:.14e}"))  # what a workbook keeps
tables = st.lists(label_kinds, min_size=2, max_size=8).flatmap(
    lambda kinds: st.lists(st.tuples(*kinds, numbers), min_size=1, max_size=8)
)


def columns_of(rows):
    *modes, values = zip(*rows, strict=True)
    return {f"m{number}": list(mode) for number, mode in enumerate(modes)} | {"value": list(values)}


def spelled(rows):
    return [tuple(cell.isoformat() if isinstance(cell, date) else cell for cell in row) for row in rows]


@pytest.mark.parametrize("format", TABLE_FORMATS)
@seeded
@given(tables)
def test_a_table_comes_back_sorted_from_every_format(format, rows):
    reading = load(table_file(columns_of(rows), format), format=format)
    assert spelled(cells(reading)) == spelled(sorted(rows))


@pytest.mark.parametrize("format", TABLE_FORMATS)
def test_awkward_text_is_kept(format):
    reading = load(table_file({"a": AWKWARD, "b": ["x"] * 12, "value": [1.5] * 12}, format), format=format)
    assert labels(reading) == sorted(AWKWARD)


@pytest.mark.parametrize("format", TABLE_FORMATS[:-1])
def test_64_bit_ids_stay_exact(format):
    signed, unsigned = [-(2**63), 2**63 - 2, 2**63 - 1], [1, 2**64 - 2, 2**64 - 1]
    columns = {"a": signed, "b": pa.array(unsigned, pa.uint64()), "value": [1, 2, 3]}
    assert cells(load(table_file(columns, format), format=format)) == list(
        zip(signed, unsigned, [1, 2, 3], strict=True)
    )


@pytest.mark.parametrize("format", TABLE_FORMATS)
def test_numbers_held_as_text_sort_as_numbers(format):
    reading = load(
        table_file({"a": ["10", "9", "100"], "b": ["010", "9", "08"], "value": [1, 2, 3]}, format),
        format=format,
    )
    assert reading.observations.index.tolist() == [[0, 1, 2], [1, 2, 0]]
    assert reading.observations.values.tolist() == [2, 1, 3]


@pytest.mark.parametrize("format", ["parquet", "arrow"])
@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([3, 200], pa.uint8()), [3, 200]),
        (pa.array([0.1, 2], pa.float32()), [0.1, 2]),
        (pa.array([Decimal(5), Decimal(12)]), [5, 12]),
        (pa.array([b"a", b"b"]), ["a", "b"]),
        (pa.array(["a", "b"], pa.string_view()), ["a", "b"]),
        (pa.DictionaryArray.from_arrays([2, 0], ["b", "unused", "a"]), ["a", "b"]),
        (
            pa.array([0, 10**9], pa.timestamp("ns", "UTC")),
            [datetime(1970, 1, 1, 0, 0, s, tzinfo=UTC) for s in (0, 1)],
        ),
        (pa.array([time(9), time(18)], pa.time32("s")), [time(9), time(18)]),
        (pa.array([60, 90], pa.duration("s")), [60, 90]),
        (
            pa.array([uuid.UUID(int=n).bytes for n in (1, 2)], pa.uuid()),
            [str(uuid.UUID(int=n)) for n in (1, 2)],
        ),
    ],
)
def test_every_type_of_column_gives_labels(format, column, expected):
    reading = load(table_file({"a": column, "b": [1, 1], "value": [Decimal("0.1"), Decimal("0.7")]}, format))
    assert cells(reading) == [(expected[0], 1, 0.1), (expected[1], 1, 0.7)]


@pytest.mark.parametrize(
    "settings",
    [
        {"row_group_size": 700},
        {"dictionary_pagesize_limit": 100},
        {"use_dictionary": False},
        {
            "use_dictionary": False,
            "column_encoding": {"a": "DELTA_BYTE_ARRAY", "b": "DELTA_LENGTH_BYTE_ARRAY"},
        },
    ],
)
def test_parquet_text_in_every_encoding(settings):
    rows = [(f"user {n:04}", "xy"[n % 2] * 300, n / 2) for n in range(3000)]
    file = io.BytesIO()
    pq.write_table(
        pa.table(dict(zip(["a", "b", "value"], zip(*rows, strict=True), strict=True))), file, **settings
    )
    assert cells(load(file.getvalue(), modes="a,b")) == rows


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_arrow_files(compression):
    table, file = pa.table({"a": [1, 2] * 50, "b": ["x"] * 100, "value": [0.5] * 100}), io.BytesIO()
    with pa.ipc.new_file(
        file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as writer:
        writer.write_table(table, max_chunksize=30)
    assert cells(load(file.getvalue(), duplicates="sum")) == [(1, "x", 25), (2, "x", 25)]


@pytest.mark.parametrize("format", ["csv", "parquet", "jsonl"])
def test_a_table_of_many_pieces(format):
    count = 250_000 if format == "jsonl" else 1_500_000
    random = np.random.default_rng(0)
    a, b, values = (
        random.integers(0, 5000, count),
        random.integers(0, 300, count),
        random.random(count).round(5),
    )
    a[-10:] = 10**12  # the last piece breaks the pattern of the first
    text = pa.array([f"item {number:03}" for number in range(300)]).take(b)
    data = load(table_file({"a": a, "b": text, "value": values}, format), format=format).observations
    order = np.lexsort((values, b, a))
    np.testing.assert_array_equal(data.modes[0].labels.to_numpy()[data.index[0]], a[order])
    np.testing.assert_array_equal(data.index[1], b[order])
    np.testing.assert_array_equal(data.values, values[order])


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: pa.compress(data, "zstd", asbytes=True)])
@pytest.mark.parametrize("format", ["csv", "json", "parquet"])
def test_compressed_files_are_unpacked(pack, format):
    assert cells(load(pack(table_file({"a": ["x"], "b": [7], "value": [0.5]}, format)))) == [("x", 7, 0.5)]


@pytest.mark.parametrize(
    "document",
    [
        {"a": ["x", "y"], "b": [1, 2], "value": [0.5, 2]},
        {"source": "survey", "rows": [{"a": "x", "b": 1, "value": 0.5}, {"value": 2, "b": 2, "a": "y"}]},
        {"columns": ["a", "b", "value"], "index": [0, 1], "data": [["x", 1, 0.5], ["y", 2, 2]]},
        [["a", "b", "value"], ["x", 1, "0.5"], ["y", 2, 2], ["y", 1, float("nan")]],
    ],
)
def test_the_shapes_of_a_json_table(document):
    assert cells(load(json_file(document))) == [("x", 1, 0.5), ("y", 2, 2)]


def tns(array):
    return "# a comment\n" + "".join(
        f"{' '.join(str(position + 1) for position in cell)}\t{value}\n"
        for cell, value in np.ndenumerate(array)
    )


ARRAY_FILES = {
    "npy": npy,
    "fortran order": lambda array: npy(np.asfortranarray(array.astype(">f8"))),
    "npz": lambda array: saved(np.savez_compressed, only=array),
    "mat": lambda array: saved(scipy.io.savemat, {"X": array, "note": "text"}, do_compression=True),
    "json": lambda array: json.dumps(array.tolist()).replace("NaN", "null"),
    "tns": tns,
}


@pytest.mark.parametrize("kind", ARRAY_FILES)
@seeded
@given(arrays(float, array_shapes(min_dims=2, max_dims=8, max_side=2), elements=numbers | st.just(np.nan)))
def test_an_array_comes_back_from_every_format(kind, array):
    array.flat[0] = 1
    options = {"format": "tns", "absent": "missing"} if kind == "tns" else {}
    data = load(ARRAY_FILES[kind](array), **options).observations
    rebuilt = np.full(data.shape, np.nan)
    rebuilt[tuple(data.index)] = data.values
    np.testing.assert_array_equal(rebuilt, array, strict=True)


SPARSE_FILES = {
    **{
        layout: lambda matrix, layout=layout: saved(scipy.sparse.save_npz, matrix.asformat(layout))
        for layout in ("coo", "csr", "csc", "bsr", "dia")
    },
    "mtx": lambda matrix: saved(scipy.io.mmwrite, matrix),
    "mat": lambda matrix: saved(scipy.io.savemat, {"X": matrix}),
}


@pytest.mark.parametrize("kind", SPARSE_FILES)
@seeded
@given(arrays(float, array_shapes(min_dims=2, max_dims=2), elements=numbers | st.just(0)))
def test_a_sparse_matrix_comes_back_from_every_format(kind, array):
    array.flat[0] = 1
    data = load(SPARSE_FILES[kind](scipy.sparse.coo_array(array))).observations
    assert data.absent == "zero"
    np.testing.assert_array_equal(
        scipy.sparse.coo_array((data.values, data.index), data.shape).toarray(), array
    )


def test_json_lines_that_change_far_down_the_file():
    usual = '{"a": 1, "b": "2024-03-01", "value": 1}\n' * 220_000
    reading = load(usual + '\n{"a": "x", "b": "2024-03-01", "value": 0.5}', format="jsonl", duplicates="sum")
    assert cells(reading) == [("1", "2024-03-01", 220_000), ("x", "2024-03-01", 0.5)]
    assert "row 220002, column 'value'" in refusal(
        usual + '\n{"a": 1, "b": "c", "value": "x"}', format="jsonl"
    )
    assert "row 220001 has the field 'worth'" in refusal(
        usual + '{"a": 1, "b": "c", "worth": 1}', format="jsonl"
    )
