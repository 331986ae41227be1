"""A job notes that its alias was changed under it. An update of an alias's model follows the alias."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", Column("alias_conflict", Text))
    op.execute(
        """UPDATE jobs SET "update" = alias WHERE state IN ('queued', 'running')
        AND "update" = (SELECT model FROM aliases WHERE name = jobs.alias)"""
    )
