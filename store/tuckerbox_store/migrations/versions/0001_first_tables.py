"""Datasets, models, aliases, jobs with their trials and checkpoints, loose files and workers."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, ForeignKey, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_catalog()
    _create_jobs()
    _create_parts_of_jobs()
    for table, key in [("loose_files", "key"), ("workers", "id")]:
        op.create_table(table, Column(key, Text, primary_key=True), _required("due_at", Double))


def _create_catalog() -> None:
    _create_resource(
        "datasets", Column("name", Text), _required("bytes", BigInteger), _required("summary", JSON)
    )
    _create_resource(
        "models",
        *_optional(Text, "job", "parent"),
        _required("datasets", JSON),
        _required("bytes", BigInteger),
        _required("outline", JSON),
    )
    _create_listed(
        "aliases",
        _required("name", Text, unique=True),
        Column("model", Text, ForeignKey("models.id"), nullable=False, index=True),
        Column("previous", Text),
        _required("updated_at", Double),
    )


def _create_jobs() -> None:
    _create_resource(
        "jobs",
        *(_required(name, Text) for name in ("state", "dataset")),
        *(_required(name, Integer) for name in ("attempt", "claims", "failures", "webhook_attempts")),
        _required("progress", JSON),
        *_optional(JSON, "spec", "error"),
        *_optional(Text, "alias", "update", "parent", "model", "webhook_url", "webhook_state"),
        *_optional(Double, "due_at", "started_at", "ended_at", "webhook_due_at"),
    )
    op.create_index("ix_jobs_state", "jobs", ["state", "seq"])
    op.create_index("ix_jobs_alias", "jobs", ["alias", "state", "seq"])
    op.create_index("ix_jobs_webhook_state", "jobs", ["webhook_state"])


def _create_parts_of_jobs() -> None:
    op.create_table("checkpoints", Column("job", Text, primary_key=True), _required("key", Text))
    _create_listed(
        "trials",
        Column("job", Text, nullable=False, index=True),
        _required("spec", JSON),
        _required("claims", Integer),
        _required("due_at", Double),
        _required("settled", Boolean),
        Column("outcome", JSON),
    )


def _create_resource(table: str, *columns: Column[Any]) -> None:
    key = Column("idempotency_key", Text, unique=True)
    _create_listed(table, _required("id", Text, unique=True), key, Column("request_digest", Text), *columns)


def _create_listed(table: str, *columns: Column[Any]) -> None:
    seq = Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    op.create_table(table, seq, _required("created_at", Double), *columns, sqlite_autoincrement=True)


def _required(name: str, kind: Any, unique: bool = False) -> Column[Any]:
    return Column(name, kind, nullable=False, unique=unique)


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]
