"""From a trained predictor to a model: calibrate it, score the training cells, and write the report."""

import time
from dataclasses import replace

import numpy as np

from tuckerbox import absent_zeros, crossfit, diagnostics, left_out, masking
from tuckerbox.errors import FitDiverged
from tuckerbox.inference.inherit import Heritage
from tuckerbox.model import Model
from tuckerbox.observations import Observations
from tuckerbox.predictor import Predictor
from tuckerbox.recipe import recipe_for
from tuckerbox.report import Convergence, ModeSize, Report, Validation, Widening
from tuckerbox.selection import gaps
from tuckerbox.selection.baseline import loses
from tuckerbox.selection.choosing import Choice
from tuckerbox.trained import Trained

MAX_TRACE = 1000
IMPLICIT_CELLS = 4000  # its scores are for ranking, so a rough calibration will do


def finish(
    observations: Observations,
    choice: Choice,
    trained: Trained,
    began: float,
    heritage: Heritage | None = None,
) -> Model:
    predictor = trained.predictor
    if not (
        np.isfinite(predictor.ensemble.table).all() and np.isfinite(predictor.ensemble.covariances).all()
    ):
        raise FitDiverged("the factors left the finite numbers; try a lower rank or another likelihood")
    implicit = observations.absent == "implicit"
    sample = left_out.sampled(observations, IMPLICIT_CELLS if implicit else left_out.CALIBRATION_CELLS)
    predictor, validation = _calibrated(observations, sample, choice, trained, heritage)
    predictor = replace(predictor, widening=(choice.widening or Widening()) if predictor.clock else None)
    if not implicit:
        predictor = masking.calibrate(predictor, sample)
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
    trained: Trained,
    heritage: Heritage | None,
) -> tuple[Predictor, Validation | None]:
    predictor, recipe = trained.predictor, recipe_for(choice.spec, choice.families)
    # Leaving out one cell says nothing of an outage, so without a search's figures some must be hidden.
    outages = not (choice.validation or heritage) and gaps.are_runs(observations)
    if crossfit.too_few_cells(observations, predictor, recipe.learned_priors):
        return crossfit.calibrate(observations, choice, trained)
    drawn = recipe.rows == "draw"
    predictor, expected = left_out.calibrate(predictor, sample.index, sample.values, drawn)
    mean_field = not drawn and choice.spec.kind != "dynamic"
    follows = recipe.learned_priors and crossfit.follows_its_cells(observations, predictor, mean_field)
    if not (follows or outages):
        return predictor, diagnostics.left_out_validation(predictor, observations, sample, expected)
    if heritage:  # a rehearsal would cost what the update is there to save
        return replace(predictor, calibrations=heritage.calibrations(predictor.calibrations)), None
    return crossfit.correct(observations, choice, predictor, drawn)


def _reported(searched: Validation | None, own: Validation | None) -> Validation | None:
    """The search's runs are short, and may not have found the structure that the whole fit has."""
    if searched is None or own is None:
        return searched or own
    if own.method == "leave_one_out" and not loses(searched):
        return searched
    ahead = {gap: figures for gap, figures in searched.by_gap.items() if gap == "ahead"}
    return own.model_copy(update={"by_gap": own.by_gap | ahead})


def _convergence(trained: Trained, seconds: float) -> Convergence:
    sweeps = len(trained.trace)
    return Convergence(
        sweeps=sweeps,
        converged=trained.converged,
        stopped_by=trained.stopped_by,
        objective=trained.trace[:: -(sweeps // (MAX_TRACE + 1) + 1)][::-1],
        seconds=seconds,
    )
