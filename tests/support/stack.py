"""The full stack: API and worker processes that share only Redis, PostgreSQL and S3."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tests.support.processes import eventually
from tests.support.servers import S3, Postgres, Redis
from tests.support.tuckerbox import IMPATIENT, api_alone, worker_alone


@dataclass
class Stack:
    redis: Redis
    postgres: Postgres
    s3: S3
    apis: list
    workers: list
    settings: dict

    def files(self):
        return self.s3.keys(self.settings["storage_url"])


@contextmanager
def full_stack(folder, postgres, s3, apis=2, workers=2):
    with ExitStack() as running:
        redis = running.enter_context(Redis(folder))
        urls = {
            "broker_url": redis.url,
            "database_url": postgres.new_database(),
            "storage_url": s3.new_bucket(),
        }
        settings = IMPATIENT | s3.environment | urls | {"api_keys": "stack-key", "fit_threads": 1}
        servers = [api_alone(folder / f"api{n}", **settings) for n in range(apis)]
        fitters = [worker_alone(folder / f"worker{n}", **settings) for n in range(workers)]
        with ThreadPoolExecutor() as pool:  # together, on an empty database
            list(pool.map(running.enter_context, [*servers, *fitters]))
        yield Stack(redis, postgres, s3, servers, fitters, settings)


def assert_consistent(client, files):
    """Every job has ended, each success has one model, and the files are exactly those of the rows."""
    jobs, models = client.everything("jobs"), client.everything("models")
    assert [job for job in jobs if job["state"] in ("queued", "running")] == []
    results = sorted((job["id"], job["model"]) for job in jobs if job["state"] == "succeeded")
    assert sorted((model["job"], model["id"]) for model in models if model["job"]) == results
    owned = {row["id"] for row in [*models, *client.everything("datasets")]}
    eventually(lambda: files() == owned, 60)
