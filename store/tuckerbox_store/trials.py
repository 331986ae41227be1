"""Child rows of a job, which any worker may run: the candidates of its search, and the restarts of its fit.

An outcome only saves the job work. One that never comes is worked out by the job itself, so a trial needs
no error, no retry policy and no sweeper: it is simply free again when its lease is over.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tuckerbox_store.database import NOW, Database
from tuckerbox_store.files import Files
from tuckerbox_store.records import UNFINISHED, Record, new_id
from tuckerbox_store.schema import jobs, trials

MAX_CLAIMS = 3

OUTSTANDING = sa.and_(~trials.c.settled, (trials.c.claims < MAX_CLAIMS) | (trials.c.due_at > NOW))


class Trial(Record):
    seq: int
    claims: int
    job: str
    spec: dict[str, Any]
    restart: int | None
    """Its number, or None for a candidate."""


def _wanted() -> sa.ColumnElement[bool]:
    return sa.exists().where(jobs.c.id == trials.c.job, jobs.c.state.in_(UNFINISHED))


def _held(trial: Trial) -> sa.Update:
    return trials.update().filter_by(seq=trial.seq, claims=trial.claims, settled=False).where(_wanted())


def _next_to_run() -> sa.Select[Any]:
    free = trials.select().where(OUTSTANDING, trials.c.due_at <= NOW, _wanted())
    return free.order_by(trials.c.seq).limit(1)


class Trials:
    def __init__(self, database: Database, files: Files, lease_seconds: float) -> None:
        self._database = database
        self._files = files
        self._lease_seconds = lease_seconds

    def any_ready(self) -> bool:
        with self._database.read() as connection:
            return connection.execute(_next_to_run()).first() is not None

    def claim(self) -> Trial | None:
        with self._database.write() as connection:
            row = connection.execute(_next_to_run()).first()
            if row is None:
                return None
            held = {"claims": row.claims + 1, "due_at": NOW + self._lease_seconds}
            connection.execute(trials.update().filter_by(seq=row.seq).values(held))
            return Trial.model_validate(row._asdict() | {"claims": row.claims + 1})

    def renew(self, trial: Trial) -> bool:
        """False once the job has ended or another worker has the trial."""
        return self._write(trial, due_at=NOW + self._lease_seconds)

    def release(self, trial: Trial, delay: float = 0) -> None:
        self._write(trial, due_at=NOW + delay)

    def settle(self, trial: Trial, outcome: dict[str, Any] | None) -> None:
        """The last trial of a job to settle makes the job ready again."""
        self._write(trial, settled=True, outcome=outcome)

    def settle_with(self, trial: Trial, source: Path) -> None:
        """The same for a restart, whose outcome is a file."""
        key = new_id("checkpoint")
        with self._files.storing(key, source), self._database.write() as connection:
            if connection.execute(_held(trial).values(settled=True, file=key)).rowcount:
                self._files.adopt(connection, key)

    def restarts(self, job: str, folder: Path) -> dict[int, Path | None]:
        """Fetch their files. None stands for each restart that gave nothing."""
        with self._database.read() as connection:
            query = sa.select(trials.c.restart, trials.c.file).filter_by(job=job)
            rows = connection.execute(query.where(trials.c.restart.is_not(None))).all()
        found: dict[int, Path | None] = {number: None for number, _ in rows}
        for number, key in rows:
            with suppress(FileNotFoundError):
                found[number] = key and self._files.blobs.fetch(key, folder)
        return found

    def outcomes(self, job: str) -> list[dict[str, Any] | None]:
        """In the order of the search, with None for each candidate that gave nothing."""
        with self._database.read() as connection:
            query = sa.select(trials.c.outcome).filter_by(job=job, restart=None).order_by(trials.c.seq)
            return list(connection.scalars(query))

    def remove_unwanted(self) -> None:
        with self._database.freeing() as connection:
            self.discard(connection, ~_wanted())

    def discard(self, connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
        for key in filter(
            None, connection.scalars(trials.delete().where(which).returning(trials.c.file)).all()
        ):
            self._files.disown(connection, key)

    def _write(self, trial: Trial, **values: Any) -> bool:
        with self._database.read() as connection:  # one statement needs no lock
            return bool(connection.execute(_held(trial).values(values)).rowcount)
