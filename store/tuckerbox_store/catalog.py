"""What datasets and models have in common: each is a row and a file, and is deleted only if not in use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import sqlalchemy as sa

from tuckerbox.errors import DamagedArchive
from tuckerbox_store import schema
from tuckerbox_store.database import NOW, Database
from tuckerbox_store.errors import Conflict, Unavailable
from tuckerbox_store.files import Files
from tuckerbox_store.listing import Listing, Row
from tuckerbox_store.projects import shown_name
from tuckerbox_store.records import UNFINISHED, DatasetEntry, Idempotency, new_id
from tuckerbox_store.schema import jobs

Loaded = TypeVar("Loaded")


class Catalog(Listing[Row], ABC):
    if_damaged: ClassVar[str]
    """The remedy."""

    def __init__(self, database: Database, files: Files) -> None:
        super().__init__(database)
        self.files = files

    def add(self, source: Path, request: Idempotency | None = None, key: str = "", **values: Any) -> Row:
        if key:
            return self._add_once(key, source, values)
        key, size = new_id(self.noun), source.stat().st_size
        with self.files.storing(key, source), self.database.write() as connection:
            if earlier := self._created_by(connection, request):
                return earlier
            self.files.adopt(connection, key)
            return self.insert(connection, request, id=key, bytes=size, **values)

    @contextmanager
    def reading(self, key: str) -> Iterator[None]:
        try:
            yield
        except (DamagedArchive, FileNotFoundError) as error:
            self.get(key)  # it may just have been deleted
            raise DamagedArchive(f"{key} is damaged ({error}); {self.if_damaged}") from error

    def delete(self, key: str) -> None:
        with self.database.freeing() as connection:
            self.require(connection, key)
            for users, remedy in self._users(key):
                if user := connection.scalar(users.limit(1)):
                    raise Conflict(f"{self.noun} {key} is in use by {remedy.format(shown_name(user))}")
            self.discard(connection, key)
        with suppress(Unavailable):  # a sweeper gets them later
            self.files.remove_overdue()

    def expire(self, seconds: float, *which: sa.ColumnElement[bool]) -> None:
        """Delete what is older than this and not in use."""
        unused = (~users.exists() for users, _ in self._users(self.table.c.id))
        old = sa.select(self.table.c.id).where(self.table.c.created_at < NOW - seconds, *unused, *which)
        with self.database.freeing() as connection:
            for key in connection.scalars(old.limit(100)).all():
                self.discard(connection, key)

    def _add_once(self, key: str, source: Path, values: dict[str, Any]) -> Row:
        """For a small file whose id is fixed. Under the lock, no other process stores or removes the same."""
        size = source.stat().st_size
        with self.database.write() as connection:
            if earlier := self.find(connection, key):
                return earlier
            self.files.put_now(connection, key, source)
            return self.insert(connection, id=key, bytes=size, **values)

    @abstractmethod
    def discard(self, connection: sa.Connection, key: str) -> None:
        """Remove its row and give up its files, whoever uses it."""

    @abstractmethod
    def _users(self, key: str | sa.Column[str]) -> list[tuple[sa.Select[Any], str]]:
        """Queries for whatever needs this file, each with the words that tell a caller how to free it."""


def reads(dataset: str | sa.Column[str]) -> sa.ColumnElement[bool]:
    """True of the jobs that name it. The two databases share no way into JSON other than its text."""
    quoted = sa.literal('"').concat(dataset).concat('"')
    return (jobs.c.dataset == dataset) | sa.cast(jobs.c.features, sa.Text).contains(quoted)


def unfinished_jobs(which: sa.ColumnElement[bool]) -> tuple[sa.Select[Any], str]:
    query = sa.select(jobs.c.id).where(jobs.c.state.in_(UNFINISHED), which)
    return query, "{}; wait for the job to end, or cancel it"


class Datasets(Catalog[DatasetEntry]):
    table, noun, record = schema.datasets, "dataset", DatasetEntry
    if_damaged = "upload it again"

    def fetch(self, key: str, folder: Path) -> Path:
        return self.files.fetch(self.get(key).key, folder)

    def load(self, key: str, reader: Callable[[Path], Loaded], folder: Path) -> Loaded:
        """Read the file, by way of `folder` if it must be downloaded. A mapping outlives the download."""
        with self.reading(key):
            return reader(self.fetch(key, folder))

    def discard(self, connection: sa.Connection, key: str) -> None:
        self.files.disown(connection, self.require(connection, key).key)
        self.remove(connection, key)

    def _users(self, key: str | sa.Column[str]) -> list[tuple[sa.Select[Any], str]]:
        return [unfinished_jobs(reads(key))]
