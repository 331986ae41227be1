"""Jobs that read Parquet files from a folder and from S3."""

import io
import json

import httpx
import numpy as np
import pandas as pd
import pytest

from tests.support.client import Client, body, problem
from tests.support.processes import eventually
from tests.support.samples import ENDLESS, QUICK
from tests.support.servers import PASSWORD
from tests.support.tuckerbox import IMPATIENT, run, serve
from tuckerbox_client import Client as PythonClient
from tuckerbox_client import ClientError

KEY = "operator-key"
rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"user": rng.integers(50, size=900), "item": rng.choice(list("abcdefg"), 900)})
ROWS = ROWS.assign(value=rng.random(900), shop=["a:b"] * 400 + ["c"] * 500)
OPTIONS = {"modes": "user,item,shop", "duplicates": "last"}
FILES = {
    "shop=a%3Ab/part-9.snappy.parquet": ROWS[:150].drop(columns="shop").to_parquet(),
    "shop=a%3Ab/part-10.snappy.parquet": ROWS[150:400].drop(columns="shop").to_parquet(),
    "shop=c/000000_0": ROWS[400:][["value", "item", "user"]].astype({"user": "int16"}).to_parquet(),
    "shop=c/000001_0": b"",
    "shop=c/.000000_0.crc": b"crc",
    "_SUCCESS": b"",
    "_temporary/0/part-0": b"PAR1",
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lake")
    for name, content in FILES.items():
        (folder / "table" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "table" / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def prefix(s3):
    url = s3.new_bucket()
    files = {f"table/{name}": content for name, content in FILES.items()}
    for name, content in (files | {"table/": b"", "table-other/part": b"other"}).items():
        address = (
            f"{s3.environment['AWS_ENDPOINT_URL']}/{url.removeprefix('s3://')}/{name.replace('%', '%25')}"
        )
        httpx.put(address, content=content).raise_for_status()
    return url


@pytest.fixture(scope="module")
def server(tmp_path_factory, lake, s3, prefix):
    settings = IMPATIENT | s3.environment | {"sources": f"{lake.as_uri()},{prefix},s3://no-such-bucket"}
    with serve(tmp_path_factory.mktemp("sources"), api_keys=KEY, **settings) as running:
        yield running


@pytest.fixture
def api(server):
    return server.client


@pytest.fixture
def table(lake):
    return f"{lake.as_uri()}/table"


def submit(api, source, key=None, **options):
    headers = {"idempotency-key": key} if key else {}
    return api.post("/v1/datasets", params={"source": source} | options, headers=headers)


@pytest.mark.parametrize("kind", ["folder", "bucket"])
def test_it_stores_what_an_upload_of_the_same_rows_stores(server, api, table, prefix, kind):
    source = table if kind == "folder" else f"{prefix}/table/"
    answer = submit(api, source, **OPTIONS)
    queued = body(answer, 202)
    assert (queued["source"], queued["dataset"]) == (source, None)
    events = api.get(f"{answer.headers['location']}/events").text
    job = json.loads(events.rpartition("data:")[2])
    assert (job["state"], job["model"], job["progress"]["fraction"]) == ("succeeded", None, 1), job["error"]
    found, expected = (
        body(api.get(f"/v1/datasets/{key}"))
        for key in (job["dataset"], api.upload(ROWS.to_parquet(), **OPTIONS))
    )
    assert found == expected | {"id": found["id"], "created_at": found["created_at"], "name": source}
    assert len({(server.data_dir / "files" / each["id"]).read_bytes() for each in (found, expected)}) == 1
    eventually(lambda: not list(server.data_dir.glob("scratch/*/tmp*")))


def test_one_object_is_a_source_too(api, prefix):
    job = api.ended(body(submit(api, f"{prefix}/table/shop=c/000000_0"), 202)["id"])
    assert body(api.get(f"/v1/datasets/{job['dataset']}"))["observed"] == 500


def test_what_can_be_known_at_once_is_refused_at_once(server, api, table):
    assert "TUCKERBOX_SOURCES" in problem(submit(api, server.data_dir.as_uri()), 422)
    assert "dry_run" in problem(submit(api, table, dry_run=True), 422)
    assert "delimiter" in problem(submit(api, table, delimiter=";"), 422)
    assert "format" in problem(submit(api, table, format="csv"), 422)
    with_body = api.post("/v1/datasets", params={"source": table}, content=io.BytesIO(b"a,b"))
    assert "one or the other" in problem(with_body, 422)


def test_a_bad_source_fails_its_job_without_a_retry(server, api, prefix, lake):
    for source, told in [
        (f"{prefix}/table-other", "part: it is no Parquet file"),
        (f"{prefix}/tab", "no files of data"),
        ("s3://no-such-bucket/table", "404 Not Found"),
        (f"{lake.as_uri()}/absent", "cannot read absent"),
    ]:
        job = api.ended(body(submit(api, source), 202)["id"], "failed")
        assert (told in job["error"], job["attempt"], job["dataset"]) == (True, 1, None), job["error"]
    assert PASSWORD not in server.output()


def test_a_key_finds_its_job_and_a_project_keeps_its_dataset(server, api, table):
    key = body(api.post("/v1/keys", json={"project": "red", "scope": "write"}), 201)["key"]
    red = Client(server.url, key)
    job = red.ended(body(submit(red, table, "once", name="mine", **OPTIONS), 202)["id"])
    assert body(submit(red, table, "once", name="mine", **OPTIONS), 202) == job
    assert "different request" in problem(submit(red, table, "once"), 422)
    assert [(each["id"], each["name"]) for each in red.everything("datasets")] == [(job["dataset"], "mine")]
    assert {
        api.get(f"/v1/{path}").status_code for path in (f"jobs/{job['id']}", f"datasets/{job['dataset']}")
    } == {404}


def test_a_waiting_job_can_be_canceled_and_is_checked_again(api, lake, table, tmp_path):
    (link := lake / "latest").symlink_to("table")
    blocker = api.sweeping(api.submit(spec=ENDLESS))
    canceled, moved = (body(submit(api, source, **OPTIONS), 202)["id"] for source in (table, link.as_uri()))
    link.unlink()
    link.symlink_to(tmp_path)
    for job in canceled, blocker:
        body(api.post(f"/v1/jobs/{job}/cancel"))
    assert "leads out" in api.ended(moved, "failed")["error"]
    assert api.ended(canceled, "canceled")["dataset"] is None


def test_the_client_and_the_command_line(server, table, tmp_path):
    with PythonClient(server.url, KEY) as client:
        model = client.fit(source=table, spec=QUICK, modes=["user", "item"])
        assert model.describe()["observed"] == len(ROWS)
        with pytest.raises(ClientError, match="made no model"):
            client.submit_source(table, **OPTIONS).wait()
    settings = {"url": server.url, "api_key": KEY}
    dataset = run(tmp_path, "upload", table, "--read", "modes=user,item", **settings).stdout.strip()
    assert dataset.startswith("dataset_")
    assert run(tmp_path, "jobs", **settings).stdout.splitlines()[1].split()[-2:] == [table, dataset]


def test_a_killed_reading_starts_again(server, api, table):
    before, [process] = server.files(), server.descendants("fit_main")
    process.suspend()
    job = body(submit(api, table, **OPTIONS), 202)["id"]
    eventually(lambda: api.job(job)["state"] == "running")
    process.kill()
    ended = api.ended(job)
    assert (ended["attempt"], server.files() - before) == (2, {ended["dataset"]})
