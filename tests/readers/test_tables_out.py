import csv
import io
import json
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.readers.files import table_file
from tuckerbox.data.modes import Mode
from tuckerbox.errors import InvalidInput
from tuckerbox.formats.writers import MEDIA_TYPES, encode
from tuckerbox.readers import read_cells

TABLE = pa.table(
    {
        "user": pa.array(["=1+1", "007", "東京"]).dictionary_encode(),
        "day": [date(2024, 3, day) for day in (1, 2, 3)],
        "mean": [-0.1, 1e300, None],
        "unknown": [[], ["user"], ["user", "day"]],
    }
)


def written(table, format):
    return b"".join(encode(table.to_reader(max_chunksize=2), format))


@pytest.mark.parametrize("table", [TABLE, TABLE[:0]], ids=["rows", "empty"])
def test_other_readers_get_the_table_back(table):
    records = table.to_pylist()
    assert pq.read_table(io.BytesIO(written(table, "parquet"))).to_pylist() == records
    assert pa.ipc.open_stream(written(table, "arrow")).read_all().to_pylist() == records
    as_json = [record | {"day": record["day"].isoformat()} for record in records]
    assert json.loads(written(table, "json")) == as_json
    assert list(map(json.loads, written(table, "jsonl").splitlines())) == as_json
    assert len(csv_rows(table)) == len(records) + 1


def test_json_of_many_rows_keeps_every_value():
    random, count = np.random.default_rng(0), 40_000
    texts = ['a,"b"', "line\nbreak", "\\", "", None]
    table = pa.table(
        {
            'odd, "name"': pa.array(texts).take(random.integers(0, 5, count)),
            "id": random.integers(-(2**63), 2**63, count),
            "number": random.normal(size=count) * 10.0 ** random.integers(-300, 300, count),
            "flag": random.random(count) < 0.5,
            "cell": [{"n": n, "in": [[], ["a"], ["a", "b"]][n % 3]} for n in range(count)],
            "pair": pa.FixedSizeListArray.from_arrays(random.normal(size=2 * count), 2),
        }
    )[3:]
    assert json.loads(b"".join(encode(table.to_reader(), "json"))) == table.to_pylist()
    assert json.loads(written(pa.table({"x": [np.nan, np.inf]}), "json")) == [{"x": None}] * 2


def csv_rows(table):
    return list(csv.reader(io.StringIO(written(table, "csv").decode(), newline="")))


def test_csv():
    assert csv_rows(TABLE)[::3] == [
        ["user", "day", "mean", "unknown"],
        ["東京", "2024-03-03", "", "user,day"],
    ]
    assert csv_rows(pa.table({"at": [datetime(2024, 3, 1, 10)]}))[1] == ["2024-03-01 10:00:00"]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1", "\r=1", " =1", "'=1"])
def test_a_spreadsheet_gets_formulas_as_text(text):
    table = pa.table({text: [text], "list": [[text]], "label": ["-5"], "number": [-5]})
    assert csv_rows(table) == [[f"'{text}", "list", "label", "number"], [f"'{text}", f"'{text}", "-5", "-5"]]


@pytest.mark.parametrize("format", MEDIA_TYPES)
def test_bytes_flow_before_the_table_ends(format):
    batches = iter(TABLE.to_batches() * 50)
    stream = encode(pa.RecordBatchReader.from_batches(TABLE.schema, batches), format)
    assert all(next(stream) for _ in range(3))
    assert len(list(batches)) > 40


MODES = [Mode("user", pa.array(["007", "=1+1"])), Mode("item", pa.array([7, 8]))]


def query(tmp_path, content, format, **options):
    (tmp_path / "body").write_bytes(content)
    return read_cells(tmp_path / "body", MODES, format=format, **options)


@pytest.mark.parametrize("format", ["csv", "parquet", "arrow"])
def test_a_bulk_query_keeps_its_order(tmp_path, format):
    columns = {"Item": [8, 7, 9], "extra": [0, 0, 0], "user": ["=1+1", "007", "7"], "value": [1.5, None, 3]}
    table = query(tmp_path, table_file(columns, format), format, value="value")
    assert table.column_names == ["user", "item", "value"]
    assert [mode.positions(table[mode.name]).tolist() for mode in MODES] == [[1, 0, -1], [1, 0, -1]]
    np.testing.assert_array_equal(table["value"], [1.5, np.nan, 3])
    assert len(query(tmp_path, table_file(pa.table(columns)[:0], format), format, value="value")) == 0


def test_a_bulk_query_names_what_it_lacks(tmp_path):
    assert len(query(tmp_path, b"user,item\n007,7\n\n", "csv")) == 1
    with pytest.raises(InvalidInput, match="no column 'item'"):
        query(tmp_path, b"user,thing\n007,7\n", "csv")
    with pytest.raises(InvalidInput, match="row 3, column 'item' has no label"):
        query(tmp_path, b"user,item\n007,7\n007,\n", "csv")
