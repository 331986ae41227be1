"""Two APIs and two workers on Redis, PostgreSQL and S3, and faults in each of those."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import Client, body, problem
from tests.support.processes import eventually
from tests.support.samples import CELL, ENDLESS, HIDDEN, NOISE, QUICK, TRUTH, as_cell, lasting, sparse_csv
from tests.support.servers import PASSWORD
from tests.support.stack import assert_consistent, full_stack


@pytest.fixture(scope="module")
def shared_stack(tmp_path_factory, postgres, s3):
    with full_stack(tmp_path_factory.mktemp("stack"), postgres, s3) as running:
        yield running


@pytest.fixture
def stack(shared_stack):
    yield shared_stack
    assert_consistent(shared_stack.apis[0].client, shared_stack.files)
    for process in [*shared_stack.apis, *shared_stack.workers]:
        assert process.running
        assert PASSWORD not in process.output()


@pytest.fixture
def api(stack):
    return stack.apis[0].client


def worker_of(stack, job):
    return next(worker for worker in stack.workers if job in worker.output())


def test_what_goes_in_at_one_api_comes_out_at_the_other(stack):
    first, second = (server.client for server in stack.apis)
    model = second.fit(first.upload(), alias="live")
    answer = first.ask("live", "impute", cells=[as_cell(cell) for cell in HIDDEN])
    assert answer["model"] == model
    assert [row["mean"] for row in answer["results"]] == pytest.approx(
        [TRUTH[c] for c in HIDDEN], abs=5 * NOISE
    )
    copy = body(second.post("/v1/models", content=first.get("/v1/models/live/export").content), 201)["id"]
    assert first.ask(copy, "impute", cells=[CELL])["model"] == copy
    assert second.delete(f"/v1/models/{copy}").is_success
    assert first.post(f"/v1/models/{copy}/impute", json={"cells": [CELL]}).status_code == 404
    assert body(first.get("/readyz"))["workers"] == 2


def test_two_workers_run_side_by_side_and_give_the_same_model(stack, api):
    dataset = api.upload(sparse_csv(7000))  # no small job, which a busy worker could take too
    spec = {"kind": "bayesian_cp", "rank": 2, "seed": 5, "max_sweeps": 40}
    first_blocker = api.sweeping(api.submit(dataset, ENDLESS))
    one = api.ended(api.submit(dataset, spec))
    second_blocker = api.sweeping(api.submit(dataset, ENDLESS))
    api.post(f"/v1/jobs/{first_blocker}/cancel")
    other = api.ended(api.submit(dataset, spec))
    api.post(f"/v1/jobs/{second_blocker}/cancel")
    assert worker_of(stack, one["id"]) is not worker_of(stack, other["id"])
    cell = {"user": "u0", "item": "i1"}
    answers = [api.ask(job["model"], "impute", cells=[cell])["results"] for job in (one, other)]
    assert answers[0] == answers[1]


@pytest.mark.parametrize(
    "spec", [{}, {"kind": "bayesian_cp", "rank": 16, "chains": 3}], ids=["search", "chains"]
)
def test_work_shared_among_workers_gives_the_model_of_a_lone_one(stack, api, spec):
    dataset = api.upload()
    shared = api.ended(api.submit(dataset, spec))
    alone = api.ended(api.submit(dataset, spec | {"time_limit": 3600}))  # which keeps a job on one worker
    trials = [line for worker in stack.workers for line in worker.output().splitlines() if '"trial"' in line]
    assert [any(job["id"] in line for line in trials) for job in (shared, alone)] == [True, False]
    assert (shared["attempt"], api.everything("jobs", dataset=dataset)) == (1, [alone, shared])
    answers = [api.ask(job["model"], "impute", cells=[CELL])["results"] for job in (shared, alone)]
    assert answers[0] == answers[1]
    assert shared["progress"]["sweep"] == alone["progress"]["sweep"]


def test_an_alias_switched_under_load_fails_no_request_and_holds_at_once_everywhere(stack, api):
    models, done = [api.fit(alias="busy") for _ in range(2)], threading.Event()

    def load(server):
        client = Client(server.url, "stack-key")
        return {
            client.ask("busy", "impute", cells=[CELL])["model"] for _ in range(20_000) if not done.is_set()
        }

    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(load, server) for server in stack.apis * 2]
        try:
            for model in models * 10:
                body(api.put("/v1/aliases/busy", json={"model": model}))
                assert stack.apis[1].client.ask("busy", "impute", cells=[CELL])["model"] == model
            models.append(api.fit(alias="busy"))
            assert stack.apis[1].client.ask("busy", "impute", cells=[CELL])["model"] == models[-1]
        finally:
            done.set()
    assert set(models[:2]) <= set().union(*(each.result() for each in loads)) <= set(models)


def test_redis_is_down_across_the_end_of_a_task_and_comes_back_empty(stack, api):
    running = [api.sweeping(api.submit(spec=lasting(1))) for _ in stack.workers]
    backlog = [api.submit() for _ in range(4)]
    with stack.redis.down():
        assert "broker" in problem(api.get("/readyz"), 503)
        for job in running + backlog:
            api.ended(job)
        submitted_in_the_outage = api.submit()
    api.ended(submitted_in_the_outage)
    for job in [api.sweeping(api.submit(spec=ENDLESS)) for _ in stack.workers]:  # both listen again
        api.post(f"/v1/jobs/{job}/cancel")


def test_a_frozen_redis_does_not_block_the_api(stack, api):
    with stack.redis.frozen():
        jobs = [api.submit() for _ in range(3)]
        assert "broker" in problem(api.get("/readyz"), 503)
    assert [api.ended(job)["attempt"] for job in jobs] == [1, 1, 1]


def test_queries_and_fits_go_on_through_a_database_crash(stack, api):
    model = api.fit(alias="steady")
    api.ask("steady", "impute", cells=[CELL])
    job = api.sweeping(api.submit(spec=lasting(1)))
    with stack.postgres.down():
        assert "database" in problem(api.get("/v1/jobs"), 503)
        assert api.ask("steady", "impute", cells=[CELL])["model"] == model
        assert "tuckerbox_database_up 0" in api.get("/metrics").text
        eventually(lambda: list(worker_of(stack, job).data_dir.glob("scratch/*/*/result")))
        time.sleep(stack.settings["lease_seconds"])
    assert api.ended(job)["attempt"] == 1


@pytest.mark.parametrize(("part", "named"), [("postgres", "database"), ("s3", "storage")])
def test_queries_go_on_while_submissions_wait_for_a_frozen_server(stack, api, part, named):
    dataset, server = api.upload(), getattr(stack, part)
    model = api.fit(dataset, alias="thawed")
    api.ask("thawed", "impute", cells=[CELL])
    with ThreadPoolExecutor(8) as pool, server.frozen(*server.descendants()):
        submissions = [
            pool.submit(api.post, "/v1/jobs", json={"dataset": dataset, "spec": QUICK}) for _ in range(6)
        ]
        for cells in [1] * 100 + [2000] * 3:  # the large ones need a thread
            answer = api.post("/v1/models/thawed/impute", json={"cells": [CELL] * cells}, timeout=20)
            assert body(answer)["model"] == model
        if part == "s3":
            assert named in problem(api.get("/readyz", timeout=20), 503)
    for response in (submission.result() for submission in submissions):
        assert api.ended(response.json()["id"]) if response.is_success else named in problem(response, 503)


def test_a_result_waits_for_a_frozen_storage(stack, api):
    job = api.sweeping(api.submit(spec=lasting(1)))
    with stack.s3.frozen():
        time.sleep(stack.settings["lease_seconds"] + 1)
        assert api.job(job)["state"] == "running"
    assert api.ended(job)["attempt"] == 1


def test_a_worker_frozen_past_its_lease_publishes_nothing(stack, api):
    job = api.sweeping(api.submit(spec=lasting(1.5)))
    sleeper = worker_of(stack, job)
    with sleeper.frozen():
        ended = api.ended(job)
    eventually(lambda: not list(sleeper.data_dir.glob("scratch/*/tmp*")))
    assert (ended["attempt"], api.job(job)) == (2, ended)


def test_a_worker_that_is_told_to_stop_hands_its_job_on(stack, api):
    job = api.sweeping(api.submit(spec=ENDLESS))
    leaving = worker_of(stack, job)
    assert leaving.stop(signal.SIGTERM) == 0
    assert api.job(api.sweeping(job, attempt=2))["error"] is None
    assert body(api.get("/readyz"))["workers"] == 1
    api.post(f"/v1/jobs/{job}/cancel")
    leaving.start()
