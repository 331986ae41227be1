"""Models stored as patches, a log of appended rows for each alias, refits and erasure."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    added: dict[str, list[Column[Any]]] = {
        "datasets": [Column("file", Text)],
        "models": [
            Column("lineage", Text),
            Column("asked", JSON),
            _flag("interim"),
            Column("superseded_at", Double),
            Column("log", BigInteger),
            Column("upto", BigInteger),
        ],
        "aliases": [*map(_count, ("appended", "absorbed", "rejected")), Column("error", JSON)],
        "jobs": [
            *(Column(name, Text) for name in ("refit", "lineage")),
            *(Column(name, JSON) for name in ("since", "forget", "erased")),
            *(Column(name, BigInteger) for name in ("upto", "rewind")),
            Column("lane", Text, nullable=False, server_default="long"),
            _flag("batch"),
        ],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)
    op.create_index("ix_models_lineage", "models", ["lineage"])
    op.create_index("ix_models_interim", "models", ["interim"])
    _create_tables()
    _trace_lineages(op.get_bind())
    # Nothing has been appended yet, so a job that replaces its alias's model holds none of the log.
    op.execute("""UPDATE jobs SET rewind = 0 WHERE alias IS NOT NULL AND COALESCE("update", '') <> alias""")


def _flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, server_default=sa.false())


def _count(name: str) -> Column[int]:
    return Column(name, BigInteger, nullable=False, server_default="0")


def _create_tables() -> None:
    op.create_table(
        "patches",
        Column("key", Text, primary_key=True),
        Column("base", Text, nullable=False, index=True),
        Column("bytes", BigInteger, nullable=False),
    )
    op.create_table(
        "appends",
        Column("alias", Text, primary_key=True),
        Column("upto", BigInteger, primary_key=True),
        Column("cells", LargeBinary, nullable=False),
    )
    op.create_table(
        "rejections",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("created_at", Double, nullable=False),
        Column("alias", Text, nullable=False, index=True),
        Column("cells", LargeBinary, nullable=False),
        Column("error", JSON, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "receipts",
        Column("key", LargeBinary, primary_key=True),
        Column("request", LargeBinary, nullable=False),
        Column("created_at", Double, nullable=False, index=True),
        sqlite_with_rowid=False,
    )


def _trace_lineages(connection: sa.Connection) -> None:
    """The jobs' rows bridge the models that have been deleted."""
    models = sa.table(
        "models",
        *map(sa.column, ("id", "parent", "lineage")),
        Column("superseded_at", Double),
        Column("asked", JSON),
    )
    jobs = sa.table(
        "jobs", sa.column("model"), sa.column("parent"), sa.column("lineage"), Column("spec", JSON)
    )
    made = connection.execute(jobs.select().where(jobs.c.model.is_not(None))).all()
    kept = connection.execute(sa.select(models.c.id, models.c.parent)).all()
    parents = {row.model: row.parent for row in made} | {row.id: row.parent for row in kept}
    specs, roots = {row.model: row.spec or {} for row in made if not row.parent}, _roots(parents)
    had_children = set(parents.values())
    for model, _ in kept:
        found = {
            "lineage": roots[model],
            "asked": specs.get(roots[model]),
            "superseded_at": 0 if model in had_children else None,
        }
        connection.execute(models.update().where(models.c.id == model).values(found))
    if updated := [
        {"old": parent, "root": roots.get(parent, parent)}
        for parent in set(connection.scalars(sa.select(jobs.c.parent)))
        if parent
    ]:
        traced = (
            jobs.update().where(jobs.c.parent == sa.bindparam("old")).values(lineage=sa.bindparam("root"))
        )
        op.create_index("ix_jobs_parent", "jobs", ["parent"])
        connection.execute(traced, updated)
        op.drop_index("ix_jobs_parent", "jobs")


def _roots(parents: dict[str, str | None]) -> dict[str, str]:
    roots: dict[str, str] = {}
    for model in parents:
        path = [model]
        while path[-1] not in roots and (parent := parents.get(path[-1])):
            path.append(parent)
        roots |= dict.fromkeys(path, roots.get(path[-1], path[-1]))
    return roots
