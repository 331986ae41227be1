"""Fit a model: plan, choose what the spec leaves open, train, calibrate and describe."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tuckerbox import absorbing, parallel
from tuckerbox.data import gaps
from tuckerbox.data.likes import as_likes
from tuckerbox.data.merge import Merged
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations
from tuckerbox.errors import FitDiverged
from tuckerbox.inference.monitor import Monitor
from tuckerbox.model import Model
from tuckerbox.model.series_process import SeriesProcess
from tuckerbox.planning.plan import plan_fit
from tuckerbox.planning.roles import has_ranker
from tuckerbox.planning.update import UpdatePlan, plan_relearning, plan_update
from tuckerbox.progress import OnProgress
from tuckerbox.report import Candidate, Convergence, ModeSize, Report, Widening
from tuckerbox.selection import baseline, ranker
from tuckerbox.selection.backtest import backtested
from tuckerbox.selection.driver import SEARCH_SHARE, Choice, Chooser
from tuckerbox.selection.space import SearchSpace
from tuckerbox.selection.trial import Trials
from tuckerbox.spec import AnySpec, AutoSpec, Bayesian, BayesianCpSpec, CpSpec, second_spec
from tuckerbox.training.checkpoint import Checkpoint, Work
from tuckerbox.training.train import Training, TrainResult
from tuckerbox.training.warm_start import WarmStart
from tuckerbox.validation.calibrate import calibrate
from tuckerbox.validation.diagnostics import diagnose
from tuckerbox.validation.figures import reported
from tuckerbox.validation.held_out import LEFT_OUT_CELLS
from tuckerbox.validation.new_cells import carried_on
from tuckerbox.validation.unknown_labels import with_unknown_labels

TRAINING_SHARE = 0.95  # the rest is for calibrating and scoring the training cells
MAX_TRACE = 1000

OfSecond: TypeAlias = Callable[[Model, OnProgress | None], Model]
"""Does to a model's second fit what is being done to the model."""


def fit(
    observations: Observations,
    spec: AnySpec,
    on_progress: OnProgress | None = None,
    threads: int | None = None,
    *,
    candidates: Sequence[Candidate] = (),
    restarts: Mapping[int, Path] | None = None,
    checkpoint: Checkpoint | None = None,
) -> Model:
    """`candidates` and `restarts` are the work that `try_candidate` and `run_restart` have done already."""
    monitor = _monitor(spec, on_progress)
    with parallel.threads(threads):
        screened = plan_fit(observations, spec)
        space, done = SearchSpace(screened.prepared()), Work.read(checkpoint.path) if checkpoint else Work()
        for path in (restarts or {}).values():
            done.finished |= Work.read(path).finished

        def note(outcome: Candidate) -> None:
            done.candidates.append(outcome)
            if checkpoint and checkpoint.due:
                checkpoint.save(done)

        known = [*candidates, *done.candidates]
        choosing = monitor.part("choosing", 0.0, SEARCH_SHARE)
        choice = backtested(Chooser(space).choose(known, choosing, note), space, choosing)
        final = monitor.part("fitting", SEARCH_SHARE if choice.selection else 0.0, TRAINING_SHARE)
        model = _finished(choice, Training(choice.plan, None, done, checkpoint).whole(final), monitor)
        if plain := baseline.in_place_of(model, space, spec):
            model = _finished(plain, Training(plain.plan).whole(Monitor(None)), monitor)
        model = absorbing.with_wild(model, observations, screened)
    if second := second_spec(choice.plan.spec):
        model = replace(model, without_context=fit(as_likes(observations), second, threads=threads).predictor)
    return _with_ranker(model, monitor, threads)


def next_candidates(observations: Observations, spec: AnySpec, known: Sequence[Candidate]) -> list[AnySpec]:
    """The specs that the search wants tried next, in any order or at once. Empty when `fit` can take over."""
    return Chooser(_space(observations, spec)).pending(known)


def try_candidate(
    observations: Observations,
    spec: AnySpec,
    candidate: AnySpec,
    on_progress: OnProgress | None = None,
    threads: int | None = None,
) -> Candidate:
    with parallel.threads(threads):
        trials = Trials(_space(observations, spec))
        return trials.run(candidate, Monitor(on_progress, stage="choosing"))


def planned_restarts(observations: Observations, spec: AnySpec, known: Sequence[Candidate]) -> list[AnySpec]:
    """Once `next_candidates` is empty: the resolved spec for each restart. Empty if the fit is one run."""
    if not isinstance(spec, AutoSpec | Bayesian):
        return []
    plan = Chooser(_space(observations, spec)).choose(known, Monitor(None)).plan
    return [plan.spec] * plan.recipe.restarts if plan.recipe.restarts > 1 else []


def run_restart(
    observations: Observations,
    resolved: AnySpec,
    number: int,
    path: Path,
    on_progress: OnProgress | None = None,
    threads: int | None = None,
) -> None:
    """Write one of the planned restarts to a file that `fit` takes."""
    with parallel.threads(threads):
        run = Training(plan_fit(observations, resolved).prepared()).restart(number, Monitor(on_progress))
        Work(finished={number: run}).write(path)


def update(
    parent: Model,
    observations: Observations,
    on_progress: OnProgress | None = None,
    threads: int | None = None,
    *,
    sweep: bool = False,
) -> Model:
    """A model of the parent's cells and these together, each counted once. The parent stays as it is.

    A few cells change only a few rows, unless `sweep` asks for all to be fitted again.
    """

    def of_second(second: Model, on_progress: OnProgress | None) -> Model:
        return update(second, as_likes(observations), on_progress, threads, sweep=True)

    monitor = _monitor(parent.report.spec, on_progress)
    with parallel.threads(threads):
        planned = plan_update(parent, observations, sweep)
        if planned.local:
            return absorbing.absorb(parent, planned, monitor)
        return _continued(parent, planned, of_second, monitor, threads)


def relearn(
    model: Model, cells: Observations, on_progress: OnProgress | None = None, threads: int | None = None
) -> Model:
    """A model of exactly `cells`: the model's observations less some labels, with their cells and events.

    It starts from the model, and sweeps as long as a fit does, so that what was taken out leaves no trace.
    """

    def of_second(second: Model, on_progress: OnProgress | None) -> Model:
        return relearn(second, as_likes(cells), on_progress, threads)

    monitor = _monitor(model.report.spec, on_progress)
    with parallel.threads(threads):
        return _continued(model, plan_relearning(model, cells), of_second, monitor, threads)


def warm_up() -> None:
    """Compile, or load from the cache, the kernels that most fits need."""
    rng = np.random.default_rng(0)
    for size, cells in (40, 300), (400, 32_000):  # float64, then float32
        modes = tuple(Mode(name, pa.array(range(size))) for name in "abc")
        observations = Observations.from_cells(modes, rng.integers(size, size=(3, cells)), rng.random(cells))
        fit(observations, BayesianCpSpec(rank=16, max_sweeps=2))
        fit(observations, CpSpec(rank=16, max_sweeps=1))


def _monitor(spec: AnySpec, on_progress: OnProgress | None) -> Monitor:
    return Monitor(on_progress, time.monotonic() + (spec.time_limit or math.inf))


def _space(observations: Observations, spec: AnySpec) -> SearchSpace:
    return SearchSpace(plan_fit(observations, spec).prepared())


def _continued(
    parent: Model, planned: UpdatePlan, of_second: OfSecond, monitor: Monitor, threads: int | None
) -> Model:
    merged, time_rows = planned.merged, parent.predictor.time_rows
    if planned.unfitted is None:
        model = fit(merged.observations, planned.plan.spec, monitor.on_progress, threads)
        return _with_figures(model, parent, merged)
    plan, new = planned.prepared(parent)
    known = parent.report.validation  # an update hides no outages of its own
    known = known if known and "outage" in known.by_gap else None
    choice = Choice(plan, parent.report.selection, known)
    time_shift = float(merged.times(time_rows.mode, time_rows.calendar)[0]) if time_rows else 0.0
    warm_start = WarmStart(parent.predictor, merged.positions, new, time_shift, parent.report.unswept)
    trained = Training(plan, warm_start).whole(monitor.part("updating", 0.0, TRAINING_SHARE))
    model = absorbing.with_wild(
        _finished(choice, trained, monitor, warm_start), merged.observations, planned.plan
    )
    if second := parent.context_free:
        model = replace(model, without_context=of_second(second, None).predictor)
    return _with_figures(_with_ranker(model, monitor, threads, parent, of_second), parent, merged)


def _with_figures(model: Model, parent: Model, merged: Merged) -> Model:
    """Where it has measured none of its own."""
    found, new = model.report.validation, merged.new
    if not found:
        fitted = new & ~model.wild if len(new) == len(model.wild) else new
        found = carried_on(parent, merged, merged.observations.only(fitted))
    figures = {"validation": found, "ranking": model.report.ranking or parent.report.ranking}
    return replace(model, report=model.report.model_copy(update=figures))


def _finished(
    choice: Choice, trained: TrainResult, monitor: Monitor, parent: WarmStart | None = None
) -> Model:
    """Calibrated and described."""
    plan, cells = choice.plan, choice.plan.observations
    run, ensemble = trained.run, trained.predictor.ensemble
    if not (np.isfinite(ensemble.table).all() and np.isfinite(ensemble.covariances).all()):
        raise FitDiverged("the factors left the finite numbers; try a lower rank or another likelihood")
    # Leaving out one cell says nothing of an outage, so some are hidden, for the figures or the depth.
    by_depth = any(isinstance(term, SeriesProcess) for term in trained.predictor.further_terms)
    outages = not parent and (by_depth or not choice.validation) and gaps.are_runs(cells, plan.spec.time)
    (predictor, held), found = calibrate(plan, trained, outages, parent), None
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
    return Model(cells, predictor, report)


def _with_ranker(
    model: Model,
    monitor: Monitor,
    threads: int | None,
    parent: Model | None = None,
    of_second: OfSecond | None = None,
) -> Model:
    if not (has_ranker(model.observations, model.report.spec) and model.observations.values.any()):
        return model
    silent = monitor.silent((model.report.spec.time_limit or 0) / 4)
    second = None
    if parent and of_second and (before := parent.of_likes):
        second = of_second(before, silent.on_progress)
    elif spec := ranker.likes_spec(model):
        second = fit(as_likes(model.observations), spec, silent.on_progress, threads)
    with parallel.threads(threads):
        model = ranker.with_ranker(model, second, parent, silent)
    convergence = model.report.convergence.model_copy(update={"seconds": time.monotonic() - monitor.began})
    return replace(model, report=model.report.model_copy(update={"convergence": convergence}))
