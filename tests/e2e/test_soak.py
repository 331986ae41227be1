"""200 jobs on the full stack while its processes are killed at random and queries keep coming."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.support.client import Client
from tests.support.processes import eventually
from tests.support.samples import CELL, lasting
from tests.support.stack import assert_consistent, full_stack

CHAINS = {"kind": "bayesian_cp", "rank": 4, "chains": 3, "max_sweeps": 300}
JOBS = 200
LONGEST_SECONDS = 900


def submit_insistently(stack, job, key):
    """As a careful caller would: the same key, at either API, until one accepts."""
    for server in stack.apis:
        with suppress(httpx.TransportError):
            response = server.client.post("/v1/jobs", json=job, headers={"idempotency-key": key})
            assert response.status_code in (202, 503), response.text
            if response.is_success:
                return response.json()["id"]
    return None


def submit_all(stack, dataset):
    accepted = []
    for number in range(JOBS):
        spec = {0: {}, 4: CHAINS}.get(number % 8, lasting(0.8))  # two that fan out, or one with checkpoints
        job = {"dataset": dataset, "spec": spec, "alias": "live" if number % 10 == 0 else None}
        accepted.append(eventually(lambda job=job, key=str(number): submit_insistently(stack, job, key)))
        time.sleep(0.2)
    return accepted


def query_until(done, server):
    client, statuses, deadline = (
        Client(server.url, "stack-key"),
        Counter(),
        time.monotonic() + LONGEST_SECONDS,
    )
    while not done.wait(0.02) and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            statuses[client.post("/v1/models/live/impute", json={"cells": [CELL]}).status_code] += 1
    return statuses


def kill_something(stack, chance):
    victim = chance.choice([*stack.workers * 2, *stack.apis, stack.redis, stack.postgres])
    fits = victim.descendants("fit_main")
    if fits and chance.random() < 0.5:
        fits[0].kill()
        return "fit"
    with victim.down():
        time.sleep(chance.uniform(0, 2))
    return type(victim).__name__


@pytest.mark.slow
@pytest.mark.timeout(LONGEST_SECONDS)
def test_no_job_is_lost_doubled_or_stuck(tmp_path, postgres, s3):
    chance, kills, done = random.Random(0), Counter(), threading.Event()
    with full_stack(tmp_path, postgres, s3) as stack, ThreadPoolExecutor() as pool:
        api = stack.apis[0].client
        dataset = api.upload()
        api.fit(dataset, alias="live")
        loads = [pool.submit(query_until, done, server) for server in stack.apis]
        submitting = pool.submit(submit_all, stack, dataset)
        try:
            while kills.total() < 60 and (not submitting.done() or api.everything("jobs", state="queued")):
                time.sleep(chance.uniform(0.5, 2.5))
                kills[kill_something(stack, chance)] += 1
            ended = [api.job(job, wait=200) for job in submitting.result()]
        finally:
            done.set()

        assert len({job["id"] for job in ended}) == JOBS == len(api.everything("jobs")) - 1
        assert_consistent(api, stack.files)
        assert all(job["state"] == "succeeded" or "gave up after 3" in job["error"] for job in ended)
        last_aliased = [job["model"] for job in ended if job["alias"] and job["model"]][-1]
        assert api.ask("live", "impute", cells=[CELL])["model"] == last_aliased
        statuses = sum((load.result() for load in loads), Counter())
        assert set(statuses) <= {200, 503}
        print(kills, Counter((job["state"], job["attempt"]) for job in ended), statuses)
