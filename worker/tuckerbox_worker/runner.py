"""What a wake-up does: claim and run jobs until none is ready."""

import queue
import threading
from contextlib import suppress

import structlog

from tuckerbox_store.errors import Unavailable
from tuckerbox_store.settings import GIB
from tuckerbox_store.store import Store
from tuckerbox_worker.fit_process import FitProcess
from tuckerbox_worker.work import claim_work, work_is_ready


class Runner:
    def __init__(self, store: Store, stopping: threading.Event) -> None:
        self._store = store
        self._stopping = stopping
        self._spares: queue.SimpleQueue[FitProcess] = queue.SimpleQueue()
        for _ in range(store.settings.concurrent_fits):
            self._spares.put(FitProcess())

    @property
    def has_room(self) -> bool:
        return not self._spares.empty()

    def drain(self) -> None:
        with suppress(Unavailable):  # a sweeper sends another wake-up
            while not self._stopping.is_set() and self._run_next():
                pass

    def close(self) -> None:
        """Wait until running jobs have been given back, and end the fit processes."""
        for _ in range(self._store.settings.concurrent_fits):
            with suppress(queue.Empty):
                self._spares.get(timeout=5).kill()

    def _run_next(self) -> bool:
        process = self._spares.get()
        try:
            process = self._ready(process)
            claimed = claim_work(self._store, self._stopping)
            if claimed is None:
                return False
            self._pass_on_the_wakeup()
            attempt, names = claimed
            with structlog.contextvars.bound_contextvars(**names):
                attempt.run(process)
            process = self._ready(process)
            return True
        finally:
            # Even a dead one, if no other could start: the next wake-up tries again.
            self._spares.put(process)

    def _pass_on_the_wakeup(self) -> None:
        with suppress(Unavailable):
            if work_is_ready(self._store):
                self._store.wakeups.send()

    def _ready(self, process: FitProcess) -> FitProcess:
        """Replace a process that has died, or that keeps much memory from its last fit."""
        keep_below = min(GIB, self._store.settings.max_job_memory * 0.75)
        if self._stopping.is_set() or (process.alive and process.memory_bytes() < keep_below):
            return process
        process.kill()
        return FitProcess()
