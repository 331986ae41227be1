"""The winner's forecasts as they are served, from rolling origins. Trials judge the factorization's alone."""

from dataclasses import replace
from itertools import islice

import numpy as np

from tuckerbox.data.folds import Fold, rolling_origins
from tuckerbox.inference.monitor import Monitor
from tuckerbox.model.calibration import NORMAL_REACH
from tuckerbox.model.predictor import Predictor
from tuckerbox.report import Widening
from tuckerbox.selection.driver import Choice
from tuckerbox.selection.space import SearchSpace
from tuckerbox.training.train import Training
from tuckerbox.validation.figures import validation
from tuckerbox.validation.held_out import HeldOut, cross_fit

LEAST_RATIO = 0.8  # a calm spell says little of the next one


def backtested(choice: Choice, space: SearchSpace, monitor: Monitor) -> Choice:
    """With their figures in place of the search's, and with the widening that they call for."""
    searched, spec = choice.validation, choice.plan.spec
    if not (searched and spec.time and "ahead" in searched.by_gap) or monitor.out_of_time:
        return choice
    plan = space.plan.with_spec(space.budget.shortened(spec))
    folds = islice(rolling_origins(plan.observations, spec.time), None if space.budget.few_cells else 1)
    if not Training(plan).has_time_for_series(monitor.seconds_left):
        return choice
    silent = monitor.part(monitor.stage, 1, 1, shares_time=False).silent()
    fitted = [
        (fold, trained.predictor)
        for fold, trained in silent.paced(cross_fit(plan, folds, silent, forecasts=True))
    ]
    held = HeldOut.of_folds(fitted, spec)
    if not (held and np.isfinite(held.expected).all() and (ahead := validation(held, fitted[0][1]))):
        return choice
    headline = ahead if fitted[0][0].complete else searched
    found = headline.model_copy(update={"by_gap": searched.by_gap | ahead.by_gap})
    return replace(choice, validation=found, widening=_widening(held, *fitted[0]))


def _widening(held: HeldOut, last: Fold, predictor: Predictor) -> Widening | None:
    """A few origins say about as much as the intervals' own past errors do, so the two meet halfway."""
    time_rows, scores = predictor.time_rows, held.scores[~np.isnan(held.scores)]
    if not (time_rows and len(scores)):
        return None
    ratio = max(float(np.quantile(np.abs(scores), 0.9)) / NORMAL_REACH, LEAST_RATIO)
    steps = float(time_rows.times[last.hidden.index[time_rows.mode].max()] - time_rows.end)
    return Widening(factor=ratio**0.5, steps=max(steps, 1.0))
