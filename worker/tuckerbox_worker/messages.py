"""What a worker and its fit process say to each other, one JSON line each."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tuckerbox.progress import Progress

STOP = b"stop\n"
"""Give up the present order."""


class Order(BaseModel):
    dataset: Path
    spec: dict[str, Any] | None
    parent: Path | None
    """The model to update, instead of a fit from nothing."""
    output: Path
    threads: int | None


class Fault(BaseModel):
    cause: str
    """Safe to show to a caller."""
    retry: bool
    trace: str | None = None
    """For the log only."""


class Reply(BaseModel):
    """With an outline or a fault, it is the last for its order."""

    progress: Progress
    outline: dict[str, Any] | None = None
    fault: Fault | None = None
