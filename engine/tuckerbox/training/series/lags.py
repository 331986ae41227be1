"""One ridge regression on the lags of all the series, for each step ahead (Montero-Manso and Hyndman 2021).

Each series is measured from its last value, in units of its usual change. The regressions' residuals are
forecast errors from every past origin, so they also say how wide intervals must be.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tuckerbox import supervision
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.training.series.past_errors import independent_series

RIDGE = 10.0
SLOW_TERMS = 4  # the last columns: the mean, the line, its slope, and a constant
SLOW_RIDGE = 15.0  # independent rows that say that those terms are 0
NEAR_LAGS = 9
LONGEST_NEAR_SEASON = 24  # all of whose lags are taken
CYCLES = 4
MOST_ROWS = 5_000
FAR_OUT = 1.0  # times the residuals' root mean square, beyond which one counts less


class Regressed(NamedTuple):
    forecasts: Floats
    """(S, steps)."""
    leverages: Floats
    """Above 1, a series' last values are unlike all that the regression has seen."""
    fitted: list[Floats]
    """For each step ahead, (S, n): the forecasts of the last n times, each from that many steps before."""


def regress(series: Floats, seen: Mask, seasons: Sequence[int], steps: Iterable[int]) -> Regressed:
    """From complete series (S, T). Only values that were `seen` are regressed."""
    (count, length), period = series.shape, max(seasons, default=1)
    unit = np.abs(series[:, period:] - series[:, :-period]).mean(axis=1, keepdims=True)
    unit = np.maximum(unit, np.abs(np.diff(series)).mean(axis=1, keepdims=True) / 10) + 1e-12
    scaled, forecasts, leverages, fitted = series / unit, [], [], []
    # The mean and the least-squares slope of each series up to each origin.
    times, counts = np.arange(length), np.arange(1, length + 1)
    means = np.cumsum(scaled, axis=1) / counts
    slopes = (np.cumsum(times * scaled, axis=1) / counts - times / 2 * means) * 12 / (counts**2 - 1 + 1e-9)
    for ahead in steps:
        supervision.check()
        lags = _lags(seasons, ahead, length)
        origins = np.arange(lags.max(initial=0), length - ahead)[-max(MOST_ROWS // count, NEAR_LAGS) :]
        origins = np.append(origins, length - 1)
        last = scaled[:, origins]
        columns = [scaled[:, origins - lag] - last for lag in lags]
        line = means[:, origins] + slopes[:, origins] * origins / 2
        design = np.array(
            [*columns, means[:, origins] - last, line - last, ahead * slopes[:, origins], 1 + 0 * last]
        )
        targets, known = scaled[:, origins[:-1] + ahead] - last[:, :-1], seen[:, origins[:-1] + ahead]
        rows, ridge = design[:, :, :-1][:, known], np.full(len(design), RIDGE)
        # Rows that overlap, or are of series that move together, say the same about slow movements.
        copies = count / independent_series(known * (targets - targets.mean()))
        copies *= np.clip(np.abs(targets).mean() ** 2, 1, max(ahead / period, 1))  # 1 for noise about a level
        ridge[-SLOW_TERMS:] += (
            SLOW_RIDGE * copies * (rows[-SLOW_TERMS:] ** 2).sum(axis=1) / max(known.sum(), 1)
        )
        weights, precision = _robust_ridge(rows, targets[known], ridge)
        predicted = (last + np.tensordot(weights, design, 1)) * unit
        forecasts.append(predicted[:, -1])
        leverages.append(np.sum(design[:, :, -1] * np.linalg.solve(precision, design[:, :, -1]), axis=0))
        fitted.append(predicted[:, :-1])
    return Regressed(np.array(forecasts).T, np.array(leverages).T, fitted)


def _lags(seasons: Sequence[int], ahead: int, length: int) -> Ints:
    """Before the origin: the nearest, and in the last cycles both its own phase and the one forecast."""
    near = max([NEAR_LAGS, *(period + 1 for period in seasons[:1] if period <= LONGEST_NEAR_SEASON)])
    lags = set(range(1, min(near, (length - ahead) // 3 + 1)))
    for period in seasons:
        for cycle in range(CYCLES):
            same_phase = cycle * period + -ahead % period
            around = {same_phase - 1, same_phase, same_phase + 1, (cycle + 1) * period}
            lags |= {lag for lag in around if 0 < lag <= (length - ahead) * (1 / 2 if cycle else 2 / 3)}
    return np.array(sorted(lags), np.intp)


def _robust_ridge(design: Floats, targets: Floats, ridge: Floats) -> tuple[Floats, Floats]:
    """Coefficients and their precision; design (F, n). A second pass weighs far residuals less (Huber)."""
    first = np.linalg.solve(design @ design.T + np.diag(ridge), design @ targets)
    sizes = np.abs(targets - first @ design)
    weighted = design / np.maximum(sizes / (FAR_OUT * np.sqrt(sizes @ sizes / max(len(sizes), 1)) + 1e-12), 1)
    precision = weighted @ design.T + np.diag(ridge)
    return np.asarray(np.linalg.solve(precision, weighted @ targets)), precision
