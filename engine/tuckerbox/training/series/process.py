"""Fitting each series' own process to the factorization's leave-one-out residuals.

Those are the errors that it makes in a lone gap, so the process takes just what is left there.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from tuckerbox import supervision
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.observations import Observations, first_of_each_cell
from tuckerbox.data.sorting import blocks
from tuckerbox.model.leave_one_out import leave_one_out
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.series import Order
from tuckerbox.model.series_process import SeriesProcess, Smoother, blended
from tuckerbox.training.series.smoother import Nodes, Pooled, without_spikes

ODDS = (0.12, 0.35, 1.0, 3.0)
TIE = 0.01  # of the gain that a series has from its neighbours
JUDGED_NODES = 40_000
FLAT = 1e-9  # the least slope, and variance, of a count or a flag: one that is sure says nothing


class Residuals(NamedTuple):
    """Of distinct cells, each left out, in the linear predictor's units."""

    cells: Ints
    values: Floats
    variances: Floats
    sampling: Floats
    """The share of that variance which a count or a flag would have even if its mean were known."""
    m: Floats
    v: Floats
    phi: Floats
    additive: Mask

    @classmethod
    def of(cls, predictor: Predictor, cells: Observations) -> Self:
        found, additive = np.empty((6, len(cells.values))), np.empty(len(cells.values), bool)
        for span in blocks(len(additive)):
            supervision.check()
            for places, left in leave_one_out(predictor, cells.index[:, span], cells.values[span]):
                y, family = left.slice.standard(cells.values[span][places]), left.slice.family
                m, v, phi = left.m, left.v, left.phi
                # One step of Fisher scoring, whose weight does not depend on the value.
                slope = (family.mean(m + 1e-3, 0.0, phi) - family.mean(m - 1e-3, 0.0, phi)) / 2e-3 + FLAT
                values, variances = (
                    (y - family.mean(m, v, phi)) / slope,
                    (family.variance(m, v, phi) + FLAT * family.discrete) / slope**2,
                )
                sampling = (
                    family.discrete
                    * family.variance(m, 0 * v, phi if family.latent_noise else 1e-9)
                    / slope**2
                )
                found[:, span][:, places] = (
                    values,
                    variances + 1e-30,
                    sampling / (variances + 1e-30),
                    m,
                    v,
                    phi + 0 * m,
                )
                additive[span][places] = family.additive
        starts = np.flatnonzero(first_of_each_cell(cells.index))
        values = np.add.reduceat(found[0], starts) / np.diff(starts, append=len(additive))
        variances, sampling, m, v, phi = found[1:, starts]
        return cls(cells.index[:, starts], values, variances, sampling, m, v, phi, additive[starts])

    def only(self, chosen: Mask) -> Self:
        return type(self)(*(part[..., chosen] for part in self))


def fit_process(residuals: Residuals, order: Order) -> SeriesProcess | None:
    """None unless neighbouring values or residuals clearly agree."""
    if not (
        nodes := Nodes.of(order, residuals.cells, residuals.variances, residuals.sampling, residuals.additive)
    ):
        return None
    supervision.check()
    values, m, v = (numbers[nodes.cells] for numbers in (residuals.values, residuals.m, residuals.v))
    residual, alone = Pooled.of(nodes, values, centred=False), Pooled.of(nodes, values + m, centred=True)
    if not (residual.persists or alone.persists):
        return None
    process = SeriesProcess(order, nodes.keys, nodes.means(v), residual.smoother())
    if alone.persists:
        odds, gain = _odds(process, second := alone.smoother(), nodes, residuals)
        # Left-out nodes flatter the factorization, and none lies in a blackout. So a smooth series may tie.
        if gain + TIE * alone.gain > 0:
            return replace(process, alone=second, odds=odds)
    return process if residual.persists else None


def persistence(residuals: Residuals, order: Order) -> float:
    """The gain in log likelihood for each cell from its neighbours' residuals, or 0 if that is not clear."""
    nodes = Nodes.of(order, residuals.cells, residuals.variances, residuals.sampling, residuals.additive)
    residual = nodes and Pooled.of(nodes, residuals.values[nodes.cells], centred=False)
    return residual.gain if residual and residual.persists else 0.0


def spikes(residuals: Residuals, order: Order) -> Ints:
    """The cells whose additive noise stands out alone."""
    keys = order.keys(residuals.cells)
    nodes = np.lexsort((order.steps(residuals.cells), keys))
    scores = (residuals.values / np.sqrt(residuals.variances))[nodes]
    return residuals.cells[
        :, nodes[(without_spikes(scores, keys[nodes]) != scores) & residuals.additive[nodes]]
    ]


def _odds(process: SeriesProcess, alone: Smoother, nodes: Nodes, residuals: Residuals) -> tuple[float, float]:
    """Those that best predict left-out nodes, and their gain in log likelihood for each."""
    judged = slice(None, None, len(nodes.cells) // JUDGED_NODES + 1)
    series, cells = nodes.series[judged], nodes.cells[judged]
    first, second = (part.at(series, nodes.steps[judged], True) for part in (process.residual, alone))
    m, v, phi = residuals.m[cells], residuals.v[cells], residuals.phi[cells]
    variances = (nodes.usual[series] * nodes.noise[judged]) * np.minimum(first.share, second.share)

    def loss(odds: float) -> float:
        errors = (
            blended(m, v, phi, process.usual[series], first, second, odds)[0] - m - residuals.values[cells]
        )
        scores = errors**2 / variances
        # Student's, with 4 degrees of freedom. Of counts and flags, that would favour the commonest value.
        return float(np.where(residuals.additive[cells], 2.5 * np.log1p(scores / 4), scores / 2).mean())

    best = min(ODDS, key=loss)
    return best, loss(0.0) - loss(best)
