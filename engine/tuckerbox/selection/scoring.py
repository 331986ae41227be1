"""How well a candidate predicts the hidden cells: a loss, which is 1 for a plain baseline."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tuckerbox.arrays import Floats
from tuckerbox.data.folds import AHEAD, Fold
from tuckerbox.inference.problem import lists_every_observation
from tuckerbox.likelihoods.by_slice import infer
from tuckerbox.likelihoods.slices import Selection, split
from tuckerbox.model.predictor import Predictor
from tuckerbox.report import Ranking, Widening
from tuckerbox.selection import density
from tuckerbox.validation import absent_zeros
from tuckerbox.validation.diagnostics import log_loss, root_mean_square

ERRORS = "error on held-out cells over that of the mean (geometric mean of RMSE and MAE; log loss for flags)"
CAPPED_SHARE = 0.0005


class Verdict(NamedTuple):
    loss: float
    predicted: Floats
    ranking: Ranking | None = None
    vagueness: float = 1.0
    alarms: float = 0.0
    widening: Widening | None = None


def verdict(fold: Fold, predictor: Predictor, distributions: bool) -> Verdict:
    """`distributions` also judges the whole predictive, which intervals and anomalies rest on."""
    kept, hidden = fold.kept, fold.hidden
    predicted = predictor.means(hidden.index)
    if not np.isfinite(predicted).all():
        return Verdict(np.inf, predicted)
    if not lists_every_observation(kept):
        return Verdict(relative_error_with_zeros(fold, predictor, predicted), predicted)
    densities, alarms = density.densities(predictor, hidden) if distributions else (None, 0.0)
    ratios, vagueness = [], []
    for known, own in _by_slice(fold, predictor.by):
        values = hidden.values[own]
        flags = kept.absent == "missing" and infer(np.r_[known, values]) == "bernoulli"
        baseline = _error(values, np.full(len(values), known.mean()), flags)
        ratios.append(_error(values, predicted[own], flags) / baseline if baseline else 1.0)
        if densities is not None and baseline and not flags:
            vagueness.append(density.log_vagueness(densities[own], values - known.mean()))
    # Slices count alike, so that none outweighs the others by its units.
    loss, log_vagueness = float(np.mean(ratios or 1)), sum(vagueness) / (len(ratios) or 1)
    return Verdict(
        loss,
        predicted,
        vagueness=float(np.exp(log_vagueness)),
        alarms=alarms,
        widening=_widening(fold, predictor),
    )


def _widening(fold: Fold, predictor: Predictor) -> Widening | None:
    """A model is too sure of the future, and only its forecasts of hidden steps show by how much."""
    hidden, ahead, time_rows = fold.hidden, fold.gaps == AHEAD, predictor.time_rows
    if not time_rows or ahead.all() or not ahead.any():
        return None
    scores = np.empty(len(ahead))
    for cells, predictive in predictor.predict(hidden.index):
        mean, sd, _, _ = predictive.summary(0.5)
        scores[cells] = np.abs(hidden.values[cells] - mean) / (sd + 1e-300)
    forecasts, usual = (float(np.quantile(scores[own], 0.9)) for own in (ahead, ~ahead))
    first = int(hidden.index[time_rows.mode, ahead].min())
    steps = float(time_rows.times[-1] - time_rows.times[first - 1])
    return Widening(factor=forecasts / usual, steps=steps) if 0 < usual < forecasts else None


def _by_slice(fold: Fold, by: int | None) -> Iterator[tuple[Floats, Selection]]:
    """The kept values and the hidden cells of each slice that has both."""
    count = 1 if by is None else fold.kept.shape[by]
    slices = (split(part.index, by, count) for part in (fold.kept, fold.hidden))
    for kept, own in zip(*slices, strict=True):
        if len(known := fold.kept.values[kept]) and len(fold.hidden.values[own]):
            yield known, own


def relative_error_with_zeros(fold: Fold, predictor: Predictor, predicted: Floats) -> float:
    """For listed cells among very many zeros, against predicting 0."""
    kept, values = fold.kept, fold.hidden.values
    zeros = root_mean_square(absent_zeros.predicted(predictor, kept))
    error = absent_zeros.overall_rmse(root_mean_square(values - predicted), zeros, kept)
    return error / (absent_zeros.overall_rmse(root_mean_square(values), 0.0, kept) or 1.0)


def _error(values: Floats, predicted: Floats, flags: bool) -> float:
    if flags:
        return log_loss(values, np.clip(predicted, 1e-4, 1 - 1e-4))
    errors = np.abs(values - predicted)
    # Left whole, the few worst errors of a short run would decide between candidates.
    errors = np.minimum(errors, np.quantile(errors, 1 - CAPPED_SHARE, method="higher") or np.inf)
    return float(np.sqrt(root_mean_square(errors)) * np.sqrt(errors.mean()))
