import io
import socket

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

from tests.support.client import body, problem
from tests.support.processes import eventually
from tests.support.samples import OBSERVED, ratings_csv


def shape_of(dataset):
    return [(mode["name"], mode["size"]) for mode in dataset["modes"]]


def as_parquet():
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(io.BytesIO(ratings_csv())), buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "sent",
    [
        {"content": ratings_csv(), "headers": {"content-type": "text/csv"}},
        {"content": ratings_csv(), "headers": {"content-type": "application/x-www-form-urlencoded"}},
        {"content": ratings_csv().splitlines(keepends=True)},
        {"content": as_parquet(), "params": {"format": "parquet"}},
        {"files": {"file": ("../評価.parquet", as_parquet())}},
    ],
    ids=["raw", "as curl sends it", "chunked", "parquet", "multipart"],
)
def test_every_way_of_sending_gives_the_same_dataset(api, sent):
    response = api.post("/v1/datasets", **sent)
    dataset = body(response, 201)
    assert shape_of(dataset) == [("user", 20), ("item", 15), ("day", 4)]
    assert dataset["observed"] == len(OBSERVED)
    assert body(api.get(response.headers["location"])) == dataset


def test_a_large_array_in_a_form_arrives_whole(api):
    array, buffer = np.random.default_rng(0).normal(size=(100, 80, 90)), io.BytesIO()
    np.save(buffer, array)
    sent = api.post("/v1/datasets?modes=a,b,c", files={"file": ("x.npy", buffer.getvalue())})
    dataset = body(sent, 201)
    assert (shape_of(dataset), dataset["name"]) == ([("a", 100), ("b", 80), ("c", 90)], "x.npy")
    assert dataset["values"]["mean"] == pytest.approx(array.mean())


def test_a_dry_run_stores_nothing(api, server):
    before = server.files()
    dataset = body(api.post("/v1/datasets?dry_run=true", content=ratings_csv()))
    assert (dataset["id"], dataset["observed"], server.files()) == (None, len(OBSERVED), before)


FORM = {"content-type": "multipart/form-data; boundary=b"}
CUT_FORM = b'--b\r\nContent-Disposition: form-data; name="file"; filename="x.csv"\r\n\r\n' + ratings_csv()


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({"content": b""}, "empty"),
        ({"content": b"a,b,value\nx,y,1.5\nx,z,inf\n"}, "inf"),
        ({"content": as_parquet()[:-20]}, "parquet"),
        ({"content": ratings_csv(), "params": {"value": "stars"}}, "stars"),
        ({"content": ratings_csv(), "params": {"vaule": "value"}}, "vaule"),
        ({"files": {"data": ("x.csv", ratings_csv())}}, "`file`"),
        ({"files": {"file": ("x.csv", ratings_csv())}, "data": {"value": "day"}}, "query"),
        ({"content": CUT_FORM, "headers": FORM}, "ends before"),
        ({"content": b"no form at all", "headers": FORM}, "multipart"),
    ],
)
def test_a_bad_upload_names_its_cause_and_leaves_nothing(api, server, sent, cause):
    before = server.files()
    assert cause in problem(api.post("/v1/datasets", **sent), 422).lower()
    assert server.files() == before
    assert list(server.data_dir.glob("scratch/*/*/body")) == []


def test_a_dropped_upload_leaves_nothing(api, server):
    def spooled():
        return list(server.data_dir.glob("scratch/*/*/body"))

    before = api.everything("datasets")
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = b"POST /v1/datasets HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999\r\n\r\n"
        connection.sendall(head + ratings_csv())
        eventually(spooled)
    eventually(lambda: not spooled())
    assert api.everything("datasets") == before


def test_an_idempotency_key_stands_for_one_upload(api):
    def send(content, **options):
        return api.post("/v1/datasets", content=content, params=options, headers={"idempotency-key": "once"})

    assert body(send(ratings_csv()), 201) == body(send(ratings_csv()), 201)
    assert "different request" in problem(send(ratings_csv() + b"u01,i01,1,2\n"), 422)
    assert "different request" in problem(send(ratings_csv(), duplicates="mean"), 422)


def test_datasets_are_listed_newest_first_until_deleted(api, server):
    ids = [api.upload() for _ in range(3)]
    assert [dataset["id"] for dataset in api.everything("datasets", limit=2)][:3] == ids[::-1]
    assert api.delete(f"/v1/datasets/{ids[0]}").status_code == 204
    assert ids[0] in problem(api.get(f"/v1/datasets/{ids[0]}"), 404)
    assert ids[0] not in server.files()
    assert "cursor" in problem(api.get("/v1/datasets?cursor=x"), 422)
