"""Two API processes on one port, on the shared server's data."""

import select
import socket
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.client import Client, body, problem
from tests.support.processes import eventually, have_ended
from tests.support.raw import head_of
from tests.support.samples import CELL, OBSERVED, QUICK, sparse_csv
from tests.support.tuckerbox import api_alone, run

BUDGET = 80 * 2**20
HELD, WAITING = "tuckerbox_request_memory_bytes", "tuckerbox_requests_waiting"
WRITES = 4


@pytest.fixture(scope="module")
def pair(tmp_path_factory, server):
    settings = {"max_request_memory": BUDGET, "max_writes_per_second": WRITES, "api_keys": "operator"}
    folder = tmp_path_factory.mktemp("pair")
    with api_alone(folder, data_dir=server.data_dir, api_processes=2, **settings) as running:
        eventually(lambda: running.output().count('"serving"') == 2)
        yield running
        assert "Traceback" not in running.output()


def holder(pair, port):
    """The process that has accepted the connection from this port."""
    for process in pair.descendants():
        with suppress(psutil.NoSuchProcess):
            if any(each.raddr and each.raddr.port == port for each in process.net_connections()):
                return process
    return None


def client_of(pair, process, key="operator"):
    """One whose only connection is to this process."""

    def attempt():
        client = Client(pair.url, key)
        _, port = client.get("/healthz").extensions["network_stream"].get_extra_info("client_addr")
        return client if holder(pair, port) == process else client.close()

    return eventually(attempt)


def clients(pair, key="operator"):
    return [client_of(pair, process, key) for process in pair.descendants()]


def stream_from(pair, process, path):
    """A connection to this process, on which the request has gone out and nothing has been read."""

    def attempt():
        connection = HTTPConnection("127.0.0.1", pair.port)
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        return connection if holder(pair, connection.sock.getsockname()[1]) == process else connection.close()

    connection = eventually(attempt)
    connection.request("GET", path, headers={"authorization": "Bearer operator"})
    return connection.sock


def new_key(pair):
    return body(pair.client.post("/v1/keys", json={"project": "default", "scope": "write"}), 201)


def test_another_service_cannot_take_the_port_too(pair, tmp_path):
    refused = run(tmp_path, "api", "--port", pair.port, "--processes", 2)
    assert (refused.returncode, "--port" in refused.stderr) == (2, True)


def test_a_rate_limit_counts_the_requests_to_both(pair):
    both, began = clients(pair, new_key(pair)["key"]), time.monotonic()
    statuses = [client.delete("/v1/jobs/none").status_code for client in islice(cycle(both), 50)]
    assert 5 * WRITES <= statuses.count(404) <= (5 + time.monotonic() - began) * WRITES
    assert {*statuses} <= {404, 429}


def test_a_key_that_one_revokes_is_refused_by_both(pair):
    key = new_key(pair)
    both = clients(pair, key["key"])
    assert [client.get("/v1/jobs").status_code for client in both] == [200, 200]
    assert pair.client.delete(f"/v1/keys/{key['id']}").status_code == 204
    for client in both:
        problem(client.get("/v1/jobs"), 401)


def test_rows_appended_through_both_are_absorbed_and_a_deleted_model_leaves_both(pair, api):
    first, both = api.fit(alias="paired"), clients(pair)
    for number, client in enumerate(both):
        cells = [CELL | {"user": f"new {number}", "value": 2}]
        body(client.post("/v1/aliases/paired/observations", json={"cells": cells}), 202)
    eventually(lambda: body(api.get("/v1/models/paired"))["observed"] == len(OBSERVED) + 2)
    latest = body(api.get("/v1/aliases/paired"))["model"]
    assert [client.ask("paired", "impute", cells=[CELL])["model"] for client in both] == [latest] * 2

    def mapped():
        return [first in Path(f"/proc/{process.pid}/maps").read_text() for process in pair.descendants()]

    assert both[0].delete(f"/v1/models/{first}").status_code == 204
    problem(both[1].post(f"/v1/models/{first}/impute", json={"cells": [CELL]}), 404)
    eventually(lambda: mapped() == [False, False], 20)


def test_both_share_one_budget_and_one_set_of_counts_which_outlast_a_kill(pair, api):
    path = f"/v1/models/{api.fit(api.upload(sparse_csv()), QUICK | {'max_sweeps': 3})}/completed"
    (doomed, other), (there, here) = pair.descendants(), clients(pair)
    series = {"route": "GET /v1/aliases", "status": "200"}
    for client in there, there, here:
        body(client.get("/v1/aliases"))
    eventually(lambda: here.metric("tuckerbox_request_seconds_count", **series) == 3)
    cpu = next(f for f in text_string_to_metric_families(here.get("/metrics").text) if "cpu" in f.name)
    assert {sample.labels["process"] for sample in cpu.samples} == {"0", "1"}

    with ExitStack() as stack:
        streams = []
        while not here.metric(WAITING):
            streams.append(stack.enter_context(closing(stream_from(pair, doomed, path))))
            eventually(lambda: select.select(streams[-1:], [], [], 0)[0] or here.metric(WAITING))
        waiting = stack.enter_context(closing(stream_from(pair, other, path)))
        eventually(lambda: here.metric(WAITING) == 2)
        assert 0 < here.metric(HELD) <= BUDGET
        doomed.kill()
        assert head_of(waiting)[0] == 200
    eventually(lambda: (here.metric(HELD), here.metric(WAITING)) == (0, 0))
    assert here.metric("tuckerbox_request_seconds_count", **series) == 3


def test_at_shutdown_new_connections_are_refused_while_an_answer_is_finished(pair, api):
    def is_refused():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", pair.port))

    eventually(lambda: pair.output().count('"serving"') >= 2 and len(pair.descendants()) == 2)
    children, content = pair.descendants(), b'{"cells": []}'
    with closing(HTTPConnection("127.0.0.1", pair.port)) as connection:
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        headers = {"authorization": "Bearer operator", "content-length": len(content)}
        connection.request("POST", "/v1/models/demo/impute", content[:5], headers)
        pair.popen.terminate()
        eventually(is_refused)
        connection.send(content[5:])
        assert connection.getresponse().status == 200
    assert (pair.popen.wait(30), have_ended(children)) == (0, True)
