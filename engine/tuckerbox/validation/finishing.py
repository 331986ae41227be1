"""From a trained predictor to a model: calibrate it, score the training cells, and write the report."""

import time
from dataclasses import replace

import numpy as np

from tuckerbox.data import gaps
from tuckerbox.data.observations import Observations
from tuckerbox.errors import FitDiverged
from tuckerbox.model import Model, leave_one_out
from tuckerbox.model.kinds import recipe_for
from tuckerbox.model.predictor import Predictor
from tuckerbox.report import Convergence, ModeSize, Report, Validation, Widening
from tuckerbox.selection.baseline import loses
from tuckerbox.selection.driver import Choice
from tuckerbox.training.result import TrainResult
from tuckerbox.training.warm_start import WarmStart
from tuckerbox.validation import absent_zeros, diagnostics, folds_calibration, unknown_labels

MAX_TRACE = 1000
IMPLICIT_CELLS = 4000  # its scores are for ranking, so a rough calibration will do


def finish(
    observations: Observations,
    choice: Choice,
    trained: TrainResult,
    began: float,
    warm_start: WarmStart | None = None,
) -> Model:
    predictor = trained.predictor
    if not (
        np.isfinite(predictor.ensemble.table).all() and np.isfinite(predictor.ensemble.covariances).all()
    ):
        raise FitDiverged("the factors left the finite numbers; try a lower rank or another likelihood")
    implicit = observations.absent == "implicit"
    sample = leave_one_out.sampled(
        observations, IMPLICIT_CELLS if implicit else leave_one_out.CALIBRATION_CELLS
    )
    predictor, validation = _calibrated(observations, sample, choice, trained, warm_start)
    predictor = replace(predictor, widening=(choice.widening or Widening()) if predictor.time_rows else None)
    if not implicit:
        predictor = unknown_labels.calibrate(predictor, sample)
    described = diagnostics.diagnose(
        predictor, observations, choice.spec, diagnostics.observed_share(observations)
    )
    if absent_zeros.are_unlisted(observations):  # leaving out is too rough there to overrule a search
        listed = choice.validation or validation
        validation = listed and diagnostics.with_zeros(listed, predictor, observations)
    else:
        validation = _reported(choice.validation, validation)
    if implicit:  # errors on the liked cells alone say nothing about a ranking
        validation, described = None, described.model_copy(update={"explained_variance": None})
    report = Report(
        spec=choice.spec,
        modes=[ModeSize(name=mode.name, size=len(mode)) for mode in observations.modes],
        observed=len(observations.values),
        members=predictor.ensemble.members,
        validation=validation,
        ranking=choice.ranking,
        diagnostics=described.model_copy(update=trained.diagnostics),
        convergence=_convergence(trained, time.monotonic() - began),
        selection=choice.selection,
    )
    return Model(observations, predictor, report)


def _calibrated(
    observations: Observations,
    sample: Observations,
    choice: Choice,
    trained: TrainResult,
    warm_start: WarmStart | None,
) -> tuple[Predictor, Validation | None]:
    predictor, recipe = trained.predictor, recipe_for(choice.spec, choice.families)
    # Leaving out one cell says nothing of an outage, so without a search's figures some must be hidden.
    outages = not (choice.validation or warm_start) and gaps.are_runs(observations)
    if folds_calibration.too_few_cells(observations, predictor, recipe.learned_priors):
        return folds_calibration.calibrate(observations, choice, trained)
    drawn = recipe.rows == "draw"
    predictor, expected = leave_one_out.calibrate(predictor, sample.index, sample.values, drawn)
    mean_field = not drawn and choice.spec.kind != "dynamic"
    follows = recipe.learned_priors and folds_calibration.follows_its_cells(
        observations, predictor, mean_field
    )
    if not (follows or outages):
        return predictor, diagnostics.left_out_validation(predictor, observations, sample, expected)
    if warm_start:  # a rehearsal would cost what the update is there to save
        return replace(predictor, calibrations=warm_start.calibrations(predictor.calibrations)), None
    return folds_calibration.correct(observations, choice, predictor, drawn)


def _reported(searched: Validation | None, own: Validation | None) -> Validation | None:
    """The search's runs are short, and may not have found the structure that the whole fit has."""
    if searched is None or own is None:
        return searched or own
    if own.method == "leave_one_out" and not loses(searched):
        return searched
    ahead = {gap: figures for gap, figures in searched.by_gap.items() if gap == "ahead"}
    return own.model_copy(update={"by_gap": own.by_gap | ahead})


def _convergence(trained: TrainResult, seconds: float) -> Convergence:
    sweeps = len(trained.trace)
    return Convergence(
        sweeps=sweeps,
        converged=trained.converged,
        stopped_by=trained.stopped_by,
        objective=trained.trace[:: -(sweeps // (MAX_TRACE + 1) + 1)][::-1],
        seconds=seconds,
    )
