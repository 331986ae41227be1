"""Fit a model: choose what the spec leaves open, train, calibrate and describe."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from tuckerbox import parallel
from tuckerbox.data.merge import novel
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations
from tuckerbox.errors import DamagedArchive
from tuckerbox.formats import container
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.problem import with_zeros_listed
from tuckerbox.model import Model
from tuckerbox.model.kinds import recipe_for
from tuckerbox.planning.plan import Plan, plan, plan_update, with_seasons, writes_out_zeros
from tuckerbox.progress import OnProgress
from tuckerbox.report import Candidate
from tuckerbox.selection import baseline
from tuckerbox.selection.driver import SEARCH_SHARE, Choice, Chooser
from tuckerbox.selection.space import SearchSpace
from tuckerbox.selection.trial import Trials
from tuckerbox.spec import AnySpec, BayesianCpSpec, CpSpec, second_spec
from tuckerbox.training.checkpoint import Checkpoint
from tuckerbox.training.result import TrainResult
from tuckerbox.training.train import Training
from tuckerbox.training.warm_start import WarmStart
from tuckerbox.validation.finishing import finish

TRAINING_SHARE = 0.95  # the rest is for calibrating and scoring the training cells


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
        first = plan(observations, spec)
        chooser = Chooser(space := _planned(first))
        if checkpoint:
            checkpoint.load(observations.shape)
            candidates = [*candidates, *checkpoint.candidates]
        on_outcome = checkpoint.add if checkpoint else lambda _: None
        choice = chooser.choose(candidates, monitor.part("choosing", 0.0, SEARCH_SHARE), on_outcome)
        final = monitor.part("fitting", SEARCH_SHARE if choice.selection else 0.0, TRAINING_SHARE)
        training = Training(space.observations, choice.spec, choice.families, checkpoint=checkpoint)
        trained = training.whole(final, _loaded(restarts or {}, observations.shape))
        del training  # it holds the cells' layouts, and finishing may fit a second time
        model = finish(space.observations, choice, trained, monitor.began)
        if plain := baseline.in_place_of(model.report, space, spec):
            trained = Training(space.observations, plain.spec, plain.families).whole(Monitor(None))
            model = finish(space.observations, plain, trained, monitor.began)
        model = _with_wild(model, observations, first)
    if second := second_spec(choice.spec):
        return replace(model, without_context=fit(observations, second, threads=threads).predictor)
    return model


def next_candidates(observations: Observations, spec: AnySpec, known: Sequence[Candidate]) -> list[AnySpec]:
    """The specs that the search wants tried next, in any order or at once. Empty when `fit` can take over."""
    return Chooser(_question(observations, spec)).pending(known)


def try_candidate(
    observations: Observations,
    spec: AnySpec,
    candidate: AnySpec,
    on_progress: OnProgress | None = None,
    threads: int | None = None,
) -> Candidate:
    with parallel.threads(threads):
        trials = Trials(_question(observations, spec))
        return trials.run(candidate, Monitor(on_progress, stage="choosing"))


def planned_restarts(observations: Observations, spec: AnySpec, known: Sequence[Candidate]) -> list[AnySpec]:
    """Once `next_candidates` is empty: the resolved spec for each restart. Empty if the fit is one run."""
    if spec.kind not in ("auto", "bayesian_cp", "bayesian_tucker"):
        return []
    choice = Chooser(_question(observations, spec)).choose(known, Monitor(None))
    count = recipe_for(choice.spec, choice.families).restarts
    return [choice.spec] * count if count > 1 else []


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
        space = _question(observations, resolved)
        training = Training(space.observations, resolved, space.families)
        container.write(path, "restart", training.restart(number, Monitor(on_progress)).contents())


def update(
    parent: Model,
    observations: Observations,
    on_progress: OnProgress | None = None,
    threads: int | None = None,
) -> Model:
    """A model of the parent's cells and these together, each counted once. The parent stays as it is."""
    monitor = _monitor(parent.report.spec, on_progress)
    with parallel.threads(threads):
        planned = plan_update(parent, observations)
        if planned.afresh:
            return fit(planned.merged.observations, planned.afresh, on_progress, threads)
        space, merged, time_rows = _planned(planned.plan), planned.merged, parent.predictor.time_rows
        cells, new = space.observations, planned.unfitted
        if new is None or cells is not planned.plan.cells:
            new = novel(cells, merged.positions, parent.fitted)
        known = parent.report.validation  # an update hides no outages of its own
        known = known if known and "outage" in known.by_gap else None
        choice = Choice(
            space.spec,
            space.families,
            parent.report.selection,
            known,
            widening=parent.predictor.widening,
        )
        time_shift = float(merged.times(time_rows.mode, time_rows.step)[0]) if time_rows else 0.0
        warm_start = WarmStart(parent.predictor, merged.positions, new, time_shift)
        training = Training(cells, choice.spec, choice.families, warm_start)
        trained = training.whole(monitor.part("updating", 0.0, TRAINING_SHARE))
        del training
        model = finish(cells, choice, trained, monitor.began, warm_start)
        model = _with_wild(model, merged.observations, planned.plan)
    if second := parent.context_free:
        return replace(model, without_context=update(second, observations, threads=threads).predictor)
    return model


def warm_up() -> None:
    """Compile, or load from the cache, the kernels that most fits need."""
    rng = np.random.default_rng(0)
    for size, cells in (40, 300), (400, 32_000):  # float64, then float32
        modes = tuple(Mode(name, pa.array(range(size))) for name in "abc")
        observations = Observations.from_cells(modes, rng.integers(size, size=(3, cells)), rng.random(cells))
        fit(observations, BayesianCpSpec(rank=16, max_sweeps=2))
        fit(observations, CpSpec(rank=16, max_sweeps=1))


def _loaded(restarts: Mapping[int, Path], shape: tuple[int, ...]) -> dict[int, TrainResult]:
    whole = {}
    for number, path in restarts.items():
        with suppress(DamagedArchive):  # then it is run again
            whole[number] = TrainResult.of(container.read(path, "restart"), shape)
    return whole


def _monitor(spec: AnySpec, on_progress: OnProgress | None) -> Monitor:
    return Monitor(on_progress, time.monotonic() + (spec.time_limit or math.inf))


def _question(observations: Observations, spec: AnySpec) -> SearchSpace:
    return _planned(plan(observations, spec))


def _planned(plan: Plan) -> SearchSpace:
    observations = plan.cells
    if writes_out_zeros(observations, plan.families):
        observations = with_zeros_listed(observations)
    if plan.spec.time:
        seasonal = with_seasons(observations, plan.spec.time)
        return SearchSpace(observations, plan.spec.model_copy(update={"time": seasonal}), plan.families)
    return SearchSpace(observations, plan.spec, plan.families)


def _with_wild(model: Model, observations: Observations, plan: Plan) -> Model:
    """The model of the plan's cells, made to hold all the observations."""
    if plan.cells is observations:
        return model
    if (fitted := model.observations) is not plan.cells:
        observations = with_zeros_listed(observations)
    positions = tuple(np.arange(size, dtype=np.int32) for size in fitted.shape)
    set_aside = np.flatnonzero(novel(observations, positions, fitted))
    diagnostics = model.report.diagnostics.model_copy(update={"set_aside": len(set_aside)})
    report = model.report.model_copy(
        update={"observed": len(observations.values), "diagnostics": diagnostics}
    )
    return Model(observations, model.predictor, report, set_aside)
