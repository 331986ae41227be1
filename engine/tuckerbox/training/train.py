"""The fit of a spec that has nothing left to choose: its restarts, one at a time or all together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.implicit import usual_ridge
from tuckerbox.data.modes import Mode, mode_number
from tuckerbox.data.observations import Observations
from tuckerbox.data.timeline import Timeline
from tuckerbox.inference import init_overcomplete
from tuckerbox.inference.least_squares_cells import LeastSquaresCells
from tuckerbox.inference.member import Member
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.problem import Problem, lists_every_observation, set_up
from tuckerbox.inference.run import Run, Runner, TimeAxis
from tuckerbox.inference.sweep import State
from tuckerbox.likelihoods.by_slice import Families
from tuckerbox.model.canonical import canonical
from tuckerbox.model.kinds import Recipe, recipe_for
from tuckerbox.model.pooling import Pooling
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.time_rows import TimeRows
from tuckerbox.planning import support
from tuckerbox.planning.plan import is_exact, ranks_of
from tuckerbox.report import StoppedBy
from tuckerbox.spec import AnySpec
from tuckerbox.training import dynamic, spectral
from tuckerbox.training.assemble import assemble, informed_labels
from tuckerbox.training.carrying import with_departures
from tuckerbox.training.checkpoint import Checkpoint
from tuckerbox.training.result import TrainResult, joined
from tuckerbox.training.warm_start import WarmStart, continued, resumed
from tuckerbox.validation.diagnostics import core_consistency

SINGULAR = ("svd", "hosvd")


@dataclass(frozen=True, eq=False)
class Training:
    observations: Observations
    spec: AnySpec
    families: Families
    warm_start: WarmStart | None = None
    checkpoint: Checkpoint | None = None

    def whole(self, monitor: Monitor, elsewhere: Mapping[int, TrainResult] | None = None) -> TrainResult:
        """Every restart that has not been run `elsewhere`, and then all of them joined."""
        if pooling := Pooling.of(self.observations, self.spec):
            return self._pooled(pooling, monitor)
        finished, count = self.checkpoint.finished if self.checkpoint else {}, self._recipe.restarts
        finished |= elsewhere or {}
        for number in range(count):
            if number not in finished and not (finished and monitor.out_of_time):
                part = monitor.part(monitor.stage, number / count, (number + 1) / count)
                if self._recipe.rows == "draw":
                    part.earlier_sweeps = sum(len(restart.trace) for restart in finished.values())
                finished[number] = self.restart(number, part)
        trained = joined([finished[number] for number in sorted(finished)])
        if lists_every_observation(self.observations):
            trained = replace(trained, predictor=with_departures(trained.predictor, self.observations))
        if count > 1:
            monitor.report(1.0, len(trained.trace), trained.trace[-1])
        return trained if len(finished) == count else replace(trained, stopped_by="time_limit")

    def restart(self, number: int, monitor: Monitor) -> TrainResult:
        """It depends on its number alone, not on the other restarts or on where it runs."""
        runner, time_rows, spectra = self._runner(number), None, None
        warm_start = self._resuming(number, runner, monitor) or self.warm_start
        if self.spec.kind in SINGULAR and runner.problem.whole and not runner.ridge:
            run, spectra = spectral.decompose(runner, monitor)
        elif self.spec.kind == "dynamic":
            run, time_rows = dynamic.fit(runner, warm_start, monitor)
        elif warm_start:
            positions = tuple(own[kept] for own, kept in zip(warm_start.positions, self._fitted, strict=True))
            warm_start = replace(warm_start, positions=positions)
            if self.warm_start:
                run = continued(runner, warm_start, number, monitor)
            else:
                run = resumed(runner, warm_start, monitor)
        else:
            scouted = (
                init_overcomplete.start(runner, monitor)
                if lists_every_observation(self.observations)
                else None
            )
            run = runner.run(monitor, scouted)
        trained = self._assembled(run, time_rows)
        ran_out: StoppedBy = "time_limit" if monitor.out_of_time else "max_sweeps"
        return replace(
            trained,
            stopped_by="direct" if spectra else "tolerance" if run.converged else ran_out,
            diagnostics=_own_diagnostics(self.spec, runner.problem, run, trained.predictor, spectra),
        )

    def _pooled(self, pooling: Pooling, monitor: Monitor) -> TrainResult:
        if pooling.popular:
            return TrainResult(pooling.widened(pooling.popularity()), 0.0, [], True, "direct")
        if warm_start := self.warm_start:
            positions = tuple(warm_start.positions[mode] for mode in pooling.kept)
            warm_start = replace(
                warm_start, predictor=pooling.narrowed(warm_start.predictor), positions=positions
            )
        narrow = replace(self, observations=pooling.cells, spec=pooling.kept_spec, warm_start=warm_start)
        trained = narrow.whole(monitor)
        return replace(trained, predictor=pooling.widened(trained.predictor))

    def _resuming(self, number: int, runner: Runner, monitor: Monitor) -> WarmStart | None:
        """Have the monitor keep checkpoints, and give the last one as a parent with nothing new to learn."""
        if not (checkpoint := self.checkpoint):
            return None

        def keep(state: State) -> None:
            if checkpoint.due:
                run = Run([Member.of(state)], monitor.trace, None, np.float64)
                parts = dynamic.by_label(runner, run) if self.spec.kind == "dynamic" else (run, None)
                checkpoint.keep(number, self._assembled(*parts))

        monitor.on_state = keep
        if not (last := checkpoint.unfinished.get(number)):
            return None
        # It holds one state, so a chain keeps sweeps to draw its members in.
        sweeps = runner.recipe.max_sweeps
        monitor.trace.extend(last.trace[: sweeps * 2 // 3 if runner.recipe.rows == "draw" else sweeps - 1])
        positions = tuple(np.arange(size, dtype=np.int32) for size in self.observations.shape)
        return WarmStart(last.predictor, positions, np.zeros(runner.problem.index.shape[1], bool))

    def _assembled(self, run: Run, time_rows: TimeRows | None) -> TrainResult:
        observations, recipe = self.observations, self._recipe
        predictor = assemble(run, observations, self._informed, self.families.by, self._time, time_rows)
        if observations.absent != "implicit" and (self.spec.support or not is_exact(observations, self.spec)):
            piles = recipe.learned_priors and lists_every_observation(observations)
            predictor = support.bounded(predictor, observations, self.spec, piles)
        return TrainResult(predictor, min(member.loss for member in run.members), run.trace, run.converged)

    def _runner(self, number: int) -> Runner:
        """Each update gets a stream of its own: the same noise again and again would not be a chain."""
        ranks, problem = self._ranks, self._problem
        stream = [self.spec.seed, len(self.observations.values) if self.warm_start else 0, number]
        ridge = _ridge(self.spec, self.observations, problem, self._recipe, ranks)
        recipe, rng = self._recipe.restart(number, min(ranks)), np.random.default_rng(stream)
        return Runner(problem, recipe, ranks, ridge, self.families.by, self._time, rng)

    @cached_property
    def _recipe(self) -> Recipe:
        recipe = recipe_for(self.spec, self.families)
        if not self.warm_start:
            return recipe
        members = self.warm_start.predictor.ensemble.members
        return replace(recipe, restarts=1 if recipe.rows == "draw" else members)

    @cached_property
    def _ranks(self) -> tuple[int, ...]:
        return ranks_of(self.spec, len(self.observations.modes))

    @cached_property
    def _time(self) -> TimeAxis | None:
        return _time_axis(self.observations, self.spec, self.warm_start)

    @cached_property
    def _informed(self) -> list[Mask]:
        return informed_labels(self.observations, self._time)

    @cached_property
    def _fitted(self) -> list[Mask]:
        return [
            mask if _can_drop(self.spec, self.families, mode, mask, self._ranks) else np.ones_like(mask)
            for mode, mask in enumerate(self._informed)
        ]

    @cached_property
    def _problem(self) -> Problem:
        cells = _with_labels(self.observations, self._fitted)
        return set_up(cells, self.spec, self.families, self._recipe, self._ranks)


def _ridge(
    spec: AnySpec, observations: Observations, problem: Problem, recipe: Recipe, ranks: tuple[int, ...]
) -> float:
    ridge: float | None = getattr(spec, "ridge", 1.0)
    if ridge is None:
        ridge = 1.0 if observations.absent == "implicit" else _balancing(problem.layout.shape, ranks, recipe)
        ridge = 0.0 if problem.whole and not recipe.centred else ridge
    if (
        observations.absent == "implicit"
        and isinstance(problem.cell_set, LeastSquaresCells)
        and not recipe.core
    ):
        return ridge * usual_ridge(problem.cell_set.sites.targets, problem.layout.shape, ranks[0])
    return ridge


def _balancing(shape: tuple[int, ...], ranks: tuple[int, ...], recipe: Recipe) -> float:
    """The ridge whose prior is as wide as the rows of the largest mode, which have the fewest cells.

    At a point estimate, every factor (and the core) bears the same penalty, however many rows it has. So a
    large mode's rows are far smaller than the prior's variance says, and a ridge of 1 would not hold them.
    """
    sizes, columns = np.array(shape, float), np.array(ranks, float)
    if recipe.core is None:
        return float(sizes.max() / np.exp(np.log(sizes).mean()))
    if recipe.core == "moments":
        return 1.0  # its prior is part of the model, and a narrower one would shrink what the data support
    each = np.exp(np.log(sizes * columns**2).sum() / (len(shape) + 1))
    return max(float((sizes * columns).max() / each), 1.0)


def _own_diagnostics(
    spec: AnySpec, problem: Problem, run: Run, predictor: Predictor, spectra: list[Floats] | None
) -> dict[str, Any]:
    if spec.kind in SINGULAR:
        values = spectra or canonical(predictor.ensemble.factorization(0), spec).weights
        scaled = [own * predictor.slices[0].scale for own in values]
        return spectral.describe(scaled, predictor.ensemble.sizes, iterative=not spectra)
    if spec.kind == "cp" and isinstance(problem.cell_set, LeastSquaresCells) and not problem.cell_set.fixed:
        return {"core_consistency": core_consistency(problem, run.members[0].blocks)}
    return {}


def _time_axis(observations: Observations, spec: AnySpec, warm_start: WarmStart | None) -> TimeAxis | None:
    if spec.time is None:
        return None
    mode = mode_number(observations.modes, spec.time.mode, "spec.time.mode")
    time_rows = warm_start.predictor.time_rows if warm_start else None
    line = Timeline.of(observations.modes[mode], time_rows.step if time_rows else None)
    return TimeAxis(mode, line.step, line.times, sorted(set(spec.time.seasons or [])))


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

    def renumbered(index: Ints) -> Ints:
        return np.array([own[labels] for own, labels in zip(places, index, strict=True)])

    inside = np.all([mask[labels] for mask, labels in zip(kept, observations.gaps, strict=True)], axis=0)
    index, gaps = renumbered(observations.index), renumbered(observations.gaps[:, inside])
    return replace(observations, modes=modes, index=index, gaps=gaps)
