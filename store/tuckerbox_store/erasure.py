"""The store's part in a `forget`: what its lineage holds, and the transaction that leaves none of the labels.

The job publishes first and ends later, once the files are gone. An attempt that finds it published only
does the second step.
"""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

from tuckerbox.progress import Progress
from tuckerbox_store import projects
from tuckerbox_store.catalog import reads
from tuckerbox_store.database import NOW
from tuckerbox_store.leases import held, requeue
from tuckerbox_store.publishing import Fitted, end
from tuckerbox_store.records import UNFINISHED, DatasetEntry, Erased, Job, JobOrder, ModelEntry
from tuckerbox_store.schema import (
    aliases,
    appends,
    checkpoints,
    datasets,
    jobs,
    models,
    patches,
    rejections,
    trials,
)
from tuckerbox_store.store import Store

MOST_OTHERS = 100

HasLabel: TypeAlias = Callable[[dict[str, Any]], bool]
"""Of an appended row."""


@dataclass(frozen=True)
class Lineage:
    id: str
    models: dict[str, ModelEntry]
    bases: dict[str, str | None]
    """Each file of those models, and the one that it is a patch on."""
    wanted: set[str]
    """The models that cannot just go: they are in use, or the last of their branch."""
    datasets: dict[str, DatasetEntry]

    def covers(self, later: "Lineage") -> bool:
        same_files = all(self.datasets.get(key) == entry for key, entry in later.datasets.items())
        return same_files and later.models.keys() <= self.models.keys() and later.wanted <= self.wanted

    def made_of(self, files: Collection[str]) -> list[str]:
        """The models that need any of these files."""
        needs: dict[str | None, bool] = {None: False} | dict.fromkeys(files, True)
        for model in self.models:
            path: list[str | None] = [model]
            while path[-1] not in needs:
                path.append(self.bases[path[-1] or ""])
            needs |= dict.fromkeys(path, needs[path[-1]])
        return [model for model in self.models if needs[model]]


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
        texts = (re.escape(str(label).strip()) for labels in (job.forget or {}).values() for label in labels)
        self._mentions = re.compile(rf"(?<!\w)({'|'.join(texts)})(?!\w)").search

    def survey(self) -> Lineage:
        with self._store.database.read() as connection:
            return self._survey(connection)

    def publish(self, planned: Lineage, model: Fitted, found: Findings, has_label: HasLabel) -> bool:
        store, job = self._store, self._job
        logged = self._filtered_log(planned, has_label)
        with store.database.write() as connection:
            if not planned.covers(lineage := self._survey(connection)):
                requeue(connection, held(job))
            if not store.publisher.may_publish(connection, job):
                return False
            others = self._others(connection, lineage, found)
            store.publisher.publish(connection, job, model)
            removed = lineage.made_of(found.files)
            replaced = self._replace_models(connection, lineage, removed, found.copies, model.id)
            for statement, _ in logged:
                connection.execute(statement)
            rewritten = {key: new for key, new in found.datasets.items() if key in lineage.datasets}
            erased = Erased(
                cells=found.cells,
                appended_rows=sum(rows for _, rows in logged),
                models_removed=removed,
                models_replaced=replaced,
                datasets_rewritten=[key for key, new in rewritten.items() if new],
                datasets_removed=[key for key, new in rewritten.items() if not new],
                jobs_restarted=self._restart_readers(connection, lineage, rewritten),
                other_models=others,
            )
            for key, new in rewritten.items():
                self._rewrite_dataset(connection, lineage.datasets[key], new)
            self._redact_rows(connection, lineage)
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

    def _survey(self, connection: sa.Connection) -> Lineage:
        store, job = self._store, self._job
        root = store.models.require(connection, job.parent or "").lineage
        own = models.c.lineage == root
        found = [
            *map(store.models.parse, connection.execute(models.select().where(own).order_by(models.c.seq)))
        ]
        linked = (
            patches.select().where(patches.c.key.in_(sa.select(models.c.id).where(own))).cte(recursive=True)
        )
        linked = linked.union(patches.select().join(linked, patches.c.key == linked.c.base))
        bases = {row.key: row.base for row in connection.execute(linked.select())}
        others = jobs.c.state.in_(UNFINISHED) & (jobs.c.id != job.id)
        in_use = sa.union(
            sa.select(aliases.c.model).where(
                aliases.c.name.is_distinct_from(job.alias if job.alias == job.source else None)
            ),
            *(sa.select(column).where(others) for column in (jobs.c["update"], jobs.c.refit)),
        )
        used = set(connection.scalars(in_use))
        tips = {
            entry.id for entry in found if not (entry.superseded or entry.interim or entry.id == job.parent)
        }
        absorbed = job.datasets([key for entry in found for key in entry.datasets])
        stored = (store.datasets.find(connection, key) for key in absorbed)
        return Lineage(
            root,
            {entry.id: entry for entry in found},
            dict.fromkeys([*(entry.id for entry in found), *bases.values()]) | bases,
            tips | {entry.id for entry in found if entry.id in used},
            {entry.id: entry for entry in stored if entry},
        )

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
            key: self._redacted(entry.summary[key])
            for key in ("read_as", "ignored_columns")
            if key in entry.summary
        }
        summary = (
            entry.summary | new.summary | told | {"notes": [f"{self._job.id} has erased some of its labels"]}
        )
        fields = {"file": new.key, "bytes": new.bytes, "summary": summary, "name": self._redacted(entry.name)}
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

    def _filtered_log(self, lineage: Lineage, has_label: HasLabel) -> list[tuple[sa.Executable, int]]:
        """Statements, each with the rows that it erases. No batch runs meanwhile, so they stay right."""
        names, found = sa.select(aliases.c.name).where(_serves(lineage)), list[tuple[sa.Executable, int]]()
        with self._store.database.read() as connection:
            for table, key in (appends, appends.c.upto), (rejections, rejections.c.seq):
                for row in connection.execute(table.select().where(table.c.alias.in_(names))):
                    rows = json.loads(row.cells)
                    if len(kept := [cell for cell in rows if not has_label(cell)]) == len(rows):
                        continue
                    this, gone = (
                        (table.c.alias == row.alias) & (key == row._mapping[key]),
                        len(rows) - len(kept),
                    )
                    left = {"cells": json.dumps(kept).encode()}
                    if table is rejections:
                        left["error"] = self._redacted(row.error)
                        counted = aliases.update().filter_by(name=row.alias).where(sa.exists().where(this))
                        found.append((counted.values(rejected=aliases.c.rejected - gone), 0))
                    found.append(
                        (
                            table.update().where(this).values(left) if kept else table.delete().where(this),
                            gone,
                        )
                    )
        return found

    def _redact_rows(self, connection: sa.Connection, lineage: Lineage) -> None:
        """Errors quote labels, and a spec may name those of its slices."""
        related = sa.or_(jobs.c.lineage == lineage.id, jobs.c.dataset.in_(lineage.datasets))
        for table, which, names in (
            (jobs, related, ("error", "spec")),
            (models, models.c.lineage == lineage.id, ("asked",)),
            (aliases, _serves(lineage), ("error",)),
        ):
            for seq, *fields in connection.execute(
                sa.select(table.c.seq, *table.c[names]).where(which)
            ).all():
                clean = [
                    self._redacted(field) if isinstance(field, str) else self._without_slices(field)
                    for field in fields
                ]
                if clean != fields:
                    connection.execute(
                        table.update().filter_by(seq=seq).values(dict(zip(names, clean, strict=True)))
                    )

    def _others(self, connection: sa.Connection, lineage: Lineage, found: Findings) -> list[str]:
        shares = (sa.cast(models.c.datasets, sa.Text).contains(f'"{key}"') for key in found.datasets)
        served = models.c.id.in_(sa.select(aliases.c.previous).where(_serves(lineage)))
        query = sa.select(models.c.id).where(
            models.c.lineage != lineage.id, projects.own(models), sa.or_(served, *shares)
        )
        return list(connection.scalars(query.order_by(models.c.seq.desc()).limit(MOST_OTHERS)))

    def _redacted(self, told: Any) -> Any:
        if isinstance(told, dict):
            return {key: self._redacted(value) for key, value in told.items()}
        if isinstance(told, list):
            return [*map(self._redacted, told)]
        return (
            "(erased: it named a forgotten label)" if isinstance(told, str) and self._mentions(told) else told
        )

    def _without_slices(self, spec: dict[str, Any] | None) -> dict[str, Any] | None:
        return spec and without_slices(spec, self._job.forget or {})


def without_slices(spec: dict[str, Any], labels: Mapping[str, Collection[object]]) -> dict[str, Any]:
    """The spec less what it says of these labels."""
    if not isinstance(likelihood := spec.get("likelihood"), dict):
        return spec
    gone = set(map(str, labels.get(likelihood["by"], ())))

    def cleaned(fields: dict[str, Any], name: str) -> dict[str, Any]:
        if not isinstance(by_label := fields.get(name), dict):
            return fields
        return fields | {name: {label: said for label, said in by_label.items() if label not in gone}}

    return cleaned(spec, "support") | {"likelihood": cleaned(likelihood, "families")}


def _serves(lineage: Lineage) -> sa.ColumnElement[bool]:
    return aliases.c.model.in_(sa.select(models.c.id).filter_by(lineage=lineage.id))
