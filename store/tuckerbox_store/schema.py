"""The tables as they are today. A change here needs a new file in migrations/versions.

Times are seconds since 1970 on the database's clock. `seq` orders rows and backs the list cursors.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)

metadata = MetaData()


def _listed(name: str, *columns: Column[Any] | Index) -> Table:
    return Table(
        name,
        metadata,
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("created_at", Double, nullable=False),
        *columns,
        sqlite_autoincrement=True,
    )


def _project() -> Column[str]:
    return Column("project", Text, nullable=False, server_default="default", index=True)


def _resource(name: str, *columns: Column[Any] | Index) -> Table:
    return _listed(
        name,
        Column("id", Text, nullable=False, unique=True),
        Column("idempotency_key", Text, unique=True),
        Column("request_digest", Text),
        _project(),
        *columns,
    )


datasets = _resource(
    "datasets",
    Column("name", Text),
    Column("bytes", BigInteger, nullable=False),
    Column("summary", JSON, nullable=False),
    Column("file", Text),  # its key, if that is no longer the id: a `forget` has rewritten it
)

models = _resource(
    "models",
    Column("job", Text),
    Column("parent", Text),
    Column("datasets", JSON, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("outline", JSON, nullable=False),
    Column("lineage", Text, index=True),  # the id of the first model that it goes back to
    Column("asked", JSON),  # the spec of its last fresh fit, as submitted
    Column("interim", Boolean, nullable=False, server_default=false()),
    Column("superseded_at", Double),  # when it last had a child
    Column("log", BigInteger),  # the `seq` of the alias whose appended rows it holds,
    Column("upto", BigInteger),  # and how many of them
    Index("ix_models_interim", "interim"),
)

# The files of models that are stored as patches. A row outlives its model while another patch builds on it.
patches = Table(
    "patches",
    metadata,
    Column("key", Text, primary_key=True),
    Column("base", Text, nullable=False, index=True),
    Column("bytes", BigInteger, nullable=False),
)

aliases = _listed(
    "aliases",
    Column("name", Text, nullable=False, unique=True),
    Column("model", Text, ForeignKey("models.id"), nullable=False, index=True),
    Column("previous", Text),
    _project(),
    Column("updated_at", Double, nullable=False),
    # Places in its log, counted in rows.
    Column("appended", BigInteger, nullable=False, server_default="0"),
    Column("absorbed", BigInteger, nullable=False, server_default="0"),
    Column("rejected", BigInteger, nullable=False, server_default="0"),
    Column("error", JSON),
)

appends = Table(
    "appends",
    metadata,
    Column("alias", Text, primary_key=True),
    Column("upto", BigInteger, primary_key=True),  # the alias's `appended` with these rows
    Column("cells", LargeBinary, nullable=False),  # a JSON list
)

rejections = _listed(
    "rejections",
    Column("alias", Text, nullable=False, index=True),
    Column("cells", LargeBinary, nullable=False),
    Column("error", JSON, nullable=False),
)

# The idempotency keys of appends, as digests. They outlive the rows.
receipts = Table(
    "receipts",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("request", LargeBinary, nullable=False),
    Column("created_at", Double, nullable=False, index=True),
    sqlite_with_rowid=False,
)

jobs = _resource(
    "jobs",
    Column("state", Text, nullable=False),
    Column("dataset", Text),
    Column("source", Text),  # the URL that it reads; `dataset` is then its result
    Column("options", JSON),
    Column("features", JSON),
    Column("spec", JSON),
    Column("alias", Text),
    Column("alias_conflict", Text),  # once set, the job leaves its alias alone
    Column("update", Text),
    Column("refit", Text),
    Column("since", JSON),
    Column("forget", JSON(none_as_null=True)),  # emptied as soon as it has served
    Column("erased", JSON),
    Column("parent", Text),
    Column("lineage", Text),
    Column("lane", Text, nullable=False, server_default="long"),
    Column(
        "turn", BigInteger, nullable=False, server_default="0"
    ),  # orders the queue, so that projects alternate
    Column("batch", Boolean, nullable=False, server_default=false()),  # it absorbs appended rows
    Column("upto", BigInteger),  # a batch's last row in the log
    Column("rewind", BigInteger),  # the last row of the log that a model which replaces the alias's holds
    Column("attempt", Integer, nullable=False, default=0),
    Column("claims", Integer, nullable=False, default=0),  # the fence; one attempt may take several
    Column("failures", Integer, nullable=False, default=0),
    # Queued: not to start before. Running: the end of the lease, or null while its trials run.
    Column("due_at", Double),
    Column("progress", JSON, nullable=False),
    Column("model", Text),
    Column("error", JSON),  # a JSON string: it may quote a label, and PostgreSQL text cannot hold NUL
    Column("started_at", Double),
    Column("ended_at", Double),
    Column("webhook_url", Text),
    Column("webhook_state", Text, index=True),
    Column("webhook_attempts", Integer, nullable=False, default=0),
    Column("webhook_due_at", Double),
    Index("ix_jobs_state", "state", "seq"),
    Index("ix_jobs_turn", "state", "turn", "seq"),
    Index("ix_jobs_project_turn", "state", "project", "turn"),
    Index("ix_jobs_alias", "alias", "state", "seq"),
)

trials = _listed(
    "trials",
    Column("job", Text, nullable=False, index=True),
    Column("spec", JSON, nullable=False),
    Column("claims", Integer, nullable=False, default=0),
    Column("due_at", Double, nullable=False, default=0),
    Column("settled", Boolean, nullable=False, default=False),
    Column("outcome", JSON),
    Column("restart", Integer),  # its number, or null for a candidate
    Column("file", Text),  # a restart's outcome
)

keys = _listed(
    "keys",
    Column("id", Text, nullable=False, unique=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("project", Text, nullable=False),
    Column("scope", Text, nullable=False),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("job", Text, primary_key=True),
    Column("key", Text, nullable=False),
)

loose_files = Table(
    "loose_files",
    metadata,
    Column("key", Text, primary_key=True),
    Column("due_at", Double, nullable=False),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("due_at", Double, nullable=False),
)
