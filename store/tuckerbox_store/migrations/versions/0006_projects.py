"""Projects and their keys. All that was stored before belongs to the project `default`."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for table in "datasets", "models", "aliases", "jobs":
        op.add_column(table, Column("project", Text, nullable=False, server_default="default"))
        op.create_index(f"ix_{table}_project", table, ["project"])
    op.add_column("jobs", Column("turn", BigInteger, nullable=False, server_default="0"))
    op.create_index("ix_jobs_turn", "jobs", ["state", "turn", "seq"])
    op.create_index("ix_jobs_project_turn", "jobs", ["state", "project", "turn"])
    op.create_table(
        "keys",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("created_at", Double, nullable=False),
        Column("id", Text, nullable=False, unique=True),
        Column("digest", LargeBinary, nullable=False, unique=True),
        Column("project", Text, nullable=False),
        Column("scope", Text, nullable=False),
        sqlite_autoincrement=True,
    )
