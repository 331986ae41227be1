"""How likely a candidate finds the hidden values, in a measure that all likelihoods share."""

from dataclasses import replace

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats
from tuckerbox.data.observations import Observations
from tuckerbox.model import leave_one_out
from tuckerbox.model.predictor import Predictive, Predictor
from tuckerbox.validation.diagnostics import root_mean_square

ALARM = 1e-4
LEAST_CHANCE = 1e-6  # of the baseline's usual one, so that no single cell decides


def densities(predictor: Predictor, hidden: Observations) -> tuple[Floats, float]:
    """Of each value, once calibrated on them all, and the share of them that would still raise an alarm.

    For whole numbers the density is the chance of that number.
    """
    index, values = hidden.index, hidden.values
    predictives, (found, p_values) = list(predictor.predict(index)), np.empty((2, len(values)))
    calibrations = leave_one_out.calibrations(predictor, index, values, predictives)
    for (number, _), (cells, predictive) in zip(predictor.slices_of(index), predictives, strict=True):
        calibrated = replace(predictive, calibration=calibrations[number])
        found[cells] = _density(calibrated, values[cells])
        p_values[cells] = calibrations[number].surprise(calibrated.residual(values[cells]))[0]
    return found, float(np.mean(p_values < ALARM))


def log_vagueness(found: Floats, baseline_errors: Floats) -> float:
    """The mean log density under a Gaussian around the baseline, less that under the model."""
    usual = 1 / (np.sqrt(2 * np.pi * np.e) * root_mean_square(baseline_errors))
    return float(-np.log(found / usual + LEAST_CHANCE).mean())


def _density(predictive: Predictive, values: Floats) -> Floats:
    part, width = predictive.slice, np.ones(1)
    if part.family.discrete:
        low, high = predictive.normal_scores(values)
    elif (values == np.rint(values)).all() and np.abs(values).max() < 1e9:
        low, high = (predictive.normal_scores(values + half)[0] for half in (-0.5, 0.5))
        low = np.where(values == part.low, -np.inf, low)  # all below the scale's end is given to it
    else:
        width = 1e-3 * predictive.summary(0.5)[1]
        low, high = (predictive.normal_scores(end)[0] for end in (values, values + width))
    scale = predictive.calibration.scale(predictive.m) * np.where(
        high > 0, -1, 1
    )  # the near tail keeps its digits
    below, above = special.stdtr(predictive.calibration.freedom, [low / scale, high / scale])
    return np.asarray(np.nan_to_num(np.abs(above - below) / width))
