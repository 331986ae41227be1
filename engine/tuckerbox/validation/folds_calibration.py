"""Honest intervals for fits that can pass through nearly every cell.

Neither residuals nor leverages then say how far off a new cell will be. So the spec is fitted again
without some cells, and its errors on those are used.
"""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.folds import SHARE, SMALL, SMALL_SHARE, Fold, hold_out, pooled
from tuckerbox.data.implicit import fitted_values
from tuckerbox.data.observations import Observations, first_of_each_cell
from tuckerbox.inference.monitor import Monitor
from tuckerbox.model import leave_one_out
from tuckerbox.model.calibration import LEAST_SCORES, Curve
from tuckerbox.model.predictor import Predictor
from tuckerbox.planning.plan import unknowns, used_shape
from tuckerbox.report import Validation
from tuckerbox.selection.driver import Choice
from tuckerbox.training.result import TrainResult
from tuckerbox.training.train import Training
from tuckerbox.training.warm_start import WarmStart
from tuckerbox.validation import diagnostics

CELLS_AN_UNKNOWN = 4  # with more than this, a point estimate's leave-one-out figures hold up
MOST_LEVERAGE = 0.3  # and so do a posterior's, up to this mean leverage
MOST_MEAN_FIELD_LEVERAGE = 0.18  # for `inference: moments`, which understates it
FEW_CELLS = 1000  # a point estimate of fewer follows them more easily, and needs twice as many an unknown
LEAST_DISTINCT = 0.8  # of a point estimate's cells: a repeat that is left out is given away by the others
ENOUGH_HIDDEN = 600  # the coverage of 90% intervals then has a standard error of 1.2%
SETTLED_SWEEPS = 100
CELLS_TO_FORGET = 1.5  # for each unknown
SHAKE = 0.7  # of a column's spread
TIME_SHARE = 0.25  # of a time limit, on top of it


def too_few_cells(observations: Observations, predictor: Predictor, learned_priors: bool) -> bool:
    if len(observations.values) <= 2:
        return True
    if learned_priors or not _has_gaps(observations):
        return False
    repeated = _distinct(observations) < LEAST_DISTINCT * len(observations.values)
    needed = CELLS_AN_UNKNOWN * (2 if len(observations.values) < FEW_CELLS else 1)
    return repeated or _cells_an_unknown(observations, predictor) < needed


def calibrate(
    observations: Observations, choice: Choice, trained: TrainResult
) -> tuple[Predictor, Validation | None]:
    """For a point estimate with too few cells, whose noise is then wrong too."""
    predictor, start = trained.predictor, _start(observations, trained)
    every = hold_out(observations, choice.spec.seed, share=SHARE if start else _share(observations))
    folds, found = [], []
    for fold, rehearsal in _rehearsals(every, choice, start):
        folds.append(fold)
        found.append(_in_units_of(predictor, rehearsal, fold.hidden.index))
    if not folds:
        return _as_noisy_as(predictor, observations), None
    hidden, (f, v, predicted) = pooled(folds), np.hstack(found)
    predictor = _with_noise(predictor, hidden, f, v)
    predictives = predictor.by_slice(hidden.index, predictor.rows(hidden.index), f, v)
    calibrations = leave_one_out.calibrations(predictor, hidden.index, hidden.values, predictives)
    validation = diagnostics.held_out_validation(predictor, folds, predicted)
    return replace(predictor, calibrations=calibrations), validation


def follows_its_cells(observations: Observations, predictor: Predictor, mean_field: bool) -> bool:
    if not _has_gaps(observations):
        return False
    if mean_field and _distinct(observations) < SMALL:  # spare components may fit noise, at no leverage
        return True
    cells = leave_one_out.sampled(observations, 5000)
    most = MOST_MEAN_FIELD_LEVERAGE if mean_field else MOST_LEVERAGE
    return leave_one_out.mean_leverage(predictor, cells.index, cells.values) > most


def correct(
    observations: Observations, choice: Choice, predictor: Predictor, drawn: bool
) -> tuple[Predictor, Validation | None]:
    """For a posterior: widen its leave-one-out calibration by as much as the rehearsal's fell short.

    One correction serves all slices, since each has too few hidden cells for its own.
    """
    folds, scores, predicted = [], [], []
    # Another seed, so that these are not the cells that the spec was chosen by.
    every = hold_out(observations, choice.spec.seed + 1, least=LEAST_SCORES, share=_share(observations))
    for fold, uncalibrated in _rehearsals(every, choice):
        kept, hidden, rng = leave_one_out.sampled(fold.kept), fold.hidden, np.random.default_rng(0)
        rehearsal = leave_one_out.calibrate(uncalibrated, kept.index, kept.values, drawn)[0]
        scores += [
            leave_one_out.normal_scores(predictive, hidden.values[cells], rng)
            / (predictive.calibration.scale(predictive.m) * predictive.calibration.reach(0.9))
            for cells, predictive in rehearsal.predict(hidden.index)
            if predictive.slice.name != "bernoulli"
        ]
        folds.append(fold)
        predicted.append(rehearsal.means(hidden.index))
    if not folds:
        return predictor, None
    if len(z := np.concatenate([np.empty(0), *scores])) >= LEAST_SCORES:
        found = Curve.fit(z, 0 * z, most_knots=1)
        pairs = zip(predictor.calibrations, predictor.slices, strict=True)
        calibrations = tuple(own if part.name == "bernoulli" else own.corrected(found) for own, part in pairs)
        predictor = replace(predictor, calibrations=calibrations)
    return predictor, diagnostics.held_out_validation(predictor, folds, np.concatenate(predicted))


def _distinct(observations: Observations) -> int:
    return int(first_of_each_cell(observations.index).sum())


def _cells_an_unknown(observations: Observations, predictor: Predictor) -> float:
    ranks, cores = predictor.ensemble.ranks, predictor.ensemble.cores
    count = unknowns(used_shape(observations), ranks, cores is not None)
    return _distinct(observations) / max(count, 1)  # a Tucker rank may exceed the labels that have cells


def _has_gaps(observations: Observations) -> bool:
    """Without gaps, there is no new cell to be wrong about."""
    return observations.absent == "missing" and _distinct(observations) != observations.size


def _share(observations: Observations) -> float:
    """Hiding more cells costs less than another fold."""
    return SHARE if SHARE * _distinct(observations) > 2 * ENOUGH_HIDDEN else SMALL_SHARE


def _start(observations: Observations, trained: TrainResult) -> Predictor | None:
    """From scratch, a rehearsal may find an optimum far better or worse than the fit's. So it starts nearby.

    The rows are shaken, so that it forgets the hidden cells. That takes sweeps, and more cells than unknowns.
    """
    predictor, ensemble, rng = trained.predictor, trained.predictor.ensemble, np.random.default_rng(0)
    long = len(trained.trace) >= SETTLED_SWEEPS and trained.stopped_by != "time_limit"
    if not (trained.converged or long) or _cells_an_unknown(observations, predictor) < CELLS_TO_FORGET:
        return None
    table = ensemble.table.copy()
    for first, size in zip(ensemble.firsts, ensemble.sizes, strict=True):
        rows = table[first : first + size]
        rows += SHAKE * rows.std(axis=0) * rng.standard_normal(rows.shape)
    return replace(predictor, ensemble=replace(ensemble, table=table))


def _rehearsals(
    folds: Iterable[Fold], choice: Choice, start: Predictor | None = None
) -> Iterator[tuple[Fold, Predictor]]:
    """Fold after fold, until enough cells have been hidden or the time is up."""
    deadline, hidden = time.monotonic() + TIME_SHARE * (choice.spec.time_limit or math.inf), 0
    for fold in folds:
        positions = tuple(np.arange(size, dtype=np.int32) for size in fold.kept.shape)
        warm_start = WarmStart(start, positions, np.ones(len(fold.kept.values), bool)) if start else None
        trained = Training(fold.kept, choice.spec, choice.families, warm_start).whole(Monitor(None, deadline))
        if trained.stopped_by != "time_limit" or not hidden:
            yield fold, trained.predictor
        hidden += _distinct(fold.hidden)
        if hidden >= ENOUGH_HIDDEN or time.monotonic() >= deadline:
            return


def _in_units_of(predictor: Predictor, rehearsal: Predictor, index: Ints) -> Floats:
    """(3, n): the rehearsal's factorization and its variance, had it the predictor's slices, and its mean."""
    found = np.empty((3, index.shape[1]))
    for (number, _), (cells, own) in zip(rehearsal.slices_of(index), rehearsal.predict(index), strict=True):
        part = predictor.slices[number]
        ratio = own.slice.scale / part.scale
        m, v = (own.m * ratio, own.v * ratio**2) if part.family.additive else (own.m + math.log(ratio), own.v)
        found[:, cells] = m - part.offset, v, own.mean()
    return found


def _with_noise(predictor: Predictor, cells: Observations, f: Floats, v: Floats) -> Predictor:
    """With each additive slice's noise at least what 90% intervals need for these cells, given v."""
    slices = list(predictor.slices)
    for number, own in predictor.slices_of(cells.index):
        if (part := slices[number]).family.additive:
            errors = part.standard(cells.values[own]) - part.offset - f[own]
            needed = float(np.quantile((errors / special.ndtri(0.95)) ** 2 - v[own], 0.9))
            slices[number] = replace(part, dispersion=max(part.dispersion, needed))
    return replace(predictor, slices=tuple(slices))


def _as_noisy_as(predictor: Predictor, cells: Observations) -> Predictor:
    """For too few cells to say more than that new values will vary as these do."""
    slices, values = list(predictor.slices), fitted_values(cells)
    centre = np.array([values.mean() if len(values) > 2 else 0.0])
    for number, own in predictor.slices_of(cells.index):
        if (part := slices[number]).family.additive and len(values[own]):
            squared = float(np.mean((part.standard(values[own]) - part.standard(centre)) ** 2))
            slices[number] = replace(part, dispersion=max(part.dispersion, squared))
    return replace(predictor, slices=tuple(slices))
