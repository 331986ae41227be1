"""Every upload format and every query through HTTP, the client and the command line. No peers."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from benchmarks import features, service
from benchmarks.operations import INPUTS, QUERIES, UPLOADS, Call, Subject, Ways, one_cell, subject
from benchmarks.samples import DAYS, SHEET_ROWS
from benchmarks.suite import Line, Options, Table
from benchmarks.timing import timed

BRIEF_SECONDS = 0.05


def survey(ways_of: Callable[[Subject], Ways], options: Options, *, warm: bool) -> Iterator[Line]:
    """`warm` is for queries, whose first call on a model may build tables that later ones use."""
    small, large, skewed = inputs = [ways_of(subject(name, options.scale)) for name in INPUTS]
    small.http()  # loads libraries and kernels
    first = _beside_small_queries(large.http, options)
    if warm:
        skewed.http()
    calls = [
        *(ways.http for ways in inputs),
        *(ways.client for ways in inputs),
        *(ways.command and partial(run_command, *ways.command) for ways in inputs),
    ]
    yield [*first, *(call and _milliseconds(call, options) for call in calls)]


def once_each(ways_of: Callable[[Subject], Ways], options: Options) -> Iterator[Line]:
    small, large = (ways_of(subject(name, options.scale)) for name in ("small", "large"))
    calls = small.http, small.client, partial(run_command, *small.command)
    on_small = [_rounded(timed(call)[1].wall) for call in calls]
    yield [*_beside_small_queries(large.http, options), *on_small]


def run_command(*arguments: object) -> None:
    environment = os.environ | {"TUCKERBOX_URL": str(service.tuckerbox().base_url)}
    command = [sys.executable, "-m", "tuckerbox_client", *map(str, arguments)]
    if (ended := subprocess.run(command, env=environment, capture_output=True)).returncode:
        raise RuntimeError(f"{command}: {ended.stderr.decode()}")


def _milliseconds(call: Call, options: Options) -> float:
    runs = [timed(call)[1].wall]
    if runs[0] < BRIEF_SECONDS:
        runs = [timed(call)[1].wall for _ in range(options.repeats)]
    return _rounded(np.median(runs))


def _rounded(seconds: Any) -> float:
    return round(1000 * float(seconds), 1 if seconds < 0.01 else 0)


def _beside_small_queries(call: Call, options: Options) -> list[float]:
    """The call's time, and the longest that a one-cell query took meanwhile."""
    probe, done = one_cell("impute", subject("small", options.scale)).http, threading.Event()

    def longest_wait() -> float:
        longest = timed(probe)[1].wall
        while not done.wait(0.005):
            longest = max(longest, timed(probe)[1].wall)
        return longest

    probe()
    with ThreadPoolExecutor(1) as pool:
        waits = pool.submit(longest_wait)
        try:
            seconds = timed(call)[1].wall
        finally:
            done.set()
        return [_rounded(seconds), _rounded(waits.result())]


def start_up(options: Options) -> Iterator[Line]:
    """Twice on one data folder: without any compiled kernel, and then with them."""
    small, large = subject("small", options.scale), subject("large", options.scale)
    large.model.export(archive := large.folder / "model")
    with tempfile.TemporaryDirectory(prefix="tuckerbox-benchmark-") as folder:
        for label in "first start", "restart":
            began, arguments = time.perf_counter(), ["tuckerbox_client", "serve", "--data-dir", folder]
            with service.started(arguments, {"NUMBA_CACHE_DIR": f"{folder}/kernels"}) as server:
                ready = time.perf_counter() - began
                service.until_idle()
                idle = time.perf_counter() - began - service.IDLE_SECONDS
                own, fit = server.fit(server.upload(small.cells.table(), modes="user,item,day"))
                if label == "first start":
                    stored = server.call("POST", "/v1/models", content=archive.read_bytes()).json()["id"]
                asks = (
                    partial(server.ask, m, "impute", cells=s.rows(1))
                    for m, s in [(own, small), (stored, large)]
                )
                yield [label, ready, idle, fit, *(timed(ask)[1].wall for ask in asks)]


_COLUMNS = ["first", "stall", *(f"{way} {name}" for way in ("HTTP", "client", "command") for name in INPUTS)]

TABLES = [
    Table(
        "uploads",
        "Wall milliseconds. Small is 2,000 cells; large and skewed are 1,000,000 "
        f"({SHEET_ROWS:,} in a workbook). First is the first HTTP call on the large input, and stall the "
        "slowest one-cell `impute` during it. The command is `fit` as a dry run, which stores nothing.",
        _COLUMNS,
        {name: partial(survey, ways, warm=False) for name, ways in UPLOADS.items()},
    ),
    Table(
        "queries",
        "As for uploads. The large models are `bayesian_cp` at rank 16 of 50,000 users, 20,000 items and "
        f"{DAYS} days; counts have a negative binomial `betf`. `forecast` has 100,000 cells, and "
        "`completed` 960,000. The log has as many events, and the series as many hourly readings, of 500 "
        "sensors. `evaluate` has a tenth as many cells.",
        _COLUMNS,
        {name: partial(survey, ways, warm=True) for name, ways in (QUERIES | features.QUERIES).items()},
    ),
    Table(
        "long_calls",
        "Wall milliseconds of one call on the same inputs. A job counts until it has succeeded, and appended "
        "rows until they are stored.",
        ["HTTP large", "stall", "HTTP small", "client small", "command small"],
        {name: partial(once_each, ways) for name, ways in features.LONG.items()},
    ),
    Table(
        "start-up",
        "Wall seconds of `tuckerbox serve`, then of its first calls. The job has no spec, and the last "
        "call loads the large model.",
        ["", "until ready", "until compiled", "a small job", "`impute`", "`impute`, large model"],
        {"serve": start_up},
    ),
]
