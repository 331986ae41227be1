"""Fits that outgrow their worker."""

from pathlib import Path

import pytest

from tests.support.client import problem
from tests.support.processes import eventually, small_disk
from tests.support.samples import CELL, ENDLESS, lasting
from tests.support.stack import assert_consistent
from tests.support.tuckerbox import COMMAND, IMPATIENT, api_alone, serve, worker_alone


@pytest.fixture(scope="module")
def idle_api(tmp_path_factory):
    """An API without a worker, for tests that bring their own."""
    with api_alone(tmp_path_factory.mktemp("idle")) as running:
        yield running


@pytest.mark.parametrize(
    "limit", [{"max_job_memory": "20MiB"}, {"max_job_seconds": 1}], ids=["memory", "time"]
)
def test_a_fit_past_the_workers_limit_fails_without_a_retry(idle_api, limit):
    job = idle_api.client.submit(spec=ENDLESS)
    with worker_alone(idle_api.data_dir.parent, **limit):
        failed = idle_api.client.ended(job, "failed")
    assert (failed["attempt"], next(iter(limit)).upper() in failed["error"]) == (1, True)


def test_a_full_disk_refuses_new_data_and_loses_none(tmp_path):
    with serve(tmp_path, command=[*small_disk(tmp_path / "data"), *COMMAND], **IMPATIENT) as server:
        api = server.client
        server.data_dir = Path(f"/proc/{server.popen.pid}/root{server.data_dir}")
        model = api.fit()
        assert "disk is full" in problem(api.post("/v1/datasets", content=bytes(20 * 2**20)), 507)

        job = api.sweeping(api.submit(spec=lasting(1)))
        with pytest.raises(OSError, match="No space"):
            (server.data_dir / "filler").write_bytes(bytes(20 * 2**20))
        eventually(lambda: "disk failed: No space" in server.output())
        assert api.ask(model, "impute", cells=[CELL])["model"] == model

        (server.data_dir / "filler").unlink()
        ended = api.job(job, wait=200)
        assert ended["state"] == "succeeded" or "No space" in ended["error"]
        assert api.fit()
        assert_consistent(api, server.files)


@pytest.mark.slow  # it compiles the kernels anew
def test_compiling_is_not_taken_from_a_time_limit(idle_api, tmp_path):
    spec = {"kind": "dynamic", "rank": 2, "time": {"mode": "day"}, "tolerance": 0, "max_sweeps": 4}
    job = idle_api.client.submit(spec=spec | {"time_limit": 0.5})
    with worker_alone(idle_api.data_dir.parent, NUMBA_CACHE_DIR=tmp_path):
        assert idle_api.client.ended(job)["progress"]["sweep"] == 4
