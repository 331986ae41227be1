"""From a trained predictor to a model: calibrate it, score the training cells, and write the report."""

import time
from dataclasses import replace

import numpy as np

from tuckerbox import diagnostics, left_out
from tuckerbox.errors import FitDiverged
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
    index, values = observations.index, observations.values
    values = (values > 0).astype(float) if observations.absent == "implicit" else values
    chosen = left_out.sample_of(len(values))
    sample = replace(observations, index=index[:, chosen], values=values[chosen])
    predictor, unseen = left_out.calibrate(predictor, index, values, sampled)
    validation = choice.validation or diagnostics.validation(
        predictor, sample, unseen.expected[chosen], "leave_one_out"
    )
    report = Report(
        spec=choice.spec,
        modes=[ModeSize(name=mode.name, size=len(mode)) for mode in observations.modes],
        observed=len(values),
        members=predictor.ensemble.members,
        validation=validation,
        diagnostics=diagnostics.diagnose(
            predictor, sample, choice.spec, diagnostics.observed_share(observations)
        ).model_copy(update=trained.diagnostics),
        convergence=_convergence(trained, time.monotonic() - began),
        selection=choice.selection,
    )
    return Model(observations, predictor, unseen, report)


def _convergence(trained: Trained, seconds: float) -> Convergence:
    sweeps = len(trained.trace)
    return Convergence(
        sweeps=sweeps,
        converged=trained.converged,
        stopped_by=trained.stopped_by,
        objective=trained.trace[:: -(sweeps // (MAX_TRACE + 1) + 1)][::-1],
        seconds=seconds,
    )
