"""The winner's forecasts as they are served, from rolling origins. Trials judge the factorization's alone."""

from dataclasses import replace
from itertools import islice

import numpy as np

from tuckerbox.data.folds import Fold, rolling_origins
from tuckerbox.data.seasonality import CYCLES
from tuckerbox.inference.monitor import Monitor
from tuckerbox.model.calibration import NORMAL_REACH
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.time_rows import TrendRows
from tuckerbox.report import Widening
from tuckerbox.selection.driver import Choice
from tuckerbox.selection.space import SearchSpace
from tuckerbox.validation.figures import validation
from tuckerbox.validation.held_out import HeldOut, cross_fit, least_error

SHARES = (1.0, 0.75, 0.5, 0.25)  # never none: a series' own forecast is what follows a change of regime
LEAST_RATIO = 0.8  # a calm spell says little of the next one


def backtested(choice: Choice, space: SearchSpace, monitor: Monitor) -> Choice:
    """With their figures in place of the search's, and with the share and the widening that they call for."""
    searched, spec = choice.validation, choice.plan.spec
    if not (searched and spec.time and "ahead" in searched.by_gap) or monitor.out_of_time:
        return choice
    plan = space.plan.with_spec(space.budget.shortened(spec))
    folds = islice(rolling_origins(plan.observations, spec.time), None if space.budget.few_cells else 1)
    # The caller can cancel at each report.
    silent = Monitor(lambda _: monitor.report(1, 0, None), monitor.deadline)
    fitted = [(fold, trained.predictor) for fold, trained in cross_fit(plan, folds, silent, forecasts=True)]
    # A fold with too few cycles for a series' own season would speak against it.
    share = least_error([pair for pair in fitted if _keeps_its_seasons(pair[1])], "forecast_share", SHARES)
    held = HeldOut.of_folds([(fold, fit.calibrated(forecast_share=share)) for fold, fit in fitted], spec)
    if not (held and np.isfinite(held.expected).all() and (ahead := validation(held, fitted[0][1]))):
        return choice
    headline = ahead if fitted[0][0].complete else searched
    found = headline.model_copy(update={"by_gap": searched.by_gap | ahead.by_gap})
    return replace(choice, validation=found, widening=_widening(held, *fitted[0]), forecast_share=share)


def _keeps_its_seasons(predictor: Predictor) -> bool:
    time_rows = predictor.time_rows
    return isinstance(time_rows, TrendRows) and CYCLES * time_rows.periods.max(initial=0) <= time_rows.end + 1


def _widening(held: HeldOut, last: Fold, predictor: Predictor) -> Widening | None:
    """A few origins say about as much as the intervals' own past errors do, so the two meet halfway."""
    time_rows, scores = predictor.time_rows, held.scores[~np.isnan(held.scores)]
    if not (time_rows and len(scores)):
        return None
    ratio = max(float(np.quantile(np.abs(scores), 0.9)) / NORMAL_REACH, LEAST_RATIO)
    steps = float(time_rows.times[last.hidden.index[time_rows.mode].max()] - time_rows.end)
    return Widening(factor=ratio**0.5, steps=max(steps, 1.0))
