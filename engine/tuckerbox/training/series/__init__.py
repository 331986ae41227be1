"""Fitting the terms that belong to single series, to what the factorization leaves."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tuckerbox.data.modes import mode_number
from tuckerbox.data.observations import Observations
from tuckerbox.data.timeline import Timeline
from tuckerbox.inference.watch import optional
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.series import Order
from tuckerbox.planning.plan import Plan
from tuckerbox.spec import AnySpec, series_order
from tuckerbox.training.series.forecast import LEAST_HORIZON, MOST_CELLS, with_forecasts
from tuckerbox.training.series.process import Residuals, fit_process, spikes

# Rough seconds on one core, by which a time limit is shared out.
PROCESS_A_CELL = 1e-6
FORECAST_A_CELL, FORECAST_A_STEP, FORECAST_A_SERIES_STEP = 4e-7, 2e-3, 7e-6
FASTEST = 0.5  # of those


def series_seconds(plan: Plan, seasons: Sequence[int]) -> tuple[float, float]:
    """Those of the processes and of the forecasts."""
    cells, time, count = plan.observations, plan.spec.time, len(plan.observations.values)
    if not (cells.all_listed and series_order(plan.spec)):
        return 0.0, 0.0
    if not time:
        return PROCESS_A_CELL * count, 0.0
    length = cells.shape[mode_number(cells.modes, time.mode, "spec.time.mode")]
    a_step = FORECAST_A_STEP + FORECAST_A_SERIES_STEP * count / length
    steps = max(*seasons, min(LEAST_HORIZON, length // 3), 1)
    return PROCESS_A_CELL * count, FORECAST_A_CELL * min(count, MOST_CELLS) + steps * a_step


def with_series_terms(predictor: Predictor, plan: Plan, forecasts: bool) -> Predictor:
    """Without those that a time limit has no room for."""
    cells, time = plan.observations, plan.spec.time
    if not (
        cells.all_listed
        and len(cells.values)
        and cells.values.min() < cells.values.max()
        and (order := order_of(predictor, cells, series_order(plan.spec)))
    ):
        return predictor
    periods = periods_of(predictor, cells, plan.spec)
    of_process, of_forecasts = (FASTEST * seconds for seconds in series_seconds(plan, periods))
    if not (residuals := optional(lambda: Residuals.of(predictor, cells), of_process)):
        return predictor
    if process := optional(lambda: fit_process(residuals, order)):
        predictor = replace(predictor, further_terms=(process,))
    if not (forecasts and time and (in_time := order_of(predictor, cells, [time.mode]))):
        return predictor
    forecast = optional(
        lambda: with_forecasts(predictor, cells, in_time, periods, spikes(residuals, in_time)), of_forecasts
    )
    return forecast or predictor


def order_of(predictor: Predictor, cells: Observations, names: Sequence[str]) -> Order | None:
    if not names or math.prod(cells.shape) >= 2**63:
        return None
    modes, time_rows = (
        tuple(mode_number(cells.modes, name, "spec.order") for name in names),
        predictor.time_rows,
    )
    return Order(modes, cells.shape, time_rows.times if time_rows and time_rows.mode == modes[0] else None)


def periods_of(predictor: Predictor, cells: Observations, spec: AnySpec) -> list[int]:
    """The seasons, in steps."""
    if not (spec.time and (time_rows := predictor.time_rows)):
        return []
    return Timeline.on(cells.modes[time_rows.mode], time_rows.calendar).periods(spec.time.seasons)
