"""The last saved state of each unfinished job, from which its next attempt goes on, on any worker."""

import shutil
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from tuckerbox_store.database import Database
from tuckerbox_store.files import Files
from tuckerbox_store.jobs import held
from tuckerbox_store.records import UNFINISHED, Job, new_id
from tuckerbox_store.schema import checkpoints, jobs


class Checkpoints:
    def __init__(self, database: Database, files: Files) -> None:
        self._database = database
        self._files = files

    def keep(self, job: Job, source: Path) -> None:
        key = new_id("checkpoint")
        with self._files.storing(key, source), self._database.write() as connection:
            if connection.scalar(sa.select(jobs.c.id).where(held(job))):
                self.discard(connection, checkpoints.c.job == job.id)
                self._files.adopt(connection, key)
                connection.execute(checkpoints.insert().values(job=job.id, key=key))

    def restore(self, job: Job, target: Path) -> None:
        """Copy it to `target`, if there is one."""
        with self._database.read() as connection:
            key = connection.scalar(sa.select(checkpoints.c.key).filter_by(job=job.id))
        if key:
            with suppress(FileNotFoundError):  # starting again is only slower
                shutil.copyfile(self._files.blobs.fetch(key, target.parent), target)

    def remove_unwanted(self) -> None:
        wanted = sa.exists().where(jobs.c.id == checkpoints.c.job, jobs.c.state.in_(UNFINISHED))
        with self._database.freeing() as connection:
            self.discard(connection, ~wanted)

    def discard(self, connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
        for key in connection.scalars(checkpoints.delete().where(which).returning(checkpoints.c.key)).all():
            self._files.disown(connection, key)
