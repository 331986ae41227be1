"""Stored models. An update's file may be a patch on its parent's, which then stays for as long as it does."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from tuckerbox_store.catalog import Catalog, unfinished_jobs
from tuckerbox_store.database import NOW
from tuckerbox_store.records import Idempotency, ModelEntry
from tuckerbox_store.schema import aliases, jobs, models, patches
from tuckerbox_store.settings import MIB

if TYPE_CHECKING:
    from tuckerbox.model import Model

MOST_PATCHES = 256  # each is a file to fetch, for a process that holds no ancestor
WORTH_PATCHING = MIB


class Models(Catalog[ModelEntry]):
    table, noun, record = models, "model", ModelEntry
    if_damaged = "restore its file, or fit again"

    def insert(
        self, connection: sa.Connection, request: Idempotency | None = None, **values: Any
    ) -> ModelEntry:
        return super().insert(connection, request, **{"lineage": values["id"]} | values)

    def existing(self, ids: Collection[str]) -> set[str]:
        with self.database.read() as connection:
            return set(connection.scalars(sa.select(models.c.id).where(models.c.id.in_(ids))))

    def chain(self, key: str) -> list[str]:
        """The files that make up the model: a whole one, and then any patches, its own the last."""
        bases, chain = {row.key: row.base for row in self._patches_under(key)}, [key]
        while chain[-1] in bases:
            chain.append(bases[chain[-1]])
        return chain[::-1]

    def fetch(self, key: str, folder: Path, held: Collection[str] = ()) -> tuple[str | None, list[Path]]:
        """The nearest of the `held` models that it is patched from, if any, and the files from there on."""
        chain = self.chain(key)
        start = max((place + 1 for place, link in enumerate(chain) if link in held), default=0)
        with self.reading(key):
            return chain[start - 1] if start else None, [
                self.files.fetch(link, folder) for link in chain[start:]
            ]

    def open(self, key: str, folder: Path, held: Mapping[str, "Model"]) -> "Model":
        """From an ancestor that is `held` in memory, where that saves work. Downloads go to `folder`."""
        from tuckerbox import archive  # seconds of imports, which a worker's own process does without

        ancestor, files = self.fetch(key, folder, held)
        if ancestor and files and not archive.is_current(files[0]):
            ancestor, files = self.fetch(key, folder)
        with self.reading(key):
            return archive.patched_model(held[ancestor], files) if ancestor else archive.load_model(*files)

    def room_for_patch(self, parent: ModelEntry) -> int:
        """The bytes that a child's patch may have. A chain ends before its patches outweigh a whole file."""
        sizes = [row.bytes for row in self._patches_under(parent.id)]
        if len(sizes) >= MOST_PATCHES or parent.bytes < WORTH_PATCHING:
            return 0
        return max(min(parent.bytes - sum(sizes), parent.bytes // 2), 0)

    def expire(self, seconds: float, *which: sa.ColumnElement[bool]) -> None:
        """It spares the models that an alias could be rolled back to."""
        super().expire(seconds, ~sa.exists().where(aliases.c.previous == models.c.id), *which)

    def prune(self, seconds: float) -> None:
        self.expire(0, models.c.interim, models.c.superseded_at < NOW - seconds)

    def discard(self, connection: sa.Connection, key: str) -> None:
        self.remove(connection, key)
        link: str | None = key
        while link and not _is_needed(connection, link):
            self.files.disown(connection, link)
            link = connection.scalar(patches.delete().filter_by(key=link).returning(patches.c.base))

    def _patches_under(self, key: str) -> list[sa.Row[Any]]:
        found = patches.select().filter_by(key=key).cte(recursive=True)
        found = found.union_all(patches.select().join(found, patches.c.key == found.c.base))
        with self.database.read() as connection:
            return list(connection.execute(found.select()))

    def _users(self, key: str | sa.Column[str]) -> list[tuple[sa.Select[Any], str]]:
        named, own = sa.select(aliases.c.name).where(aliases.c.model == key), models.alias()
        lineage = sa.select(own.c.lineage).where(own.c.id == key).correlate(models).scalar_subquery()
        erasing = jobs.c.forget.is_not(None) & (jobs.c.state == "running") & (jobs.c.lineage == lineage)
        return [
            (named, "the alias {!r}; point the alias elsewhere, or delete it"),
            unfinished_jobs(
                (jobs.c.parent == key) | (jobs.c["update"] == key) | (jobs.c.refit == key) | erasing
            ),
        ]


def _is_needed(connection: sa.Connection, file: str) -> bool:
    owned, built_on = sa.exists().where(models.c.id == file), sa.exists().where(patches.c.base == file)
    return bool(connection.scalar(sa.select(owned | built_on)))
