import gzip
import io
import zipfile
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse

from tests.readers.files import json_file, load, npy, refusal, saved, table_file, workbook
from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.readers import read
from tuckerbox.readers.options import ReadLimits, ReadOptions

COLUMNS = {"a": ["ann", "bob", "Zoë"], "b": [1, 2, 3], "value": [0.5, 1.5, 2.5]}
MATRIX = np.arange(1.0, 13).reshape(3, 4)
FILES = {
    **{
        format: table_file(COLUMNS, format) for format in ("csv", "parquet", "arrow", "json", "jsonl", "xlsx")
    },
    "npy": npy(MATRIX),
    "npz": saved(scipy.sparse.save_npz, scipy.sparse.csr_array(MATRIX)),
    "mat": saved(scipy.io.savemat, {"X": MATRIX}),
    "mtx": saved(scipy.io.mmwrite, scipy.sparse.coo_array(MATRIX)),
    "tns": b"1 1 1 0.5\n2 3 1 1.5\n2 2 2 2.5\n",
}
LINE_BY_LINE = {"csv", "jsonl", "tns"}  # whole lines of these make a smaller, valid file


@pytest.mark.parametrize("format", FILES)
def test_a_file_cut_short_is_refused(format):
    content = FILES[format]
    for length in np.linspace(0, len(content) - 12, 23).astype(int):
        try:
            load(content[:length], format=format, absent="missing")
        except InvalidInput:
            continue
        assert format in LINE_BY_LINE, length


@pytest.mark.parametrize("format", FILES)
def test_a_mislabelled_file_is_refused(format):
    for other in FILES.keys() - {format}:
        assert refusal(FILES[other], format=format, absent="missing")
    assert refusal(np.random.default_rng(0).bytes(500), format=format, absent="missing")


@pytest.mark.parametrize("format", sorted(FILES.keys() - {"mat", "xlsx"}))
def test_damage_gives_a_dataset_or_a_refusal_and_nothing_else(format):
    random = np.random.default_rng(0)
    for _ in range(60):
        content = bytearray(FILES[format])
        content[random.integers(len(content))] = random.integers(256)
        with suppress(InvalidInput, TooLarge):
            assert np.isfinite(
                load(bytes(content), format=format, absent="missing").observations.values
            ).all()


def test_a_compressed_file_cut_short_is_refused():
    assert "gzip file is cut short" in refusal(gzip.compress(FILES["csv"])[:-6])
    assert "zstd file is cut short" in refusal(pa.compress(FILES["csv"], "zstd", asbytes=True)[:-6])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("\n \n", "no rows"),
        ("a,b,value\n", "no rows"),
        ("a,b,value", "no rows"),
        ("[]", "no rows"),
        ("a,b,value\n1,2,3\n1,3,-Infinity\n", "row 3, column 'value' is infinite"),
        ("a,b,value\n1,2,1e999\n", "row 2, column 'value' is infinite"),
        (npy(np.array([[1, np.inf]])), "(mode0=0, mode1=1) is infinite"),
        ("a,b,value\n1,2,3\n1,3,-1.79e308\n", "(a=1, b=3) is infinite or beyond 1e300"),
        (npy(np.ones(3)), "2 to 8 axes"),
        (npy(np.ones((1,) * 9)), "2 to 8 axes"),
        (npy(np.ones((0, 3))), "empty"),
        (npy(np.ones((2, 2), complex)), "not real numbers"),
        (npy(np.array([[{}]], object)), "Python objects"),
        (saved(np.savez, np.array([[{}]], object)), "Object arrays"),
        ("[[1, 2], [3]]", "[1] is not a list of 2"),
        ('[[1, 2], [3, "4"]]', "[1][1] is '4'"),
        ('{"a": [1], "b": [1, 2], "value": [1]}', "'b' has 2 rows"),
        ('[{"a": 1, "b": 2, "value": 3}, 4]', "row 2 is 4"),
        ('[{"a": 1, "b": 2, "value": 3}, {"a": 1, "b": 2, "Value": 4}]', "row 2 has 'Value'"),
        ('[{"a": [1], "b": 2, "value": 3}]', "column 'a' holds lists"),
        ('[{"a": 1, "b": 2, "value": 3}, {"a": 1, "b": 2, "value": {}}]', "row 2, column 'value'"),
        ('[{"a": 1e19, "b": 2, "value": 3}]', "too large to be exact"),
        (b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM", "-v7"),
        (
            "%%MatrixMarket matrix coordinate real general\n2 2 1\n3 1 1\n",
            "row 1, column 1: 3 is not an index",
        ),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 1,5\n", "1,5"),
        ("%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 2 1\n2 1 1\n", "count twice"),
        (table_file(COLUMNS | {"b": pa.array([1, 2, 3], pa.timestamp("ns"))}, "parquet"), "microseconds"),
    ],
    ids=lambda item: item[:30] if isinstance(item, str) else "file",
)
def test_the_cause_is_named(content, cause):
    assert cause in refusal(content)


def zipped(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


def test_a_header_that_promises_too_much_is_refused():
    header = saved(
        np.lib.format.write_array_header_1_0,
        {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)},
    )
    assert "cut short" in refusal(header)
    assert "cut short" in refusal(zipped("x.npy", header))
    banner = "%%MatrixMarket matrix coordinate real general\n"
    assert "cut short" in refusal(banner + "9 9 100000000\n1 1 1\n")
    assert "(labels)" in refusal(banner + "2000000000 2 1\n1 1 1\n", TooLarge)
    assert "(labels)" in refusal("1 1e15 1\n", TooLarge, format="tns", absent="zero")


@pytest.mark.parametrize(
    ("content", "limits"),
    [
        (FILES["csv"], {"rows": 2}),
        (FILES["parquet"], {"rows": 2}),
        (FILES["npy"], {"rows": 11}),
        (FILES["csv"], {"columns": 2}),
        (FILES["csv"], {"labels": 2}),
        (FILES["csv"], {"label_bytes": 3}),
        (FILES["csv"] + b" \n" * 3, {"blank_rows": 2}),
        (FILES["json"], {"document_bytes": 50}),
        (gzip.compress(FILES["csv"]), {"decompressed_bytes": 20}),
        (FILES["npz"], {"decompressed_bytes": 200}),
        (FILES["xlsx"], {"decompressed_bytes": 200}),
        (FILES["parquet"], {"decompressed_bytes": 20}),
        ("[" * 40 + "]" * 40, {"json_depth": 32}),
        ("[" * 100_000, {"json_depth": 32}),
    ],
    ids=lambda item: next(iter(item)) if isinstance(item, dict) else "file",
)
def test_limits_are_named(content, limits):
    assert f"({next(iter(limits))})" in refusal(content, TooLarge, limits=limits)


def test_bombs_are_refused_by_their_expansion():
    assert "(expansion)" in refusal(pa.compress(bytes(16 << 20), "zstd", asbytes=True) * 5000, TooLarge)
    table, file = pa.table({name: np.zeros(12_000_000) for name in COLUMNS}), io.BytesIO()
    with pa.ipc.new_stream(file, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    assert "(expansion)" in refusal(file.getvalue(), TooLarge)


def test_a_bomb_is_not_unpacked_further_for_being_larger():
    bomb = gzip.compress(bytes(16 << 20)) * 180
    assert "(expansion)" in refusal(bomb, TooLarge, limits={"decompressed_bytes": 300 << 20})


def test_a_long_text_stored_once_is_not_copied_for_every_row():
    rows, file = np.zeros(200_000, np.int32), io.BytesIO()
    text = pa.DictionaryArray.from_arrays(rows, ["x" * 1_000_000])
    pq.write_table(pa.table({"a": text, "b": rows, "value": rows}), file, store_schema=False)
    assert "(label_bytes)" in refusal(file.getvalue(), TooLarge)
    assert "long text" in refusal(file.getvalue(), value="a", modes="b,value")


def test_a_sheet_that_would_fill_the_memory_ends_only_its_own_process(tmp_path):
    source, path = zipfile.ZipFile(io.BytesIO(workbook({"s": [[1], [2]]}))), tmp_path / "far.xlsx"
    with zipfile.ZipFile(path, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name).replace(b'r="A2"', b'r="CV900000"'))
    with pytest.raises(TooLarge, match="memory_bytes"):
        read(path, ReadOptions(), limits=ReadLimits(memory_bytes=2 << 30))


def test_records_that_share_no_field_are_not_made_into_a_table():
    assert "(columns)" in refusal(json_file([{str(number): 1} for number in range(30_000)]), TooLarge)
