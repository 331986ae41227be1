"""What is known about an update before it runs."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import UNKNOWN, Ints, Mask
from tuckerbox.data.attributes import no_cells
from tuckerbox.data.events import Events
from tuckerbox.data.merge import Merged, merge, moved, novel
from tuckerbox.data.modes import mode_number
from tuckerbox.data.observations import Observations
from tuckerbox.data.piecewise import in_pieces
from tuckerbox.data.timeline import Timeline
from tuckerbox.likelihoods.by_slice import Families
from tuckerbox.model import Model
from tuckerbox.model.kinds import recipe_for
from tuckerbox.model.predictive import Predictives
from tuckerbox.model.predictor import Predictor
from tuckerbox.planning import support, wild_values
from tuckerbox.planning.locality import can_stay_local
from tuckerbox.planning.plan import Plan, is_screened, plan_fit
from tuckerbox.spec import LONGEST_SEASON, AnySpec, PerSlice

OTHER_UNITS = 1000.0


@dataclass(frozen=True, eq=False)
class UpdatePlan:
    plan: Plan
    merged: Merged
    unfitted: Mask | None
    """Which of the plan's cells the parent was not fitted to. None if it is no place to start from."""
    wild: Mask = field(default_factory=lambda: np.zeros(0, bool))
    """For a `local` one, which of the merged cells the plan leaves out."""
    relearns: bool = False
    """Whether every cell counts as new."""
    local: bool = False
    """Whether a few rows can take the new cells in, while all else stays as it is."""

    def prepared(self, parent: Model) -> tuple[Plan, Mask]:
        """`Plan.prepared`, and `unfitted` over its cells."""
        assert self.unfitted is not None
        if (plan := self.plan.prepared()).observations is self.plan.observations:
            return plan, self.unfitted
        unseen = novel(plan.observations, self.merged.positions, parent.fitted)
        return plan, np.logical_or(unseen, self.relearns, out=unseen)


def plan_update(parent: Model, observations: Observations, sweep: bool = False) -> UpdatePlan:
    merged, spec = merge(replace(parent.observations, modes=parent.modes), observations), parent.report.spec
    cells, selection = merged.observations, parent.report.selection
    if selection and selection.asked:  # a model of the mean alone; more cells may show some structure
        return UpdatePlan(plan_fit(cells, selection.asked), merged, None)
    if _needs_another_calendar(parent, merged) or _attributes(cells) != _attributes(parent.observations):
        return UpdatePlan(plan_fit(cells, _with_same_seasons(parent, cells)), merged, None)
    unfitted = merged.holding(parent.observations, parent.set_aside)
    unfitted |= merged.new
    wild = spill.zeros(len(unfitted), bool)
    if is_screened(cells, spec):
        wild = wild_values.in_update(parent, merged, merged.new, unfitted)
    if wild.all():  # every value was replaced, and no other is left to go by
        wild[:] = False
    kept = cells.without(wild)
    if wild.any():
        unfitted = spill.compress(spill.computed(np.logical_not, wild), unfitted)
    new = kept.only(unfitted)
    if _in_other_units(parent, kept, merged) or not _covers(parent, new, merged):
        return UpdatePlan(plan_fit(cells, _with_same_seasons(parent, cells)), merged, None)
    if local := not sweep and can_stay_local(parent, merged, kept, new):
        by = parent.predictor.by
        names = tuple(part.name for part in parent.predictor.slices[: 1 if by is None else -1])
        plan = Plan(kept, spec, Families(by, names))
        support.check(new, spec, plan.families)
    else:
        plan = Plan.checked(kept, spec)
    return UpdatePlan(plan, merged, unfitted, wild, local=local)


def predicted(parent: Predictor, merged: Merged, index: Ints) -> Predictives:
    """What the parent says of these merged cells."""
    time_rows = parent.time_rows
    times = merged.times(time_rows.mode, time_rows.calendar)[index[time_rows.mode]] if time_rows else None
    return parent.predict(moved(index, merged.positions), None, times)


def plan_relearning(parent: Model, cells: Observations) -> UpdatePlan:
    """For the parent's observations less some labels. Every cell counts as new."""
    positions = tuple(old.positions(mode.labels) for old, mode in zip(parent.modes, cells.modes, strict=True))
    nothing = no_cells(cells)
    added = Events(nothing.index, nothing.values, nothing.values)
    merged = Merged(cells, positions, spill.zeros(len(cells.values), bool), nothing, added)
    selection, predictor = parent.report.selection, parent.predictor
    if selection and selection.asked:
        return UpdatePlan(plan_fit(cells, within(selection.asked, cells, predictor.by)), merged, None)
    spec = within(_with_same_seasons(parent, cells), cells, predictor.by)
    # A time or a slice has parameters beside its row, and a walk cannot be told which cells are gone.
    lost = {mode for mode, size in enumerate(cells.shape) if size < parent.observations.shape[mode]}
    reshaped = lost - set(predictor.free_modes) or _attributes(cells) != _attributes(parent.observations)
    kept = cells.without(novel(cells, positions, parent.fitted))
    if reshaped or parent.recipe.walks or spec != parent.report.spec or not len(kept.values):
        return UpdatePlan(plan_fit(cells, spec), merged, None)
    unfitted = None if _in_other_units(parent, kept, merged) else np.broadcast_to(True, len(kept.values))
    return UpdatePlan(Plan.checked(kept, spec), merged, unfitted, relearns=True)


def within(spec: AnySpec, cells: Observations, by: int | None) -> AnySpec:
    """Naming no label that the cells lack, and with no rank that their modes are too small for."""

    def known(by_label: dict[str, Any], mode: int) -> dict[str, Any]:
        return {key: value for key, value in by_label.items() if cells.modes[mode].position(key) != UNKNOWN}

    fields: dict[str, Any] = {}
    if isinstance(given := spec.likelihood, PerSlice):
        by = mode_number(cells.modes, given.by, "spec.likelihood.by")
        fields["likelihood"] = PerSlice(by=given.by, families=known(given.families, by))
    if isinstance(spec.support, dict) and by is not None:
        fields["support"] = known(spec.support, by)
    if isinstance(spec.rank, list):
        fields["rank"] = list(map(min, spec.rank, cells.shape))
    elif spec.rank != "auto" and not recipe_for(spec).any_rank:
        fields["rank"] = min(spec.rank, *cells.shape)
    return spec.model_copy(update=fields)


def _attributes(cells: Observations) -> list[tuple[str, str, bool]]:
    """Each one's mode and name, and whether it is empty.

    A new attribute changes the prior of every row, which takes more than the few sweeps of an update.
    """
    return [
        (mode.name, name, table.columns[name].null_count == len(table.keys))
        for mode in cells.modes
        if (table := mode.attributes)
        for name in table.columns.column_names
    ]


def _needs_another_calendar(parent: Model, merged: Merged) -> bool:
    """Strays find a place between the parent's steps. A new pattern, as of Saturdays, is worth a new fit."""
    if not (time_rows := parent.predictor.time_rows):
        return False
    mode, new = merged.observations.modes[time_rows.mode], merged.positions[time_rows.mode] == UNKNOWN
    kept = merged.line(time_rows.mode, time_rows.calendar)
    if kept.in_order and kept.on_steps()[new].all():
        return False
    found = Timeline.of(mode, parent.report.spec.time)
    closer = found.calendar.regular and found.on_steps()[new].sum() > kept.on_steps()[new].sum()
    return bool(closer or not kept.in_order)


def _with_same_seasons(parent: Model, cells: Observations) -> AnySpec:
    """The parent's spec, with seasons as long as before on the calendar that a new fit will find."""
    spec, time_rows = parent.report.spec, parent.predictor.time_rows
    if not (time_rows and spec.time and spec.time.seasons):
        return spec
    old, new = time_rows.calendar, Timeline.of(cells.modes[time_rows.mode], spec.time).calendar
    scale = old.grid.length / new.grid.length if old.dated == new.dated else 1.0
    seasons = [
        s if isinstance(s, str) else round(old.season(old.period(s)) * scale) for s in spec.time.seasons
    ]
    seasons = [s for s in seasons if isinstance(s, str) or 2 <= s <= LONGEST_SEASON]
    return spec.model_copy(update={"time": spec.time.model_copy(update={"seasons": seasons})})


def _in_other_units(parent: Model, cells: Observations, merged: Merged) -> bool:
    """Whether a slice's range has changed too much for the parent's scale and noise to be a start."""
    if cells.absence.ranks:
        return False
    by = parent.predictor.by
    before = wild_values.ranges(parent.observations, by, parent.set_aside)
    before = before[0 if by is None else merged.positions[by]]
    after = wild_values.ranges(cells, by)[:-1]
    changed = np.maximum(before, after) / OTHER_UNITS > np.minimum(before, after)
    return bool(changed.any())


def _covers(parent: Model, new: Observations, merged: Merged) -> bool:
    return all(
        parent.predictor.slices[number].family.covers(values[at])
        for index, values in in_pieces(new)
        for number, at in parent.predictor.slices_of(moved(index, merged.positions))
    )
