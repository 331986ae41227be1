"""Parameters that several routes take."""

from typing import Annotated, TypeAlias

from fastapi import Header, Path
from pydantic import Field

from tuckerbox.formats.writers import TableFormat
from tuckerbox.spec import Strict

ModelName: TypeAlias = Annotated[str, Path(description="A model's id, or an alias", examples=["demo"])]

IdempotencyKey: TypeAlias = Annotated[
    str | None,
    Header(
        pattern=r"^[ -~]{1,255}$",
        description="Sending the same request with the same key again returns what the first one created",
    ),
]


class Paging(Strict):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,18}$")
    """`next` of the page before."""


class Formatted(Strict):
    format: TableFormat | None = None
    """By default that of the Accept header, else JSON, or for `completed` CSV."""
