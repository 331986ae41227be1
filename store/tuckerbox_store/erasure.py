"""The store's part in a `forget`: the transaction that leaves none of the labels in its lineage.

The job publishes first and ends later, once the files are gone. An attempt that finds it published only
does the second step.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from tuckerbox.progress import Progress
from tuckerbox_store.catalog import reads
from tuckerbox_store.database import NOW
from tuckerbox_store.jobs import held
from tuckerbox_store.leases import requeue
from tuckerbox_store.lineage import Lineage, survey
from tuckerbox_store.publishing import Fitted, end
from tuckerbox_store.records import UNFINISHED, DatasetEntry, Erased, Job, JobOrder
from tuckerbox_store.redaction import HasLabel, Redactor, filtered_requests
from tuckerbox_store.schema import aliases, checkpoints, datasets, jobs, trials
from tuckerbox_store.store import Store


class Rewritten(NamedTuple):
    key: str
    bytes: int
    summary: dict[str, Any]
    """The fields that change."""


@dataclass(frozen=True)
class Findings:
    """What the fit process found in a lineage, and made of it. The new files have been stored."""

    cells: int
    files: list[str]
    """Those of models that hold a label."""
    copies: dict[str, Fitted]
    datasets: dict[str, Rewritten | None]
    """None where nothing is left."""


class Erasure:
    def __init__(self, store: Store, job: Job) -> None:
        self._store = store
        self._job = job
        self._redactor = Redactor(job.forget or {})

    def survey(self) -> Lineage:
        with self._store.database.read() as connection:
            return survey(connection, self._store, self._job)

    def publish(self, planned: Lineage, model: Fitted, found: Findings, has_label: HasLabel) -> bool:
        store, job = self._store, self._job
        with store.database.read() as connection:
            logged = filtered_requests(connection, planned, has_label)
        with store.database.write() as connection:
            if not planned.covers(lineage := survey(connection, self._store, self._job)):
                requeue(connection, held(job))
            if not store.publisher.may_publish(connection, job):
                return False
            changed = [*found.datasets, *(key for key, entry in lineage.datasets.items() if entry.file)]
            others = lineage.neighbours(connection, changed)
            store.publisher.publish(connection, job, model)
            removed = lineage.made_of(found.files)
            replaced = self._replace_models(connection, lineage, removed, found.copies, model.id)
            for request in logged:
                self._redactor.write_request(connection, request)
            rewritten = {key: new for key, new in found.datasets.items() if key in lineage.datasets}
            erased = Erased(
                cells=found.cells,
                appended_rows=sum(request.erased for request in logged),
                models_removed=removed,
                models_replaced=replaced,
                datasets_rewritten=[key for key, new in rewritten.items() if new],
                datasets_removed=[key for key, new in rewritten.items() if not new],
                jobs_restarted=self._restart_readers(connection, lineage, rewritten),
                other_models=others,
            )
            for key, new in rewritten.items():
                self._rewrite_dataset(connection, lineage.datasets[key], new)
            self._redactor.write_rows(connection, lineage)
            connection.execute(
                jobs.update().filter_by(id=job.id).values(forget=None, erased=erased.model_dump())
            )
            return True

    def finish(self, progress: Progress) -> bool:
        store = self._store
        store.trials.remove_unwanted()
        store.checkpoints.remove_unwanted()
        store.files.remove_overdue()
        store.database.scrub()
        with store.database.write() as connection:
            return end(connection, self._job, progress)

    def _replace_models(
        self,
        connection: sa.Connection,
        lineage: Lineage,
        removed: list[str],
        copies: Mapping[str, Fitted],
        own: str,
    ) -> dict[str, str]:
        """A wanted model without a copy is the job's parent, of which the job's own model is one."""
        store, replaced = self._store, dict[str, str]()
        for old in removed:
            if old in lineage.wanted:
                new = replaced[old] = copies[old].id if old in copies else own
                if old in copies:
                    store.publisher.add_model(
                        connection, copies[old], old, JobOrder(dataset=None), self._job.id
                    )
                connection.execute(aliases.update().filter_by(model=old).values(model=new, updated_at=NOW))
                for column in jobs.c["update"], jobs.c.refit:
                    waiting = jobs.update().where(
                        column == old, jobs.c.state.in_(UNFINISHED), jobs.c.id != self._job.id
                    )
                    connection.execute(waiting.values({column: new}))
            connection.execute(aliases.update().filter_by(previous=old).values(previous=None))
            store.models.discard(connection, old)
        return replaced

    def _rewrite_dataset(self, connection: sa.Connection, entry: DatasetEntry, new: Rewritten | None) -> None:
        if new is None:
            self._store.datasets.discard(connection, entry.id)
            return
        self._store.files.adopt(connection, new.key)
        self._store.files.disown(connection, entry.key)
        told = {
            key: self._redactor.text(entry.summary[key])
            for key in ("read_as", "ignored_columns")
            if key in entry.summary
        }
        summary = (
            entry.summary | new.summary | told | {"notes": [f"{self._job.id} has erased some of its labels"]}
        )
        fields = {
            "file": new.key,
            "bytes": new.bytes,
            "summary": summary,
            "name": self._redactor.text(entry.name),
        }
        connection.execute(datasets.update().filter_by(id=entry.id).values(fields))

    def _restart_readers(
        self, connection: sa.Connection, lineage: Lineage, rewritten: Collection[str]
    ) -> list[str]:
        """Their checkpoints, their trials and what they hold in memory come from the old files."""
        reading = sa.or_(jobs.c.lineage == lineage.id, *map(reads, rewritten))
        started = jobs.update().where(
            jobs.c.state.in_(UNFINISHED), jobs.c.attempt > 0, jobs.c.model.is_(None)
        )
        afresh = started.where(reading).values(state="queued", due_at=NOW, parent=None)
        found = connection.execute(afresh.returning(jobs.c.id, jobs.c.batch)).all()
        ids = [self._job.id, *(row.id for row in found)]
        self._store.checkpoints.discard(connection, checkpoints.c.job.in_(ids))
        self._store.trials.discard(connection, trials.c.job.in_(ids))
        return [row.id for row in found if not row.batch]
