"""A second API process on the shared server's data, with little memory and little patience."""

import io
import json
import select
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from tests.support.client import body, problem
from tests.support.processes import eventually
from tests.support.raw import head_of, received, sent
from tests.support.samples import CELL, QUICK, sparse_csv
from tests.support.tuckerbox import api_alone

BUDGET = 80 * 2**20
HELD, WAITING = "tuckerbox_request_memory_bytes", "tuckerbox_requests_waiting"
ONE_CELL = [{"user": "u1", "item": "i2"}]


@pytest.fixture(scope="module")
def running(tmp_path_factory, server):
    limits = {"max_request_memory": BUDGET, "max_wait_seconds": 2, "stalled_body_seconds": 5}
    with api_alone(tmp_path_factory.mktemp("tight"), data_dir=server.data_dir, **limits) as running:
        yield running
        assert "Traceback" not in running.output()


@pytest.fixture
def tight(running):
    yield running
    eventually(lambda: running.client.metric(HELD) == 0)


@pytest.fixture(scope="module")
def wide(api):
    return api.fit(api.upload(sparse_csv()), QUICK | {"max_sweeps": 3})


def stream(stack, tight, model):
    return stack.enter_context(sent(tight.port, "GET", f"/v1/models/{model}/completed"))


def batch(count):
    return {"given": [{"user": f"u{n % 2000}"} for n in range(count)], "mode": "item", "k": 3}


def test_past_the_budget_large_requests_are_refused_and_small_ones_served(tight, wide):
    with ExitStack() as stack:
        heads = [head_of(each) for each in [stream(stack, tight, wide) for _ in range(10)]]
        assert {(status, fields["retry-after"]) for status, fields in heads} == {(200, None), (429, "1")}
        assert tight.client.metric(HELD) <= BUDGET
        assert tight.client.ask(wide, "impute", cells=ONE_CELL)["results"]
        assert tight.client.get(f"/v1/models/{wide}/completed?user=u1").text.count("\n") == 2001


def test_a_request_that_waits_gets_the_room_of_one_whose_client_left(tight, wide):
    with ExitStack() as stack:
        streams = []
        while not tight.client.metric(WAITING):
            streams.append(stream(stack, tight, wide))
            eventually(lambda: select.select(streams[-1:], [], [], 0)[0] or tight.client.metric(WAITING))
        streams[0].close()
        assert head_of(streams[-1])[0] == 200


def test_an_unread_answer_is_cut_off_and_cannot_pass_for_whole(tight, wide):
    with ExitStack() as stack:
        unread = stream(stack, tight, wide)
        assert head_of(unread)[0] == 200
        eventually(lambda: tight.client.metric(HELD) == 0)
        assert not received(unread).endswith(b"0\r\n\r\n")


@pytest.mark.slow
def test_a_slow_reader_is_not_cut_off(tight, wide):
    with ExitStack() as stack:
        slow = stream(stack, tight, wide)
        for _ in range(150):
            assert slow.recv(16_000)
            time.sleep(0.1)
        assert tight.client.metric(HELD) > 0


def test_bodies_wait_for_room_too(tight, wide):
    path, content = f"/v1/models/{wide}/impute", json.dumps({"cells": ONE_CELL}).encode()
    head = b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 8000000\r\n\r\n" % path.encode()
    with sent(tight.port, "GET", "/healthz") as unfinished:
        unfinished.sendall(head + b" " * 100_000)
        eventually(lambda: tight.client.metric(HELD) == 8_000_000)
        assert "MAX_REQUEST_MEMORY" in problem(tight.client.post(path, content=content.ljust(4_000_000)), 429)
    assert body(tight.client.post(path, content=[content.ljust(4_000_000)]))["results"]


def test_a_request_that_could_never_fit_is_refused(tight, wide):
    refused = tight.client.post(f"/v1/models/{wide}/impute", json={"cells": ONE_CELL * 90_000})
    assert "MAX_REQUEST_MEMORY" in problem(refused, 413)


def test_planning_a_job_waits_for_room(tight, api, wide):
    job = {"dataset": api.upload(sparse_csv(100_000)), "spec": QUICK, "validate_only": True}
    with ExitStack() as stack:
        streams = []
        while not tight.client.metric(WAITING):
            streams.append(stream(stack, tight, wide))
            eventually(lambda: select.select(streams[-1:], [], [], 0)[0] or tight.client.metric(WAITING))
        planning = stack.enter_context(sent(tight.port, "POST", "/v1/jobs", json.dumps(job).encode()))
        eventually(lambda: tight.client.metric(WAITING) == 2, 10)
        for each in streams:
            each.close()
        assert head_of(planning)[0] == 200


def test_the_process_that_reads_a_file_counts_and_ends_with_its_request(tight):
    savemat(file := io.BytesIO(), {"x": np.ones((3, 4))})
    refused = tight.client.post("/v1/datasets?format=mat", content=file.getvalue())
    assert "MAX_REQUEST_MEMORY" in problem(refused, 413)
    assert tight.descendants() == []


def test_work_stops_when_its_client_has_gone(tight, wide):
    series = {"route": "POST /v1/models/{model}/recommend", "status": "400"}
    before = tight.client.metric("tuckerbox_request_seconds_count", **series)
    with sent(tight.port, "POST", f"/v1/models/{wide}/recommend", json.dumps(batch(10_000)).encode()):
        eventually(lambda: tight.client.metric(HELD) > 2**23)
    eventually(lambda: tight.client.metric("tuckerbox_request_seconds_count", **series) == before + 1)


def test_other_queries_pass_eight_batches(tight, wide):
    asked = json.dumps(batch(3000)).encode()
    with ExitStack() as stack:
        path = f"/v1/models/{wide}/recommend"
        batches = [stack.enter_context(sent(tight.port, "POST", path, asked)) for _ in range(8)]
        for count in 1, 10, 100, 2000:
            assert len(tight.client.ask(wide, "impute", cells=ONE_CELL * count)["results"]) == count
        assert len(tight.client.ask(wide, "recommend", **batch(20))["results"]) == 20
        assert select.select(batches, [], [], 0)[0] == []


def test_a_batch_in_many_turns_is_the_single_answers_in_order(tight, wide):
    asked = batch(300)
    found = tight.client.ask(wide, "recommend", **asked)["results"]
    assert len(found) == 300
    for n in range(0, 300, 23):
        assert (
            found[n]["items"]
            == tight.client.ask(wide, "recommend", **asked | {"given": asked["given"][n]})["items"]
        )
    assert tight.client.ask(wide, "recommend", **batch(0)) == {"model": wide, "results": []}
    asked["given"].append({"user": "nobody"})
    refused = tight.client.post(f"/v1/models/{wide}/recommend", json=asked | {"unknown": "error"})
    assert "nobody" in problem(refused, 422)


def is_mapped(process, model):
    return model in Path(f"/proc/{process.popen.pid}/maps").read_text()


def test_a_model_that_another_process_deleted_is_unmapped(tight, api):
    model = api.fit()
    for query, fields in {
        "impute": {"cells": [CELL], "history": [CELL | {"value": 1}]},
        "recommend": {"given": [{"user": "u00"}], "mode": "item", "explain": True},
        "similar": {"mode": "item", "label": "i00"},
    }.items():
        tight.client.ask(model, query, **fields)
    for view in "", "/completed", "/anomalies", "/factors/user", "/export", "/completed?user=nobody":
        assert tight.client.get(f"/v1/models/{model}{view}").status_code < 500
    assert is_mapped(tight, model)
    api.delete(f"/v1/models/{model}").raise_for_status()
    eventually(lambda: not is_mapped(tight, model), 20)


def test_a_model_that_its_alias_left_stays_only_while_it_is_asked_for(tight, api):
    archive = api.get("/v1/models/demo/export").content
    models = [body(api.post("/v1/models", content=archive), 201)["id"] for _ in range(3)]
    for model in models:
        body(api.put("/v1/aliases/moving", json={"model": model}))
        assert tight.client.ask("moving", "impute", cells=[])["model"] == model

    def mapped():
        tight.client.ask(models[0], "impute", cells=[])
        return [is_mapped(tight, model) for model in models]

    eventually(lambda: mapped() == [True, False, True], 20)
