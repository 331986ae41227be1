"""Faults in the processes of `tuckerbox serve`.

No job of the shared server is small, so that it has one fit process at a time.
"""

import json
import re
import resource
import signal

import pytest

from tests.support.processes import eventually, have_ended
from tests.support.samples import CELL, ENDLESS, WAITING, lasting
from tests.support.stack import assert_consistent
from tests.support.tuckerbox import IMPATIENT, serve


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("faults"), **IMPATIENT) as running:
        yield running


@pytest.fixture
def server(shared_server):
    yield shared_server
    assert_consistent(shared_server.client, shared_server.files)
    eventually(lambda: not list(shared_server.data_dir.glob("scratch/*/tmp*")))


def kill(server, role):
    [process] = server.descendants(role)
    process.kill()
    eventually(lambda: have_ended([process]))


def test_a_fit_that_is_killed_every_time_fails_after_three_attempts(server):
    job = server.client.submit(spec=ENDLESS)
    for attempt in (1, 2, 3):
        server.client.sweeping(job, attempt)
        kill(server, "fit_main")
    failed = server.client.ended(job, "failed")
    assert (failed["attempt"], "3 attempts" in failed["error"], "SIGKILL" in failed["error"]) == (
        3,
        True,
        True,
    )


def test_a_killed_fit_goes_on_from_its_checkpoint(server):
    def kept():
        entries = (json.loads(line) for line in server.output().splitlines() if job in line)
        return [entry["sweep"] for entry in entries if entry["event"] == "checkpoint kept"]

    job = server.client.submit(spec=ENDLESS)
    eventually(lambda: len(kept()) >= 4)
    kill(server, "fit_main")
    before = kept()
    eventually(lambda: server.client.job(job)["attempt"] == 2 and kept()[len(before) + 1 :])
    server.client.post(f"/v1/jobs/{job}/cancel")
    assert min(kept()[len(before) :]) > before[-2]


def test_a_spare_that_died_while_idle_costs_no_attempt(server):
    server.client.fit(spec=WAITING)
    [spare] = server.descendants("fit_main")
    spare.kill()
    eventually(lambda: have_ended([spare]))
    assert server.client.ended(server.client.submit(spec=WAITING))["attempt"] == 1


def test_a_worker_that_once_could_not_start_a_fit_process_goes_on(server):
    dataset, [worker] = server.client.upload(), server.descendants("tuckerbox_client worker")
    server.client.fit(dataset, WAITING)
    kill(server, "fit_main")
    usual = worker.rlimit(resource.RLIMIT_NOFILE)
    worker.rlimit(resource.RLIMIT_NOFILE, (3, usual[1]))
    try:
        job = server.client.submit(dataset, WAITING)
        eventually(lambda: re.search("fit_process.*Too many open files", server.output()))
    finally:
        worker.rlimit(resource.RLIMIT_NOFILE, usual)
    assert server.client.job(job, wait=60)["state"] == "succeeded"


def test_a_killed_worker_takes_its_fit_along_and_is_replaced(server):
    job = server.client.sweeping(server.client.submit(spec=lasting(2)))
    fits = server.descendants("fit_main")
    kill(server, "tuckerbox_client worker")
    eventually(lambda: have_ended(fits))
    assert server.client.ended(job)["attempt"] == 2


def test_a_killed_api_is_replaced_and_the_fit_never_notices(server):
    job = server.client.sweeping(server.client.submit(spec=lasting(1), alias="live"))
    kill(server, "tuckerbox_client api")
    ended = server.client.ended(job)  # the connection waits in the socket that the supervisor holds
    assert (ended["attempt"], ended["model"]) == (
        1,
        server.client.ask("live", "impute", cells=[CELL])["model"],
    )


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_work_resumes_after_the_whole_service_ends(server, how):
    running = server.client.sweeping(server.client.submit(spec=lasting(2)))
    waiting = server.client.submit(spec=WAITING)
    children = server.descendants()
    if how == signal.SIGKILL:
        server.kill_tree()
    else:
        assert server.stop(how) == 0
        assert "attempt interrupted" in server.output()
        assert list((server.data_dir / "scratch").iterdir()) == []
    eventually(lambda: have_ended(children))
    server.start()
    assert [server.client.ended(job)["attempt"] for job in (running, waiting)] == [2, 1]


def test_a_damaged_dataset_fails_its_job_at_once(server):
    blocker, dataset = server.client.submit(spec=ENDLESS), server.client.upload()
    job = server.client.submit(dataset, WAITING)
    (server.data_dir / "files" / dataset).write_bytes(b"overwritten")
    server.client.post(f"/v1/jobs/{blocker}/cancel")
    failed = server.client.ended(job, "failed")
    assert (failed["attempt"], "checksum" in failed["error"]) == (1, True)


def test_no_child_outlives_the_supervisor(server):
    children = server.descendants()
    assert len(children) == 3
    server.kill()
    eventually(lambda: have_ended(children))
    server.start()


@pytest.mark.parametrize("fault", ["1 / 0", "numpy.linalg.cholesky(-numpy.eye(2))"])
def test_a_fault_in_the_engine_fails_its_job_at_once(tmp_path, fault):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if 'tuckerbox_worker.fit_main' in sys.orig_argv:\n"
        "    import numpy, tuckerbox.fitting, tuckerbox.warming\n"
        "    tuckerbox.warming.STEPS = [lambda: None]\n"
        f"    tuckerbox.fitting.fit = lambda *_, **__: {fault}\n"
    )
    with serve(tmp_path, PYTHONPATH=tmp_path, **IMPATIENT) as server:
        failed = server.client.ended(server.client.submit(), "failed")
        assert failed["attempt"] == 1
        assert re.search(r"\((ZeroDivision|LinAlg)Error\), and would again", failed["error"])
        assert "Traceback" in server.output()
