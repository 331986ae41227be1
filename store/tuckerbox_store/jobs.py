"""The job table as callers use it. Workers use it through `leases`."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from tuckerbox.errors import InvalidInput
from tuckerbox.progress import Progress
from tuckerbox_store import projects
from tuckerbox_store.aliases import Aliases, check_alias_name, will_move
from tuckerbox_store.catalog import Datasets, reads
from tuckerbox_store.database import NOW, Database
from tuckerbox_store.errors import Conflict, Overloaded
from tuckerbox_store.listing import Listing
from tuckerbox_store.projects import shown_name, stored_name
from tuckerbox_store.records import Idempotency, Job, JobOrder, Lane, ModelEntry, State, new_id
from tuckerbox_store.schema import jobs

SMALL_CELLS = 20_000
USUAL_SWEEPS = 200


def ending(state: State) -> dict[str, Any]:
    """The columns to set when a job ends, which also make its webhook due."""
    sending = sa.case((jobs.c.webhook_url.is_not(None), "sending"))
    ended = {"state": state, "ended_at": NOW, "due_at": None, "forget": None}
    return ended | {"webhook_state": sending, "webhook_due_at": NOW}


def held(job: Job) -> sa.ColumnElement[bool]:
    """The fence: true only while this claim is still the one that may write."""
    leased = sa.and_(jobs.c.state == "running", jobs.c.due_at.is_not(None))
    return sa.and_(jobs.c.id == job.id, jobs.c.claims == job.claims, leased)


def refuse_absorbed(parent: ModelEntry, dataset: str | None) -> None:
    """For cells alone. Attributes replace those before them, so they may come again."""
    if dataset in parent.datasets:
        raise Conflict(f"dataset: {parent.id} has already absorbed {dataset}; its rows would count twice")


def next_turn(project: str) -> sa.ColumnElement[int]:
    """After the project's own queued jobs, or else level with the first of anyone's."""
    queued = jobs.alias("queued")
    turns = sa.select(queued.c.turn).where(queued.c.state == "queued").limit(1)
    last, first = (
        turns.filter_by(project=project).order_by(queued.c.turn.desc()),
        turns.order_by(queued.c.turn),
    )
    return sa.func.coalesce(last.scalar_subquery() + 1, first.scalar_subquery(), 0)


def _as_stored(order: JobOrder) -> JobOrder:
    if order.alias is not None:
        check_alias_name(order.alias)
    names = {field: getattr(order, field) for field in ("alias", "update", "refit")}
    return order.model_copy(update={field: name and stored_name(name) for field, name in names.items()})


class Jobs(Listing[Job]):
    table, noun, record = jobs, "job", Job
    shown = ~jobs.c.batch

    def __init__(self, database: Database, datasets: Datasets, aliases: Aliases, max_queued: int) -> None:
        super().__init__(database)
        self._datasets = datasets
        self._aliases = aliases
        self._max_queued = max_queued

    def check(self, order: JobOrder) -> None:
        """Raise what `submit` would raise now."""
        with self.database.read() as connection:
            self._check(connection, self._by_alias(connection, _as_stored(order)))

    def submit(self, order: JobOrder, webhook: str | None = None, request: Idempotency | None = None) -> Job:
        with self.database.write() as connection:
            if earlier := self._created_by(connection, request):
                return earlier
            order = self._by_alias(connection, _as_stored(order))
            self._check(connection, order)
            told = {"webhook_url": webhook, "webhook_state": "waiting" if webhook else None}
            return self._queue(
                connection, request, order.model_dump() | self._placed(connection, order) | told
            )

    def submit_source(self, source: str, options: dict[str, Any], request: Idempotency | None = None) -> Job:
        with self.database.write() as connection:
            if earlier := self._created_by(connection, request):
                return earlier
            self._check_room(connection)
            return self._queue(connection, request, {"source": source, "options": options})

    def cancel(self, job_id: str) -> Job:
        """End the job now. Its worker finds out at the next heartbeat and stops the fit."""
        with self.database.freeing() as connection:
            job = self.require(connection, job_id)
            if job.erased and not job.ended:
                raise Conflict(f"{job_id} has already erased its labels, so it cannot be canceled")
            if not job.ended:
                connection.execute(jobs.update().filter_by(id=job_id).values(ending("canceled")))
            elif job.state != "canceled":
                raise Conflict(f"{job_id} has already {job.state}, so it cannot be canceled")
            return self.require(connection, job_id)

    def delete(self, job_id: str) -> None:
        with self.database.freeing() as connection:
            if not self.require(connection, job_id).ended:
                raise Conflict(f"{job_id} has not ended; cancel it first")
            self.remove(connection, job_id)

    def expire(self, seconds: float) -> None:
        settled = jobs.c.webhook_state.is_distinct_from("sending")
        with self.database.freeing() as connection:
            connection.execute(jobs.delete().where(jobs.c.ended_at < NOW - seconds, settled, self.shown))

    def get_many(self, ids: Collection[str]) -> dict[str, Job]:
        with self.database.read() as connection:
            rows = connection.execute(jobs.select().where(jobs.c.id.in_(ids)))
            return {row.id: self.parse(row) for row in rows}

    def count_by_state(self) -> dict[str, int]:
        with self.database.read() as connection:
            counts = connection.execute(
                sa.select(jobs.c.state, sa.func.count()).where(self.shown).group_by(jobs.c.state)
            )
            return {state: count for state, count in counts}  # noqa: C416 - dict() takes a result for a mapping

    def longest_wait(self) -> float:
        """Seconds since the oldest queued job was submitted."""
        with self.database.read() as connection:
            oldest = sa.select(NOW - sa.func.min(jobs.c.created_at)).where(jobs.c.state == "queued")
            return connection.scalar(oldest) or 0.0

    def _has(self, field: str, value: str) -> sa.ColumnElement[bool]:
        if field == "dataset":
            return reads(value)
        return super()._has(field, stored_name(value) if field == "alias" else value)

    def _queue(self, connection: sa.Connection, request: Idempotency | None, columns: dict[str, Any]) -> Job:
        return self.insert(
            connection,
            request,
            **columns,
            id=new_id("job"),
            state="queued",
            turn=next_turn(projects.current.get() or projects.DEFAULT),
            due_at=0,
            progress=Progress().model_dump(),
        )

    def _by_alias(self, connection: sa.Connection, order: JobOrder) -> JobOrder:
        """A job on the model that its alias points at is a job on the alias, and takes its turn.

        An alias cannot go on serving what it has been told to forget, so such a job always moves it.
        """
        if order.forget and not order.alias and order.origin and self._aliases.find(connection, order.origin):
            return order.model_copy(update={"alias": order.origin})
        alias = self._aliases.find(connection, order.alias) if order.alias else None
        if alias and alias.model == order.origin:
            return order.model_copy(update={"update" if order.update else "refit": alias.name})
        return order

    def _placed(self, connection: sa.Connection, order: JobOrder) -> dict[str, Any]:
        """The columns that say when the job may run, and which appended rows it will lack."""
        parent = self._aliases.resolve(connection, order.origin) if order.origin else None
        alias = self._aliases.find(connection, order.alias) if order.alias else None
        replaces = order.alias and order.alias != order.update
        return {
            "lineage": parent and parent.lineage,
            "lane": self._lane(connection, order, parent),
            "rewind": (alias.absorbed if alias else 0) if replaces else None,
        }

    def _lane(self, connection: sa.Connection, order: JobOrder, parent: ModelEntry | None) -> Lane:
        cells = (
            self._datasets.require(connection, order.dataset).summary.get("observed", 0)
            if order.dataset
            else 0
        )
        if order.update:
            return "update" if cells <= 10 * SMALL_CELLS else "long"
        cells += parent.outline.get("observed", parent.bytes) if parent else 0
        sweeps = max((order.spec or {}).get("max_sweeps") or 0, USUAL_SWEEPS)
        return "small" if cells * sweeps <= SMALL_CELLS * USUAL_SWEEPS else "long"

    def _check(self, connection: sa.Connection, order: JobOrder) -> None:
        self._check_datasets(connection, order)
        if order.origin is not None:
            refuse_absorbed(parent := self._aliases.resolve(connection, order.origin), order.dataset)
            if order.dataset:
                self._refuse_pending(connection, order.origin, order.dataset)
            if order.alias and order.alias != order.origin:
                self._refuse_undoing(connection, order.alias, order, parent)
        self._check_room(connection)

    def _check_room(self, connection: sa.Connection) -> None:
        waiting = sa.select(sa.func.count()).where(jobs.c.state == "queued", self.shown, projects.own(jobs))
        queued = connection.execute(waiting).scalar_one()
        if queued >= self._max_queued:
            raise Overloaded(f"{queued} jobs are queued, the most that TUCKERBOX_MAX_QUEUED_JOBS allows")

    def _check_datasets(self, connection: sa.Connection, order: JobOrder) -> None:
        if order.dataset is None and not (order.refit or (order.update and (order.features or order.forget))):
            raise InvalidInput(
                "dataset: it is required, unless the job is a `refit`, "
                "or an `update` with `features` or `forget`"
            )
        if order.dataset and self._datasets.require(connection, order.dataset).holds_attributes:
            raise InvalidInput(
                f"dataset: {order.dataset} is a table of attributes and has no cells; "
                f'send it as "features": {{MODE: "{order.dataset}"}}'
            )
        for mode, dataset in (order.features or {}).items():
            if not self._datasets.require(connection, dataset).holds_attributes:
                raise InvalidInput(
                    f"features: {dataset}, given for {mode!r}, holds cells and no attributes; "
                    "upload its file with `features_of=COLUMN`"
                )

    def _refuse_pending(self, connection: sa.Connection, alias: str, dataset: str) -> None:
        same = sa.select(jobs.c.id).where(will_move(alias), jobs.c.dataset == dataset)
        if job := connection.scalar(same.limit(1)):
            raise Conflict(f"dataset: {job} is already adding {dataset} to {shown_name(alias)!r}")

    def _refuse_undoing(
        self, connection: sa.Connection, name: str, order: JobOrder, parent: ModelEntry
    ) -> None:
        """For a job that starts from elsewhere than its alias, and so replaces what the alias holds."""
        field = "update" if order.update else "refit"
        remedy = f'to build on that, send "{field}": "{shown_name(name)}"'
        adding = sa.select(jobs.c.id).where(will_move(name), jobs.c["update"].is_not(None))
        if job := connection.scalar(adding.limit(1)):
            raise Conflict(
                f"{field}: {job} is adding rows to {shown_name(name)!r}, which this job would undo; {remedy}"
            )
        if order.origin == parent.id and (alias := self._aliases.find(connection, name)):
            served = self._aliases.resolve(connection, name)
            streamed = (
                served.interim and served.lineage == parent.lineage and served.created_at > parent.created_at
            )
            added = served.parent and set(parent.datasets) < set(served.datasets)
            if alias.previous == parent.id or added or streamed:
                raise Conflict(
                    f"{field}: {shown_name(name)!r} has moved on from {parent.id} to {alias.model}, "
                    f"which this job would undo; {remedy}; to go back, first point the alias at {parent.id}"
                )
