"""The chores that put right whatever a crash or an outage left. Every worker does them; none leads."""

import threading
import time

import structlog

from tuckerbox_store.errors import DiskFull, Unavailable
from tuckerbox_store.records import new_id
from tuckerbox_store.store import Store
from tuckerbox_worker.runner import Runner
from tuckerbox_worker.work import work_is_ready

log = structlog.get_logger()

DAY = 86_400


class Sweeper:
    def __init__(self, store: Store, runner: Runner) -> None:
        self._store = store
        self._runner = runner
        self._worker = new_id("worker")
        self._lenient_until = self._shards_due = 0.0

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            self.sweep()
            stopping.wait(self._store.settings.sweep_seconds)

    def sweep(self) -> None:
        store = self._store
        tidying = (
            self._expire,
            store.appends.tend,
            self._runner.let_go,
            store.trials.remove_unwanted,
            store.checkpoints.remove_unwanted,
            self._remove_shards,
            store.files.remove_overdue,
            store.scratch.remove_abandoned,
            store.wakeups.prune,
        )
        for chore in (self._sign, self._recover, self._wake, *tidying):
            try:
                chore()
            except DiskFull:
                continue  # tidying is what makes room
            except Unavailable:
                return  # logged where it was raised; the next sweep tries again
            except Exception:
                log.exception("a chore failed", chore=chore.__name__)

    def sign_off(self) -> None:
        self._store.roster.sign(self._worker, 0)

    def _sign(self) -> None:
        settings = self._store.settings
        try:
            self._store.roster.sign(self._worker, settings.sweep_seconds + settings.lease_seconds)
        except Unavailable:
            # No one can renew a lease in an outage, so their holders get time to when it is over.
            self._lenient_until = time.monotonic() + settings.sweep_seconds + settings.lease_seconds
            raise
        (settings.data_dir / "worker-alive").touch()  # for a container's health check

    def _recover(self) -> None:
        if time.monotonic() > self._lenient_until:
            for job in self._store.leases.recover_expired():
                log.warning("lease expired", job=job)

    def _wake(self) -> None:
        if self._runner.has_room and work_is_ready(self._store):
            self._store.wakeups.send()

    def _remove_shards(self) -> None:
        """Seldom, since it lists the storage."""
        if self._store.settings.cluster_url and time.monotonic() >= self._shards_due:
            self._shards_due = time.monotonic() + self._store.settings.lease_seconds
            self._store.shard_files.remove_unwanted(self._store.jobs)

    def _expire(self) -> None:
        store, settings = self._store, self._store.settings
        store.models.prune(settings.interim_seconds)
        for expire, days in [
            (store.jobs.expire, settings.job_retention_days),
            (store.datasets.expire, settings.dataset_retention_days),
            (store.models.expire, settings.model_retention_days),
        ]:
            if days:
                expire(days * DAY)
