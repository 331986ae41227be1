"""Whose rows a piece of work sees.

The API sets the project for each request, and a worker for each job. Every lookup and list then keeps to it,
so a route cannot forget to. Names that callers choose are stored behind their project's, as `project/name`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import sqlalchemy as sa

DEFAULT = "default"
"""That of the operator's keys, and of a service without keys."""

current: ContextVar[str | None] = ContextVar("project", default=None)
"""None for the service's own chores, which see all projects."""

is_model_id = re.compile(r"model_[0-9a-f]{20}").fullmatch


@contextmanager
def acting_for(project: str) -> Iterator[None]:
    token = current.set(project)
    try:
        yield
    finally:
        current.reset(token)


def own(table: sa.Table) -> sa.ColumnElement[bool]:
    project = current.get()
    return table.c.project == project if project and "project" in table.c else sa.true()


def stored_name(name: str) -> str:
    """Of an alias. A stored name stays as it is, and so does a model's id."""
    project = current.get() or DEFAULT
    as_it_is = project == DEFAULT or name.startswith(f"{project}/") or is_model_id(name)
    return name if as_it_is else f"{project}/{name}"


def shown_name(name: str) -> str:
    return name.rpartition("/")[2]


def stored_key(idempotency_key: str) -> str:
    """No caller's key has a line break."""
    project = current.get() or DEFAULT
    return idempotency_key if project == DEFAULT else f"{project}\n{idempotency_key}"
