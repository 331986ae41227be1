"""Names that point at models and can be moved."""

import sqlite3
from collections.abc import Collection
from functools import cached_property

import sqlalchemy as sa

from tuckerbox.errors import InvalidInput
from tuckerbox_store import projects
from tuckerbox_store.database import NOW, Database
from tuckerbox_store.errors import Conflict, NotFound, PreconditionFailed
from tuckerbox_store.listing import Listing, is_name, is_stored_name
from tuckerbox_store.models import Models
from tuckerbox_store.projects import is_model_id, shown_name, stored_name
from tuckerbox_store.records import UNFINISHED, Alias, ModelEntry
from tuckerbox_store.schema import aliases, appends, jobs, models, rejections

_KEPT: dict[str, object] = {"interim": False, "superseded_at": None}
_OWN = "project = COALESCE(:project, project)"
_MODEL_ID = (
    f"SELECT model FROM aliases WHERE name = :name AND {_OWN} "
    f"UNION ALL SELECT id FROM models WHERE id = :id AND {_OWN} LIMIT 1"
)


def will_move(name: str | sa.Column[str]) -> sa.ColumnElement[bool]:
    """True of the callers' jobs that are yet to point this alias at their model."""
    unfinished = jobs.c.state.in_(UNFINISHED)
    return sa.and_(jobs.c.alias == name, unfinished, jobs.c.alias_conflict.is_(None), ~jobs.c.batch)


def check_alias_name(name: str) -> None:
    if not is_name(name):
        raise InvalidInput("alias: use up to 128 letters, digits, '.', '_' or '-', from a letter or digit on")
    if is_model_id(name):
        raise InvalidInput(f"alias: {name!r} has the form of a model id; choose another name")


class Aliases(Listing[Alias]):
    table, noun, record, key = aliases, "alias", Alias, "name"

    def __init__(self, database: Database, models: Models) -> None:
        super().__init__(database)
        self._models = models

    def find(self, connection: sa.Connection, name: str) -> Alias | None:
        return super().find(connection, stored_name(name))

    def put(self, name: str, model: str, expected: Collection[str] | None = None) -> Alias:
        """Point `name` at a model, if it now points at one of `expected` ("*" is any)."""
        check_alias_name(name)
        name = stored_name(name)
        with self.database.freeing() as connection:
            target = self.resolve(connection, model).id
            current = self.find(connection, name)
            if expected is not None and not (current and {"*", current.model} & set(expected)):
                found = f"points at {current.model}" if current else "does not exist"
                raise PreconditionFailed(
                    f"If-Match: the alias {shown_name(name)!r} {found}; read it and try again"
                )
            if current is None or current.model != target:
                _overrule_jobs(connection, name, f"pointed at {target}")
            self.move(connection, name, target)
            return self.require(connection, name)

    def move(
        self,
        connection: sa.Connection,
        name: str,
        model: str,
        *,
        keeps_rows: bool = False,
        batch: bool = False,
    ) -> None:
        """Unless the new model `keeps_rows`, the one that is left may hold the only copy of appended rows."""
        current = self.find(connection, name)
        if current is None:
            self.insert(connection, name=name, model=model, updated_at=NOW)
        elif current.model != model:
            target = self._models.require(connection, model)
            moved: dict[str, object] = {
                "model": model,
                "previous": (batch and current.previous) or current.model,
                "updated_at": NOW,
            }
            if target.log == current.seq:  # after a rewind it may be ahead, and must not get those rows twice
                moved["absorbed"] = max(current.absorbed, target.upto or 0)
            connection.execute(aliases.update().filter_by(name=name).values(moved))
            left = {"superseded_at": NOW} if keeps_rows else _KEPT
            connection.execute(models.update().filter_by(id=current.model, interim=True).values(left))

    def delete(self, name: str) -> None:
        name = stored_name(name)
        reading = (jobs.c["update"] == name) | (jobs.c.refit == name)
        waiting = sa.select(jobs.c.id).where(reading, jobs.c.state.in_(UNFINISHED))
        with self.database.freeing() as connection:
            if pending := (alias := self.require(connection, name)).pending:
                raise Conflict(
                    f"the alias {shown_name(name)!r} has {pending:,} pending rows; "
                    "wait until they are absorbed"
                )
            if job := connection.scalar(waiting.limit(1)):
                raise Conflict(
                    f"{job} is to update the alias {shown_name(name)!r}; wait for it to end, or cancel it"
                )
            _overrule_jobs(connection, name, "deleted")
            for table in appends, rejections:
                connection.execute(table.delete().filter_by(alias=name))
            connection.execute(models.update().filter_by(id=alias.model, interim=True).values(_KEPT))
            self.remove(connection, name)

    def of_models(self, models: Collection[str]) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {model: [] for model in models}
        query = aliases.select().where(aliases.c.model.in_(models)).order_by(aliases.c.name)
        with self.database.read() as connection:
            for row in connection.execute(query):
                names[row.model].append(shown_name(row.name))
        return names

    def entry(self, name: str) -> ModelEntry:
        with self.database.read() as connection:
            return self.resolve(connection, name)

    def resolve(self, connection: sa.Connection, name: str) -> ModelEntry:
        """The model that an alias or an id names."""
        return self._models.require(connection, _model_id(connection, name))

    def model_id(self, name: str) -> str:
        with self.database.read() as connection:
            return _model_id(connection, name)

    def model_id_at_once(self, name: str) -> str | None:
        """`model_id` in microseconds, for one thread's use. None unless the database is a file and has it."""
        rows = self._reader.execute(_MODEL_ID, _asking_for(name)).fetchall() if self._reader else None
        return rows[0][0] if rows else None

    @cached_property
    def _reader(self) -> sqlite3.Connection | None:
        file = self.database.file
        return sqlite3.connect(file, isolation_level=None, check_same_thread=False) if file else None


def _overrule_jobs(connection: sa.Connection, name: str, change: str) -> None:
    """A caller's change outranks the jobs that came before it. Updates of the alias build on it instead."""
    conflict = (
        f"the alias {shown_name(name)!r} was {change} after this job was accepted, "
        f"so the job leaves it alone; to serve the job's model, PUT /v1/aliases/{shown_name(name)}"
    )
    overruled = jobs.update().where(will_move(name), jobs.c["update"].is_distinct_from(name))
    connection.execute(overruled.values(alias_conflict=conflict))


def _asking_for(name: str) -> dict[str, str | None]:
    return {"name": stored_name(name), "id": name, "project": projects.current.get()}


def _model_id(connection: sa.Connection, name: str) -> str:
    if is_stored_name(name):
        if model := connection.scalar(sa.text(_MODEL_ID), _asking_for(name)):
            return str(model)
        if job := connection.scalar(
            sa.select(jobs.c.id).where(will_move(stored_name(name)), projects.own(jobs)).limit(1)
        ):
            raise NotFound(
                f"the model {shown_name(name)!r} is still being fitted; wait with GET /v1/jobs/{job}?wait=60"
            )
    raise NotFound(f"there is no model or alias {shown_name(name)!r}; GET /v1/models lists them")
