"""What a worker claims: a job, or one of a job's trials."""

import threading
from typing import Any

from tuckerbox_store.records import Job, Lane
from tuckerbox_store.store import Store
from tuckerbox_worker.attempt import Attempt
from tuckerbox_worker.forget_attempt import ForgetAttempt
from tuckerbox_worker.job_attempts import BatchAttempt, JobAttempt, TrialAttempt
from tuckerbox_worker.source_attempt import SourceAttempt


def claim_work(
    store: Store, stopping: threading.Event, lane: Lane | None = None
) -> tuple[Attempt, dict[str, Any]] | None:
    """The next work, and its fields for the log. Trials go first: their jobs have already started."""
    if not lane and (trial := store.trials.claim()):
        return TrialAttempt(store, stopping, trial), {"job": trial.job, "trial": trial.seq}
    if job := store.leases.claim(lane):
        return _kind_of(job)(store, stopping, job), {"job": job.id, "attempt": job.attempt}
    return None


def _kind_of(job: Job) -> type[JobAttempt]:
    if job.source:
        return SourceAttempt
    return BatchAttempt if job.batch else ForgetAttempt if job.forget or job.erased else JobAttempt


def work_is_ready(store: Store) -> bool:
    return store.leases.any_ready() or store.trials.any_ready()
