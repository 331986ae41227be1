"""What is known about an update before it runs."""

from dataclasses import dataclass

import numpy as np

from tuckerbox.arrays import Mask
from tuckerbox.data.merge import Merged, merge, moved, novel
from tuckerbox.data.observations import Observations
from tuckerbox.model import Model
from tuckerbox.planning import wild_values
from tuckerbox.planning.plan import Plan, is_screened, plan_fit

OTHER_UNITS = 1000.0


@dataclass(frozen=True, eq=False)
class UpdatePlan:
    plan: Plan
    merged: Merged
    unfitted: Mask | None
    """Which of the plan's cells the parent was not fitted to. None if it is no place to start from."""


def plan_update(parent: Model, observations: Observations) -> UpdatePlan:
    merged, spec = merge(parent.observations, observations), parent.report.spec
    cells, selection = merged.observations, parent.report.selection
    if selection and selection.asked:  # a model of the mean alone; more cells may show some structure
        return UpdatePlan(plan_fit(cells, selection.asked), merged, None)
    new = novel(cells, merged.positions, parent.observations)
    unfitted = novel(cells, merged.positions, parent.fitted) if len(parent.set_aside) else new
    wild = np.zeros_like(new)
    if is_screened(cells, spec):
        wild = wild_values.in_update(parent, merged, new, unfitted)
    wild &= not wild.all()  # every value was replaced, and no other is left to go by
    kept = cells.without(wild)
    if _in_other_units(parent, kept, merged) or not _covers(parent, cells.only(unfitted & ~wild), merged):
        return UpdatePlan(plan_fit(cells, spec), merged, None)
    return UpdatePlan(Plan.checked(kept, spec), merged, unfitted[~wild])


def _in_other_units(parent: Model, cells: Observations, merged: Merged) -> bool:
    """Whether a slice's range has changed too much for the parent's scale and noise to be a start."""
    by = parent.predictor.by
    before = wild_values.ranges(parent.fitted, by)[0 if by is None else merged.positions[by]]
    after = wild_values.ranges(cells, by)[:-1]
    changed = np.maximum(before, after) / OTHER_UNITS > np.minimum(before, after)
    return not cells.absence.ranks and bool(changed.any())


def _covers(parent: Model, new: Observations, merged: Merged) -> bool:
    by_slice = parent.predictor.slices_of(moved(new.index, merged.positions))
    return all(parent.predictor.slices[number].family.covers(new.values[at]) for number, at in by_slice)
