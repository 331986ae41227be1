"""The service under load, and what HTTP adds to the engine's own time."""

import os
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv
from pyarrow import parquet as pq

from benchmarks import service, wrk
from benchmarks.figures import TOP
from benchmarks.peer_server import CATALOGUE, RANK
from benchmarks.planted import Planted, table_of
from benchmarks.suite import Line, Options, Table, at_least, at_most, verdict
from benchmarks.sweeps import SPARSE
from benchmarks.timing import median_seconds
from tuckerbox.archive import load_model
from tuckerbox.fitting import fit
from tuckerbox.parallel import CORES
from tuckerbox.queries.cells import from_table
from tuckerbox.queries.impute import impute
from tuckerbox.spec import parse_spec

SERVED = Planted((500, 300, 10), 100_000)
TINY = Planted((20, 10, 5), 500, rank=2)
UPLOADED = Planted(SPARSE.shape, 10_000_000, rank=1)
FILES = {"csv": (csv.write_csv, csv.read_csv), "parquet": (pq.write_table, pq.read_table)}


@cache
def served() -> tuple[str, str]:
    """A dataset, and a model of it that has as many draws as a default one."""
    server = service.tuckerbox()
    dataset = server.upload(table_of(SERVED.observations()))
    return dataset, server.fit(dataset, {"kind": "bayesian_cp", "rank": 16, "max_sweeps": 100}).model


def queries() -> dict[str, list[Any]]:
    cells = table_of(SERVED.observations())[::500].to_pylist()
    return {
        "impute": [{"cells": [{name: cell[name] for name in cell if name != "value"}]} for cell in cells],
        "score": [{"cells": [cell]} for cell in cells],
        "recommend": [{"given": {"user": cell["user"]}, "mode": "item"} for cell in cells],
    }


def load(query: str, options: Options) -> wrk.Load:
    return wrk.load(service.tuckerbox(), f"/v1/models/{served()[1]}/{query}", queries()[query], options)


def idle(options: Options) -> Iterator[Line]:
    served()
    with service.started(["benchmarks.peer_server"], {}) as peer:
        bare = wrk.load(peer, "/bare", queries()["impute"], options)
    yield ["bare FastAPI handler", *bare, "", "", ""]
    for query in queries():
        ours = load(query, options)
        yield [f"`{query}`", *ours, *at_least(ours.rate / bare.rate, 0.6 if query == "impute" else None)]


def while_fitting(options: Options) -> Iterator[Line]:
    with _endless_fit():
        for query in queries():
            yield [f"`{query}`", *load(query, options), "", "", ""]


@contextmanager
def _endless_fit() -> Iterator[None]:
    server = service.tuckerbox()
    job = server.submit(served()[0], spec={"kind": "bayesian_cp", "rank": 64, "max_sweeps": 1_000_000})
    try:
        while (found := server.call("GET", f"/v1/jobs/{job}").json())["state"] in ("queued", "running"):
            if found["progress"]["sweep"]:
                break
            time.sleep(0.1)
        else:
            raise RuntimeError(f"the background fit ended: {found}")
        yield
    finally:
        server.post(f"/v1/jobs/{job}/cancel")


def behind_batches(options: Options) -> Iterator[Line]:
    server, alone = service.tuckerbox(), load("impute", options)
    given = [query["given"] for query in queries()["recommend"]] * 50
    with ThreadPoolExecutor(8) as pool:
        batches = [
            pool.submit(server.ask, served()[1], "recommend", given=given, mode="item") for _ in range(8)
        ]
        ours = load("impute", options)
        if any(batch.done() for batch in batches):
            raise RuntimeError("a batch ended before the measurement did; use fewer repeats")
    yield ["`impute`, its p99 against idle", *ours, *at_most(ours.p99_ms / alone.p99_ms, 10)]


def behind_streams(options: Options) -> Iterator[Line]:
    server, alone, done = service.tuckerbox(), load("impute", options), threading.Event()

    def read() -> None:
        while not done.is_set():
            with server.stream("GET", f"/v1/models/{served()[1]}/completed") as answer:
                for _ in answer.raise_for_status().iter_raw():
                    pass

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            ours = load("impute", options)
        finally:
            done.set()
        for reader in readers:
            reader.result()
    yield ["`impute`, its p99 against idle", *ours, *at_most(ours.p99_ms / alone.p99_ms, 5)]


def every_core(options: Options) -> Iterator[Line]:
    """wrk shares the cores, so the query is one that costs it little."""
    archive, rates = service.tuckerbox().call("GET", f"/v1/models/{served()[1]}/export").content, []
    for count in sorted({1, CORES}):
        with (
            tempfile.TemporaryDirectory(prefix="tuckerbox-benchmark-") as folder,
            service.started(
                ["tuckerbox_client", "api", f"--data-dir={folder}", f"--processes={count}"], {}
            ) as api,
        ):
            model = api.call("POST", "/v1/models", content=archive).json()["id"]
            service.until_idle()
            ours = wrk.load(api, f"/v1/models/{model}/recommend", queries()["recommend"], options, 8 * CORES)
        rates.append(ours.rate)
        yield [f"`recommend`, `--processes {count}`", *ours, *at_least(ours.rate / rates[0], None)]


def large_catalogue(options: Options) -> Iterator[Line]:
    server, cells = service.tuckerbox(), table_of(CATALOGUE.scaled(options.scale).observations())
    likes, spec = cells.drop_columns("value"), {"kind": "cp", "rank": RANK, "max_sweeps": 2}
    log = likes.append_column("ts", [np.random.default_rng(0).uniform(1.7e9, 1.71e9, len(likes))])
    model = server.fit(server.upload(likes, count="true", absent="implicit"), spec).model
    timed = server.fit(server.upload(log, timestamp="ts"), spec).model
    bodies = [{"given": {"user": user}, "mode": "item", "k": TOP} for user in range(200)]
    with service.started(["benchmarks.peer_server"], {}) as peer:
        peer.call("POST", "/train", params={"scale": options.scale})
        theirs = wrk.load(peer, "/recommend", bodies, options)
    yield ["implicit", *theirs, "", "", ""]
    for name, asked in ("`recommend`", model), ("`recommend` from a log with times", timed):
        ours = wrk.load(server, f"/v1/models/{asked}/recommend", bodies, options)
        yield [name, *ours, *at_least(ours.rate / theirs.rate, 2)]
    recall = np.mean([_recall(model, cells, body) for body in bodies[:10]])
    yield ["recall of the exact list", "", "", "", recall, "≥ 0.99", verdict(recall >= 0.99)]


def _recall(model: str, cells: pa.Table, query: dict[str, Any]) -> float:
    """Against `impute` of every unseen item."""
    server, user, items = service.tuckerbox(), query["given"]["user"], cells["item"].to_numpy()
    unseen = np.setdiff1d(items, items[cells["user"].to_numpy() == user])
    asked = pa.table({"user": np.full(len(unseen), user), "item": unseen})
    means = server.bulk(model, "impute", service.arrow(asked))["mean"].to_numpy()
    listed = [item["label"] for item in server.ask(model, "recommend", **query)["items"]]
    return float(np.isin(listed, unseen[np.argsort(-means)[:TOP]]).mean())


def bulk_impute(options: Options) -> Iterator[Line]:
    server, model, rng = service.tuckerbox(), served()[1], np.random.default_rng(0)
    with tempfile.NamedTemporaryFile() as archive:
        Path(archive.name).write_bytes(server.call("GET", f"/v1/models/{model}/export").content)
        local = load_model(Path(archive.name))
        count = round(1_000_000 * options.scale)
        asked = pa.table({mode.name: rng.integers(len(mode), size=count) for mode in local.modes})
        impute(local, from_table(local.modes, asked[:10]))  # loads the kernels
        alone = median_seconds(lambda: impute(local, from_table(local.modes, asked)).table(), options.repeats)
    ours = median_seconds(partial(server.bulk, model, "impute", service.arrow(asked)), options.repeats)
    yield [ours.wall, "the engine call", alone.wall, *at_most(ours.wall / alone.wall, 1.5)]


@cache
def _shuffled(scale: float) -> pa.Table:
    cells = table_of(UPLOADED.scaled(scale).observations())
    cells = cells.set_column(3, "value", [cells["value"].to_numpy().round(3)])
    return cells.take(np.random.default_rng(0).permutation(len(cells)))


def upload(format: str, options: Options) -> Iterator[Line]:
    server, (write, read) = service.tuckerbox(), FILES[format]
    with tempfile.NamedTemporaryFile() as file:
        write(_shuffled(options.scale), file.name)
        os.fsync(file)  # or writing it back would fall into the timings
        alone = median_seconds(partial(read, file.name), options.repeats)

        def send() -> None:
            file.seek(0)
            chunks = iter(partial(file.read, 2**20), b"")
            server.call("POST", "/v1/datasets", content=chunks, params={"format": format})

        ours = median_seconds(send, options.repeats)
    yield [ours.wall, "pyarrow reading it", alone.wall, *at_most(ours.wall / alone.wall, 3)]


def tiny_job(options: Options) -> Iterator[Line]:
    server, cells, spec = service.tuckerbox(), TINY.observations(), {"kind": "cp", "rank": TINY.rank}
    job = partial(server.fit, server.upload(table_of(cells)), spec)
    local = partial(fit, cells, parse_spec(spec))
    for warm in job, local:
        warm()
    ours, alone = (median_seconds(run, options.repeats).wall for run in (job, local))
    yield [
        ours,
        "the fit in-process",
        alone,
        f"+{ours - alone:.2f} s",
        "< +0.5 s",
        verdict(ours - alone < 0.5),
    ]


TABLES = [
    Table(
        "load",
        "wrk on loopback, eight connections, one API process; for every core, eight connections a core. "
        "Queries name one cell, or one user, of a "
        "`bayesian_cp` model at rank 16; the 100,000 items are those of an implicit `cp` model at rank 64.",
        ["server", "requests a second", "p50 ms", "p99 ms", "of the first", "target", ""],
        {
            "idle": idle,
            "while a fit runs": while_fitting,
            "behind eight batches of 10,000 users": behind_batches,
            "behind two `completed` streams": behind_streams,
            "every core": every_core,
            "top 10 of 100,000": large_catalogue,
        },
    ),
    Table(
        "overhead",
        "Wall seconds through HTTP, both sides on all cores. The uploaded rows are shuffled.",
        ["HTTP s", "against", "its s", "ratio", "target", ""],
        {
            "bulk impute, 1M cells": bulk_impute,
            **{f"upload 10M rows, {format}": partial(upload, format) for format in FILES},
            "tiny job": tiny_job,
        },
    ),
]
