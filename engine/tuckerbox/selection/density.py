"""How likely a candidate finds the hidden values, in a measure that all likelihoods share."""

from dataclasses import replace

import numpy as np
from scipy import special

from tuckerbox import left_out
from tuckerbox.arrays import Floats
from tuckerbox.diagnostics import root_mean_square
from tuckerbox.observations import Observations
from tuckerbox.predictor import Predictive, Predictor

ALARM = 1e-4
LEAST_CHANCE = 1e-6  # of the baseline's usual one, so that no single cell decides


def densities(predictor: Predictor, hidden: Observations) -> tuple[Floats, float]:
    """Of each value, once calibrated on them all, and the share of them that would still raise an alarm.

    For whole numbers the density is the chance of that number.
    """
    index, values = hidden.index, hidden.values
    beliefs, (found, p_values) = list(predictor.predict(index)), np.empty((2, len(values)))
    calibrations = left_out.calibrations(predictor, index, values, beliefs)
    for (number, _), (cells, belief) in zip(predictor.slices_of(index), beliefs, strict=True):
        calibrated = replace(belief, calibration=calibrations[number])
        found[cells] = _density(calibrated, values[cells])
        p_values[cells] = calibrations[number].surprise(calibrated.residual(values[cells]))[0]
    return found, float(np.mean(p_values < ALARM))


def log_vagueness(found: Floats, baseline_errors: Floats) -> float:
    """The mean log density under a Gaussian around the baseline, less that under the model."""
    usual = 1 / (np.sqrt(2 * np.pi * np.e) * root_mean_square(baseline_errors))
    return float(-np.log(found / usual + LEAST_CHANCE).mean())


def _density(belief: Predictive, values: Floats) -> Floats:
    part, width = belief.slice, np.ones(1)
    if part.family.discrete:
        low, high = belief.normal_scores(values)
    elif (values == np.rint(values)).all() and np.abs(values).max() < 1e9:
        low, high = (belief.normal_scores(values + half)[0] for half in (-0.5, 0.5))
        low = np.where(values == part.low, -np.inf, low)  # all below the scale's end is given to it
    else:
        width = 1e-3 * belief.summary(0.5)[1]
        low, high = (belief.normal_scores(end)[0] for end in (values, values + width))
    scale = belief.calibration.scale(belief.m) * np.where(high > 0, -1, 1)  # the near tail keeps its digits
    below, above = special.stdtr(belief.calibration.freedom, [low / scale, high / scale])
    return np.asarray(np.nan_to_num(np.abs(above - below) / width))
