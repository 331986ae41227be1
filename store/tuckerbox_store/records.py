"""Rows as callers see them."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, Field, Json, PlainSerializer, computed_field

from tuckerbox.progress import Progress
from tuckerbox_store.projects import shown_name

State: TypeAlias = Literal["queued", "running", "succeeded", "failed", "canceled"]
UNFINISHED = ("queued", "running")
Lane: TypeAlias = Literal["long", "small", "update"]
"""A worker keeps a fit process for each of the last two, so that they never wait for the first."""
JsonLabel: TypeAlias = str | int | float | bool

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"
Name: TypeAlias = Annotated[str, Field(pattern=NAME_PATTERN)]
StoredName: TypeAlias = Annotated[str, PlainSerializer(shown_name, when_used="json")]
Scope: TypeAlias = Literal["write", "read", "query"]

Item = TypeVar("Item")


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(10)}"


@dataclass(frozen=True)
class Idempotency:
    """The caller's key for a creating request, and a digest of what that request asked."""

    key: str
    digest: str


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Page(Record, Generic[Item]):
    items: list[Item]
    """Newest first."""
    next: str | None
    """Pass it as `cursor` for the next page. Null on the last one."""


class Key(Record):
    id: str
    """What the log calls it."""
    project: str
    scope: Scope
    created_at: datetime


class NewKey(Key):
    key: str
    """Shown this once."""


class DatasetEntry(Record):
    id: str
    name: str | None
    created_at: datetime
    bytes: int
    summary: dict[str, Any]
    file: str | None = Field(exclude=True)

    @property
    def key(self) -> str:
        """Of its file."""
        return self.file or self.id

    @property
    def holds_attributes(self) -> bool:
        return "features_of" in self.summary


class ModelEntry(Record):
    id: str
    created_at: datetime
    job: str | None
    parent: str | None
    datasets: list[str]
    """Every dataset that it has absorbed, oldest first."""
    bytes: int
    outline: dict[str, Any]
    lineage: str
    asked: dict[str, Any] | None
    interim: bool
    superseded_at: float | None
    log: int | None
    upto: int | None


class Alias(Record):
    seq: int = Field(exclude=True)
    name: StoredName
    model: str
    previous: str | None
    """Where it pointed before the last job or switch: the model to roll back to."""
    updated_at: datetime
    appended: int
    """How many rows have ever been appended to it."""
    absorbed: int
    """How many of them, in their order, its model has dealt with."""
    rejected: int
    """The appended rows that its model could not take. `GET …/observations/rejected` has them."""
    error: str | None
    """Why the pending rows were not absorbed at the last try. They are kept, and tried again."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def pending(self) -> int:
        """The appended rows that its model does not hold yet."""
        return self.appended - self.absorbed


class Rejection(Record):
    """The rows of one request."""

    created_at: datetime
    cells: Json[list[dict[str, Any]]]
    error: str


class Erased(Record):
    """What a `forget` did. It names no label."""

    cells: int
    """How many the job's parent had of these labels."""
    appended_rows: int
    """Those that were pending or rejected."""
    models_removed: list[str]
    models_replaced: dict[str, str]
    """For each removed model that was still in use, or the last of its branch: its copy without them."""
    datasets_rewritten: list[str]
    datasets_removed: list[str]
    """Those with nothing left."""
    jobs_restarted: list[str]
    """They had read the labels, so their checkpoints are gone."""
    other_models: list[str]
    """Of other lineages, and so left alone, but made from the same datasets or served by the same alias."""


class JobOrder(Record):
    dataset: str | None
    """Null where the job brings no new cells."""
    features: dict[str, str] | None = None
    """By mode, a table of attributes."""
    spec: dict[str, Any] | None = None
    """As submitted. The model shows what it resolved to."""
    alias: StoredName | None = None
    update: StoredName | None = None
    refit: StoredName | None = None
    since: str | int | float | None = None
    forget: dict[str, list[JsonLabel]] | None = None
    """Null once the job has ended, so that the labels are stored no longer."""

    @property
    def origin(self) -> str | None:
        """The model or alias that the job starts from."""
        return self.update or self.refit

    def datasets(self, inherited: Sequence[str] = ()) -> list[str]:
        """The ids of those that the job reads, after any that its parent has absorbed."""
        own = filter(None, [self.dataset, *(self.features or {}).values()])
        return list(dict.fromkeys([*inherited, *own]))


class Job(JobOrder):
    dataset: str | None
    """Null where the job brings no new cells. With `source` it is the result, once the job has succeeded."""
    source: str | None
    """The Parquet files that the job reads into a dataset. It then fits nothing."""
    options: dict[str, Any] | None
    """With `source`: how they are read."""
    id: str
    project: str
    state: State
    progress: Progress
    model: str | None
    """The result, once the job has succeeded."""
    error: str | None
    """Why the job failed; while it is being retried, why the last attempt did."""
    alias_conflict: str | None
    """Why the job leaves `alias` alone: someone changed it after the job was accepted. The model is kept."""
    parent: str | None
    """The model that `update` or `refit` named when the job started."""
    erased: Erased | None
    attempt: int
    """How many times a worker has started it."""
    claims: int = Field(exclude=True)
    lane: Lane = Field(exclude=True)
    batch: bool = Field(exclude=True)
    upto: int | None = Field(exclude=True)
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    webhook_state: Literal["waiting", "sending", "delivered", "failed"] | None

    @property
    def ended(self) -> bool:
        return self.state not in UNFINISHED
