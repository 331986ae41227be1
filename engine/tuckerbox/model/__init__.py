"""A fitted model: immutable, and all that a query needs."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.likes import as_likes
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations
from tuckerbox.data.piecewise import in_pieces
from tuckerbox.model.kinds import Recipe, recipe_for
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.ranker import ItemTables
from tuckerbox.report import Report
from tuckerbox.spec import second_spec


@dataclass(frozen=True, eq=False)
class Model:
    observations: Observations
    predictor: Predictor
    report: Report
    set_aside: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The places, among the observations, of the wild values that it was not fitted to."""
    without_context: Predictor | None = None
    """The second fit of a spec that has one."""
    likes: Predictor | None = None
    """The second fit that the report's `signals` name."""
    item_tables: ItemTables | None = None
    derived: dict[Any, Any] = field(default_factory=dict, repr=False)
    """What queries work out on first use and keep: see `queries.cache`."""

    @cached_property
    def modes(self) -> tuple[Mode, ...]:
        modes, time = self.observations.modes, self.report.spec.time
        if not (time and time.timezone):
            return modes
        return tuple(replace(m, timezone=time.timezone) if m.name == time.mode else m for m in modes)

    @cached_property
    def recipe(self) -> Recipe:
        return recipe_for(self.report.spec)

    @cached_property
    def wild(self) -> Mask:
        """`set_aside`, over the observations."""
        wild = spill.zeros(len(self.observations.values), bool)
        wild[self.set_aside] = True
        return wild

    def is_wild(self, places: Ints) -> Mask:
        return np.searchsorted(self.set_aside, places, "right") > np.searchsorted(self.set_aside, places)

    @property
    def fitted(self) -> Observations:
        """A copy of the cells if any is wild. `fitted_pieces` makes none."""
        return self.observations.without(self.wild) if len(self.set_aside) else self.observations

    def fitted_pieces(self) -> Iterator[tuple[Ints, Floats]]:
        """The index and the values of the `fitted` cells."""
        return in_pieces(self.observations, self.set_aside)

    @cached_property
    def context_free(self) -> "Model | None":
        """The second fit as a model of its own."""
        if not (self.without_context and (spec := second_spec(self.report.spec))):
            return None
        return Model(
            as_likes(self.observations), self.without_context, self.report.model_copy(update={"spec": spec})
        )

    @property
    def of_likes(self) -> "Model | None":
        """The fit of who took what as a model of its own."""
        if not (self.likes and self.report.signals and (spec := self.report.signals.likes)):
            return None
        report = self.report.model_copy(
            update={"spec": spec, "validation": None, "selection": None, "signals": None}
        )
        return Model(as_likes(self.observations), self.likes, report)
