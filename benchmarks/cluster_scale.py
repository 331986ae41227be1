"""100M rows from a source to answers, on four Dask workers of 3 GiB, with each process's memory."""

import re
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import service
from benchmarks.dask_servers import dask_cluster
from benchmarks.figures import rmse
from benchmarks.planted import Planted
from benchmarks.suite import Line, Options, Spec, Table

WORK = Planted((480_000, 18_000), 100_000_000, rank=8)
FILES = 50
ROLES = {"fit_main": "fit", "spawn_main": "dask", "scheduler": "scheduler", "tuckerbox_client": "api"}


def cells(work: Planted, count: int, seed: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    index = rng.integers(work.shape, size=(count, 2), dtype=np.int32).T
    values = work.truth(index) + work.noise * rng.standard_normal(count)
    return pa.table([*index, values], ["user", "item", "value"])


def events(work: Planted, count: int, seed: int) -> pa.Table:
    """Users take mostly the items of their own group, some far more often than others."""
    rng, (users, items) = np.random.default_rng(seed), work.shape
    user, rank = rng.integers(users, size=count), (items // 20 * rng.random(count) ** 3).astype(np.int64)
    group = np.where(rng.random(count) < 0.8, user % 20, rng.integers(20, size=count))
    times = np.datetime64("2025-01-01", "s") + rng.integers(300 * 86_400, size=count)
    return pa.table([user, 20 * rank + group, times], ["user", "item", "time"])


@contextmanager
def peaks() -> Iterator[Counter[str]]:
    """By role, the most that any one process has of its own memory, which leaves out mapped files."""
    found, done = Counter[str](), threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error, OSError, IndexError, StopIteration):
                    role = next(role for word, role in ROLES.items() if word in " ".join(process.cmdline()))
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    found[role] = max(found[role], int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) // 1024)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield found
    finally:
        done.set()
        thread.join()


def step(name: str, work: Callable[[], object]) -> Line:
    with peaks() as found:
        began = time.perf_counter()
        outcome = work()
        seconds = time.perf_counter() - began
        time.sleep(0.2)
    return [name, seconds, *(found[role] for role in ("api", "fit", "dask", "scheduler")), outcome]


def journey(rows: Callable[[Planted, int, int], pa.Table], spec: Spec, options: Options) -> Iterator[Line]:
    work = WORK.scaled(options.scale)
    assert work.cells
    with tempfile.TemporaryDirectory() as lake, tempfile.TemporaryDirectory() as data:
        for number in range(FILES):
            pq.write_table(rows(work, work.cells // FILES, number), f"{lake}/part-{number}.parquet")
        settings = {"SOURCES": f"file://{lake}", "CLUSTER_CELLS": str(work.cells // 2)}
        arguments = ["tuckerbox_client", "serve", "--data-dir", data, "--processes", "1"]
        with dask_cluster(4, "3GiB") as url:
            settings = {f"TUCKERBOX_{name}": text for name, text in (settings | {"CLUSTER_URL": url}).items()}
            with service.started(arguments, settings) as server:
                yield from _steps(server, lake, partial(rows, work), options.spec_over(spec))


def _steps(
    server: service.Service, lake: str, rows: Callable[[int, int], pa.Table], spec: Spec
) -> Iterator[Line]:
    unseen, made = rows(10_000, FILES), {}
    named = {"timestamp": "time"} if "time" in unseen.column_names else {}

    def read() -> str:
        job = server.call("POST", "/v1/datasets", params={"source": f"file://{lake}"} | named).json()["id"]
        made["dataset"] = server.call("GET", f"/v1/jobs/{job}", params={"wait": 3600}).json()["dataset"]
        return f"{server.call('GET', '/v1/datasets/' + made['dataset']).json()['observed']:,} cells"

    def fit() -> str:
        made["model"] = server.fit(made["dataset"], spec).model
        found = server.show(made["model"])
        kind, rank = found["spec"]["kind"], found["spec"]["rank"]
        return f"`{kind}`, rank {rank}, {found['convergence']['sweeps']} sweeps"

    def impute() -> str:
        found = server.impute(made["model"], unseen.to_pandas())
        inside = (found.lower <= unseen["value"]) & (found.upper >= unseen["value"])
        error = rmse(unseen["value"].to_numpy(), found["mean"])
        return f"RMSE {error:.3f}; {inside.mean():.1%} in the 90% intervals"

    def recommend() -> str:
        items = server.ask(made["model"], "recommend", given={"user": 7}, mode="item")["items"]
        return (
            f"{sum(item['label'] % 20 == 7 for item in items)} of 10 from the user's group" if named else ""
        )

    def update() -> None:
        made["model"] = server.fit(server.upload(unseen[:100], **named), update=made["model"]).model

    yield step("read the source", read)
    yield step("fit", fit)
    yield step("first `recommend`", recommend)
    yield step("next `recommend`", recommend)
    if not named:
        yield step("`impute` 10,000 unseen cells", impute)
        yield step("first `anomalies`", lambda: server.show(made["model"], "anomalies") and None)
    yield step("update with 100 rows", update)
    yield step("`recommend` after it", recommend)


ROWS = {
    "`cp`": partial(journey, cells, {"kind": "cp", "rank": 8, "max_sweeps": 30}),
    "`bayesian_cp`": partial(journey, cells, {"kind": "bayesian_cp", "rank": 16, "max_sweeps": 40}),
    "events, `auto`": partial(journey, events, {"max_sweeps": 10}),
}
TABLES = [
    Table(
        "cluster_scale",
        "100M rows of 480,000 users and 18,000 items, through HTTP. The cells have rank 8 and noise 0.3. "
        "Memory is the peak `RssAnon` in MiB of any one such process, sampled ten times a second.",
        ["step", "wall s", "API", "fit process", "Dask worker", "scheduler", "outcome"],
        ROWS,
        slow=[*ROWS],
    )
]
