"""What a running fit tells its caller."""

from collections.abc import Callable
from typing import TypeAlias

from pydantic import BaseModel


class Progress(BaseModel, frozen=True):
    fraction: float = 0.0
    sweep: int = 0
    objective: float | None = None
    stage: str = "waiting"


OnProgress: TypeAlias = Callable[[Progress], None]
