"""Servers started on loopback for the length of a run, and the calls that the benchmarks make."""

import atexit
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.planted import Planted, table_of
from benchmarks.suite import Spec
from tuckerbox.formats.writers import MEDIA_TYPES
from tuckerbox.frames import as_arrow_stream

START_SECONDS = 180
IDLE_SECONDS = 1


class Fitted(NamedTuple):
    model: str
    seconds: float
    """From submission to `succeeded`."""


class Service(httpx.Client):
    def call(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        response = self.request(method, path, **arguments)
        if response.is_error:
            raise RuntimeError(f"{method} {path}: {response.status_code} {response.text}")
        return response

    def upload(self, rows: pd.DataFrame | pa.Table, **options: str) -> str:
        options = {"format": "parquet"} | options
        return str(self.call("POST", "/v1/datasets", content=parquet(rows), params=options).json()["id"])

    def submit(self, dataset: str | None, **fields: Any) -> str:
        job = {"dataset": dataset} | {name: value for name, value in fields.items() if value}
        return str(self.call("POST", "/v1/jobs", json=job).json()["id"])

    def fit(
        self, dataset: str | None, spec: Spec | None = None, update: str | None = None, **fields: Any
    ) -> Fitted:
        began = time.perf_counter()
        job = self.submit(dataset, spec=spec, update=update, **fields)
        ended = self.call("GET", f"/v1/jobs/{job}", params={"wait": 3600}).json()
        if ended["state"] != "succeeded":
            raise RuntimeError(f"the job is {ended['state']}: {ended['error']}")
        return Fitted(ended["model"], time.perf_counter() - began)

    def show(self, model: str, view: str = "", **options: Any) -> Any:
        return self.call("GET", f"/v1/models/{model}/{view}".rstrip("/"), params=options).json()

    def ask(self, model: str, query: str, **fields: Any) -> Any:
        return self.call("POST", f"/v1/models/{model}/{query}", json=fields).json()

    def bulk(self, model: str, query: str, body: bytes) -> pa.Table:
        headers = {"content-type": MEDIA_TYPES["arrow"]}
        answer = self.call("POST", f"/v1/models/{model}/{query}", content=body, headers=headers)
        return pa.ipc.open_stream(answer.content).read_all()

    def impute(self, model: str, rows: pd.DataFrame) -> pd.DataFrame:
        return self.bulk(model, "impute", arrow(rows.drop(columns="value", errors="ignore"))).to_pandas()

    def judge(self, model: str, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows, with the answers of `impute` and `score` beside them."""
        scored = self.bulk(model, "score", arrow(rows)).to_pandas()
        return pd.concat([rows.reset_index(drop=True), self.impute(model, rows), scored.p_value], axis=1)


@cache
def tuckerbox(fit_threads: int | None = None) -> Service:
    """`tuckerbox serve` with one API process and an empty data folder, once its kernels are loaded."""
    stack = ExitStack()
    atexit.register(stack.close)
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tuckerbox-benchmark-"))
    settings = {"TUCKERBOX_FIT_THREADS": str(fit_threads)} if fit_threads else {}
    arguments = ["tuckerbox_client", "serve", "--data-dir", folder, "--processes", "1"]
    service = stack.enter_context(started(arguments, settings))
    dataset = service.upload(table_of(Planted((40, 40, 40), 40_000).observations()))
    for kind in "cp", "bayesian_cp":
        service.fit(dataset, {"kind": kind, "rank": 16, "max_sweeps": 6})
    until_idle()
    return service


def until_idle() -> None:
    """Wait until the processes that this one has started have nothing left to do."""

    def spent() -> float:
        return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))

    before = -math.inf
    while (now := spent()) - before > IDLE_SECONDS / 2:  # an idle worker still polls its queue
        before = now
        time.sleep(IDLE_SECONDS)


@contextmanager
def started(arguments: list[str], settings: dict[str, str]) -> Iterator[Service]:
    """Run `python -m ARGUMENTS --port FREE` until the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TUCKERBOX_")}
    command = [sys.executable, "-m", *arguments, "--port", str(port)]
    variables = inherited | {"TUCKERBOX_LOG_LEVEL": "warning"} | settings
    with (
        subprocess.Popen(command, env=variables, cwd=Path(__file__).parents[1], stdout=sys.stderr) as process,
        Service(base_url=f"http://127.0.0.1:{port}", timeout=3700, trust_env=False) as service,
    ):
        try:
            _await_ready(service, process)
            yield service
        finally:
            process.terminate()


def arrow(rows: pd.DataFrame | pa.Table) -> bytes:
    return bytes(as_arrow_stream(_table(rows)))


def parquet(rows: pd.DataFrame | pa.Table) -> bytes:
    pq.write_table(_table(rows), sink := pa.BufferOutputStream())
    return bytes(sink.getvalue())


def _table(rows: pd.DataFrame | pa.Table) -> pa.Table:
    return pa.Table.from_pandas(rows, preserve_index=False) if isinstance(rows, pd.DataFrame) else rows


def _await_ready(service: Service, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if service.get("/readyz").is_success:
                return
        time.sleep(0.1)
    raise RuntimeError(f"{process.args!r} did not get ready")
