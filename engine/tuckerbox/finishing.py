"""From a trained predictor to a model: calibrate it, score the training cells, and write the report."""

import time
from dataclasses import replace

import numpy as np

from tuckerbox import crossfit, diagnostics, left_out
from tuckerbox.errors import FitDiverged
from tuckerbox.implicit import fitted_values
from tuckerbox.model import Model
from tuckerbox.observations import Observations
from tuckerbox.report import Convergence, ModeSize, Report
from tuckerbox.selection.choosing import Choice
from tuckerbox.training import Trained

MAX_TRACE = 1000


def finish(observations: Observations, choice: Choice, trained: Trained, began: float) -> Model:
    predictor, sampled = trained.predictor, trained.recipe.rows == "draw"
    if not (
        np.isfinite(predictor.ensemble.table).all() and np.isfinite(predictor.ensemble.covariances).all()
    ):
        raise FitDiverged("the factors left the finite numbers; try a lower rank or another likelihood")
    chosen = left_out.sample_of(len(observations.values))
    sample = replace(observations, index=observations.index[:, chosen], values=observations.values[chosen])
    sample = replace(sample, values=fitted_values(sample))
    if crossfit.is_needed(observations, trained):
        predictor, validation = crossfit.calibrate(observations, choice, predictor)
    else:
        predictor, expected = left_out.calibrate(predictor, sample.index, sample.values, sampled)
        validation = diagnostics.validation(predictor, sample, expected, "leave_one_out")
    described = diagnostics.diagnose(predictor, sample, choice.spec, diagnostics.observed_share(observations))
    if observations.absent == "implicit":  # errors on the liked cells alone say nothing about a ranking
        validation, described = None, described.model_copy(update={"explained_variance": None})
    report = Report(
        spec=choice.spec,
        modes=[ModeSize(name=mode.name, size=len(mode)) for mode in observations.modes],
        observed=len(observations.values),
        members=predictor.ensemble.members,
        validation=choice.validation or validation,
        diagnostics=described.model_copy(update=trained.diagnostics),
        convergence=_convergence(trained, time.monotonic() - began),
        selection=choice.selection,
    )
    return Model(observations, predictor, report)


def _convergence(trained: Trained, seconds: float) -> Convergence:
    sweeps = len(trained.trace)
    return Convergence(
        sweeps=sweeps,
        converged=trained.converged,
        stopped_by=trained.stopped_by,
        objective=trained.trace[:: -(sweeps // (MAX_TRACE + 1) + 1)][::-1],
        seconds=seconds,
    )
