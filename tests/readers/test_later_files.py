"""A later file takes its columns' roles from the model, where its own rows would leave them in doubt."""

import pytest
from typer.testing import CliRunner

from tests.readers.files import cells, load, table_file
from tests.readers.test_shapes import START, csv, day, hour, named
from tuckerbox import local
from tuckerbox.data.merge import merge
from tuckerbox.errors import InvalidInput
from tuckerbox.readers import read
from tuckerbox.readers.options import ReadOptions
from tuckerbox_client import ApiError, Client
from tuckerbox_client.cli import app

# By header: a row, and the options of the first upload.
TABLES = {
    "ts,probe,temp": (lambda n: (hour(n), n % 3 + 1, n + 0.5), {"modes": "ts,probe", "value": "temp"}),
    "ts,gusts,temp": (lambda n: (hour(n), n % 3 + 1, n + 0.5), {"modes": "ts", "values": "*"}),
    "day,till,bags": (lambda n: (day(n // 4), n % 4, n % 9), {"modes": "day,till", "value": "bags"}),
    "a,b,c": (lambda n: (n**2 % 997, n**3 % 991, n % 5), {"modes": "a,b", "value": "c"}),
    "src,dst,ts": (
        lambda n: (n % 7, n % 11, START + n**3),
        {"modes": "src,dst", "timestamp": "ts", "count": True},
    ),
    "day,mote,temp,light,remark": (
        lambda n: (day(n // 4), n % 4, n / 2, n / 4, "ok"),
        {"modes": "day,mote", "values": "temp,light"},
    ),
    "user,item": (lambda n: (n % 7, n % 11), {"count": True, "absent": "implicit"}),
    "ts,east,west": (
        lambda n: (f"{hour(n)}Z", n, n + 0.5),
        {"modes": "ts", "values": "*", "bucket": "ts:day", "timezone": "Asia/Tokyo", "duplicates": "sum"},
    ),
    "day,sold": (lambda n: (day(n), n % 9), {}),
    "day,till,unit,takings": (lambda n: (day(n // 4), n % 4, "kr", n + 0.5), {}),
}


def table(header, numbers):
    return csv(header, map(TABLES[header][0], numbers))


@pytest.mark.parametrize("header", TABLES)
@pytest.mark.parametrize("numbers", [[91], [90, 97, 110], range(90, 150), range(92, 1000, 37)])
def test_a_later_file_joins_without_options(header, numbers):
    options = TABLES[header][1]
    first = load(table(header, range(90)), **options).observations
    merged = merge(first, load(table(header, numbers), like=first).observations).observations
    assert named(merged) == named(load(table(header, [*range(90), *numbers]), **options).observations)


def test_a_wide_table_may_bring_one_new_period():
    first = load("land,2022,2023\nx,1,2\ny,3,4\n").observations
    assert cells(load("land,2024\nx,5\ny,6\n", like=first)) == [("x", 2024, 5), ("y", 2024, 6)]


def test_a_column_that_the_model_does_not_know_is_not_passed_over():
    first = load("day,till,bags\n2024-01-01,1,5\n", modes="day,till", value="bags").observations
    with pytest.raises(InvalidInput, match="they must be the same"):
        merge(first, load("day,till,lane,bags\n2024-01-02,1,2,5\n", like=first).observations)


def test_a_left_out_column_that_starts_to_matter_is_refused():
    first = load(table("day,till,unit,takings", range(90))).observations
    with pytest.raises(InvalidInput, match="'unit' held only 'kr'"):
        merge(first, load("day,till,unit,takings\n2025-01-01,1,eur,2.5\n", like=first).observations)


def test_the_callers_own_roles_come_first():
    first = load("a,b,c\n1,2,3\n", modes="a,b", value="c").observations
    assert cells(load("a,b,c\n4,5,6\n", like=first, modes="a,c", value="b")) == [(4, 6, 5)]


def test_the_roles_reach_the_process_that_reads_a_workbook(tmp_path):
    first = load("a,b,c\n1,2,3\n", modes="a,b", value="c").observations
    (path := tmp_path / "later.xlsx").write_bytes(table_file({"a": [4], "b": [5], "c": [6]}, "xlsx"))
    assert cells(read(path, ReadOptions(), like=first)) == [(4, 5, 6)]


def test_a_local_model_lends_its_roles(tmp_path):
    header = "day,till,bags"
    (first := tmp_path / "first.csv").write_text(table(header, range(88)))
    (later := tmp_path / "later.csv").write_text(table(header, range(88, 96)))
    model = local.fit(first, {"kind": "cp", "rank": 1}, **TABLES[header][1])
    assert local.evaluate(model, later)["cells"] == 8
    both = load(table(header, range(96)), **TABLES[header][1]).observations
    assert named(local.update(model, later).observations) == named(both)


def test_the_service_lends_a_models_roles(server, tmp_path):
    header = "day,till,bags"
    (first := tmp_path / "first.csv").write_text(table(header, range(88)))
    (later := tmp_path / "later.csv").write_text(table(header, range(88, 96)))
    with Client(server.url) as client:
        model = client.fit(first, {"kind": "cp", "rank": 1}, **TABLES[header][1])
        with pytest.raises(ApiError, match="Likely readings"):
            client.upload(later)
        shown = client.upload(later, like=model.name, dry_run=True)["cells"]
        assert shown[0] == {"day": "2024-01-23", "till": 0, "value": 7}
        assert model.evaluate(later)["cells"] == 8
        assert client.fit(later, update=model).to_array()[-2:].ravel().tolist() == [7, 8, 0, 1, 2, 3, 4, 5]
    arguments = ["fit", str(later), "--update", model.name, "--url", server.url]
    assert CliRunner().invoke(app, arguments).exit_code == 0
