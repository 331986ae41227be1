"""A fit, or the reading of a source, that is queued, under way or over."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tuckerbox_client.connection import Connection, log, segment
from tuckerbox_client.documents import Document
from tuckerbox_client.errors import ClientError, JobFailed
from tuckerbox_client.model import Frames, Model

_LONG_POLL_SECONDS = 20
_REDRAW_SECONDS = 0.25


class Job:
    def __init__(self, connection: Connection, id: str, frames: Frames | None = None) -> None:
        self.id = id
        self._connection, self._frames, self._path = connection, frames, f"jobs/{segment(id)}"

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def describe(self, wait: float = 0) -> Document:
        """The job as it stands, or as it ends if that is within `wait` seconds."""
        return self._connection.document("GET", self._path, params={"wait": wait}, timeout=wait + 30)

    def cancel(self) -> Document:
        return self._connection.document("POST", f"{self._path}/cancel")

    def wait(
        self, timeout: float = math.inf, *, progress: bool | None = None, cancel_on_interrupt: bool = False
    ) -> Model:
        """The job's model, or JobFailed. After a TimeoutError the job goes on.

        By default a progress bar is drawn on a terminal and in a notebook.
        """
        job = self._succeeded(timeout, progress, cancel_on_interrupt)
        if job.get("source"):
            raise ClientError(f"{self.id} read a source, and made no model; `dataset()` has its result")
        if conflict := job.get("alias_conflict"):  # an older service has no such field
            log.warning("%s made %s, but %s", self.id, job["model"], conflict)
        return Model(self._connection, job["model"], self._frames)

    def dataset(
        self, timeout: float = math.inf, *, progress: bool | None = None, cancel_on_interrupt: bool = False
    ) -> Document:
        """As `wait`, for a job that reads a source: its dataset, as `Client.upload` returns one."""
        job = self._succeeded(timeout, progress, cancel_on_interrupt)
        if not job.get("source"):
            raise ClientError(f"{self.id} read no source; `wait()` has its model")
        return self._connection.document("GET", f"datasets/{job['dataset']}")

    def _succeeded(self, timeout: float, progress: bool | None, cancel_on_interrupt: bool) -> Document:
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        try:
            return self._follow(timeout, watched if progress is None else progress)
        except KeyboardInterrupt:
            if cancel_on_interrupt:
                self._cancel_and_tell()
            raise

    def _cancel_and_tell(self) -> None:
        try:
            self.cancel()
        except ClientError as error:
            log.warning("%s was not canceled: %s", self.id, error)
        else:
            log.warning("%s was canceled", self.id)

    def _follow(self, timeout: float, shown: bool) -> Document:
        deadline = time.monotonic() + timeout
        with _progress_bar(shown) as show:
            while True:
                left = max(deadline - time.monotonic(), 0)
                show(job := self.describe(min(left, _REDRAW_SECONDS if shown else _LONG_POLL_SECONDS)))
                if job["state"] == "succeeded":
                    return job
                if job["state"] not in ("queued", "running"):
                    raise JobFailed(job)
                if not left:
                    raise TimeoutError(f"{self.id} is still {job['state']} after {timeout:g} s")


@contextmanager
def _progress_bar(shown: bool) -> Iterator[Callable[[Document], None]]:
    if not shown:
        yield lambda job: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = "{task.description:<10}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, "{task.fields[sweep]}", console=Console(stderr=True)) as bar:
        task = bar.add_task("queued", total=1, sweep="")

        def show(job: Document) -> None:
            now = job["progress"]
            stage = now["stage"] if job["state"] == "running" else job["state"]
            sweep = "" if job.get("source") else f"sweep {now['sweep']}"
            bar.update(task, description=stage, completed=now["fraction"], sweep=sweep)

        yield show
