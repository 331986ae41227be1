"""An attempt at a job, at a batch of appended rows, or at one of a job's trials."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog

from tuckerbox.progress import Progress
from tuckerbox_store.errors import Lapsed, Unavailable
from tuckerbox_store.jobs import refuse_absorbed
from tuckerbox_store.projects import acting_for
from tuckerbox_store.publishing import Fitted
from tuckerbox_store.records import Job, new_id
from tuckerbox_store.store import Store
from tuckerbox_store.trials import Trial
from tuckerbox_worker.attempt import Attempt
from tuckerbox_worker.fit_process import FitProcess
from tuckerbox_worker.messages import ClusterOrder, Fault, Order, Parent, Result, Written

log = structlog.get_logger()

LEAST_FURTHER_CELLS = 4_000_000  # for a large job's folds and second fits, which have fewer than the job


def _plain_order(store: Store, job: Job, folder: Path, held: Collection[str]) -> Order:
    files = {dataset: store.datasets.fetch(dataset, folder) for dataset in job.datasets()}
    order = Order(
        folder=folder,
        dataset=files[job.dataset] if job.dataset else None,
        features={mode: files[dataset] for mode, dataset in (job.features or {}).items()},
        spec=job.spec,
        threads=store.settings.fit_threads,
        datasets=job.datasets(),
        model=new_id("model"),
        refit=bool(job.refit),
        since=job.since,
    )
    if job.parent:
        refuse_absorbed(parent := store.models.get(job.parent), job.dataset)
        ancestor, links = store.models.fetch(parent.id, folder, held)
        order.parent, order.datasets = Parent(held=ancestor, files=links), job.datasets(parent.datasets)
        order.spec = parent.asked if job.spec is None else job.spec
        order.patch_bytes = store.models.room_for_patch(parent)
    return order


def _cluster_order(store: Store, job: Job) -> ClusterOrder | None:
    settings, files = store.settings, store.shard_files
    if not settings.cluster_url:
        return None
    given = store.datasets.get(job.dataset).summary["observed"] if job.dataset else 0
    held = store.models.get(job.parent).outline.get("observed", 0) if job.parent else 0
    if given + held < settings.cluster_cells:
        return None
    return ClusterOrder(
        url=settings.cluster_url,
        least_cells=min(settings.cluster_cells, LEAST_FURTHER_CELLS),
        wait_seconds=settings.cluster_wait_seconds,
        files=files.url,
        folder=files.folder_of(job),
    )


class JobAttempt(Attempt):
    _cluster: ClusterOrder | None = None

    def __init__(self, store: Store, stopping: threading.Event, job: Job) -> None:
        super().__init__(store, stopping, job.progress)
        self.job = job

    def run(self, process: FitProcess) -> None:
        with acting_for(self.job.project):
            super().run(process)

    def carry_out(self, process: FitProcess) -> None:
        try:
            super().carry_out(process)
        finally:
            if self._cluster:
                with suppress(Unavailable):  # a sweeper gets them later
                    self.store.shard_files.remove(self._cluster.folder)

    def order(self, folder: Path, held: Collection[str]) -> Order:
        store, job = self.store, self.job
        order = _plain_order(store, job, folder, held)
        order.cluster = self._cluster = _cluster_order(store, job)
        if job.update:
            return order
        outcomes = store.trials.outcomes(job.id)
        order.outcomes = [outcome for outcome in outcomes if outcome]
        restarts = store.trials.restarts(job.id, folder)
        order.restarts = {number: path for number, path in restarts.items() if path}
        order.checkpoint_seconds = store.settings.checkpoint_seconds
        store.checkpoints.restore(job, order.checkpoint)
        others_can_help = store.roster.count() > 1 or store.settings.concurrent_fits > 1
        if others_can_help and None not in outcomes and not restarts and not order.checkpoint.exists():
            order.share_from_cells = store.settings.fan_out_cells
        return order

    def renew(self) -> bool:
        return self.store.leases.renew(self.job, self.progress)

    def tend(self, order: Order) -> None:
        if order.saved.exists():
            try:
                self.store.checkpoints.keep(self.job, order.saved.replace(order.folder / "storing"))
                log.info("checkpoint kept", sweep=self.progress.sweep)
            except (Lapsed, OSError, Unavailable) as error:
                log.warning("checkpoint not kept", cause=str(error))

    def deliver(self, order: Order, result: Result) -> None:
        if result.written is None:
            self.store.leases.split(self.job, self.progress, result.to_try, result.are_restarts)
            log.info("work shared out", trials=len(result.to_try), restarts=result.are_restarts)
            return
        with self.storing(order.model, order.output, result.written) as model:
            if self.insist(lambda: self.store.publisher.succeed(self.job, self.done, model)):
                log.info("job succeeded", model=model.id)
            else:
                log.info("result not published: the job or its alias has moved on")

    def release(self, delay: float) -> None:
        self.store.leases.release(self.job, delay)

    def record(self, fault: Fault) -> None:
        record = self.store.leases.retry if fault.retry else self.store.leases.fail
        record(self.job, fault.cause)

    @property
    def done(self) -> Progress:
        return self.progress.model_copy(update={"fraction": 1.0, "stage": "done"})

    @contextmanager
    def storing(self, model: str, file: Path, written: Written) -> Iterator[Fitted]:
        fitted = Fitted(
            model, written.bytes, written.outline, file.stat().st_size if written.is_patch else None
        )
        with self.store.files.storing(model, file):
            yield fitted


class BatchAttempt(JobAttempt):
    def order(self, folder: Path, held: Collection[str]) -> Order:
        order = super().order(folder, held)
        order.appended = folder / "appended"
        with order.appended.open("wb") as file:
            file.writelines(
                b"%d %b\n" % (place, cells) for place, cells in self.store.appends.of_batch(self.job)
            )
        return order

    def deliver(self, order: Order, result: Result) -> None:
        publisher = self.store.publisher
        if result.written is None:
            publisher.end_batch(self.job, None, result.rejected)
            return
        with self.storing(order.model, order.output, result.written) as model:
            self.insist(lambda: publisher.end_batch(self.job, model, result.rejected))

    def record(self, fault: Fault) -> None:
        if fault.too_large and (places := [place for place, _ in self.store.appends.of_batch(self.job)]):
            self.store.appends.halve(self.job, places, fault.cause)
        else:
            super().record(fault)


class TrialAttempt(Attempt):
    def __init__(self, store: Store, stopping: threading.Event, trial: Trial) -> None:
        super().__init__(store, stopping, Progress())
        self._trial = trial

    def order(self, folder: Path, held: Collection[str]) -> Order:
        order = _plain_order(self.store, self.store.jobs.get(self._trial.job), folder, held)
        if self._trial.restart is None:
            order.candidate = self._trial.spec
        else:
            order.spec, order.restart = self._trial.spec, self._trial.restart
        return order

    def renew(self) -> bool:
        return self.store.trials.renew(self._trial)

    def tend(self, order: Order) -> None:
        """A trial is a small part of its job, and keeps no checkpoint."""

    def deliver(self, order: Order, result: Result) -> None:
        if order.restart is None:
            self.store.trials.settle(self._trial, result.outcome)
        else:
            self.store.trials.settle_with(self._trial, order.output)

    def release(self, delay: float) -> None:
        self.store.trials.release(self._trial, delay)

    def record(self, fault: Fault) -> None:
        """If the fault is the spec's, the job meets it too and reports it."""
        if fault.retry:
            self.release(0)
        else:
            self.store.trials.settle(self._trial, None)
