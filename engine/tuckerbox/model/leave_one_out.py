"""What the model would have said of each training cell without it, and the calibration that follows.

A fit absorbs its own cells. A block that puts variance v on a cell of site weight w has the leverage w v
there, and without the cell its variance would be v / (1 - w v). The mean moves back along the cell's
slope by the sum of those variances: the cavity of expectation propagation, taken block by block.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.implicit import fitted_values
from tuckerbox.data.observations import Observations
from tuckerbox.inference.noise import LABEL_SHAPE
from tuckerbox.likelihoods.family import Numbers
from tuckerbox.likelihoods.slices import Selection
from tuckerbox.model.calibration import Curve
from tuckerbox.model.predictor import Predictive, Predictor
from tuckerbox.model.ridge_bias import with_bias

MAX_LEVERAGE = 0.97
MAX_SAMPLED_LEVERAGE = 0.85  # a variance taken from a few dozen draws is too rough to go nearer 1
CALIBRATION_CELLS = 40_000


def cavities(
    predictor: Predictor, index: Ints, values: Floats, drawn: bool
) -> Iterator[tuple[Selection, Predictive]]:
    rows, f, parts = predictor.moments(index)
    shrunk = None
    if predictor.shrinkage:
        shrunk = np.empty(parts.shape)
        for batch in predictor.batches(index, None):
            own_rows, ensemble, placed = predictor.placed(index[:, batch], None, None)
            shrunk[batch] = predictor.shrinkage.parts(ensemble, own_rows, placed)
    ones = np.ones(parts.shape[1])  # a product sums short rows several times faster than `sum`
    parts[:, -1] += predictor.core_variance
    for cells, fitted in predictor.by_slice(index, rows, f, np.zeros(len(f))):
        y, own = fitted.slice.standard(values[cells]), parts[cells]
        family, v = fitted.slice.family, own @ ones
        doubt = 0.0 if family.additive else np.minimum(v, 4.0)
        _, slope, weight = family.expected(y, fitted.m, doubt, fitted.phi)
        leverage = np.minimum(weight[:, None] * own, MAX_SAMPLED_LEVERAGE if drawn else MAX_LEVERAGE)
        freed = leverage / (1 - leverage) / np.maximum(weight, 1e-300)[:, None]
        m, phi = fitted.m - freed @ ones * slope, fitted.phi
        if family.additive:
            phi = phi * _quieter(predictor, rows[cells], weight * ((y - fitted.m) ** 2 + v))
        if shrunk is not None:  # S a grows as a' S a does
            growth = (freed / np.maximum(own, 1e-100)) ** 2
            freed, v = with_bias(freed, shrunk[cells] * growth), with_bias(own, shrunk[cells]) @ ones
        yield cells, replace(fitted, m=m, v=np.maximum(freed @ ones, v), phi=phi)


def _quieter(predictor: Predictor, rows: Ints, excess: Floats) -> Numbers:
    """The factor on a cell's noise once its labels' levels are rid of its own squared score, `excess`."""
    if predictor.noise_evidence is None:
        return 1.0
    factor = np.ones(len(rows))
    for own in rows.T:
        evidence, prior = predictor.noise_evidence[own], 2 * LABEL_SHAPE / predictor.noise[own]
        factor *= np.maximum(evidence - excess, np.minimum(prior, evidence - 1)) / (evidence - 1)
    return factor


def calibrate(predictor: Predictor, index: Ints, values: Floats, drawn: bool) -> tuple[Predictor, Floats]:
    """The predictor calibrated on these training cells, and each one's mean when it is left out."""
    predictives, expected = list(cavities(predictor, index, values, drawn)), np.empty(len(values))
    for cells, predictive in predictives:
        expected[cells] = predictive.mean()
    return replace(predictor, calibrations=calibrations(predictor, index, values, predictives)), expected


def mean_leverage(predictor: Predictor, index: Ints, values: Floats) -> float:
    """The share of its own value that a cell's fit follows. Flags are not calibrated: they count 0."""
    total = 0.0
    for cells, fitted in predictor.predict(index):
        if fitted.slice.name != "bernoulli":
            y = fitted.slice.standard(values[cells])
            weight = fitted.slice.family.expected(y, fitted.m, 0.0, fitted.phi).curvature
            total += float(np.minimum(weight * fitted.v, 1.0).sum())
    return total / max(len(values), 1)


def calibrations(
    predictor: Predictor, index: Ints, values: Floats, predictives: Iterable[tuple[Selection, Predictive]]
) -> tuple[Curve, ...]:
    """For each slice, from predictions of cells that they did not see."""
    rng, found = np.random.default_rng(0), list(predictor.calibrations)
    for (number, _), (cells, predictive) in zip(predictor.slices_of(index), predictives, strict=True):
        if predictive.slice.name != "bernoulli":  # its mean is its whole distribution
            plain, z = raw_scores(predictive, values[cells], rng)
            found[number] = replace(Curve.fit(z, predictive.m), of_residual=plain)
    return tuple(found)


def raw_scores(predictive: Predictive, values: Floats, rng: np.random.Generator) -> tuple[bool, Floats]:
    """A calibration's `of_residual`, and the scores that it is fitted to."""
    # A Student-t would squeeze an outlier's score until it could not be told from the tail.
    plain = predictive.slice.name == "student_t"
    # Cut at the support, most scores near its ends would be 0, and the few others would look like outliers.
    unbounded = replace(predictive.slice, low=None, high=None)
    raw = replace(predictive, slice=unbounded, calibration=Curve(of_residual=plain))
    return plain, normal_scores(raw, values, rng)


def normal_scores(predictive: Predictive, values: Floats, rng: np.random.Generator) -> Floats:
    below, z = predictive.normal_scores(values)
    return _within(below, z, rng.random(len(z))) if predictive.slice.family.discrete else z


def sampled(observations: Observations, most: int = CALIBRATION_CELLS) -> Observations:
    """Some of the cells, with the values that a model predicts."""
    count, rng = len(observations.values), np.random.default_rng(0)
    chosen = slice(None) if count <= most else np.sort(rng.choice(count, most, replace=False))
    sample = replace(observations, index=observations.index[:, chosen], values=observations.values[chosen])
    return replace(sample, values=fitted_values(sample))


def _within(low: Floats, high: Floats, share: Floats) -> Floats:
    """A normal score spread over the step that a count takes, so that a right model gives normal ones."""
    sign = np.where(low + high > 0, -1.0, 1.0)
    p = share * special.ndtr(sign * low) + (1 - share) * special.ndtr(sign * high)
    return np.asarray(np.clip(sign * special.ndtri(p), low, high))
