"""A series' forecast, combined from exponential smoothing, a regression on lags and the factorization.

Each fails in its own way, so they are averaged by their precision (Bates and Granger 1969). Series without
negative values are forecast by their square roots, whose errors vary less with their level.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats
from tuckerbox.likelihoods.sqrt_gaussian import moments_of_square
from tuckerbox.model.calibration import Curve
from tuckerbox.training.series import lags, smoothing
from tuckerbox.training.series.past_errors import PastErrors

LEAST_EXCESS = 0.02  # of the variance: no forecast is taken to be nearer to the noise than this
MOST_PULL = 2.0  # standard deviations: the factorization's variance is its own claim, not a measured one


class Factorized(NamedTuple):
    """The factorization's forecast, (S, steps)."""

    mean: Floats
    sd: Floats
    noise: Floats
    """The sd that would be left if the mean were known."""


class Combined(NamedTuple):
    mean: Floats
    sd: Floats
    curve: Curve
    """The shape of the errors."""
    growth: float
    """The power of the steps ahead by which their variance grows at the end."""


def combine(series: Floats, values: Floats, factorized: Factorized, seasons: Sequence[int]) -> Combined:
    """`values` (S, T) have NaN in their gaps, and `series` are the same with those and any spikes filled."""
    size, seen = np.abs(series).max(axis=1, keepdims=True) + 1e-300, ~np.isnan(values)
    rooted = ~(values < 0).any(axis=1, keepdims=True)
    period, steps = max(seasons, default=1), factorized.mean.shape[1]

    def scaled(numbers: Floats) -> Floats:
        return np.asarray(np.where(rooted, np.sqrt(np.maximum(numbers / size, 0)), numbers / size))

    series, modelled = scaled(series), scaled(factorized.mean)
    claimed, noise = (
        (scaled(factorized.mean + sd) - modelled) ** 2 for sd in (factorized.sd, factorized.noise)
    )
    regressed = lags.regress(series, seen, seasons, range(1, steps + 1))
    past = PastErrors.of(scaled(np.nan_to_num(values)), seen, regressed.fitted, period)
    measured = past.variances
    weight, claimed = _trust(claimed, noise, measured)
    smoothed, reach = smoothing.forecast(series, seen, period, steps), MOST_PULL * measured**0.5
    # After a shift unlike any in the past, only smoothing goes on from the new level.
    mean = smoothed + (regressed.forecasts - smoothed) / (2 + regressed.leverages)
    mean += weight * (modelled - mean).clip(-reach, reach) / (1 + regressed.leverages)
    variance = (1 - weight) * (measured + (mean - regressed.forecasts) ** 2) + weight * (
        claimed + (mean - modelled) ** 2
    )
    # A series whose last values are missing has further to go.
    ahead = np.arange(steps) + seen[:, ::-1].argmax(axis=1)[:, None]
    variance *= np.maximum(np.take_along_axis(measured, np.minimum(ahead, steps - 1), 1) / measured, 1)
    squared = moments_of_square(mean, sd := np.sqrt(variance))
    # A root's variance adds to the mean. That of a past collapse must not revive a series that has stopped.
    least, level = np.maximum(mean, 0) ** 2, (series[:, -period:] ** 2).mean(axis=1, keepdims=True)
    if np.any(rooted & (squared[0] > least + level)):
        level = np.maximum(smoothing.forecast(series**2, seen, period, steps), level)
    squared = np.minimum(squared[0], least + level), squared[1]
    mean, sd = size * np.where(rooted, squared, (mean, sd))
    return Combined(mean, sd, past.curve, past.growth)


def _trust(claimed: Floats, noise: Floats, measured: Floats) -> tuple[Floats, Floats]:
    """The factorization's weight at each step, which all the series share, and its variance as believed.

    The other two forecasts each count as precise as the regression has been.
    """
    noise = np.minimum(noise, noise[:, :1])
    excess = [np.maximum(variance - noise, 0) + LEAST_EXCESS * measured for variance in (claimed, measured)]
    log_ratios = np.mean(np.log(excess[1]) - np.log(excess[0]), axis=0)
    # Only one step ahead has the factorization's claim been checked, so further on it gains no more trust.
    claimed = np.maximum(claimed, noise + excess[1] * np.exp(-np.maximum(log_ratios[0], 0)))
    return special.expit(np.minimum(log_ratios, log_ratios[0]) - np.log(2)), claimed
