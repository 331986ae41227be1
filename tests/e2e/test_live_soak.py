"""Streaming, refits and erasure while processes are killed at random; and what a long stream leaves."""

import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest

from tests.support.client import Client, body
from tests.support.processes import eventually
from tests.support.stack import full_stack
from tests.support.tuckerbox import IMPATIENT, api_alone, serve, worker_alone

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

CELLS = 80_000  # enough for updates to be stored as patches
KILLS = 25


def first_rows():
    rng = np.random.default_rng(0)
    users, items = rng.integers(4000, size=CELLS), rng.integers(200, size=CELLS)
    values = np.cos(items) * np.sin(users) + rng.normal(0, 0.1, CELLS)
    return pd.DataFrame({"user": [f"u{n}" for n in users], "item": items, "value": values}).to_csv(
        index=False
    )


@contextmanager
def one_machine(folder):
    """SQLite, the embedded broker and a folder, shared by two APIs and two workers."""
    settings = IMPATIENT | {"data_dir": folder / "data", "api_keys": "stack-key", "fit_threads": 1}
    apis = [api_alone(folder / f"api{n}", **settings) for n in range(2)]
    workers = [worker_alone(folder / f"worker{n}", **settings) for n in range(2)]
    with ExitStack() as running:
        for process in [*apis, *workers]:
            running.enter_context(process)
        yield apis, [*apis, *workers * 2]


@contextmanager
def many_machines(folder, postgres, s3):
    with full_stack(folder, postgres, s3) as stack:
        yield stack.apis, [*stack.apis, *stack.workers * 2, stack.redis, stack.postgres]


class Caller:
    """Sends each request with one key, to either API, until one has answered it."""

    def __init__(self, apis):
        self.clients = [Client(api.url, "stack-key") for api in apis]

    def send(self, method, path, key=None, **request):
        def once():
            for client in self.clients:
                with suppress(httpx.TransportError):
                    response = client.request(
                        method, path, headers={"idempotency-key": key} if key else {}, **request
                    )
                    if response.status_code != 503:
                        return body(response, 202 if method == "POST" else 200)
            return None

        return eventually(once, 120)

    def visit(self, user):
        """Five requests of two rows."""
        for part in range(5):
            cells = [{"user": user, "item": 2 * part + n, "value": 0.1 * n} for n in range(2)]
            self.send("POST", "/v1/aliases/live/observations", f"{user} {part}", json={"cells": cells})

    def run(self, key, **order):
        """A job may give up after three kills, and is then sent again."""
        for attempt in itertools.count():
            job = self.send("POST", "/v1/jobs", f"{key} {attempt}", json=order)
            while job["state"] in ("queued", "running"):
                job = self.send("GET", f"/v1/jobs/{job['id']}?wait=10")
            if job["state"] == "succeeded":
                return job
            assert "gave up after 3" in job["error"]
        return None


def stream(caller, done):
    for visitors in itertools.count():
        if done.wait(0.1):
            return visitors
        caller.visit(f"visitor{visitors}")
    return None


def refit_and_forget(caller, done):
    for rounds in itertools.count():
        if done.is_set():
            return rounds
        caller.visit(user := f"to-be-erased-{rounds}")
        caller.run(f"refit {rounds}", refit="live", alias="live")
        caller.run(
            f"forget {rounds}", **{"refit" if rounds % 2 else "update": "live"}, forget={"user": [user]}
        )
    return None


@pytest.mark.parametrize("stack", ["one machine", "many"])
def test_every_row_counts_once_and_every_erasure_holds(stack, tmp_path, request):
    servers = () if stack == "one machine" else map(request.getfixturevalue, ("postgres", "s3"))
    chance, kills, done = random.Random(0), Counter(), threading.Event()
    with (
        (many_machines if servers else one_machine)(tmp_path, *servers) as (apis, victims),
        ThreadPoolExecutor() as pool,
    ):
        api = apis[0].client
        api.fit(api.upload(first_rows()), alias="live")
        tasks = [pool.submit(task, Caller(apis), done) for task in (stream, refit_and_forget)]
        try:
            while kills.total() < KILLS and not any(task.done() for task in tasks):
                time.sleep(chance.uniform(1, 4))
                victim = chance.choice(victims)
                kills[type(victim).__name__] += 1
                if (fits := victim.descendants("fit_main")) and chance.random() < 0.5:
                    fits[0].kill()
                    continue
                with victim.down():
                    time.sleep(chance.uniform(0, 1))
        finally:
            done.set()
        (visitors, rounds), caller = [task.result() for task in tasks], Caller(apis)

        eventually(lambda: not caller.send("GET", "/v1/aliases/live")["pending"], 120)
        alias = caller.send("GET", "/v1/aliases/live")
        assert (alias["appended"], alias["rejected"]) == (10 * (visitors + rounds), 0)
        model = caller.send("GET", "/v1/models/live")
        assert model["observed"] == CELLS + 10 * visitors
        assert model["modes"][0]["size"] == 4000 + visitors
        assert rounds >= 2
        for model in caller.clients[0].everything("models"):
            assert b"to-be-erased" not in caller.clients[0].get(f"/v1/models/{model['id']}/export").content
        if not servers:
            stored = [path for path in (tmp_path / "data").rglob("*") if path.is_file()]
            assert [path for path in stored if b"to-be-erased" in path.read_bytes()] == []
        print(kills, visitors, rounds)


def footprint(server):
    [api] = server.descendants("api")
    disk = sum(path.stat().st_size for path in server.data_dir.rglob("*") if path.is_file())
    processes = [api, *server.descendants("fit_main")]
    maps = (line for each in processes for line in Path(f"/proc/{each.pid}/maps").read_text().splitlines())
    return disk, sum("/files/" in line for line in maps), psutil.Process(api.pid).memory_info().rss


def test_five_thousand_appends_leave_disk_mappings_and_memory_flat(tmp_path):
    with serve(tmp_path, batch_seconds=0.01, interim_seconds=0.1, sweep_seconds=0.3) as server:
        api, rng, found, models = server.client, np.random.default_rng(1), [], set()
        api.fit(api.upload(first_rows()), alias="live")
        for number in range(1, 5001):
            cell = {"user": f"u{rng.integers(4100)}", "item": number % 200, "value": rng.normal(0, 0.3)}
            body(api.post("/v1/aliases/live/observations", json={"cells": [cell]}), 202)
            if number % 10 == 0:
                eventually(lambda: not body(api.get("/v1/aliases/live"))["pending"])
                models.add(api.ask("live", "impute", cells=[{"user": "u1", "item": 1}])["model"])
            if number % 1000 == 0:
                eventually(lambda: len(api.everything("models")) == 2)
                time.sleep(2)  # for the API's sweep
                found.append(footprint(server))
        described = body(api.get("/v1/models/live"))
        assert (described["observed"], len(models)) == (CELLS + 5000, 500)
        disk, mapped, memory = np.array(found).T
        assert disk.max() < disk[0] + 3 * described["bytes"]  # a chain of patches grows, and starts again
        assert mapped.max() < 20
        assert memory[-1] < 1.1 * memory[0]
        print(found)
