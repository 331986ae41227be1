"""Claims and runs jobs: any job at a wake-up, and updates and small jobs beside a long one."""

import queue
import threading
import time
from contextlib import suppress

import structlog

from tuckerbox_store.errors import Unavailable
from tuckerbox_store.records import Lane
from tuckerbox_store.settings import GIB
from tuckerbox_store.store import Store
from tuckerbox_worker.fit_process import FitProcess
from tuckerbox_worker.work import claim_work, work_is_ready

log = structlog.get_logger()

POLL_SECONDS = 0.1
PATIENCE_SECONDS = 1  # a new process takes longer to start than most jobs that short take to end
IDLE_SECONDS = 600  # then a lane's process ends


class Runner:
    def __init__(self, store: Store, stopping: threading.Event) -> None:
        self._store = store
        self._stopping = stopping
        self._full_since = time.monotonic()
        self._alarm: threading.Timer | None = None
        self._spares: queue.SimpleQueue[FitProcess] = queue.SimpleQueue()
        for _ in range(store.settings.concurrent_fits):
            self._spares.put(FitProcess())
        self._lanes = [
            threading.Thread(target=self._serve, args=(lane,), daemon=True) for lane in ("update", "small")
        ]
        for lane in self._lanes:
            lane.start()

    @property
    def has_room(self) -> bool:
        return not self._spares.empty()

    def drain(self) -> None:
        with suppress(Unavailable):  # a sweeper sends another wake-up
            while not self._stopping.is_set() and self._run_next():
                pass
            self._wake_after_a_pause()

    def let_go(self) -> None:
        """Of the deleted models that idle processes hold."""
        for _ in range(self._spares.qsize()):
            with suppress(queue.Empty):
                process = self._spares.get_nowait()
                try:
                    self._let_go(process)
                finally:
                    self._spares.put(process)

    def close(self) -> None:
        """Wait until running jobs have been given back, and end the fit processes."""
        for _ in range(self._store.settings.concurrent_fits):
            with suppress(queue.Empty):
                self._spares.get(timeout=5).kill()
        for lane in self._lanes:
            lane.join(5)

    def _run_next(self) -> bool:
        process = self._spares.get()
        self._full_since = time.monotonic()
        try:
            process = self._ready(process)
            found = self._run(process, None)
            process = self._ready(process)
            return found
        finally:
            # Even a dead one, if no other could start: the next wake-up tries again.
            self._spares.put(process)

    def _serve(self, lane: Lane) -> None:
        """A full worker takes no wake-ups, so a lane looks for itself. Its process starts on demand."""
        process: FitProcess | None = None
        used_at = 0.0
        while not self._stopping.wait(POLL_SECONDS):
            try:
                waited = time.monotonic() - self._full_since
                if (
                    not self.has_room
                    and (process or waited > PATIENCE_SECONDS)
                    and self._store.leases.any_ready(lane)
                ):
                    process = self._ready(process or FitProcess())
                    self._run(process, lane)
                    used_at = time.monotonic()
                elif process and time.monotonic() > used_at + IDLE_SECONDS:
                    process.kill()
                    process = None
                elif process:
                    self._let_go(process)
            except Exception as error:
                if not isinstance(error, Unavailable):
                    log.exception("a lane failed", lane=lane)
                self._stopping.wait(self._store.settings.sweep_seconds)
        if process:
            process.kill()

    def _run(self, process: FitProcess, lane: Lane | None) -> bool:
        if (claimed := claim_work(self._store, self._stopping, lane)) is None:
            return False
        self._pass_on_the_wakeup()
        attempt, names = claimed
        with structlog.contextvars.bound_contextvars(**names):
            attempt.run(process)
        return True

    def _pass_on_the_wakeup(self) -> None:
        with suppress(Unavailable):
            if work_is_ready(self._store):
                self._store.wakeups.send()

    def _wake_after_a_pause(self) -> None:
        """As between two batches. A sweeper would see to a longer one in time."""
        if self._alarm:
            self._alarm.cancel()
        if (pause := self._store.leases.next_due()) and pause < self._store.settings.sweep_seconds:
            self._alarm = threading.Timer(pause, self._store.wakeups.send)
            self._alarm.daemon = True
            self._alarm.start()

    def _let_go(self, process: FitProcess) -> None:
        if process.held and len(left := self._store.models.existing(process.held)) < len(process.held):
            process.keep(left)

    def _ready(self, process: FitProcess) -> FitProcess:
        """Replace a process that has died, or that keeps much memory from its last fit."""
        keep_below = min(GIB + 3 * sum(process.held.values()), self._store.settings.max_job_memory * 0.75)
        if self._stopping.is_set() or (process.alive and process.memory_bytes() < keep_below):
            return process
        process.kill()
        return FitProcess()
