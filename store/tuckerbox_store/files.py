"""Keeps files and rows in step, whenever a process dies.

A file that no row owns is listed in `loose_files`: from before it is written until its row commits, and
from its row's deletion until it is gone. Only listed files are ever removed, so pointing an empty
database at a full bucket destroys nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from tuckerbox.errors import DamagedArchive
from tuckerbox_store.blobs import Blobs
from tuckerbox_store.database import NOW, Database
from tuckerbox_store.errors import Lapsed, Unavailable
from tuckerbox_store.schema import loose_files


class Files:
    def __init__(self, database: Database, blobs: Blobs, orphan_seconds: float) -> None:
        self._database = database
        self.blobs = blobs
        self._orphan_seconds = orphan_seconds

    @contextmanager
    def storing(self, key: str, source: Path) -> Iterator[None]:
        """Store a file, and remove it again unless the block commits a transaction that adopts it."""
        with self._database.write() as connection:
            connection.execute(loose_files.insert().values(key=key, due_at=NOW + self._orphan_seconds))
        try:
            self.blobs.put(key, source)
            yield
        finally:
            self.remove_if_loose(key)

    def put_now(self, connection: sa.Connection, key: str, source: Path) -> None:
        """Store a file within the transaction that adds its row."""
        connection.execute(loose_files.delete().filter_by(key=key))
        self.blobs.put(key, source)

    def adopt(self, connection: sa.Connection, key: str) -> None:
        in_time = loose_files.delete().where(loose_files.c.key == key, loose_files.c.due_at > NOW)
        if not connection.execute(in_time).rowcount:
            self.blobs.delete(key)  # it may have been written after its listing was swept
            raise Lapsed("storing the file took longer than TUCKERBOX_ORPHAN_SECONDS; try again")

    def disown(self, connection: sa.Connection, key: str) -> None:
        connection.execute(loose_files.insert().values(key=key, due_at=NOW))

    def fetch(self, key: str, folder: Path) -> Path:
        try:
            return self.blobs.fetch(key, folder)
        except FileNotFoundError as error:
            raise DamagedArchive(f"the file of {key} is missing from the storage") from error

    def remove_if_loose(self, key: str) -> None:
        with suppress(Unavailable):  # `remove_overdue` gets it later
            self._remove(loose_files.c.key == key)

    def remove_overdue(self) -> None:
        while self._remove(loose_files.c.due_at <= NOW):
            pass

    def _remove(self, which: sa.ColumnElement[bool]) -> bool:
        with self._database.freeing() as connection:  # waits for an adoption that is about to commit
            keys = connection.scalars(sa.select(loose_files.c.key).where(which).limit(100)).all()
        for key in keys:
            self.blobs.delete(key)
        if keys:
            with self._database.freeing() as connection:
                connection.execute(loose_files.delete().where(loose_files.c.key.in_(keys)))
        return bool(keys)
