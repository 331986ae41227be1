"""Honest intervals for fits that can pass through nearly every cell.

Neither residuals nor leverages then say how far off a new cell will be. So the spec is fitted once more
without some cells, and its errors on those are used.
"""

import math
import time
from dataclasses import replace

import numpy as np

from tuckerbox import diagnostics, left_out
from tuckerbox.arrays import Floats
from tuckerbox.calibration import LEAST_SCORES, Calibration
from tuckerbox.inference.monitor import Monitor
from tuckerbox.observations import Observations
from tuckerbox.planning import unknowns, used_shape
from tuckerbox.predictor import Predictor
from tuckerbox.report import Validation
from tuckerbox.selection.choosing import Choice
from tuckerbox.selection.holdout import SMALL_SHARE, Holdout, hold_out, pooled
from tuckerbox.training import Training

CELLS_AN_UNKNOWN = 4  # with more than this, a point estimate's leave-one-out figures hold up
MOST_LEVERAGE = 0.3  # and so do a posterior's, up to this mean leverage
ENOUGH_HIDDEN = 300
TIME_SHARE = 0.25  # of a time limit, on top of it


def too_few_cells(observations: Observations, predictor: Predictor, learned_priors: bool) -> bool:
    ensemble, count = predictor.ensemble, len(observations.values)
    if count <= 2:
        return True
    if learned_priors or not _has_gaps(observations):
        return False
    return count < CELLS_AN_UNKNOWN * unknowns(
        used_shape(observations), ensemble.ranks, ensemble.cores is not None
    )


def calibrate(
    observations: Observations, choice: Choice, predictor: Predictor
) -> tuple[Predictor, Validation | None]:
    """For a point estimate with too few cells, whose noise is then wrong too."""
    holdout = next(hold_out(observations, choice.spec.seed), None)
    if holdout is None:
        values = observations.values  # too few to say more than that new ones will vary as these do
        centre = np.full(len(values), values.mean() if len(values) > 2 else 0.0)
        return _with_noise(predictor, observations, centre, 0 * values), None
    hidden, rehearsal = holdout.hidden, _rehearsal(holdout, choice)
    predicted = rehearsal.means(hidden.index)
    doubt = rehearsal.moments(hidden.index)[2].sum(axis=1)
    rehearsal, predictor = (_with_noise(own, hidden, predicted, doubt) for own in (rehearsal, predictor))
    calibrations = left_out.calibrations(
        rehearsal, hidden.index, hidden.values, rehearsal.predict(hidden.index)
    )
    return replace(predictor, calibrations=calibrations), diagnostics.validation(
        rehearsal, hidden, predicted, "held_out"
    )


def follows_its_cells(observations: Observations, predictor: Predictor) -> bool:
    if not _has_gaps(observations):
        return False
    cells = left_out.sampled(observations, 5000)
    return left_out.mean_leverage(predictor, cells.index, cells.values) > MOST_LEVERAGE


def correct(
    observations: Observations, choice: Choice, predictor: Predictor, drawn: bool
) -> tuple[Predictor, Validation | None]:
    """For a posterior: widen its leave-one-out calibration by as much as the rehearsal's fell short.

    One correction serves all slices, since each has too few hidden cells for its own.
    """
    folds, scores, predicted = [], [], []
    # Another seed, so that these are not the cells that the spec was chosen by.
    for fold in hold_out(observations, choice.spec.seed + 1, least=LEAST_SCORES):
        kept, hidden, rng = left_out.sampled(fold.kept), fold.hidden, np.random.default_rng(0)
        rehearsal = left_out.calibrate(_rehearsal(fold, choice), kept.index, kept.values, drawn)[0]
        scores += [
            left_out.normal_scores(belief, hidden.values[cells], rng)
            / (belief.calibration.scale(belief.m) * belief.calibration.reach(0.9))
            for cells, belief in rehearsal.predict(hidden.index)
            if belief.slice.name != "bernoulli"
        ]
        folds.append(fold)
        predicted.append(rehearsal.means(hidden.index))
        if sum(map(len, predicted)) >= ENOUGH_HIDDEN:
            break
    if not folds:
        return predictor, None
    if len(z := np.concatenate([np.empty(0), *scores])) >= LEAST_SCORES:
        found = Calibration.fit(z, 0 * z, most_knots=1)
        pairs = zip(predictor.calibrations, predictor.slices, strict=True)
        calibrations = tuple(own if part.name == "bernoulli" else own.corrected(found) for own, part in pairs)
        predictor = replace(predictor, calibrations=calibrations)
    return predictor, diagnostics.validation(predictor, pooled(folds), np.concatenate(predicted), "held_out")


def _has_gaps(observations: Observations) -> bool:
    """Without gaps, there is no new cell to be wrong about."""
    return observations.absent == "missing" and len(observations.values) != observations.size


def _rehearsal(holdout: Holdout, choice: Choice) -> Predictor:
    among_folds = np.clip(len(holdout.hidden.values) / ENOUGH_HIDDEN, SMALL_SHARE, 1)
    share = TIME_SHARE * float(among_folds)
    monitor = Monitor(None, time.monotonic() + share * (choice.spec.time_limit or math.inf))
    return Training(holdout.kept, choice.spec, choice.families).whole(monitor).predictor


def _with_noise(predictor: Predictor, cells: Observations, predicted: Floats, doubt: Floats) -> Predictor:
    """With each additive slice's noise at least the part of the errors here that doubt does not explain."""
    slices = list(predictor.slices)
    for number, own in predictor.slices_of(cells.index):
        if (part := slices[number]).family.additive and len(predicted[own]):
            squared = float(np.mean((part.standard(cells.values[own]) - part.standard(predicted[own])) ** 2))
            slices[number] = replace(
                part, dispersion=max(part.dispersion, squared - float(doubt[own].mean()), squared / 4)
            )
    return replace(predictor, slices=tuple(slices))
