"""A trial may be one restart of the final fit, whose outcome is a file."""

from alembic import op
from sqlalchemy import Column, Integer, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("trials", Column("restart", Integer))
    op.add_column("trials", Column("file", Text))
