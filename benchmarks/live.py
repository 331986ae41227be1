"""What it costs to feed a model of a million cells all day."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil

from benchmarks import service, wrk
from benchmarks.planted import NAMES, Planted, table_of
from benchmarks.service import Service
from benchmarks.suite import Line, Options, Table, verdict

MIB = 2**20
SHAPES = {"20,000 x 2,000 x 20": (20_000, 2_000, 20), "1,000 x 1,000 x 100": (1_000, 1_000, 100)}
UPDATES = 300  # more than one chain of patches, so that the mean includes a whole file
ROWS = 100
NEW_USERS = 0.02


class Live(NamedTuple):
    server: Service
    folder: Path
    planted: Planted
    rng: np.random.Generator

    def rows(self, count: int) -> pd.DataFrame:
        """A few are of new users, whose labels sort before the others and so renumber every cell."""
        index = np.array([self.rng.integers(size, size=count) for size in self.planted.shape])
        values = self.planted.truth(index) + self.planted.noise * self.rng.standard_normal(count)
        index[0] = np.where(
            self.rng.random(count) < NEW_USERS, -1 - self.rng.integers(10**6, size=count), index[0]
        )
        return pd.DataFrame(dict(zip(NAMES, index, strict=True)) | {"value": values})

    def absorbed(self) -> None:
        while self.server.call("GET", "/v1/aliases/live").json()["pending"]:
            time.sleep(0.05)

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in psutil.Process().children(recursive=True))

    def files(self) -> dict[str, int]:
        return {entry.name: entry.stat().st_size for entry in (self.folder / "files").iterdir()}


@cache
def _archive(planted: Planted) -> bytes:
    with _serving() as (server, _):
        model = server.fit(server.upload(table_of(planted.observations()))).model
        return server.call("GET", f"/v1/models/{model}/export").content


@contextmanager
def _serving(**settings: str) -> Iterator[tuple[Service, Path]]:
    with tempfile.TemporaryDirectory(prefix="tuckerbox-benchmark-") as folder:
        variables = {f"TUCKERBOX_{name.upper()}": value for name, value in settings.items()}
        with service.started(["tuckerbox_client", "serve", "--data-dir", folder], variables) as server:
            yield server, Path(folder)


@contextmanager
def _live(shape: tuple[int, ...], options: Options, **settings: str) -> Iterator[Live]:
    planted = Planted(shape, 1_000_000, rank=5, noise=0.5).scaled(options.scale)
    archive = _archive(planted)
    with _serving(**settings) as (server, folder):
        model = server.call("POST", "/v1/models", content=archive).json()["id"]
        server.call("PUT", "/v1/aliases/live", json={"model": model})
        live = Live(server, folder, planted, np.random.default_rng(2))
        _append(live)
        yield live


def _append(live: Live) -> None:
    live.server.call(
        "POST", "/v1/aliases/live/observations", json={"cells": live.rows(ROWS).to_dict("records")}
    )
    live.absorbed()


def _update(live: Live) -> None:
    live.server.fit(live.server.upload(live.rows(ROWS), modes=",".join(NAMES)), update="live", alias="live")


def cost(shape: tuple[int, ...], send: Callable[[Live], None], options: Options) -> Iterator[Line]:
    with _live(shape, options, batch_seconds="0.01") as live:
        written, count = dict.fromkeys(live.files(), 0), round(UPDATES * options.scale)
        cpu, began = live.cpu_seconds(), time.perf_counter()
        for _ in range(count):
            send(live)
            live.server.ask("live", "impute", cells=[dict.fromkeys(NAMES, 0)])
            written = live.files() | written
        mib, cpu = sum(written.values()) / count / MIB, (live.cpu_seconds() - cpu) / count
        whole = live.server.show("live")["bytes"] / MIB
        yield [whole, mib, cpu, (time.perf_counter() - began) / count, verdict(mib < 2 and cpu < 0.2)]


def rate(connections: int, options: Options) -> Iterator[Line]:
    with _live(next(iter(SHAPES.values())), options) as live:
        bodies: list[Any] = [{"cells": [row]} for row in live.rows(2000).to_dict("records")]
        found = wrk.load(live.server, "/v1/aliases/live/observations", bodies, options, connections)
        began = time.perf_counter()
        live.absorbed()
        yield [*found, time.perf_counter() - began, verdict(found.rate >= 1000) if connections > 1 else ""]


TABLES = [
    Table(
        "updates",
        f"Means of {UPDATES} updates of {ROWS} rows to the default model of 1M planted cells, each followed "
        "by a query. CPU is that of all the service's processes. The targets are 2 MiB and 0.2 CPU s.",
        ["model MiB", "written MiB", "CPU s", "wall s", ""],
        {
            f"{name}, {way}": partial(cost, shape, send)
            for name, shape in SHAPES.items()
            for way, send in {"observations": _append, "upload and job": _update}.items()
        },
    ),
    Table(
        "appends",
        "wrk on loopback, one row a request, while the worker absorbs them. The target is 1,000 a second.",
        ["requests a second", "p50 ms", "p99 ms", "s until the last is absorbed", ""],
        {f"{connections} at a time": partial(rate, connections) for connections in (1, 8, 64)},
    ),
]
