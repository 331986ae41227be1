"""One fit of a spec that has nothing left to choose."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tuckerbox import spectral
from tuckerbox.arrays import Floats, Mask
from tuckerbox.assembly import assemble, informed_labels
from tuckerbox.bounds import with_bounds
from tuckerbox.canonical import canonical
from tuckerbox.checkpoint import Checkpoint
from tuckerbox.diagnostics import core_consistency
from tuckerbox.families import Families
from tuckerbox.implicit import usual_ridge
from tuckerbox.inference.inherit import Heritage, continued, resumed
from tuckerbox.inference.least_squares import LeastSquares
from tuckerbox.inference.member import Member
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.problem import Problem, lists_every_observation, set_up
from tuckerbox.inference.run import Run, Runner, TimeAxis
from tuckerbox.inference.sweep import State
from tuckerbox.modes import Mode, mode_number
from tuckerbox.observations import Observations
from tuckerbox.planning import ranks_of
from tuckerbox.predictor import Predictor
from tuckerbox.recipe import Recipe, recipe_for
from tuckerbox.report import StoppedBy
from tuckerbox.spec import AnySpec
from tuckerbox.temporal import dynamic
from tuckerbox.temporal.timeline import Timeline

SINGULAR = ("svd", "hosvd")


@dataclass(frozen=True, eq=False)
class Trained:
    predictor: Predictor
    recipe: Recipe
    trace: list[float]
    converged: bool | None
    stopped_by: StoppedBy
    diagnostics: dict[str, Any] = field(default_factory=dict)
    """Those that only this kind has."""


def train(
    observations: Observations,
    spec: AnySpec,
    families: Families,
    monitor: Monitor,
    heritage: Heritage | None = None,
    checkpoint: Checkpoint | None = None,
) -> Trained:
    recipe, ranks = recipe_for(spec, families), ranks_of(spec, len(observations.modes))
    time = _time_axis(observations, spec, heritage)
    informed = informed_labels(observations, time)
    fitted = [
        mask if _can_drop(spec, families, mode, mask, ranks) else np.ones_like(mask)
        for mode, mask in enumerate(informed)
    ]
    problem = set_up(_with_labels(observations, fitted), spec, families, recipe, ranks)
    ridge, rng = _ridge(spec, observations, problem, recipe, ranks), _generator(spec, observations, heritage)
    runner, clock, spectra = Runner(problem, recipe, ranks, ridge, families.by, time, rng), None, None
    if spec.kind in SINGULAR and problem.whole and not ridge:
        run, spectra = spectral.decompose(runner, monitor)
    elif spec.kind == "dynamic":
        run, clock = dynamic.fit(runner, heritage, monitor)
    elif heritage:
        positions = tuple(own[kept] for own, kept in zip(heritage.positions, fitted, strict=True))
        run = continued(runner, replace(heritage, positions=positions), monitor)
    elif checkpoint:
        as_predictor = partial(
            assemble, observations=observations, informed=informed, by=families.by, time=time, clock=None
        )
        run = _run_with(checkpoint, runner, fitted, monitor, as_predictor)
    else:
        run = runner.run(monitor)
    predictor = assemble(run, observations, informed, families.by, time, clock)
    if recipe.centred and observations.absent != "implicit":
        piles = recipe.learned_priors and lists_every_observation(observations)
        predictor = with_bounds(predictor, observations, piles)
    ran_out: StoppedBy = "time_limit" if monitor.out_of_time else "max_sweeps"
    stopped_by: StoppedBy = "direct" if spectra else "tolerance" if run.converged else ran_out
    diagnostics = _own_diagnostics(spec, problem, run, predictor, spectra)
    return Trained(predictor, recipe, run.trace, run.converged, stopped_by, diagnostics)


def _run_with(
    checkpoint: Checkpoint,
    runner: Runner,
    fitted: list[Mask],
    monitor: Monitor,
    as_predictor: Callable[[Run], Predictor],
) -> Run:
    def keep(state: State) -> None:
        if checkpoint.due:
            checkpoint.keep(as_predictor(Run([Member.of(state)], [], None, np.float64)), monitor.trace)

    monitor.on_state = keep
    if checkpoint.predictor is None:
        return runner.run(monitor)
    positions = tuple(np.flatnonzero(kept).astype(np.int32) for kept in fitted)
    heritage = Heritage(checkpoint.predictor, positions, np.zeros(runner.problem.index.shape[1], bool))
    return resumed(runner, heritage, checkpoint.trace, monitor)


def _ridge(
    spec: AnySpec, observations: Observations, problem: Problem, recipe: Recipe, ranks: tuple[int, ...]
) -> float:
    ridge: float | None = getattr(spec, "ridge", 1.0)
    if ridge is None:
        ridge = 0.0 if problem.whole and not recipe.centred else 1.0
    if observations.absent == "implicit" and isinstance(problem.response, LeastSquares) and not recipe.core:
        return ridge * usual_ridge(problem.response.sites.targets, problem.layout.shape, ranks[0])
    return ridge


def _own_diagnostics(
    spec: AnySpec, problem: Problem, run: Run, predictor: Predictor, spectra: list[Floats] | None
) -> dict[str, Any]:
    if spec.kind in SINGULAR:
        values = spectra or canonical(predictor.ensemble.network(0), spec).weights
        scaled = [own * predictor.slices[0].scale for own in values]
        return spectral.describe(scaled, predictor.ensemble.sizes, iterative=not spectra)
    if spec.kind == "cp" and isinstance(problem.response, LeastSquares) and not problem.response.fixed:
        return {"core_consistency": core_consistency(problem, run.members[0].blocks)}
    return {}


def _time_axis(observations: Observations, spec: AnySpec, heritage: Heritage | None) -> TimeAxis | None:
    if spec.time is None:
        return None
    mode = mode_number(observations.modes, spec.time.mode, "spec.time.mode")
    clock = heritage.predictor.clock if heritage else None
    line = Timeline.of(observations.modes[mode], clock.step if clock else None)
    return TimeAxis(mode, line.step, line.times, sorted(set(spec.time.seasons or [])))


def _generator(spec: AnySpec, observations: Observations, heritage: Heritage | None) -> np.random.Generator:
    """Each update gets a stream of its own: the same noise again and again would not be a chain."""
    return np.random.default_rng([spec.seed, len(observations.values)] if heritage else spec.seed)


def _can_drop(spec: AnySpec, families: Families, mode: int, informed: Mask, ranks: tuple[int, ...]) -> bool:
    """Labels without cells stay out of the fit, so that it is the one the data would get without them."""
    any_rank = spec.kind in ("cp", "bayesian_cp")
    return mode != families.by and spec.kind != "dynamic" and (any_rank or informed.sum() >= ranks[mode])


def _with_labels(observations: Observations, kept: list[Mask]) -> Observations:
    if all(mask.all() for mask in kept):
        return observations
    modes = tuple(
        Mode(mode.name, mode.labels.filter(mask)) for mode, mask in zip(observations.modes, kept, strict=True)
    )
    places = [np.cumsum(mask, dtype=np.int32) - 1 for mask in kept]
    gaps = observations.gaps[
        :, np.all([mask[own] for mask, own in zip(kept, observations.gaps, strict=True)], axis=0)
    ]
    index, gaps = (
        np.array([p[own] for p, own in zip(places, cells, strict=True)])
        for cells in (observations.index, gaps)
    )
    return replace(observations, modes=modes, index=index, gaps=gaps)
