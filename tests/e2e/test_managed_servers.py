"""What hosted servers add: a pooler in front of PostgreSQL, and a Redis that fails over."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import sqlalchemy as sa

from tests.support.client import body, problem
from tests.support.pgbouncer import PgBouncer
from tests.support.processes import eventually
from tests.support.samples import CELL
from tests.support.servers import PASSWORD, Redis
from tests.support.tuckerbox import serve
from tuckerbox_store.database import Database
from tuckerbox_store.errors import Unavailable
from tuckerbox_store.settings import Settings


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis"), "--masterauth", PASSWORD) as running:
        yield running


@pytest.fixture(scope="module", params=["transaction", pytest.param("session", marks=pytest.mark.slow)])
def pooled(request, tmp_path_factory, postgres, broker):
    folder = tmp_path_factory.mktemp("pooled")
    with (
        PgBouncer(folder, postgres, request.param) as pooler,
        serve(folder, database_url=pooler.new_database(), broker_url=broker.url) as running,
    ):
        yield running


def test_jobs_and_concurrent_requests_go_through_pgbouncer(pooled):
    api = pooled.client
    model = api.fit(alias="live")
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda _: body(api.get("/v1/aliases/live")), range(100))
    assert {answer["model"] for answer in answers} == {model}
    assert api.ask("live", "impute", cells=[CELL])["model"] == model


def test_a_redis_that_turns_replica_is_not_ready_and_the_worker_outlasts_it(pooled, broker, tmp_path):
    api = pooled.client
    with Redis(tmp_path) as successor, redis.from_url(broker.url) as control:
        eventually(lambda: control.info("clients")["blocked_clients"])  # the worker is waiting
        control.replicaof("127.0.0.1", successor.port)
        assert "broker" in problem(api.get("/readyz"), 503)
        job = api.submit()
        eventually(lambda: "ReadOnlyError" in pooled.output() and "could not wake" in pooled.output())
        control.replicaof("NO", "ONE")
    assert api.ended(job)["attempt"] == 1
    assert body(api.get("/readyz"))["workers"] == 1
    assert pooled.output().count("worker started") == 1
    assert "Traceback" not in pooled.output()
    assert PASSWORD not in pooled.output()


@pytest.mark.parametrize("mode", [None, "session", "transaction"])
def test_a_process_that_freezes_in_a_write_loses_the_lock(tmp_path, postgres, mode):
    def frozen_write():
        with database.write() as connection:
            holding.set()
            thawed.wait(60)
            connection.exec_driver_sql("CREATE TABLE late ()")

    holding, thawed = threading.Event(), threading.Event()
    with PgBouncer(tmp_path, postgres, mode or "session") as pooler, ThreadPoolExecutor(1) as pool:
        url = (pooler if mode else postgres).new_database()
        database = Database(Settings(database_url=url, lease_seconds=1))
        frozen = pool.submit(frozen_write)
        holding.wait(60)
        with database.write() as connection:
            thawed.set()
            connection.exec_driver_sql("CREATE TABLE prompt ()")
        assert isinstance(frozen.exception(), Unavailable)
        with database.read() as connection:
            assert sa.inspect(connection).get_table_names() == ["prompt"]
            # The pooler's other clients share these sessions.
            assert connection.exec_driver_sql("SHOW idle_in_transaction_session_timeout").scalar() == "0"
        database.engine.dispose()
