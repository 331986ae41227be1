"""From the cells to a table of series, and from their combined forecast to a term."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tuckerbox import supervision
from tuckerbox.algebra.query_kernels import BACKTESTED
from tuckerbox.arrays import UNKNOWN, Floats, Ints
from tuckerbox.data.calendar import SLACK
from tuckerbox.data.observations import Observations, first_of_each_cell
from tuckerbox.data.seasonality import CYCLES
from tuckerbox.model.calibration import Curve
from tuckerbox.model.predictive import Predictives, means_of
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.series import Order
from tuckerbox.model.series_forecast import SeriesForecast
from tuckerbox.model.time_rows import TimeRows
from tuckerbox.training.series.combination import Factorized, combine

LEAST_STEPS = 6
LEAST_HORIZON = 32
MOST_CELLS = 2_000_000
MOST_STEPS = 1000  # or CYCLES_USED of the longest season
CYCLES_USED = 8
MOST_FREEDOM = 6.0  # past errors overlap and are few, so their tails are too light


@dataclass(frozen=True, eq=False)
class Window:
    """The last `length` steps, up to `end`, of the series with a value at half of them or of the latest."""

    order: Order
    keys: Ints
    labels: Ints
    """(order, S): a cell of each."""
    end: float
    length: int
    slack: float
    """How far from a step a time may lie. A stray Saturday among working days belongs to none."""

    @classmethod
    def of(cls, cells: Observations, order: Order, time_rows: TimeRows, period: int) -> Self:
        slack = SLACK if time_rows.calendar.regular else 0.5
        end = float(math.floor(time_rows.end + slack)) if time_rows.calendar.regular else time_rows.end
        ages = np.rint(end - order.steps(cells.index)).astype(np.int64)
        length = min(int(ages.max()) + 1, longest_window(period))
        latest = min(max(period, LEAST_HORIZON), length // 2 + 1)
        inside = (ages < length) & first_of_each_cell(cells.index)
        index = cells.index[:, inside]
        keys, firsts, series = np.unique(order.keys(index), return_index=True, return_inverse=True)
        lately = np.bincount(series, ages[inside] < latest)
        alive = (2 * lately >= latest) | ((lately > 0) & (2 * np.bincount(series) >= length))
        return cls(
            order,
            keys[alive],
            index[:, firsts[alive]],
            end,
            min(length, MOST_CELLS // max(alive.sum(), 1)),
            slack,
        )

    def table(self, index: Ints, values: Floats) -> Floats:
        """(S, length): the mean of these values by series and step, or NaN."""
        supervision.check()
        series = self.order.places(self.keys, index)
        places = self.order.steps(index) - self.end + (self.length - 1)
        steps = np.rint(places).astype(np.int64)
        inside = (series >= 0) & (steps >= 0) & (steps < self.length) & (np.abs(places - steps) <= self.slack)
        places, size = (series * self.length + steps)[inside], len(self.keys) * self.length
        sums, counts = np.bincount(places, values[inside], size), np.bincount(places, minlength=size)
        return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan).reshape(-1, self.length)

    def predicted(self, predictor: Predictor, series: Ints, ahead: Ints) -> Predictives:
        known, times, index = self.order.times, self.end + ahead, self.labels[:, series]
        assert known is not None
        places = np.searchsorted(known, times) % len(known)
        index[self.order.modes[0]] = np.where(labelled := known[places] == times, places, UNKNOWN)
        return predictor.predict(index, None, np.where(labelled, np.nan, times))


def longest_window(period: int) -> int:
    return max(MOST_STEPS, CYCLES_USED * period)


def with_forecasts(
    predictor: Predictor, cells: Observations, order: Order, seasons: Sequence[int], spikes: Ints
) -> Predictor:
    """The model stands in for the series' gaps, and for the cells `spikes`."""
    assert predictor.time_rows
    window = Window.of(cells, order, predictor.time_rows, max(seasons, default=1))
    if not len(window.keys) or window.length < LEAST_STEPS:
        return predictor
    seasons = [season for season in seasons if CYCLES * season <= window.length]
    values, period = window.table(cells.index, cells.values), max(seasons, default=1)
    series = np.where(np.isnan(window.table(spikes, np.ones(spikes.shape[1]))), values, np.nan)
    rows, steps = np.nonzero(np.isnan(series))
    series[rows, steps] = means_of(window.predicted(predictor, rows, steps + 1 - window.length), len(rows))
    shape = len(values), max(period, min(LEAST_HORIZON, window.length // 3))
    rows, steps = np.indices(shape).reshape(2, -1)
    predictives, moments = list(window.predicted(predictor, rows, steps + 1)), np.empty((3, len(rows)))
    for places, predictive in predictives:
        moments[:, places] = predictive.mean(), predictive.sd(), replace(predictive, v=0 * predictive.v).sd()
    combined = combine(series, values, Factorized(*moments.reshape(3, *shape)), seasons)
    tables, curves = np.full((2, len(rows)), np.nan), {}
    for places, before in predictives:
        if matched := before.slice.matching(
            combined.mean.flat[places], combined.sd.flat[places], before.v, before.phi
        ):
            tables[:, places] = matched[0] - before.m, np.maximum(matched[1] * (before.v + before.phi), 1e-20)
            curve = combined.curve if before.slice.family.fixed_sites else Curve()
            curves[before.number] = curve.heavier(MOST_FREEDOM)
    means, variances = tables.reshape(2, *shape)
    if not np.any(covered := np.isfinite(means + variances).all(axis=1)):
        return predictor
    lately = np.ascontiguousarray(spikes[:, order.steps(spikes) > window.end - window.length], np.int32)
    term = SeriesForecast(
        order,
        window.keys[covered],
        window.end,
        period,
        means[covered],
        variances[covered],
        combined.growth,
        lately,
    )
    return replace(predictor.with_curves(curves, BACKTESTED), further_terms=(*predictor.further_terms, term))
