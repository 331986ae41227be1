"""What datasets, jobs, models and aliases have in common: lookup, pages and idempotent creation."""

import re
from typing import Any, ClassVar, Generic, TypeVar

import sqlalchemy as sa

from tuckerbox.errors import InvalidInput
from tuckerbox_store import projects
from tuckerbox_store.database import NOW, Database
from tuckerbox_store.errors import NotFound
from tuckerbox_store.records import NAME_PATTERN, Idempotency, Page, Record

Row = TypeVar("Row", bound=Record)

is_name = re.compile(NAME_PATTERN).fullmatch


def is_stored_name(name: str) -> bool:
    return all(map(is_name, name.split("/", 1)))


class Listing(Generic[Row]):
    table: ClassVar[sa.Table]
    noun: ClassVar[str]
    key: ClassVar[str] = "id"
    record: type[Row]
    shown: ClassVar[sa.ColumnElement[bool]] = sa.true()
    """The rows that lists have."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def get(self, name: str) -> Row:
        with self.database.read() as connection:
            return self.require(connection, name)

    def page(self, limit: int, cursor: str | None = None, **equal: str | None) -> Page[Row]:
        """Newest first. Rows added or deleted between pages never make another row repeat or go missing."""
        seq = self.table.c.seq
        query = self.table.select().where(*(self._has(name, value) for name, value in equal.items() if value))
        query = query.where(self.shown, self._own())
        if cursor:
            query = query.where(seq < int(cursor))
        with self.database.read() as connection:
            rows = connection.execute(query.order_by(seq.desc()).limit(limit + 1)).all()
        following = str(rows[limit - 1].seq) if len(rows) > limit else None
        return Page(items=[self.parse(row) for row in rows[:limit]], next=following)

    def created_by(self, request: Idempotency | None) -> Row | None:
        """What an earlier request with this key created."""
        if request is None:
            return None
        with self.database.read() as connection:
            return self._created_by(connection, request)

    def require(self, connection: sa.Connection, name: str) -> Row:
        row = self.find(connection, name)
        if row is None:
            raise NotFound(
                f"there is no {self.noun} {projects.shown_name(name)!r}; GET /v1/{self.table.name} lists them"
            )
        return row

    def find(self, connection: sa.Connection, name: str) -> Row | None:
        query = self.table.select().where(self.table.c[self.key] == name, self._own())
        row = connection.execute(query).first() if is_stored_name(name) else None
        return self.parse(row) if row else None

    def parse(self, row: sa.Row[Any]) -> Row:
        return self.record.model_validate(row._asdict())

    def insert(self, connection: sa.Connection, request: Idempotency | None = None, **values: Any) -> Row:
        if request:
            values |= {"idempotency_key": projects.stored_key(request.key), "request_digest": request.digest}
        if "project" in self.table.c:
            values.setdefault("project", projects.current.get() or projects.DEFAULT)
        statement = self.table.insert().values(created_at=NOW, **values).returning(self.table)
        return self.parse(connection.execute(statement).one())

    def remove(self, connection: sa.Connection, name: str) -> None:
        connection.execute(self.table.delete().where(self.table.c[self.key] == name))

    def _own(self) -> sa.ColumnElement[bool]:
        return projects.own(self.table)

    def _has(self, field: str, value: str) -> sa.ColumnElement[bool]:
        return self.table.c[field] == value

    def _created_by(self, connection: sa.Connection, request: Idempotency | None) -> Row | None:
        if request is None:
            return None
        row = connection.execute(
            self.table.select().filter_by(idempotency_key=projects.stored_key(request.key))
        ).first()
        if row and row.request_digest != request.digest:
            raise InvalidInput(
                f"Idempotency-Key: this key created {row.id} from a different request; use a new key"
            )
        return self.parse(row) if row else None
