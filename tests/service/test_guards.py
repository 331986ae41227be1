"""Keys and limits, on an API that has no worker."""

import gzip
import re
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.client import Client, body, problem
from tests.support.processes import eventually
from tests.support.raw import received
from tests.support.samples import CELL, QUICK, ratings_csv
from tests.support.tuckerbox import api_alone
from tuckerbox_service.protocol import MAX_HEAD_BYTES

LIMITS = {
    "max_body_bytes": "2MiB",
    "max_json_bytes": "10KiB",
    "max_upload_decompressed_bytes": 3_000_000,
    "max_upload_order": 3,
    "max_upload_json_depth": 5,
    "max_query_cells": 5,
    "max_bulk_cells": 100,
    "max_completed_cells": 1000,
    "max_k": 7,
    "max_queued_jobs": 1,
    "max_job_memory": "500MiB",
    "max_writes_per_second": 10,
    "stalled_body_seconds": 2,
    "model_cache_bytes": 1,
}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    keys = {"api_keys": "first-key, second-key", "read_only_api_keys": "reader-key"}
    with api_alone(tmp_path_factory.mktemp("guarded"), **keys, **LIMITS) as running:
        yield running
        assert "-key" not in running.output()
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{running.popen.pid}/status").read_text())
        assert int(peak[1]) < 2**20, "a refusal took a gigabyte"


@pytest.fixture(scope="module")
def archive(api):
    return api.get(f"/v1/models/{api.fit()}/export").content


@pytest.fixture(scope="module")
def model(guarded, archive):
    return body(guarded.client.post("/v1/models", content=archive), 201)["id"]


@pytest.mark.parametrize("key", [None, "wrong-key", "first-key, second-key"])
def test_nothing_but_probes_and_the_reference_is_open(guarded, key):
    stranger = Client(guarded.url, key)
    for path, methods in body(stranger.get("/openapi.json"))["paths"].items():
        for method in methods:
            response = stranger.request(method, path)
            assert response.status_code == (200 if path in ("/healthz", "/readyz") else 401), path
    assert stranger.get("/v1/jobs").headers["www-authenticate"] == "Bearer"


def test_a_read_only_key_can_query_and_change_nothing(guarded, model):
    reader = Client(guarded.url, "reader-key")
    assert reader.ask(model, "impute", cells=[CELL])["model"] == model
    for path, methods in body(reader.get("/openapi.json"))["paths"].items():
        for method, operation in methods.items():
            changes = method != "get" and operation["tags"] != ["queries"]
            barred = changes or path.startswith("/v1/keys")
            assert (reader.request(method, path).status_code == 403) == barred, (method, path)


def test_with_keys_any_host_name_is_served(guarded):
    assert guarded.client.get("/v1/jobs", headers={"host": "tuckerbox.example"}).is_success


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (bytes(3 * 2**20), "MAX_BODY_BYTES"),
        ([bytes(2**20)] * 3, "MAX_BODY_BYTES"),
        (gzip.compress(b"a,b,value\n" + b"x,y,1\n" * 10**6), "decompressed_bytes"),
        (b"[" * 9 + b"1" + b"]" * 9, "json_depth"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_upload_past_a_limit_is_refused(guarded, content, cause):
    assert cause in problem(guarded.client.post("/v1/datasets", content=content), 413)


@pytest.mark.parametrize(
    ("method", "query", "sent", "status", "cause"),
    [
        ("POST", "impute", {"json": {"cells": [CELL] * 6}}, 422, "MAX_QUERY_CELLS"),
        ("POST", "impute", {"json": {"cells": [CELL] * 600}}, 413, "MAX_JSON_BYTES"),
        ("POST", "score", {"files": {"file": ("x.csv", ratings_csv())}}, 422, "MAX_BULK_CELLS"),
        ("POST", "similar", {"json": {"mode": "item", "label": "i00", "k": 8}}, 422, "MAX_K"),
        ("POST", "recommend", {"json": {"given": {}, "mode": "item", "k": 8}}, 422, "MAX_K"),
        ("GET", "anomalies?limit=8", {}, 422, "MAX_K"),
        ("GET", "completed", {}, 422, "MAX_COMPLETED_CELLS"),
    ],
)
def test_a_query_past_a_limit_is_refused(guarded, model, method, query, sent, status, cause):
    assert cause in problem(guarded.client.request(method, f"/v1/models/{model}/{query}", **sent), status)


def test_too_many_modes_are_refused(guarded):
    assert "2 to 3" in problem(
        guarded.client.post("/v1/datasets", content=b"a,b,c,d,value\nw,x,y,z,1.5"), 422
    )


def test_a_job_past_a_limit_is_refused(guarded):
    api = guarded.client
    wide = api.upload(
        b"a,b,value\n" + b"".join(b"a%d,b%d,1.5\n" % (n, n) for n in range(50_000)), modes="a,b"
    )
    greedy = {"dataset": wide, "spec": {"kind": "bayesian_cp", "rank": 512}}
    assert "GiB of memory" in problem(api.post("/v1/jobs", json=greedy), 422)
    dataset = api.upload()
    api.submit(dataset)
    refused = api.post("/v1/jobs", json={"dataset": dataset, "spec": QUICK})
    assert "MAX_QUEUED_JOBS" in problem(refused, 429)
    assert body(api.get("/readyz"))["workers"] == 0


def test_one_keys_writes_slow_neither_its_reads_nor_another_key(guarded):
    eager = Client(guarded.url, "second-key")
    responses = (eager.delete("/v1/jobs/none") for _ in range(2000))
    refused = next(response for response in responses if response.status_code != 404)
    assert ("MAX_WRITES" in problem(refused, 429), refused.headers["retry-after"]) == (True, "1")
    assert eager.get("/v1/jobs").is_success
    assert guarded.client.delete("/v1/jobs/none").status_code == 404


@pytest.mark.parametrize(("length", "status"), [(100, b"408"), (10**12, b"413")])
def test_a_body_that_never_comes_is_not_waited_for(guarded, length, status):
    with socket.create_connection(("127.0.0.1", guarded.port), timeout=60) as connection:
        head = b"POST /v1/datasets HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer first-key\r\n"
        connection.sendall(head + b"Content-Length: %d\r\n\r\n" % length)
        assert connection.recv(100).split()[1] == status


def test_models_take_turns_in_a_cache_that_holds_one(guarded, model, archive):
    other = body(guarded.client.post("/v1/models", content=archive), 201)["id"]
    for name in [model, other] * 2:
        assert guarded.client.ask(name, "impute", cells=[CELL])["model"] == name


@pytest.mark.parametrize("start", [b"GET /", b"GET /healthz HTTP/1.1\r\nX-Long: "], ids=["url", "header"])
def test_a_head_without_end_is_cut_off(guarded, start):
    with socket.create_connection(("127.0.0.1", guarded.port), timeout=20) as connection:
        connection.sendall(start.ljust(MAX_HEAD_BYTES + 1, b"a"))
        assert b"headers are larger" in connection.recv(1000)


@pytest.mark.parametrize("before", [b"", b"GET /healthz HTTP/1.1\r\n\r\n"], ids=["first", "pipelined"])
@pytest.mark.parametrize("size", [MAX_HEAD_BYTES - 100, MAX_HEAD_BYTES + 1, 200_000])
def test_the_limit_holds_for_a_head_that_comes_whole(guarded, before, size):
    head = b"GET /readyz HTTP/1.1\r\nConnection: close\r\nX-Long: %s\r\n\r\n" % (b"a" * size)
    with socket.create_connection(("127.0.0.1", guarded.port), timeout=20) as connection:
        connection.sendall(before + head)
        answer = received(connection)
    assert (b"workers" if size < MAX_HEAD_BYTES else b"headers are larger") in answer


def test_connections_that_fall_silent_are_ended(guarded):
    post = b"POST /v1/models/m/impute HTTP/1.1\r\nContent-Length: 50\r\n%s\r\n{"
    starts = {
        b"": b"",
        b"GET /healthz HTTP/1.1\r\nHost": b"",
        post % b"": b"HTTP/1.1 401",
        post % b"Authorization: Bearer first-key\r\n": b"HTTP/1.1 408",
    }
    with ExitStack() as stack:
        address = "127.0.0.1", guarded.port
        idle, *silent = (stack.enter_context(socket.create_connection(address, 40)) for _ in range(5))
        for connection, start in zip(
            [idle, *silent], [b"GET /healthz HTTP/1.1\r\n\r\n", *starts], strict=True
        ):
            connection.sendall(start)
        assert [received(connection)[:12] for connection in silent] == list(starts.values())
        idle.sendall(b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n")
        assert received(idle).count(b"200 OK") == 2, "a pause between two requests may be longer"


def test_a_head_that_drips_is_ended(guarded):
    with socket.create_connection(("127.0.0.1", guarded.port)) as connection:
        connection.sendall(b"GET /")
        with pytest.raises(ConnectionError):
            eventually(lambda: connection.sendall(b"a"), 40)


def test_a_form_field_that_is_no_file_is_not_gathered_in_memory(guarded):
    sent = guarded.client.post("/v1/datasets", files={"file": (None, bytes(3 * 2**19))})
    assert re.search("maximum size.*file name", problem(sent, 422))
