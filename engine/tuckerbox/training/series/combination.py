"""A series' forecast as the mean of three: exponential smoothing, a regression on lags, the factorization.

Each fails in its own way, so their mean is steadier than a choice among them (Bates and Granger 1969). The
factorization's counts only as far as it lies between the other two. Series without negative values are
forecast by their square roots, whose errors vary less with their level.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuckerbox.algebra.query_kernels import BACKTESTED
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask
from tuckerbox.data.observations import Observations, first_of_each_cell
from tuckerbox.likelihoods.sqrt_gaussian import moments_of_square
from tuckerbox.model.calibration import Curve
from tuckerbox.model.predictive import means_of
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.series import Order
from tuckerbox.model.series_forecast import SeriesForecast
from tuckerbox.training.series import lags, smoothing

LEAST_STEPS = 6
LEAST_HORIZON = 32
MOST_CELLS = 2_000_000
MOST_STEPS = 1000  # or CYCLES_USED of the longest season
CYCLES_USED = 8
HALF_LIFE = 50  # steps, or two cycles, of a past error's weight


def with_forecasts(
    predictor: Predictor, cells: Observations, order: Order, seasons: Sequence[int]
) -> Predictor:
    """For the series that have a value at half of their latest steps. The model fills their gaps."""
    assert predictor.time_rows
    end, period = predictor.time_rows.end, max(seasons, default=1)
    ages = np.rint(end - order.steps(cells.index)).astype(np.int64)
    length = min(int(ages.max()) + 1, max(MOST_STEPS, CYCLES_USED * period))
    latest = (ages < min(max(period, LEAST_HORIZON), length // 2 + 1)) & first_of_each_cell(cells.index)
    keys, firsts, counts = np.unique(
        order.keys(cells.index[:, latest]), return_index=True, return_counts=True
    )
    alive = 2 * counts > ages[latest].max(initial=0)
    keys, labels = keys[alive], cells.index[:, latest][:, firsts[alive]]
    length = min(length, MOST_CELLS // max(len(keys), 1))
    seasons = [season for season in seasons if 2 * season <= length]
    if not len(keys) or length < LEAST_STEPS:
        return predictor
    period = max(seasons, default=1)
    horizon = max(period, min(LEAST_HORIZON, length // 3))
    index, times = _grid(labels, order, end + np.arange(1 - length, horizon + 1))
    series, seen = _table(cells, order.places(keys, cells.index), length - 1 - ages, (len(keys), length))
    past = np.zeros((len(keys), length + horizon), bool)
    past[:, :length] = ~seen
    series[~seen] = predictor.means(index[:, past.ravel()], None, times[past.ravel()])
    future = np.tile(np.arange(length + horizon) >= length, len(keys))
    predictives = list(predictor.predict(index[:, future], None, times[future]))
    factorized = means_of(predictives, len(keys) * horizon).reshape(len(keys), horizon)
    mean, sd, curve = _combined(series, seen, factorized, seasons)
    shifts, kept, covered = np.zeros(mean.size), np.ones(mean.size), np.zeros(mean.size, bool)
    curves = {}
    for places, predictive in predictives:
        part = predictive.slice
        if matched := part.matching(mean.ravel()[places], sd.ravel()[places], predictive.v, predictive.phi):
            shifts[places], kept[places], covered[places] = matched[0] - predictive.m, matched[1], True
            curves[predictive.number] = curve if part.family.fixed_sites else Curve()
    covered = np.asarray((covered & np.isfinite(shifts + kept)).reshape(mean.shape).all(axis=1))
    if not covered.any():
        return predictor
    tables = shifts.reshape(mean.shape)[covered], np.maximum(kept.reshape(mean.shape)[covered], 1e-12)
    term = SeriesForecast(order, keys[covered], end, period, *tables)
    return replace(predictor.with_curves(curves, BACKTESTED), further_terms=(*predictor.further_terms, term))


def _grid(labels: Ints, order: Order, times: Floats) -> tuple[Ints, Floats]:
    """Each series' cells at these times, as a predictor takes them."""
    assert order.times is not None
    places = np.searchsorted(order.times, times) % len(order.times)
    labelled = order.times[places] == times
    index = np.repeat(labels, len(times), axis=1)
    index[order.modes[0]] = np.tile(np.where(labelled, places, UNKNOWN), labels.shape[1])
    return index, np.tile(np.where(labelled, np.nan, times), labels.shape[1])


def _table(cells: Observations, series: Ints, steps: Ints, shape: tuple[int, int]) -> tuple[Floats, Mask]:
    """The mean value by series and step, and where there is any."""
    inside = (series >= 0) & (steps >= 0)
    places = series[inside] * shape[1] + steps[inside]
    sums, counts = (
        np.bincount(places, weights, math.prod(shape)) for weights in (cells.values[inside], None)
    )
    return (sums / np.maximum(counts, 1)).reshape(shape), counts.reshape(shape) > 0


def _combined(
    series: Floats, seen: Mask, factorized: Floats, seasons: Sequence[int]
) -> tuple[Floats, Floats, Curve]:
    """The means and standard deviations (S, steps), and the shape of the errors."""
    size, steps = np.abs(series).max(axis=1, keepdims=True) + 1e-300, factorized.shape[1]
    rooted, period = (np.where(seen, series, 0) >= 0).all(axis=1, keepdims=True), max(seasons, default=1)
    series, factorized = (
        np.where(rooted, np.sqrt(np.maximum(x / size, 0)), x / size) for x in (series, factorized)
    )
    smoothed = smoothing.forecast(series, seen, period, steps)
    regressed = lags.regress(series, seen, seasons, range(1, steps + 1))
    ends = np.sort([smoothed, regressed.forecasts], axis=0)
    mean = (ends.sum(axis=0) + factorized.clip(*ends)) / 3
    sd, curve = _errors(series, seen, regressed.fitted, max(HALF_LIFE, 2 * period))
    sd = np.hypot(sd, mean - regressed.forecasts)  # those errors were the regression's
    squared = moments_of_square(mean, sd)
    return size * np.where(rooted, squared[0], mean), size * np.where(rooted, squared[1], sd), curve


def _errors(series: Floats, seen: Mask, fitted: list[Floats], half_life: float) -> tuple[Floats, Curve]:
    """Their root mean square, as a size for each series times a growth for each step ahead."""
    errors = [(series[:, -past.shape[1] :] - past, seen[:, -past.shape[1] :]) for past in fitted]
    sizes = np.empty((len(series), len(fitted)))
    for step, (error, known) in enumerate(errors):
        weights = known * 0.5 ** (np.arange(error.shape[1])[::-1] / half_life) + 1e-9
        sizes[:, step] = np.sqrt(np.average(error**2, axis=1, weights=weights)) + 1e-9
    growth = np.exp(np.mean(np.log(sizes / sizes.mean(axis=1, keepdims=True)), axis=0))
    sizes = np.mean(sizes / growth, axis=1, keepdims=True) * growth
    scores = np.concatenate([(error / sizes[:, [step]])[known] for step, (error, known) in enumerate(errors)])
    scores = scores[:: len(scores) // 20_000 + 1]
    curve = Curve.matching(scores / (np.sqrt(np.mean(scores**2)) or 1.0), 0 * scores, most_knots=1)
    # A drift that is fitted to n origins hides a share k / n of the variance k steps ahead, and adds as much.
    shares = np.array([step / past.shape[1] for step, past in enumerate(fitted, 1)])
    return sizes * np.sqrt(1 + 2 * shares), curve
