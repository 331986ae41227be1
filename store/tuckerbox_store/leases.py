"""The job table as workers use it: claim, renew, and end or give back. docs/jobs.md has the reasoning."""

from functools import cache
from typing import Any

import sqlalchemy as sa

from tuckerbox.progress import Progress
from tuckerbox_store.aliases import Aliases
from tuckerbox_store.appends import Appends
from tuckerbox_store.database import NOW
from tuckerbox_store.jobs import Jobs, ending, held
from tuckerbox_store.records import UNFINISHED, Job, Lane
from tuckerbox_store.schema import jobs, trials
from tuckerbox_store.settings import Settings
from tuckerbox_store.trials import OUTSTANDING

MAX_FAILURES = 3


@cache
def _next_to_run(lane: Lane | None) -> sa.Select[Any]:
    """The first job, of this lane or any, whose trials are over, or that is queued with none in its way."""
    trials_out = sa.exists().where(trials.c.job == jobs.c.id, OUTSTANDING)
    resumable = sa.and_(jobs.c.state == "running", jobs.c.due_at.is_(None), ~trials_out)
    startable = sa.and_(jobs.c.state == "queued", jobs.c.due_at <= NOW, ~_is_blocked())
    own = [jobs.c.lane == lane] if lane else []
    firsts = (
        sa.select(jobs.c.seq).where(kind, *own).order_by(jobs.c.turn, jobs.c.seq).limit(1)
        for kind in (resumable, startable)
    )
    first = sa.func.coalesce(*(query.correlate(None).scalar_subquery() for query in firsts))
    return jobs.select().where(jobs.c.seq == first)


def _is_blocked() -> sa.ColumnElement[bool]:
    """By an earlier job for an alias that it uses, or by a `forget` of its lineage, which runs alone.

    A batch passes the jobs that will see to its rows: a fit rewinds the log, and a `forget` filters it.
    It also passes the updates that wait for such a fit.
    """
    other = jobs.alias("other")
    earlier = sa.and_(other.c.state.in_(UNFINISHED), other.c.seq < jobs.c.seq)
    uses = other.c.alias.in_([jobs.c.alias, jobs.c["update"], jobs.c.refit])
    fit = jobs.alias("fit")
    behind_a_fit = sa.exists().where(
        fit.c.alias == other.c.alias,
        fit.c.state.in_(UNFINISHED),
        fit.c.seq <= other.c.seq,
        fit.c.rewind.is_not(None),
    )
    passes = jobs.c.batch & (behind_a_fit | other.c.forget.is_not(None))
    related = other.c.lineage == jobs.c.lineage
    return sa.or_(
        sa.exists().where(earlier, uses, ~passes),
        jobs.c.forget.is_not(None) & sa.exists().where(earlier, related),
        sa.exists().where(other.c.state == "running", other.c.forget.is_not(None), related),
    )


def requeue(connection: sa.Connection, which: sa.ColumnElement[bool], delay: float = 0) -> None:
    connection.execute(jobs.update().where(which).values(state="queued", due_at=NOW + delay))


class Leases:
    def __init__(self, table: Jobs, aliases: Aliases, appends: Appends, settings: Settings) -> None:
        self._database = table.database
        self._jobs = table
        self._appends = appends
        self._aliases = aliases
        self._settings = settings

    def any_ready(self, lane: Lane | None = None) -> bool:
        with self._database.read() as connection:
            return connection.execute(_next_to_run(lane)).first() is not None

    def next_due(self) -> float | None:
        """The seconds until the pause of a queued job is over, if one has a pause."""
        paused = sa.select(sa.func.min(jobs.c.due_at) - NOW).where(
            jobs.c.state == "queued", jobs.c.due_at > NOW
        )
        with self._database.read() as connection:
            seconds: float | None = connection.scalar(paused)
            return seconds

    def claim(self, lane: Lane | None = None) -> Job | None:
        with self._database.write() as connection:
            row = connection.execute(_next_to_run(lane)).first()
            if row is None:
                return None
            taken = {"claims": row.claims + 1, "due_at": NOW + self._settings.lease_seconds}
            if row.state == "queued":
                taken |= self._start(connection, row)
            connection.execute(jobs.update().filter_by(id=row.id).values(taken))
            return self._jobs.require(connection, row.id)

    def renew(self, job: Job, progress: Progress) -> bool:
        """False once the job is canceled or has been given to another worker."""
        renewed = {"due_at": NOW + self._settings.lease_seconds, "progress": progress.model_dump()}
        with self._database.read() as connection:  # one statement needs no lock
            return bool(connection.execute(jobs.update().where(held(job)).values(renewed)).rowcount)

    def split(
        self, job: Job, progress: Progress, specs: list[dict[str, Any]], restarts: bool = False
    ) -> None:
        """Let go of the job until these trials are over. No worker waits for them."""
        waiting = {"due_at": None, "progress": progress.model_dump()}
        with self._database.write() as connection:
            if connection.execute(jobs.update().where(held(job)).values(waiting)).rowcount:
                for number, spec in enumerate(specs):
                    row = {"job": job.id, "spec": spec, "restart": number if restarts else None}
                    connection.execute(trials.insert().values(created_at=NOW, **row))

    def fail(self, job: Job, error: str) -> None:
        """End the job, for a cause that another attempt would meet again."""
        with self._database.write() as connection:
            connection.execute(jobs.update().where(held(job)).values(error=error, **ending("failed")))

    def retry(self, job: Job, error: str) -> None:
        """Count a failed attempt, and queue the job again unless that was its last."""
        with self._database.write() as connection:
            self._count_failure(connection, held(job), error, self._settings.retry_seconds)

    def release(self, job: Job, delay: float = 0) -> None:
        """Give the job back through no fault of its own."""
        with self._database.write() as connection:
            requeue(connection, held(job), delay)

    def recover_expired(self) -> list[str]:
        """Take jobs back from workers that have gone silent."""
        expired = sa.and_(jobs.c.state == "running", jobs.c.due_at < NOW)
        with self._database.write() as connection:
            return self._count_failure(connection, expired, "its worker stopped responding", delay=0)

    def _start(self, connection: sa.Connection, row: sa.Row[Any]) -> dict[str, Any]:
        started = {
            "state": "running",
            "attempt": row.attempt + 1,
            "started_at": row.started_at or NOW,
            "progress": Progress(stage="starting").model_dump(),
        }
        # A refit keeps to the cells of its checkpoint, and a `forget` that has its model only tidies up.
        keeps_parent = row.model or (row.refit and row.parent and not row.forget)
        if keeps_parent or not (source := row.update or row.refit):
            return started
        parent = self._aliases.resolve(connection, source)
        started |= {"parent": parent.id, "lineage": parent.lineage}
        if row.batch:
            started["upto"] = self._appends.end_of_batch(connection, source, row.upto)
        if row.refit and row.refit == row.alias:
            started["rewind"] = self._aliases.require(connection, source).absorbed
        if row.forget:
            requeue(connection, (jobs.c.state == "running") & (jobs.c.lineage == parent.lineage))
        return started

    def _count_failure(
        self, connection: sa.Connection, which: sa.ColumnElement[bool], error: str, delay: float
    ) -> list[str]:
        counted = jobs.update().where(which).values(failures=jobs.c.failures + 1).returning(jobs.c.id)
        last = counted.where(jobs.c.failures >= MAX_FAILURES - 1)
        verdict = f"gave up after {MAX_FAILURES} attempts: {error}"
        failed = connection.scalars(last.values(error=verdict, **ending("failed"))).all()
        queued = connection.scalars(counted.values(error=error, state="queued", due_at=NOW + delay)).all()
        return [*failed, *queued]
