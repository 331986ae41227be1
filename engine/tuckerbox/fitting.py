"""Fit a model: plan, choose what the spec leaves open, train, calibrate and describe."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np

from tuckerbox import absorbing, parallel, spill
from tuckerbox.data.conforming import conformed
from tuckerbox.data.likes import as_likes
from tuckerbox.data.merge import Merged
from tuckerbox.data.observations import Observations
from tuckerbox.finishing import finished
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.sharded import cluster
from tuckerbox.inference.watch import Watch
from tuckerbox.model import Model
from tuckerbox.planning.plan import Plan, plan_fit
from tuckerbox.planning.roles import has_ranker
from tuckerbox.planning.update import UpdatePlan, plan_relearning, plan_update
from tuckerbox.progress import OnProgress
from tuckerbox.report import Candidate
from tuckerbox.selection import baseline, ranker
from tuckerbox.selection.backtest import backtested
from tuckerbox.selection.driver import SEARCH_SHARE, Choice, Chooser
from tuckerbox.selection.space import SearchSpace
from tuckerbox.selection.trial import Trials
from tuckerbox.spec import AnySpec, AutoSpec, Bayesian, second_spec
from tuckerbox.training.checkpoint import Checkpoint, Work
from tuckerbox.training.train import Training
from tuckerbox.training.warm_start import WarmStart
from tuckerbox.validation.calibrate import needs_folds
from tuckerbox.validation.new_cells import carried_on

# Of the time and of the progress bar, once the search is over.
RANKER_SHARE, SECOND_SHARE = 0.5, 0.15
LIKES_SHARE = 0.3  # of the ranker's
CHECKS_SHARE, FOLDS_SHARE = 0.05, 0.25  # of the model's own, for calibrating it without folds and with them

T = TypeVar("T")
OfSecond: TypeAlias = Callable[[Model, Monitor], Model]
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

    def work(monitor: Monitor) -> Model:
        done = Work.read(checkpoint.path) if checkpoint else Work()
        for path in (restarts or {}).values():
            done.finished |= Work.read(path).finished
        return _fit(observations, spec, monitor, candidates, done, checkpoint)

    return _model_in_time(work, spec, on_progress, threads)


def next_candidates(observations: Observations, spec: AnySpec, known: Sequence[Candidate]) -> list[AnySpec]:
    """The specs that the search wants tried next, in any order or at once. Empty when `fit` can take over."""
    space = _space(observations, spec)
    return [] if cluster.takes(space.plan) else Chooser(space).pending(known)


def try_candidate(
    observations: Observations,
    spec: AnySpec,
    candidate: AnySpec,
    on_progress: OnProgress | None = None,
    threads: int | None = None,
) -> Candidate:
    def work(monitor: Monitor) -> Candidate:
        return Trials(_space(observations, spec)).run(candidate, monitor.part("choosing", 0.0, 1.0))

    return _watched(work, Watch(on_progress, None), threads)


def planned_restarts(observations: Observations, spec: AnySpec, known: Sequence[Candidate]) -> list[AnySpec]:
    """Once `next_candidates` is empty: the resolved spec for each restart. Empty if the fit is one run."""
    if not isinstance(spec, AutoSpec | Bayesian):
        return []
    if cluster.takes((space := _space(observations, spec)).plan):
        return []
    plan = Chooser(space).choose(known, Monitor(None)).plan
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

    def work(monitor: Monitor) -> None:
        training = Training(plan_fit(observations, resolved).prepared())
        Work(finished={number: training.restart(number, monitor.part("fitting", 0.0, 1.0))}).write(path)

    _watched(work, Watch(on_progress, None), threads)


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
    work = partial(_update, parent, conformed(observations, parent.observations), sweep)
    return _model_in_time(work, parent.report.spec, on_progress, threads)


def relearn(
    model: Model, cells: Observations, on_progress: OnProgress | None = None, threads: int | None = None
) -> Model:
    """A model of exactly `cells`: the model's observations less some labels, with their cells and events.

    It starts from the model, and sweeps as long as a fit does, so that what was taken out leaves no trace.
    """
    return _model_in_time(partial(_relearn, model, cells), model.report.spec, on_progress, threads)


def _watched(work: Callable[[Monitor], T], watch: Watch, threads: int | None) -> T:
    monitor = Monitor(watch.report, watch.deadline).begin("planning", 0.0, 1.0)
    with parallel.threads(threads):
        return watch.over(lambda: work(monitor))


def _model_in_time(
    work: Callable[[Monitor], Model], spec: AnySpec, on_progress: OnProgress | None, threads: int | None
) -> Model:
    began, watch = time.monotonic(), Watch(on_progress, spec.time_limit)
    model = _watched(work, watch, threads)
    fields = {"seconds": time.monotonic() - began, **({"stopped_by": "time_limit"} if watch.gave_up else {})}
    convergence = model.report.convergence.model_copy(update=fields)
    return replace(model, report=model.report.model_copy(update={"convergence": convergence}))


def _space(observations: Observations, spec: AnySpec) -> SearchSpace:
    return SearchSpace(plan_fit(observations, spec).prepared())


def _fit(
    observations: Observations,
    spec: AnySpec,
    monitor: Monitor,
    candidates: Sequence[Candidate] = (),
    earlier: Work | None = None,
    checkpoint: Checkpoint | None = None,
) -> Model:
    screened, done = plan_fit(observations, spec), earlier or Work()
    plan = screened.prepared()
    space = SearchSpace.for_cluster(plan) if cluster.cluster_for(plan) else SearchSpace(plan)

    def note(outcome: Candidate) -> None:
        done.candidates.append(outcome)
        if checkpoint and checkpoint.due:
            checkpoint.save(done)

    choosing = monitor.part("choosing", 0.0, SEARCH_SHARE)
    with cluster.using(None):
        choice = Chooser(space).choose([*candidates, *done.candidates], choosing, note)
    choice = backtested(choice, space, choosing)
    rest = monitor.part("fitting", SEARCH_SHARE if choice.selection else 0.0, 1.0)
    own, of_second, of_ranker = _shares(choice.plan, rest)
    trained = Training(choice.plan, None, done, checkpoint).whole(_for_training(choice.plan, own))
    model = finished(choice, trained, own.begin("calibrating", 1 - CHECKS_SHARE, 1.0))
    if plain := baseline.in_place_of(model, space, spec):
        model = finished(plain, Training(plain.plan).whole(own.silent()), own)
    model = absorbing.with_wild(model, observations, screened)
    if second := second_spec(choice.plan.spec):
        without_context = _fit(as_likes(observations), second, of_second.silent())
        model = replace(model, without_context=without_context.predictor)
    return _with_ranker(model, of_ranker)


def _update(parent: Model, observations: Observations, sweep: bool, monitor: Monitor) -> Model:
    def of_second(second: Model, monitor: Monitor) -> Model:
        return _update(second, as_likes(observations), True, monitor)

    planned = plan_update(parent, observations, sweep)
    if planned.local:
        return absorbing.absorb(parent, planned, monitor)
    return _continued(parent, planned, of_second, monitor)


def _relearn(model: Model, cells: Observations, monitor: Monitor) -> Model:
    def of_second(second: Model, monitor: Monitor) -> Model:
        return _relearn(second, as_likes(cells), monitor)

    return _continued(model, plan_relearning(model, cells), of_second, monitor)


def _shares(plan: Plan, monitor: Monitor) -> tuple[Monitor, Monitor, Monitor]:
    """For the model's own fit, its second fit and its ranker. Each also gets what those before it leave."""
    second_ends = 1 - RANKER_SHARE * has_ranker(plan.observations, plan.spec)
    own_ends = second_ends - SECOND_SHARE * bool(second_spec(plan.spec))
    return (
        monitor.part(monitor.stage, 0.0, own_ends),
        monitor.part(monitor.stage, own_ends, second_ends),
        monitor.part("ranking", second_ends, 1.0),
    )


def _for_training(plan: Plan, own: Monitor) -> Monitor:
    folds = plan.spec.time_limit and needs_folds(plan)
    part = own.begin(own.stage, 0.0, 1 - (FOLDS_SHARE if folds else CHECKS_SHARE))
    return replace(part, loan=(FOLDS_SHARE - CHECKS_SHARE) * own.seconds_left) if folds else part


def _continued(parent: Model, planned: UpdatePlan, of_second: OfSecond, monitor: Monitor) -> Model:
    merged, time_rows = planned.merged, parent.predictor.time_rows
    if planned.unfitted is None:
        return _with_figures(_fit(merged.observations, planned.plan.spec, monitor), parent, merged)
    plan, new = planned.prepared(parent)
    known = parent.report.validation  # an update hides no outages of its own
    known = known if known and "outage" in known.by_gap else None
    choice = Choice(plan, parent.report.selection, known)
    time_shift = float(merged.times(time_rows.mode, time_rows.calendar)[0]) if time_rows else 0.0
    warm_start = WarmStart(parent.predictor, merged.positions, new, time_shift, parent.report.unswept)
    own, second_part, of_ranker = _shares(plan, monitor.part("updating", 0.0, 1.0))
    trained = Training(plan, warm_start).whole(_for_training(plan, own))
    model = finished(choice, trained, own.begin("calibrating", 1 - CHECKS_SHARE, 1.0), warm_start)
    model = absorbing.with_wild(model, merged.observations, planned.plan)
    if second := parent.context_free:
        model = replace(model, without_context=of_second(second, second_part.silent()).predictor)
    return _with_figures(_with_ranker(model, of_ranker, parent, of_second), parent, merged)


def _with_figures(model: Model, parent: Model, merged: Merged) -> Model:
    """Where it has measured none of its own."""
    found, new = model.report.validation, merged.new
    if not found:
        fitted = spill.computed(np.greater, new, model.wild) if len(new) == len(model.wild) else new
        found = carried_on(parent, merged, merged.observations.only(fitted))
    figures = {"validation": found, "ranking": model.report.ranking or parent.report.ranking}
    return replace(model, report=model.report.model_copy(update=figures))


def _with_ranker(
    model: Model, monitor: Monitor, parent: Model | None = None, of_second: OfSecond | None = None
) -> Model:
    if not (has_ranker(model.observations, model.report.spec) and model.observations.values.any()):
        return model
    silent, second = monitor.begin(monitor.stage, 0.0, 1.0).silent(), None
    likes = silent.part(silent.stage, 0.0, LIKES_SHARE)
    if parent and of_second and (before := parent.of_likes):
        second = of_second(before, likes)
    elif spec := ranker.likes_spec(model):
        second = _fit(as_likes(model.observations), spec, likes)
    return ranker.with_ranker(model, second, parent, silent.part(silent.stage, LIKES_SHARE, 1.0))
