"""Honest noise for fits that have about as many unknowns as cells.

Point estimates can then pass through every cell, and neither residuals nor leverages say how far off a new
cell will be. So the spec is fitted once more without some cells, and its errors on those are used.
"""

import math
import time
from dataclasses import replace

import numpy as np

from tuckerbox import diagnostics, left_out
from tuckerbox.arrays import Floats
from tuckerbox.inference.monitor import Monitor
from tuckerbox.observations import Observations
from tuckerbox.planning import unknowns, used_shape
from tuckerbox.predictor import Predictor
from tuckerbox.report import Validation
from tuckerbox.selection.choosing import Choice
from tuckerbox.selection.holdout import hold_out
from tuckerbox.training import Trained, train

CELLS_AN_UNKNOWN = 4  # with more than this, leave-one-out figures from the fit itself hold up


def is_needed(observations: Observations, trained: Trained) -> bool:
    ensemble, count = trained.predictor.ensemble, len(observations.values)
    if count <= 2:
        return True
    if trained.recipe.learned_priors or observations.absent != "missing" or count == observations.size:
        return False  # without gaps, there is no new cell to be wrong about
    return count < CELLS_AN_UNKNOWN * unknowns(
        used_shape(observations), ensemble.ranks, ensemble.cores is not None
    )


def calibrate(
    observations: Observations, choice: Choice, predictor: Predictor
) -> tuple[Predictor, Validation | None]:
    holdout = hold_out(observations, choice.spec.seed)
    if holdout is None:
        values = observations.values  # too few to say more than that new ones will vary as these do
        centred = values - values.mean() if len(values) > 2 else values
        return _with_noise(predictor, observations, centred, 0 * values), None
    monitor = Monitor(None, time.monotonic() + (choice.spec.time_limit or math.inf) / 4)
    hidden, rehearsal = holdout.hidden, train(holdout.kept, choice.spec, choice.families, monitor).predictor
    predicted = rehearsal.means(hidden.index)
    doubt = rehearsal.moments(hidden.index)[2].sum(axis=1)
    rehearsal, predictor = (
        _with_noise(own, hidden, hidden.values - predicted, doubt) for own in (rehearsal, predictor)
    )
    calibrations = left_out.calibrations(
        rehearsal, hidden.index, hidden.values, rehearsal.predict(hidden.index)
    )
    return replace(predictor, calibrations=calibrations), diagnostics.validation(
        rehearsal, hidden, predicted, "held_out"
    )


def _with_noise(predictor: Predictor, cells: Observations, errors: Floats, doubt: Floats) -> Predictor:
    """With each additive slice's noise at least the part of these errors that doubt does not explain."""
    slices = list(predictor.slices)
    for number, own in predictor.slices_of(cells.index):
        if (part := slices[number]).family.additive and len(errors[own]):
            squared = float(np.mean((errors[own] / part.scale) ** 2))
            slices[number] = replace(
                part, dispersion=max(part.dispersion, squared - float(doubt[own].mean()), squared / 4)
            )
    return replace(predictor, slices=tuple(slices))
