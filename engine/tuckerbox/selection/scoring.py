"""How well a candidate predicts the hidden cells: a loss, which is 1 for a plain baseline."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Ints
from tuckerbox.likelihoods.profile import MOST_LEVELS
from tuckerbox.model.predictive import Predictive
from tuckerbox.model.predictor import Predictor
from tuckerbox.validation.calibrate import corrected
from tuckerbox.validation.figures import log_losses, root_mean_square
from tuckerbox.validation.held_out import HeldOut

ERRORS = "error on held-out cells over that of the mean (geometric mean of RMSE and MAE; log loss for flags)"
CAPPED_SHARE = 0.0005
GROUPS = 20  # of the jackknife
ALARM = 1e-4
LEAST_CHANCE = 1e-6  # of the baseline's usual one, so that no single cell decides


def losses(held: HeldOut, predictor: Predictor, groups: Ints) -> Floats:
    """Of all the cells, and then without each group.

    Slices count alike, whatever their units. Kinds of gap count by their cells, however hard they are.
    """
    kinds, counts = np.unique(held.gaps, return_counts=True)
    ratios = [_ratios(held, predictor, groups, np.flatnonzero(held.gaps == kind)) for kind in kinds]
    return np.asarray(np.prod(np.power(ratios, counts[:, None] / counts.sum()), axis=0))


def _ratios(held: HeldOut, predictor: Predictor, groups: Ints, cells: Ints) -> Floats:
    ratios = []
    for _, within in predictor.slices_of(held.cells.index[:, cells]):
        places = cells[within]
        values, baseline = held.cells.values[places], held.baseline[places]
        flags = bool(held.cells.absence.unknown and np.isin(values, (0, 1)).all() and 0 < baseline[0] < 1)
        guesses = held.expected[places], baseline
        model, plain = (_errors(values, guess, groups[places], flags) for guess in guesses)
        ratios.append(np.divide(model, plain, out=np.ones(GROUPS + 1), where=plain > 0))
    return np.asarray(np.mean(ratios, axis=0))


def _errors(values: Floats, predicted: Floats, groups: Ints, flags: bool) -> Floats:
    def means(terms: Floats) -> Floats:
        sums, counts = np.bincount(groups, terms, GROUPS), np.bincount(groups, minlength=GROUPS)
        return np.asarray((sums.sum() - np.r_[0, sums]) / np.maximum(len(terms) - np.r_[0, counts], 1))

    if flags:
        return means(log_losses(values, predicted, ALARM))
    errors = np.abs(values - predicted)
    # Left whole, the few worst errors of a short run would decide between candidates.
    cap = np.quantile(errors, 1 - CAPPED_SHARE, method="higher") or errors.max() or 1.0
    errors = np.minimum(errors / cap, 1)
    return np.asarray(cap * means(errors**2) ** 0.25 * means(errors) ** 0.5)


def densities(held: HeldOut, predictor: Predictor) -> dict[str, float]:
    """A candidate's `density_ratio` and `alarms`, once it is calibrated on these very cells."""
    predictor, log_ratios, alarms = corrected(predictor, held), defaultdict[int, list[float]](list), 0
    for places, raw in held.predictives:
        predictive = replace(raw, curve=predictor.calibration.curve(raw.number))
        values, ratios = held.cells.values[places], log_ratios[raw.number]
        alarms += int(np.sum(predictive.curve.surprise(predictive.residual(values))[0] < ALARM))
        # The baseline's is a Gaussian, whose usual density is 1 / width.
        width = math.sqrt(2 * math.pi * math.e) * root_mean_square(values - held.baseline[places])
        if width and not raw.slice.family.binary:
            ratios.append(-np.log(_density(predictive, values) * width + LEAST_CHANCE).mean())
    ratio = np.exp(np.mean([np.mean(ratios or 0) for ratios in log_ratios.values()]))
    return {"density_ratio": float(ratio), "alarms": alarms / len(held.baseline)}


def _density(predictive: Predictive, values: Floats) -> Floats:
    """Values on a grid, as counts and ratings are, get the chance of their step over its width."""
    part, levels = predictive.slice, np.unique(values)
    few = 1 < len(levels) <= min(MOST_LEVELS, len(values) // 2)
    if few or part.family.discrete or ((values == np.rint(values)).all() and np.abs(values).max() < 1e9):
        width = np.diff(levels).min() if few else np.ones(1)
        low, high = (predictive.normal_scores(values + half * width)[1] for half in (-0.5, 0.5))
        # All beyond a scale's end is given to it.
        low, high = np.where(values == part.low, -np.inf, low), np.where(values == part.high, np.inf, high)
    else:
        width = 1e-3 * predictive.sd()
        low, high = (predictive.normal_scores(end)[1] for end in (values, values + width))
    scale = predictive.curve.scale(predictive.m) * np.where(high > 0, -1, 1)  # the near tail keeps its digits
    below, above = special.stdtr(predictive.curve.freedom, [low / scale, high / scale])
    return np.asarray(np.nan_to_num(np.abs(above - below) / width))
