"""A fitted model: immutable, and all that a query needs."""

from dataclasses import dataclass, field
from typing import Any

from tuckerbox.modes import Mode
from tuckerbox.observations import Observations
from tuckerbox.predictor import Predictor
from tuckerbox.report import Report


@dataclass(frozen=True, eq=False)
class Model:
    observations: Observations
    predictor: Predictor
    report: Report
    derived: dict[Any, Any] = field(default_factory=dict, repr=False)
    """What queries work out on first use and keep: see `queries.derived`."""

    @property
    def modes(self) -> tuple[Mode, ...]:
        return self.observations.modes
