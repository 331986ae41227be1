"""Exponential smoothing of each series (Hyndman et al. 2008), averaged over a grid of its parameters.

e_t = y_t - (level + damping slope + drift + season[t])
level += damping slope + drift + alpha e_t,   slope = damping slope + alpha beta e_t,   season[t] += gamma e_t
"""

import numpy as np

from tuckerbox import supervision
from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Floats, Mask
from tuckerbox.training.series.pooling import pooled_weights

ALPHAS = (0.02, 0.08, 0.2, 0.4, 0.7, 1.0)
TRENDS = ((0, 0, 0), (0, 0, 0.5), (0, 0, 1), (0.05, 0.95, 0), (0.25, 0.9, 0), (0.9, 0.95, 0))
"""beta, the damping, and the share of the whole series' slope that is its drift."""
GAMMAS = (0.03, 0.12, 0.3, 0.6)
LEAST_WEIGHT = 1e-16  # a long series leaves few of the grid above it


def forecast(series: Floats, seen: Mask, period: int, steps: int) -> Floats:
    """(S, steps) from complete series (S, T). Only the errors where they were `seen` weigh the grid."""
    supervision.check()
    gammas = GAMMAS if period > 1 else (0.0,)
    # The level and the season share one error, so together they may not take much more than all of it.
    grid = np.array(
        [(a, a * b, d, share, g * (1 - 0.8 * a)) for a in ALPHAS for b, d, share in TRENDS for g in gammas]
    ).T.copy()
    season, length = _first_season(series, period), series.shape[1]
    slope = (series[:, -period:].mean(axis=1) - series[:, :period].mean(axis=1)) / (length - period)
    first = min(max(period, 4), length)
    level = (series[:, :first] - season[:, np.arange(first) % period]).mean(axis=1)
    start, errors = np.c_[level, slope, slope * (first + 1) / 2], np.zeros((len(series), grid.shape[1]))
    forecasts = np.zeros((len(series), steps))
    _smooth(series, seen, start, season, grid, errors, forecasts[:, :0].copy())
    # Laplace errors, at half their weight: one step's errors only hint at those of many.
    weights = pooled_weights(-seen.sum(axis=1, keepdims=True) / 2 * np.log(errors + 1e-12))
    _smooth(series, seen, start, season, grid, weights, forecasts)
    return forecasts


def _first_season(series: Floats, period: int) -> Floats:
    """(S, period): each phase's mean over the first cycles, less a moving average."""
    length = series.shape[1]
    early = np.arange(min(length, max(4 * period, length // 3)))
    sums, starts = (
        np.cumsum(np.pad(series, ((0, 0), (1, 0))), axis=1),
        np.clip(early - period // 2, 0, length - period),
    )
    deviations = series[:, early] - (sums[:, starts + period] - sums[:, starts]) / period
    season = np.stack([deviations[:, phase::period].mean(axis=1) for phase in range(period)], axis=1)
    return np.asarray(season - season.mean(axis=1, keepdims=True))


@kernel
def _smooth(
    series: Floats,
    seen: Mask,
    start: Floats,
    first_season: Floats,
    grid: Floats,
    by_grid: Floats,
    forecasts: Floats,
) -> None:
    """Sums the absolute errors into `by_grid` (S, G) or, given room for forecasts, weighs those by it."""
    length, period = series.shape[1], first_season.shape[1]
    for s in range(len(series)):
        used = np.flatnonzero((by_grid[s] > LEAST_WEIGHT) | (forecasts.shape[1] == 0))
        alpha, beta, damping, share, gamma = (
            grid[0][used],
            grid[1][used],
            grid[2][used],
            grid[3][used],
            grid[4][used],
        )
        count, weights, season = len(used), by_grid[s][used], np.empty((period, len(used)))
        level, drift = start[s, 0] - share * start[s, 2], share * start[s, 1]
        slope, errors = np.zeros(count), np.zeros(count)
        for phase in range(period):
            season[phase] = first_season[s, phase]
        for t in range(length + forecasts.shape[1]):
            now = season[t % period]
            for g in range(count):
                slope[g] *= damping[g]
                level[g] += slope[g] + drift[g]
            if t >= length:
                forecasts[s, t - length] = np.sum(weights * (level + now))
                continue
            for g in range(count):
                error = series[s, t] - level[g] - now[g]
                errors[g] += abs(error) * seen[s, t]
                level[g] += alpha[g] * error
                slope[g] += beta[g] * error
                now[g] += gamma[g] * error
        if not forecasts.shape[1]:
            by_grid[s] = errors
