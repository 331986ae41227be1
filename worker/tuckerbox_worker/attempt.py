"""What running a job and running one of its trials have in common: a heartbeat, a fit process, limits."""

import contextvars
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import structlog

from tuckerbox.errors import TooLarge
from tuckerbox.progress import Progress
from tuckerbox_store.errors import Lapsed, Unavailable
from tuckerbox_store.store import Store
from tuckerbox_worker.fit_process import FitProcess
from tuckerbox_worker.messages import Fault, Faulted, Order, Result, fault_of

log = structlog.get_logger()

HEARTBEAT_SECONDS = 0.25
WATCH_SECONDS = 0.1

Written = TypeVar("Written")


class _Interrupted(Exception):
    """The worker is stopping, or the work is no longer its own."""


class Attempt(ABC):
    # For the errors at a limit.
    work = "the fit"
    for_less_memory = "lower the rank"
    for_less_time = "set spec.time_limit to keep what it has by then"

    def __init__(self, store: Store, stopping: threading.Event, progress: Progress) -> None:
        self.store = store
        self.progress = progress
        self._stopping = stopping
        self._lost = threading.Event()

    @abstractmethod
    def order(self, folder: Path, held: Collection[str]) -> Order:
        """Fetch the files, and say what to do with them. The fit process has the `held` models already."""

    @abstractmethod
    def renew(self) -> bool:
        """Extend the lease. False if it is lost."""

    @abstractmethod
    def tend(self, order: Order) -> None:
        """Called several times a second while the fit runs."""

    @abstractmethod
    def deliver(self, order: Order, result: Result) -> None: ...

    @abstractmethod
    def release(self, delay: float) -> None: ...

    @abstractmethod
    def record(self, fault: Fault) -> None: ...

    def run(self, process: FitProcess) -> None:
        log.info("attempt started")
        with suppress(_Interrupted):
            try:
                with self._heartbeat():
                    self.carry_out(process)
            except _Interrupted:
                log.info("attempt interrupted")
                self.insist(lambda: self.release(0))
            except (Lapsed, Unavailable):
                self.insist(lambda: self.release(self.store.settings.retry_seconds))
            except Exception as error:
                fault = fault_of(error)
                log.warning("attempt failed", **fault.model_dump(exclude_defaults=True))
                self.insist(lambda: self.record(fault))

    def insist(self, write: Callable[[], Written]) -> Written:
        """Repeat a fenced write until it gets through. If we stop first, the lease runs out."""
        while True:
            with suppress(Unavailable):
                return write()
            if self._stopping.wait(1) or self._lost.is_set():
                raise _Interrupted

    def heed_interruption(self) -> None:
        """For long work outside the fit process."""
        if self._stopping.is_set() or self._lost.is_set():
            raise _Interrupted

    def carry_out(self, process: FitProcess) -> None:
        with self.store.scratch.folder() as folder:
            order = self.order(folder, process.held)
            if order.refit or not order.parent:  # a fit needs the memory, and may last for hours
                process.keep([order.parent.held] if order.parent and order.parent.held else [])
            process.start(order)
            try:
                result = self._watch(process, order)
            finally:
                if process.busy:
                    process.kill()
            if result.written and result.written.is_patch and order.parent:
                process.hold(order.model, result.written.bytes, order.parent.held)
            self.insist(lambda: self.deliver(order, result))  # worth waiting out an outage for

    def _watch(self, process: FitProcess, order: Order) -> Result:
        started = time.monotonic()
        while not (self._stopping.is_set() or self._lost.is_set()):
            if reply := process.reply(WATCH_SECONDS):
                self.progress = reply.progress
                if reply.fault:
                    raise Faulted(reply.fault)
                if reply.result:
                    return reply.result
            self._check_limits(process.memory_bytes(), time.monotonic() - started)
            self.tend(order)
        process.interrupt()
        raise _Interrupted

    def _check_limits(self, memory: int, seconds: float) -> None:
        settings = self.store.settings
        if memory > settings.max_job_memory:
            raise TooLarge(
                f"{self.work} needed more than {settings.max_job_memory.human_readable()} of memory; "
                f"{self.for_less_memory}, or raise TUCKERBOX_MAX_JOB_MEMORY"
            )
        if seconds > settings.max_job_seconds:
            raise TooLarge(
                f"{self.work} ran for more than {settings.max_job_seconds:g} seconds; "
                f"{self.for_less_time}, or raise TUCKERBOX_MAX_JOB_SECONDS"
            )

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
                if not self.renew():
                    self._lost.set()
                    return
            except Unavailable:  # the fit goes on: the fence decides later whether it still counts
                done.wait(1)
