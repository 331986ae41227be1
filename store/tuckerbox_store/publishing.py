"""The transaction in which a job's result appears, its alias moves and the job ends: all, or nothing."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from tuckerbox.progress import Progress
from tuckerbox_store.aliases import Aliases
from tuckerbox_store.appends import Appends
from tuckerbox_store.catalog import Datasets
from tuckerbox_store.database import NOW
from tuckerbox_store.jobs import ending, held
from tuckerbox_store.leases import requeue
from tuckerbox_store.models import Models
from tuckerbox_store.records import Job, JobOrder
from tuckerbox_store.schema import jobs, models, patches


class Fitted(NamedTuple):
    """A model whose file has been stored, under its id."""

    id: str
    bytes: int
    """Of the whole model."""
    outline: dict[str, Any]
    patch_bytes: int | None = None
    """If the file is a patch on its parent's."""


class Publisher:
    def __init__(self, datasets: Datasets, catalog: Models, aliases: Aliases, appends: Appends) -> None:
        self._database = catalog.database
        self._datasets = datasets
        self._models = catalog
        self._aliases = aliases
        self._appends = appends

    def succeed(self, job: Job, progress: Progress, model: Fitted) -> bool:
        with self._database.write() as connection:
            if not self.may_publish(connection, job):
                return False
            self.publish(connection, job, model)
            end(connection, job, progress)
            return True

    def add_dataset(self, job: Job, progress: Progress, key: str, size: int, summary: dict[str, Any]) -> bool:
        """For a job with `source`, whose file has been stored under `key`."""
        name = (job.options or {}).get("name") or (job.source or "")[-200:]
        with self._database.write() as connection:
            if not end(connection, job, progress):
                return False
            self._datasets.files.adopt(connection, key)
            row = {"id": key, "project": job.project, "name": name, "bytes": size, "summary": summary}
            self._datasets.insert(connection, None, **row)
            connection.execute(jobs.update().filter_by(id=job.id).values(dataset=key))
            return True

    def end_batch(self, job: Job, model: Fitted | None, rejected: Mapping[int, str]) -> bool:
        """It has no model if every row was rejected."""
        with self._database.write() as connection:
            if not self.may_publish(connection, job):
                return False
            if model:
                self.publish(connection, job, model)
            self._appends.end_batch(connection, job, rejected)
            return True

    def may_publish(self, connection: sa.Connection, job: Job) -> bool:
        """If someone moved the alias during its update, the job starts again rather than undo their move."""
        alias = self._aliases.find(connection, job.alias) if job.alias and job.alias == job.update else None
        if alias is not None and alias.model != job.parent:
            requeue(connection, held(job))
        return connection.scalar(sa.select(jobs.c.id).where(held(job))) is not None

    def publish(self, connection: sa.Connection, job: Job, model: Fitted) -> None:
        self.add_model(connection, model, job.parent, job, None if job.batch else job.id)
        noted = jobs.update().filter_by(id=job.id).values(model=model.id)
        row = connection.execute(noted.returning(jobs.c.alias_conflict, jobs.c.rewind)).one()
        if job.alias and not row.alias_conflict:
            keeps_rows = job.origin == job.alias and job.since is None
            if row.rewind is not None:
                self._appends.rewind(connection, job.alias, row.rewind)
            self._aliases.move(connection, job.alias, model.id, keeps_rows=keeps_rows, batch=job.batch)
            alias = self._aliases.require(connection, job.alias)
            read = {"log": alias.seq, "upto": job.upto if job.batch else alias.absorbed}
            connection.execute(models.update().filter_by(id=model.id).values(read))

    def add_model(
        self,
        connection: sa.Connection,
        model: Fitted,
        parent_id: str | None,
        order: JobOrder,
        job: str | None,
    ) -> None:
        """An interim model is one without a `job`."""
        row: dict[str, Any] = {"datasets": order.datasets(), "asked": order.spec or {}}
        if parent_id:
            parent = self._models.require(connection, parent_id)
            row = {"datasets": order.datasets(parent.datasets), "lineage": parent.lineage}
            row |= {"log": parent.log, "upto": parent.upto}
            row["asked"] = parent.asked if order.spec is None else order.spec
            connection.execute(models.update().filter_by(id=parent_id).values(superseded_at=NOW))
        if model.patch_bytes is not None:
            connection.execute(patches.insert().values(key=model.id, base=parent_id, bytes=model.patch_bytes))
        self._models.files.adopt(connection, model.id)
        made = {
            "id": model.id,
            "bytes": model.bytes,
            "outline": model.outline,
            "parent": parent_id,
            "job": job,
        }
        self._models.insert(connection, None, interim=job is None, **made, **row)


def end(connection: sa.Connection, job: Job, progress: Progress) -> bool:
    done = ending("succeeded") | {"error": None, "progress": progress.model_dump()}
    return bool(connection.execute(jobs.update().where(held(job)).values(done)).rowcount)
