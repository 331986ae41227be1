"""Jobs on a cluster through the service, and what becomes of them when a part of it fails."""

import io
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from tests.support.client import body, problem
from tests.support.cluster import Scheduler
from tests.support.processes import eventually, free_port
from tests.support.tuckerbox import IMPATIENT, api_alone, worker_alone
from tuckerbox_store.settings import Settings
from tuckerbox_worker.dask_cluster import connected
from tuckerbox_worker.messages import ClusterOrder, Faulted

CELLS = 30_000
QUICK = {"kind": "cp", "rank": 2, "max_sweeps": 12}
LONG = {"kind": "cp", "rank": 2, "max_sweeps": 100_000, "tolerance": 0}
USERS, ITEMS = (np.random.default_rng(size).normal(1, 0.5, (size, 2)) for size in (1500, 600))


def rows(count=CELLS):
    rng = np.random.default_rng(count)
    users, items = np.divmod(rng.choice(len(USERS) * len(ITEMS), count, replace=False), len(ITEMS))
    values = (USERS[users] * ITEMS[items]).sum(axis=1) + rng.normal(0, 0.05, count)
    return pa.table({"user": users, "item": items, "value": values})


def upload(client, table):
    pq.write_table(table, file := io.BytesIO())
    return client.upload(file.getvalue())


class Stack:
    def __init__(self, scheduler, server, worker):
        self.scheduler, self.server, self.worker, self.client = scheduler, server, worker, server.client
        self.dataset = upload(self.client, rows())

    def shard_files(self):
        return list((self.server.data_dir / "files").glob("shards/*"))

    def is_free(self):
        return not (
            self.scheduler.ask(lambda dask_scheduler: len(dask_scheduler.tasks)) or self.shard_files()
        )

    def with_a_checkpoint(self):
        """A long job, and a sweep that its checkpoint has passed."""
        job = self.client.sweeping(self.client.submit(self.dataset, LONG))
        sweep = eventually(lambda: (reached := self.client.job(job)["progress"]["sweep"]) > 10 and reached)
        kept = self.worker.output().count("checkpoint kept")
        eventually(lambda: self.worker.output().count("checkpoint kept") > kept + 1)
        return job, sweep

    def assert_resumed(self, job, sweep):
        def first_sweep():
            found = self.client.job(job)
            assert found["state"] in ("queued", "running"), found
            return found["attempt"] > 1 and found["state"] == "running" and found["progress"]["sweep"]

        assert eventually(first_sweep) > sweep
        body(self.client.post(f"/v1/jobs/{job}/cancel"))
        eventually(self.is_free)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with Scheduler(folder) as scheduler:
        settings = IMPATIENT | {
            "cluster_url": scheduler.url,
            "cluster_cells": CELLS,
            "cluster_wait_seconds": 4,
        }
        with api_alone(folder, **settings) as server, worker_alone(folder, **settings) as worker:
            yield Stack(scheduler, server, worker)


@pytest.fixture
def workers(stack):
    with stack.scheduler.workers(1) as started:
        yield started


def test_a_large_job_runs_there_and_its_model_answers_and_is_updated_without_it(stack):
    client, table = stack.client, rows()
    assert body(client.post("/v1/jobs?validate_only=true", json={"dataset": stack.dataset}))["on_cluster"]
    with stack.scheduler.workers(1):
        model = client.fit(stack.dataset, QUICK, alias="large")
        assert "Receive client connection" in stack.scheduler.output()
        eventually(stack.is_free)
    (found,) = client.ask(model, "impute", cells=[{"user": 3, "item": 5}])["results"]
    assert found["mean"] == pytest.approx(USERS[3] @ ITEMS[5], abs=0.2)
    seen = {row["item"] for row in table.to_pylist() if row["user"] == 3}
    listed = client.ask(model, "recommend", given={"user": 3}, mode="item", k=len(ITEMS))["items"]
    assert {item["label"] for item in listed} == set(range(len(ITEMS))) - seen
    assert len(body(client.get(f"/v1/models/{model}/anomalies?limit=3"))["items"]) == 3
    updated = client.fit(upload(client, rows(40)), None, update="large", alias="large")
    assert body(client.get(f"/v1/models/{updated}"))["observed"] == CELLS + 40
    assert client.fit(upload(client, rows(CELLS - 1)), QUICK)
    assert client.fit(stack.dataset, QUICK | {"kind": "tucker"})


def test_a_lost_celery_worker_resumes_from_the_checkpoint_and_cancel_frees_the_cluster(stack, workers):
    job, sweep = stack.with_a_checkpoint()
    stack.worker.kill_tree()
    stack.worker.start()
    stack.assert_resumed(job, sweep)


@pytest.mark.slow
def test_a_lost_scheduler_resumes_from_the_checkpoint(stack):
    with stack.scheduler.workers(1):
        job, sweep = stack.with_a_checkpoint()
        stack.scheduler.kill()
    with stack.worker.frozen():  # or a slow start would use up the job's attempts
        stack.scheduler.start()
        workers = stack.scheduler.workers(1)
        workers.__enter__()
    try:
        stack.assert_resumed(job, sweep)
    finally:
        workers.__exit__(None, None, None)


def test_another_version_on_a_worker_is_named(stack, tmp_path):
    (tmp_path / "tuckerbox-0.0.1.dist-info").mkdir()
    (tmp_path / "tuckerbox-0.0.1.dist-info" / "METADATA").write_text("Name: tuckerbox\nVersion: 0.0.1\n")
    with stack.scheduler.workers(1, PYTHONPATH=str(tmp_path)):
        job = stack.client.ended(stack.client.submit(stack.dataset, QUICK), "failed")
    assert "another version of Tuckerbox (0.0.1, not" in job["error"]


@pytest.mark.parametrize("cause", ["has no worker", "does not answer"])
def test_a_cluster_that_is_not_there_is_named_while_the_job_waits(stack, cause):
    with stack.scheduler.down() if cause == "does not answer" else nullcontext():
        job = stack.client.submit(stack.dataset, QUICK)
        assert f"the cluster {cause}" in eventually(lambda: stack.client.job(job)["error"])
        body(stack.client.post(f"/v1/jobs/{job}/cancel"))
    assert body(stack.client.get(f"/v1/datasets/{stack.dataset}"))["observed"] == CELLS


def test_tls_without_its_key_is_named_and_blames_no_rows(tmp_path):
    url = f"tls://127.0.0.1:{free_port()}"
    order = ClusterOrder(url=url, least_cells=1, wait_seconds=1, files=tmp_path.as_uri(), folder="fit")
    with pytest.raises(Faulted) as raised, connected(order, tmp_path):
        pass
    assert "DASK_DISTRIBUTED__COMM__" in raised.value.fault.cause


def test_shards_that_cannot_be_stored_are_worth_another_attempt(stack, workers, tmp_path):
    (tmp_path / "fit").write_text("a file, where the folder should be")
    order = ClusterOrder(
        url=stack.scheduler.url, least_cells=1, wait_seconds=5, files=tmp_path.as_uri(), folder="fit"
    )
    with pytest.raises(Faulted) as raised, connected(order, tmp_path) as cluster:
        cluster.store(Path.touch, Path.read_bytes)
    assert raised.value.fault.retry


def test_a_kind_that_does_not_fit_is_told_what_would(tmp_path):
    settings = {
        "cluster_url": f"tcp://127.0.0.1:{free_port()}",
        "cluster_cells": 1,
        "max_job_memory": "900MB",
    }
    count = 5_000_000
    table = pa.table(
        {"user": np.arange(count) // 500, "item": np.arange(count) % 19_997, "value": np.arange(count) / 7}
    )
    with api_alone(tmp_path, **settings) as server:
        job = {"dataset": upload(server.client, table), "validate_only": True}
        refusal = problem(
            server.client.post("/v1/jobs", json=job | {"spec": {"kind": "etf", "rank": 2}}), 422
        )
        assert "'cp', 'bayesian_cp' and 'auto' run on the cluster" in refusal
        assert body(server.client.post("/v1/jobs", json=job | {"spec": {"kind": "bayesian_cp", "rank": 2}}))[
            "on_cluster"
        ]


@pytest.mark.parametrize(
    "url", ["tcp://scheduler.invalid:8786", "scheduler.invalid:8786", "tls://scheduler.invalid"]
)
def test_a_cluster_off_this_machine_needs_tls(url):
    with pytest.raises(ValidationError, match="tls://HOST:PORT"):
        Settings(cluster_url=url)
