"""A job may read a source into a dataset."""

from alembic import op
from sqlalchemy import JSON, Column, Text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("jobs", Column("source", Text))
    op.add_column("jobs", Column("options", JSON))
