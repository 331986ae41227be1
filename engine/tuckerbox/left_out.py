"""What the model would have said of each training cell without it, and the calibration that follows.

A fit absorbs its own cells. A block that puts variance v on a cell of site weight w has the leverage w v
there, and without the cell its variance would be v / (1 - w v). The mean moves back along the cell's
slope by the sum of those variances: the cavity of expectation propagation, taken block by block.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from tuckerbox import parallel
from tuckerbox.arrays import Floats, Ints
from tuckerbox.calibration import Calibration
from tuckerbox.predictor import Predictive, Predictor
from tuckerbox.slices import Selection

MAX_LEVERAGE = 0.97
MAX_SAMPLED_LEVERAGE = 0.85  # a variance taken from a few dozen draws is too rough to go nearer 1
CALIBRATION_CELLS = 100_000


@dataclass(frozen=True, eq=False)
class LeftOut:
    """By training cell: the mean on the data's scale, and the calibrated residual."""

    expected: Floats
    residual: Floats


def cavities(
    predictor: Predictor, index: Ints, values: Floats, sampled: bool
) -> Iterator[tuple[Selection, Predictive]]:
    rows = predictor.rows(index)
    f, parts = predictor.ensemble.moments(rows)
    parts[:, -1] += predictor.core_variance
    for cells, fitted in predictor.by_slice(index, rows, f, np.zeros(len(f))):
        y, own = values[cells] / fitted.slice.scale, parts[cells]
        family, v = fitted.slice.family, own.sum(axis=1)
        _, slope, weight = family.expected(
            y, fitted.m, 0.0 if family.additive else np.minimum(v, 4.0), fitted.phi
        )
        leverage = np.minimum(weight[:, None] * own, MAX_SAMPLED_LEVERAGE if sampled else MAX_LEVERAGE)
        freed = (leverage / (1 - leverage)).sum(axis=1) / np.maximum(weight, 1e-300)
        yield cells, replace(fitted, m=fitted.m - freed * slope, v=np.maximum(freed, v))


def calibrated(
    predictor: Predictor, predictions: Iterator[tuple[Selection, Predictive]], values: Floats
) -> Predictor:
    """With each slice's calibration fitted to predictions of values that they did not see."""
    rng, found = np.random.default_rng(0), {}
    for cells, predictive in predictions:
        if predictive.slice.name != "bernoulli":  # its mean is its whole distribution
            below, z = predictive.normal_scores(values[cells])
            if predictive.slice.family.discrete:
                z = _within(below, z, rng.random(len(z)))
            found[id(predictive.slice)] = Calibration.fit(z, predictive.m)
    return replace(
        predictor, calibrations=tuple(found.get(id(part), Calibration()) for part in predictor.slices)
    )


def sample_of(count: int) -> Selection:
    if count <= CALIBRATION_CELLS:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(count, CALIBRATION_CELLS, replace=False))


def left_out(predictor: Predictor, index: Ints, values: Floats, sampled: bool) -> LeftOut:
    expected, residual = np.empty(len(values)), np.empty(len(values), np.float32)

    def fill(span: slice) -> None:
        for cells, predictive in cavities(predictor, index[:, span], values[span], sampled):
            expected[span][cells] = predictive.mean()
            residual[span][cells] = np.clip(predictive.residual(values[span][cells]), -1e30, 1e30)

    parallel.each(fill, parallel.spans(len(values), 200))
    return LeftOut(expected, residual)


def _within(low: Floats, high: Floats, share: Floats) -> Floats:
    """A normal score spread over the step that a count takes, so that a right model gives normal ones."""
    sign = np.where(low + high > 0, -1.0, 1.0)
    p = share * special.ndtr(sign * low) + (1 - share) * special.ndtr(sign * high)
    return np.asarray(np.clip(sign * special.ndtri(p), low, high))
