"""A small update of a whole model: its fit, its second fits, its ranker and its report."""

from dataclasses import replace

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.likes import as_likes
from tuckerbox.data.merge import Merged, novel
from tuckerbox.data.observations import Observations
from tuckerbox.inference.monitor import Monitor
from tuckerbox.model import Model
from tuckerbox.planning.plan import Plan
from tuckerbox.planning.update import UpdatePlan, predicted
from tuckerbox.report import ModeSize
from tuckerbox.selection.ranker import with_ranker
from tuckerbox.training.local import absorbed
from tuckerbox.validation.new_cells import carried_on

FARTHEST = 1000.0  # standard deviations


def absorb(parent: Model, planned: UpdatePlan, monitor: Monitor) -> Model:
    """The calibration, the diagnostics and the trace of the last sweeps stay the parent's."""
    (plan, unfitted), merged, before = planned.prepared(parent), planned.merged, parent.report
    cells, new = plan.observations, plan.observations.only(unfitted)
    rng = np.random.default_rng([plan.spec.seed, before.observed, before.unswept])
    places = [merged.places(mode) for mode in range(len(cells.modes))]
    monitor = monitor.begin("updating", 0.0, 1.0)
    predictor = absorbed(parent, cells, places, *_news(parent, merged, new), rng)
    accepted = spill.computed(lambda new, wild: new & ~wild, merged.new, planned.wild)
    fields = {
        "modes": [ModeSize(name=mode.name, size=len(mode)) for mode in cells.modes],
        "observed": len(cells.values),
        "unswept": before.unswept + len(new.values),
        "validation": carried_on(parent, merged, merged.observations.only(accepted)),
        "diagnostics": before.diagnostics.model_copy(update={"set_aside": 0}),
    }
    model = Model(cells, predictor, before.model_copy(update=fields))
    model = with_wild(model, merged.observations, planned.plan, planned.wild)

    def of_likes(second: Model) -> Model:
        likes, index = as_likes(model.observations), merged.added.index
        weights = np.broadcast_to(1.0, index.shape[1])
        return Model(likes, absorbed(second, likes, places, index, weights, rng), second.report)

    if second := parent.context_free:
        model = replace(model, without_context=of_likes(second).predictor)
    if before.signals:
        second = parent.of_likes
        model = with_ranker(model, second and of_likes(second), parent, monitor.silent(), merged)
    ranking = model.report.ranking or before.ranking
    return replace(model, report=model.report.model_copy(update={"ranking": ranking}))


def with_wild(model: Model, observations: Observations, plan: Plan, wild: Mask | None = None) -> Model:
    """The model of the plan's cells, made to hold all the observations, of which it lacks the `wild`."""
    if plan.observations is observations:
        return model
    if (fitted := model.observations) is not plan.observations:
        observations, wild = observations.with_zeros_listed(), None
    positions = tuple(np.arange(size, dtype=np.int32) for size in fitted.shape)
    set_aside = np.flatnonzero(novel(observations, positions, fitted) if wild is None else wild)
    diagnostics = model.report.diagnostics.model_copy(update={"set_aside": len(set_aside)})
    report = model.report.model_copy(
        update={"observed": len(observations.values), "diagnostics": diagnostics}
    )
    return Model(observations, model.predictor, report, set_aside)


def _news(parent: Model, merged: Merged, new: Observations) -> tuple[Ints, Floats]:
    """The cells whose values come or go. One that is z standard deviations out counts as z^2 of them."""

    def weights(index: Ints, values: Floats) -> Floats:
        scores = np.ones(len(values))
        if len(values) and not new.absence.ranks:
            for places, predictive in predicted(parent.predictor, merged, index):
                with np.errstate(over="ignore"):
                    scores[places] = predictive.residual(values[places])
        return np.asarray(np.abs(np.nan_to_num(scores)).clip(1, FARTHEST) ** 2)

    index = spill.concatenated(new.index, merged.replaced.index)
    return index, spill.computed(weights, index, spill.concatenated(new.values, merged.replaced.values))
