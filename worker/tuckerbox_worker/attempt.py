"""One attempt at a claimed job, from its files to its final state."""

import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import structlog

from tuckerbox.errors import TooLarge
from tuckerbox_store.errors import Lapsed, Unavailable
from tuckerbox_store.jobs import refuse_absorbed
from tuckerbox_store.records import Job, new_id
from tuckerbox_store.store import Store
from tuckerbox_worker.fit_main import fault_of
from tuckerbox_worker.fit_process import FitProcess, FitProcessDied
from tuckerbox_worker.messages import Fault, Order

log = structlog.get_logger()

HEARTBEAT_SECONDS = 0.25
WATCH_SECONDS = 0.1

Result = TypeVar("Result")


class _Interrupted(Exception):
    """The worker is stopping, or the job is no longer its own."""


class _Faulted(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Attempt:
    def __init__(self, store: Store, job: Job, process: FitProcess, stopping: threading.Event) -> None:
        self._store = store
        self._job = job
        self._process = process
        self._stopping = stopping
        self._lost = threading.Event()
        self._progress = job.progress

    def run(self) -> None:
        log.info("job started")
        with self._heartbeat(), suppress(_Interrupted):
            try:
                self._fit_and_publish()
            except _Interrupted:
                log.info("job interrupted")
                self._insist(lambda: self._store.leases.release(self._job))
            except (Lapsed, Unavailable):
                self._insist(
                    lambda: self._store.leases.release(self._job, self._store.settings.retry_seconds)
                )
            except (_Faulted, FitProcessDied) as error:
                self._record(error.fault)
            except Exception as error:
                self._record(fault_of(error))

    def _fit_and_publish(self) -> None:
        with self._store.scratch.folder() as folder:
            order = self._order(folder)
            self._process.start(order)
            try:
                outline = self._watch()
            finally:
                if self._process.busy:
                    self._process.kill()
            self._insist(lambda: self._publish(order.output, outline))  # worth waiting out an outage for

    def _order(self, folder: Path) -> Order:
        job, files = self._job, self._store.files
        if job.parent:
            refuse_absorbed(self._store.models.get(job.parent), job.dataset)
        return Order(
            dataset=files.fetch(job.dataset, folder),
            spec=job.spec,
            parent=files.fetch(job.parent, folder) if job.parent else None,
            output=folder / "result",
            threads=self._store.settings.fit_threads,
        )

    def _watch(self) -> dict[str, Any]:
        started = time.monotonic()
        while not (self._stopping.is_set() or self._lost.is_set()):
            if reply := self._process.reply(WATCH_SECONDS):
                self._progress = reply.progress
                if reply.fault:
                    raise _Faulted(reply.fault)
                if reply.outline:
                    return reply.outline
            self._check_limits(time.monotonic() - started)
        self._process.interrupt()
        raise _Interrupted

    def _check_limits(self, seconds: float) -> None:
        settings = self._store.settings
        if self._process.memory_bytes() > settings.max_job_memory:
            raise TooLarge(
                f"the fit needed more than {settings.max_job_memory.human_readable()} of memory; "
                "lower the rank, or raise TUCKERBOX_MAX_JOB_MEMORY"
            )
        if seconds > settings.max_job_seconds:
            raise TooLarge(
                f"the fit ran for more than {settings.max_job_seconds:g} seconds; "
                "set spec.time_limit to keep what it has by then, or raise TUCKERBOX_MAX_JOB_SECONDS"
            )

    def _publish(self, archive: Path, outline: dict[str, Any]) -> None:
        model, size = new_id("model"), archive.stat().st_size
        progress = self._progress.model_copy(update={"fraction": 1.0, "stage": "done"})
        with self._store.files.storing(model, archive):
            if self._insist(lambda: self._store.leases.succeed(self._job, progress, model, size, outline)):
                log.info("job succeeded", model=model)
            else:
                log.info("result not published: the job or its alias has moved on")

    def _record(self, fault: Fault) -> None:
        log.warning("attempt failed", **fault.model_dump(exclude_none=True))
        record = self._store.leases.retry if fault.retry else self._store.leases.fail
        self._insist(lambda: record(self._job, fault.cause))

    def _insist(self, write: Callable[[], Result]) -> Result:
        """Repeat a fenced write until it gets through. If we stop first, the lease runs out."""
        while True:
            with suppress(Unavailable):
                return write()
            if self._stopping.wait(1) or self._lost.is_set():
                raise _Interrupted

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        done = threading.Event()
        threading.Thread(target=contextvars.copy_context().run, args=(self._beat, done), daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _beat(self, done: threading.Event) -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            try:
                if not self._store.leases.renew(self._job, self._progress):
                    self._lost.set()
                    return
            except Unavailable:  # the fit goes on: the fence decides later whether it still counts
                done.wait(1)
