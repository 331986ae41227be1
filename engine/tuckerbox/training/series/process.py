"""Fitting each series' own process to the factorization's leave-one-out residuals.

Those are the errors that it makes in a lone gap, so the process takes just what is left there.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from tuckerbox.algebra import autoregression
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.observations import Observations, first_of_each_cell
from tuckerbox.data.sorting import blocks
from tuckerbox.model.leave_one_out import leave_one_out
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.series import Order
from tuckerbox.model.series_process import SeriesProcess
from tuckerbox.training.series.pooling import pooled_weights

DECAYS = (0.0, 0.3, 0.55, 0.7, 0.82, 0.9, 0.95, 0.98, 0.995)
SHARES = (0.0, 0.1, 0.25, 0.45, 0.65, 0.8, 0.9, 0.96, 0.99)
PRIOR_NODES = 4  # of a series, at which the factorization's own variance is taken to be right
LEAST_GAIN = (5.0, 0.003)  # in log likelihood: overall, and for each node
FAR_OUT = 4.0  # standard deviations, by which a residual may exceed both its neighbours
# A state that does not last is more noise, and only serves to tell whether one that does is needed.
_DECAYS, _SHARES = np.repeat(DECAYS, len(SHARES)), np.tile(SHARES, len(DECAYS))


class Residuals(NamedTuple):
    """Of distinct cells, in the linear predictor's units."""

    cells: Ints
    values: Floats
    variances: Floats
    additive: Mask

    @classmethod
    def of(cls, predictor: Predictor, cells: Observations) -> Self:
        (values, variances), additive = np.empty((2, len(cells.values))), np.empty(len(cells.values), bool)
        for span in blocks(len(values)):
            for places, left in leave_one_out(predictor, cells.index[:, span], cells.values[span]):
                y, family = left.slice.standard(cells.values[span][places]), left.slice.family
                # One step of Fisher scoring, whose weight does not depend on the value.
                slope = (
                    family.mean(left.m + 1e-3, 0.0, left.phi) - family.mean(left.m - 1e-3, 0.0, left.phi)
                ) / 2e-3 + 1e-9
                values[span][places] = (y - family.mean(left.m, left.v, left.phi)) / slope
                variances[span][places] = family.variance(left.m, left.v, left.phi) / slope**2 + 1e-30
                additive[span][places] = family.additive
        starts = np.flatnonzero(first_of_each_cell(cells.index))
        values = np.add.reduceat(values, starts) / np.diff(starts, append=len(values))
        return cls(cells.index[:, starts], values, variances[starts], additive[starts])


class Fitted(NamedTuple):
    process: SeriesProcess
    gain: float
    """In log likelihood, over residuals that are independent."""


def fit_process(residuals: Residuals, order: Order) -> Fitted | None:
    """None unless neighbouring residuals clearly agree."""
    keys, steps = order.keys(residuals.cells), order.steps(residuals.cells)
    nodes = np.lexsort((steps, keys))
    keys, owners, counts = np.unique(keys[nodes], return_inverse=True, return_counts=True)
    starts, steps, variances = np.r_[0, np.cumsum(counts)], steps[nodes], residuals.variances[nodes]
    if len(nodes) < 2 * len(keys):
        return None
    # Additive noise varies along a series just as its state does, so there the nodes weigh alike.
    variances = np.where(
        residuals.additive[nodes], (np.bincount(owners, variances) / counts)[owners], variances
    )
    usual = counts / np.bincount(owners, 1 / variances)
    values = _without_spikes(residuals.values[nodes] / np.sqrt(variances), owners) * np.sqrt(
        variances / usual[owners]
    )
    noise = variances / usual[owners]
    squares, logs = autoregression.innovations(starts, steps, values, noise, _DECAYS, _SHARES)
    scales = (squares + PRIOR_NODES) / (counts[:, None] + PRIOR_NODES)
    log_likelihoods = -(logs + (counts[:, None] + PRIOR_NODES) * np.log(scales)) / 2
    weights = pooled_weights(log_likelihoods)
    brief = log_likelihoods[:, _DECAYS == 0]
    gain = _evidence(log_likelihoods, weights) - _evidence(brief, pooled_weights(brief))
    if not gain > LEAST_GAIN[0] + LEAST_GAIN[1] * len(nodes):
        return None
    shares = np.maximum(weights @ (_SHARES * (_DECAYS > 0)), 1e-6)
    decays = np.clip(weights @ (_SHARES * _DECAYS) / shares, DECAYS[1], DECAYS[-1])
    values, noise = (values / np.sqrt(shares)[owners]).astype(np.float32), noise * (1 / shares - 1)[owners]
    units = np.sqrt(shares * usual)
    return Fitted(
        SeriesProcess(
            order,
            keys,
            decays,
            units,
            shares,
            usual,
            counts,
            steps,
            values,
            noise.clip(1e-9, 1e30).astype(np.float32),
        ),
        gain,
    )


def spikes(residuals: Residuals, order: Order) -> Ints:
    """The cells whose additive noise stands out alone."""
    keys = order.keys(residuals.cells)
    nodes = np.lexsort((order.steps(residuals.cells), keys))
    scores = (residuals.values / np.sqrt(residuals.variances))[nodes]
    return residuals.cells[
        :, nodes[(_without_spikes(scores, keys[nodes]) != scores) & residuals.additive[nodes]]
    ]


def _evidence(log_likelihoods: Floats, weights: Floats) -> float:
    return float(special.logsumexp(log_likelihoods, 1, weights.mean(axis=0)).sum())


def _without_spikes(scores: Floats, series: Ints) -> Floats:
    """One wild value does not count until the next bears it out."""
    sizes, same = np.abs(scores), np.diff(series) == 0
    limits = FAR_OUT + np.maximum(np.r_[0, sizes[:-1] * same], np.r_[sizes[1:] * same, 0])
    return np.asarray(np.clip(scores, -limits, limits))
