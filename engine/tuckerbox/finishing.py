"""From a trained predictor to a model: calibrated, and described by its report."""

import time
from dataclasses import replace

import numpy as np

from tuckerbox.data import gaps
from tuckerbox.errors import FitDiverged
from tuckerbox.inference.monitor import Monitor
from tuckerbox.model import Model
from tuckerbox.model.series_process import SeriesProcess
from tuckerbox.report import Convergence, ModeSize, Report, Widening
from tuckerbox.selection.driver import Choice
from tuckerbox.training.compression import compressed
from tuckerbox.training.train import TrainResult
from tuckerbox.training.warm_start import WarmStart
from tuckerbox.validation.calibrate import calibrate
from tuckerbox.validation.diagnostics import diagnose
from tuckerbox.validation.figures import reported
from tuckerbox.validation.held_out import LEFT_OUT_CELLS
from tuckerbox.validation.unknown_labels import with_unknown_labels

MAX_TRACE = 1000


def finished(
    choice: Choice, trained: TrainResult, monitor: Monitor, parent: WarmStart | None = None
) -> Model:
    plan, cells = choice.plan, choice.plan.observations
    run, ensemble = trained.run, trained.predictor.ensemble
    if not (np.isfinite(ensemble.table).all() and np.isfinite(ensemble.covariances).all()):
        raise FitDiverged("the factors left the finite numbers; try a lower rank or another likelihood")
    # Leaving out one cell says nothing of an outage, so some are hidden, for the figures or the depth.
    by_depth = any(isinstance(term, SeriesProcess) for term in trained.predictor.further_terms)
    outages = not parent and (by_depth or not choice.validation) and gaps.are_runs(cells, plan.spec.time)
    (predictor, held), found = calibrate(plan, trained, outages, parent, monitor.silent()), None
    if parent:  # an update neither backtests nor hides outages
        inherited = replace(parent.predictor.calibration, curves=predictor.calibration.curves)
        predictor = replace(predictor, calibration=inherited)
    elif predictor.time_rows:
        predictor = predictor.calibrated(widening=choice.widening or Widening())
    if not cells.absence.ranks:  # errors on the liked cells alone say nothing about a ranking
        predictor = with_unknown_labels(predictor, cells.sample(LEFT_OUT_CELLS))
        found = reported(choice.validation, held, predictor, cells)
    report = Report(
        spec=plan.spec,
        modes=[ModeSize(name=mode.name, size=len(mode)) for mode in cells.modes],
        observed=len(cells.values),
        members=ensemble.members,
        validation=found,
        ranking=choice.ranking,
        diagnostics=diagnose(predictor, plan).model_copy(update=trained.diagnostics),
        convergence=Convergence(
            sweeps=len(run.trace),
            converged=run.converged,
            stopped_by=run.stopped_by,
            objective=run.trace[:: -(len(run.trace) // (MAX_TRACE + 1) + 1)][::-1],
            seconds=time.monotonic() - monitor.began,
        ),
        selection=choice.selection,
    )
    return Model(cells, compressed(predictor, cells), report)
