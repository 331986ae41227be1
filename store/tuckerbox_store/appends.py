"""Each alias's log of appended rows, and the batch job that absorbs what has gathered in it.

`appended` and `absorbed` count the alias's rows. The transaction that moves the alias to a batch's model also
moves `absorbed`, so each row counts once, whichever process dies.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa

from tuckerbox.errors import InvalidInput, TuckerboxError
from tuckerbox.progress import Progress
from tuckerbox_store.aliases import Aliases, will_move
from tuckerbox_store.database import NOW
from tuckerbox_store.errors import NotFound, Overloaded
from tuckerbox_store.jobs import held, next_turn
from tuckerbox_store.listing import Listing
from tuckerbox_store.projects import shown_name
from tuckerbox_store.records import UNFINISHED, Idempotency, Job, Record, Rejection, StoredName, new_id
from tuckerbox_store.schema import aliases, appends, jobs, models, receipts, rejections
from tuckerbox_store.settings import Settings

BATCH_ROWS = 200_000
RECEIPT_SECONDS = 86_400

_LACKS_A_BATCH = (
    sa.select(aliases.c.updated_at, aliases.c.project, models.c.lineage)
    .join_from(aliases, models)
    .where(aliases.c.name == sa.bindparam("name"), aliases.c.appended > aliases.c.absorbed)
    .where(
        ~sa.exists().where(
            jobs.c.alias == aliases.c.name, jobs.c.state.in_([*UNFINISHED, "failed"]), jobs.c.batch
        )
    )
)


class Append(NamedTuple):
    alias: str
    """As it is stored, since one commit serves many projects."""
    rows: int
    cells: bytes
    """A JSON list."""
    request: Idempotency | None


class Accepted(Record):
    alias: StoredName
    accepted: int
    """The request's rows. They are stored, and survive any crash."""
    appended: int
    """They have been dealt with once the alias's `absorbed` has reached this."""
    pending: int
    """The rows that the alias's model does not hold yet."""


class Rejections(Listing[Rejection]):
    table, noun, record = rejections, "rejection", Rejection


class Appends:
    def __init__(self, names: Aliases, settings: Settings) -> None:
        self._database = names.database
        self._aliases = names
        self._settings = settings
        self.rejections = Rejections(self._database)

    def add(self, requests: Sequence[Append]) -> tuple[list[Accepted | TuckerboxError], bool]:
        """Many requests share one commit, and each has its own outcome. Also says if a batch was queued."""
        outcomes: dict[int, Accepted | TuckerboxError] = {}
        queued, places = False, sorted(range(len(requests)), key=lambda place: requests[place].alias)
        with self._database.write() as connection:
            for name, group in groupby(places, lambda place: requests[place].alias):
                own = list(group)
                outcomes |= zip(own, self._add(connection, name, [requests[n] for n in own]), strict=True)
                queued |= self._queue_batch(connection, name)
        return [outcomes[place] for place in range(len(requests))], queued

    def end_of_batch(self, connection: sa.Connection, name: str, most: int | None) -> int:
        """The place in the log up to which a batch goes. `most` is where an earlier try has set it."""
        alias = self._aliases.require(connection, name)
        ends = sa.select(sa.func.min(appends.c.upto)).filter_by(alias=name)
        end: int = (
            connection.scalar(ends.where(appends.c.upto >= alias.absorbed + BATCH_ROWS)) or alias.appended
        )
        return min(end, most) if most and most > alias.absorbed else end

    def halve(self, job: Job, places: list[int], cause: str) -> None:
        """For a batch that was too large, of the requests at these places. A lone one is rejected."""
        with self._database.write() as connection:
            if connection.scalar(sa.select(jobs.c.id).where(held(job))) is None:
                return
            if len(places) == 1:
                self.end_batch(connection, job, {places[0]: cause})
            else:
                half = {"state": "queued", "due_at": NOW, "upto": places[len(places) // 2 - 1]}
                connection.execute(jobs.update().filter_by(id=job.id).values(half))

    def of_batch(self, job: Job) -> Iterator[tuple[int, bytes]]:
        """Its requests in order, each with its place in the log."""
        absorbed = sa.select(aliases.c.absorbed).filter_by(name=job.alias).scalar_subquery()
        query = sa.select(appends.c.upto, appends.c.cells).filter_by(alias=job.alias).order_by(appends.c.upto)
        with self._database.read() as connection:
            yield from connection.execute(query.where(appends.c.upto > absorbed, appends.c.upto <= job.upto))

    def end_batch(self, connection: sa.Connection, job: Job, rejected: Mapping[int, str]) -> None:
        """`rejected` has the cause for each request that its model could not take."""
        count = 0
        for upto, error in sorted(rejected.items()):
            taken = appends.delete().filter_by(alias=job.alias, upto=upto).returning(appends.c.cells)
            count += len(json.loads(cells := connection.execute(taken).scalar_one()))
            connection.execute(
                rejections.insert().values(created_at=NOW, alias=job.alias, cells=cells, error=error)
            )
        done = {"absorbed": job.upto, "rejected": aliases.c.rejected + count, "error": None}
        connection.execute(aliases.update().filter_by(name=job.alias).values(done))
        connection.execute(jobs.delete().filter_by(id=job.id))
        self._trim(connection, aliases.c.name == job.alias)
        self._queue_batch(connection, job.alias)

    def rewind(self, connection: sa.Connection, name: str, absorbed: int) -> None:
        """The alias's new model was fitted without the rows after this place, so they are pending again."""
        connection.execute(aliases.update().filter_by(name=name).values(absorbed=absorbed))
        self._queue_batch(connection, name)

    def clear_rejected(self, name: str) -> None:
        with self._database.freeing() as connection:
            name = self._aliases.require(connection, name).name
            connection.execute(rejections.delete().filter_by(alias=name))
            connection.execute(aliases.update().filter_by(name=name).values(rejected=0))

    def tend(self) -> None:
        """A batch that failed shows its error on the alias, and is tried again behind the jobs that wait."""
        failed = (
            jobs.delete().where(jobs.c.batch, jobs.c.state == "failed").returning(jobs.c.alias, jobs.c.error)
        )
        with self._database.freeing() as connection:
            for name, error in connection.execute(failed).all():
                connection.execute(aliases.update().filter_by(name=name).values(error=error))
                self._queue_batch(connection, name, self._settings.retry_seconds)
            self._trim(connection, aliases.c.appended > 0)
            connection.execute(receipts.delete().where(receipts.c.created_at < NOW - RECEIPT_SECONDS))

    def _add(
        self, connection: sa.Connection, name: str, requests: list[Append]
    ) -> list[Accepted | TuckerboxError]:
        if (alias := connection.execute(aliases.select().filter_by(name=name)).first()) is None:
            return [no_such_alias(name) for _ in requests]
        keys = [append.request and _digest(f"{alias.seq} {append.request.key}") for append in requests]
        earlier = sa.select(receipts.c.key, receipts.c.request).where(
            receipts.c.key.in_([*filter(None, keys)])
        )
        known = dict(connection.execute(earlier).all()) if any(keys) else {}
        upto, entries, new_keys, outcomes = alias.appended, [], [], list[Accepted | TuckerboxError]()
        for append, key in zip(requests, keys, strict=True):
            digest = append.request and _digest(append.request.digest)
            if key in known and known[key] != digest:
                outcomes.append(InvalidInput("Idempotency-Key: this key came with other rows; use a new key"))
                continue
            if key not in known and append.rows:
                if upto - alias.absorbed >= self._settings.max_pending_rows:
                    outcomes.append(_too_many_pending(upto - alias.absorbed))
                    continue
                upto += append.rows
                entries.append({"alias": name, "upto": upto, "cells": append.cells})
                if key:
                    known[key] = digest
                    new_keys.append({"key": key, "request": digest})
            outcomes.append(
                Accepted(alias=name, accepted=append.rows, appended=upto, pending=upto - alias.absorbed)
            )
        if entries:
            connection.execute(appends.insert(), entries)
            connection.execute(aliases.update().filter_by(name=name).values(appended=upto))
        if new_keys:
            connection.execute(receipts.insert().values(created_at=NOW), new_keys)
        return outcomes

    def _queue_batch(self, connection: sa.Connection, name: str | None, delay: float = 0) -> bool:
        """If the alias has pending rows and no batch. It leaves a pause after the alias last moved."""
        if (found := connection.execute(_LACKS_A_BATCH, {"name": name}).first()) is None:
            return False
        due = NOW + delay if delay else found.updated_at + self._settings.batch_seconds
        queued = {"id": new_id("job"), "state": "queued", "progress": Progress().model_dump(), "due_at": due}
        batch = {"alias": name, "update": name, "lineage": found.lineage, "lane": "update", "batch": True}
        connection.execute(
            jobs.insert().values(
                created_at=NOW, project=found.project, turn=next_turn(found.project), **queued, **batch
            )
        )
        return True

    def _trim(self, connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
        """Absorbed rows stay while a job is yet to replace the model that holds them."""
        rewind = sa.select(sa.func.min(jobs.c.rewind)).where(will_move(aliases.c.name)).scalar_subquery()
        logged = sa.exists().where(appends.c.alias == aliases.c.name)
        for name, absorbed, kept in connection.execute(
            sa.select(aliases.c.name, aliases.c.absorbed, rewind).where(which, logged)
        ).all():
            done = appends.c.upto <= (absorbed if kept is None else min(absorbed, kept))
            connection.execute(appends.delete().where(appends.c.alias == name, done))


def no_such_alias(name: str) -> NotFound:
    return NotFound(
        f"there is no alias {shown_name(name)!r}; only an alias takes rows, and GET /v1/aliases lists them"
    )


def _too_many_pending(rows: int) -> Overloaded:
    return Overloaded(f"{rows:,} rows are pending, the most that TUCKERBOX_MAX_PENDING_ROWS allows")


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:16]
