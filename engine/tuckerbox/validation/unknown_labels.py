"""The calibration for unknown labels, from training cells that are predicted with a label hidden.

The error for an unknown label is mostly how labels differ. Its size and its tails have little to do with
those of the noise, which the usual calibration is fitted to.
"""

import math
from dataclasses import replace

import numpy as np

from tuckerbox import supervision
from tuckerbox.algebra.query_kernels import SEVERAL
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask
from tuckerbox.data.observations import Observations
from tuckerbox.model.calibration import DESCRIBED, Curve
from tuckerbox.model.predictor import Predictor
from tuckerbox.training.label_priors import with_prior_rows

CELLS = 1200
CELLS_A_SLICE = 300
MOST_CELLS = 6000
LEAST_CELLS = 50
LEAST_LABELS = 5
OUTLYING = 1e-3


def with_unknown_labels(predictor: Predictor, sample: Observations) -> Predictor:
    """With a calibration for each mode's unknown labels, and one for several at once."""
    modes, calibrated = predictor.free_modes, predictor
    # A time of a kind never seen is unknown too.
    singly = [*modes, predictor.time_rows.mode] if predictor.time_rows else modes
    if len(sample.values) >= LEAST_CELLS and not all(part.family.binary for part in predictor.slices):
        for stratum, hidden in (
            {mode: [mode] for mode in singly} | ({SEVERAL: modes} if len(modes) > 1 else {})
        ).items():
            calibrated = calibrated.with_curves(_by_slice(predictor, sample, hidden), stratum)
            if any(map(predictor.low_rank.priors_of, hidden)):
                curves = _by_slice(predictor, sample, hidden, described=True)
                calibrated = calibrated.with_curves(curves, stratum + DESCRIBED)
    return calibrated


def _by_slice(
    predictor: Predictor, sample: Observations, modes: list[int], described: bool = False
) -> dict[int, Curve]:
    """With `described`, a hidden label keeps its attributes, whose regression has not seen its cells."""
    supervision.check()
    counts, rng = np.bincount(sample.index[modes[0]]), np.random.default_rng(0)
    if (labels := int(np.count_nonzero(counts))) < LEAST_LABELS:
        return {}
    wanted = min(max(CELLS, CELLS_A_SLICE * len(predictor.slices)), MOST_CELLS)
    chosen = _evenly(counts[sample.index[modes[0]]], wanted, rng)
    chosen = chosen[_ordinary(predictor, sample.index[:, chosen], sample.values[chosen])]
    index, values, found = sample.index[:, chosen], sample.values[chosen], {}
    for mode in modes:
        if described and (priors := predictor.low_rank.priors_of(mode)):
            predictor = with_prior_rows(predictor, priors, np.unique(index[mode]))
        else:
            index[mode] = UNKNOWN
    for cells, predictive in predictor.predict(index):
        if not predictive.slice.family.binary and len(predictive.m) >= LEAST_CELLS:
            raw = predictive.curve = Curve(of_residual=predictive.curve.of_residual)
            z = predictive.calibration_scores(values[cells], rng)
            curve = raw.corrected(Curve.matching(z, predictive.m, most_knots=1))
            found[predictive.number] = _for_one_more(curve, labels) if len(modes) == 1 else curve
    return found


def _evenly(popularity: Ints, count: int, rng: np.random.Generator) -> Ints:
    """Some cells, about as many of each label: a new label is not likely to be a popular one."""
    keys = rng.random(len(popularity)) * popularity
    return np.argpartition(keys, min(count, len(keys) - 1))[:count]


def _ordinary(predictor: Predictor, index: Ints, values: Floats) -> Mask:
    """Outliers are told while the labels are known: once one is hidden, all its cells may look like them."""
    ordinary = np.empty(len(values), bool)
    for cells, predictive in predictor.predict(index):
        ordinary[cells] = np.abs(predictive.residual(values[cells])) < predictive.curve.reach(1 - OUTLYING)
    return ordinary


def _for_one_more(curve: Curve, labels: int) -> Curve:
    """The prior was learned from the hidden labels too. A new one follows Student's rule for a next draw."""
    scales = tuple(scale * math.sqrt((labels + 1) / (labels - 1)) for scale in curve.scales)
    return replace(curve, scales=scales, freedom=min(curve.freedom, labels - 1.0))
