"""The fit of a plan that has nothing left to choose: its restarts, and the predictor made of them."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tuckerbox.arrays import UNKNOWN, Floats, Mask
from tuckerbox.data.attributes import rows_of_labels
from tuckerbox.data.design import Design
from tuckerbox.data.implicit import usual_ridge
from tuckerbox.data.modes import mode_number
from tuckerbox.data.timeline import TimeAxis, Timeline
from tuckerbox.inference import init_overcomplete
from tuckerbox.inference.cell_set import CellSet
from tuckerbox.inference.least_squares_cells import LeastSquaresCells
from tuckerbox.inference.member import Member, Run
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.regression import Regression
from tuckerbox.inference.run import Runner
from tuckerbox.inference.set_up import cell_set_of
from tuckerbox.inference.sweep import State
from tuckerbox.model.canonical import canonical
from tuckerbox.model.covariates import Covariates
from tuckerbox.model.kinds import Recipe
from tuckerbox.model.pooling import Pooling
from tuckerbox.model.predictor import Predictor
from tuckerbox.planning.plan import Plan
from tuckerbox.training import dynamic, spectral
from tuckerbox.training.assemble import assemble
from tuckerbox.training.checkpoint import Checkpoint, Work
from tuckerbox.training.label_priors import with_label_priors
from tuckerbox.training.nodes import Paths
from tuckerbox.training.series import series_seconds, with_series_terms
from tuckerbox.training.series.covariates import fit_covariates, without_effects
from tuckerbox.training.warm_start import WarmStart, continued

MOST_FOR_SERIES = 0.7  # of the time
ASSEMBLY_SHARE = 0.05


class TrainResult(NamedTuple):
    predictor: Predictor
    """Not yet calibrated."""
    run: Run
    """Without its members."""
    diagnostics: dict[str, Any]
    """Those that only this kind has."""


@dataclass(frozen=True, eq=False)
class Training:
    plan: Plan
    warm_start: WarmStart | None = None
    done: Work = field(default_factory=Work)
    """By other workers, or by an earlier attempt."""
    checkpoint: Checkpoint | None = None
    forecasts: bool = True
    """Whether to combine each series' forecasts, which costs more than a short fit does."""

    def whole(self, monitor: Monitor) -> TrainResult:
        if pooling := Pooling.of(self.plan.observations, self.plan.spec):
            return self._pooled(pooling, monitor)
        if self._recipe.singular and self._cell_set.whole and not self._ridge:
            run, spectra = spectral.decompose(self._runner(0), monitor)
            return self._result(run, spectra)
        finished, count = dict(self.done.finished), self._recipe.restarts
        monitor = replace(monitor, deadline=monitor.deadline - self._after_sweeps(monitor.seconds_left))
        for number in range(count):
            if number not in finished and not (finished and monitor.out_of_time):
                part = monitor.part(monitor.stage, number / count, (number + 1) / count)
                if self._recipe.drawn:
                    part.earlier_sweeps = sum(len(restart.trace) for restart in finished.values())
                part.on_state = partial(self._keep, finished, number, part.trace)
                finished[number] = self.restart(number, part)
        run = Run.joined([finished[number] for number in sorted(finished)])
        if count > 1:
            monitor.report(1.0, len(run.trace), run.trace[-1])
        return self._result(run if len(finished) == count else replace(run, stopped_by="time_limit"))

    def restart(self, number: int, monitor: Monitor) -> Run:
        """It depends on its number alone, not on the other restarts or on where it runs."""
        runner, warm_start = self._runner(number), self.warm_start
        if unfinished := self.done.unfinished.get(number):
            runner = dynamic.on_nodes(runner, self._nodes) if self._nodes else runner
            run = runner.resume(unfinished, monitor)
        elif self._nodes:
            run = dynamic.fit(runner, self._nodes, warm_start, monitor)
        elif warm_start:
            positions = tuple(map(np.compress, self._fitted, warm_start.positions))
            run = continued(runner, replace(warm_start, positions=positions), number, monitor)
        else:
            listed = self.plan.observations.all_listed
            run = runner.run(monitor, init_overcomplete.start(runner, monitor) if listed else None)
        return replace(run, stopped_by="time_limit") if monitor.out_of_time and not run.converged else run

    def from_factors(self, trained: TrainResult) -> TrainResult:
        """The factorization of a plan that may differ in `order`, with this plan's further terms."""
        bare = replace(trained.predictor, further_terms=(), covariates=None)
        predictor = with_series_terms(bare, self._adjusted, self.forecasts)
        return trained._replace(predictor=replace(predictor, covariates=self._covariates))

    def has_time_for_series(self, seconds: float) -> bool:
        return self._series_seconds[-1] <= MOST_FOR_SERIES * seconds

    def _after_sweeps(self, seconds: float) -> float:
        """How many of these to keep for the predictor, and for those of the series' terms that fit in."""
        if math.isinf(seconds) or seconds <= 0:
            return 0.0
        series = max(cost for cost in self._series_seconds if cost <= MOST_FOR_SERIES * seconds)
        return series + ASSEMBLY_SHARE * (seconds - series)

    @cached_property
    def _series_seconds(self) -> list[float]:
        """Of no term, of the processes, and of all the terms."""
        process, forecasts = series_seconds(self.plan, self._time.seasons if self._time else [])
        return [0.0, process, process + forecasts * self.forecasts]

    def _keep(
        self, finished: dict[int, Run], number: int, trace: list[float], state: State, kept: list[Member]
    ) -> None:
        if self.checkpoint and self.checkpoint.due:
            unfinished = {number: Run([*kept, Member.of(state)], trace)}
            self.checkpoint.save(Work(self.done.candidates, finished, unfinished))

    def _pooled(self, pooling: Pooling, monitor: Monitor) -> TrainResult:
        if pooling.popular:
            direct = Run([], [], True, stopped_by="direct")
            return TrainResult(pooling.widened(pooling.popularity()), direct, {})
        if warm_start := self.warm_start:
            positions = tuple(warm_start.positions[mode] for mode in pooling.kept)
            predictor = pooling.narrowed(warm_start.predictor)
            warm_start = replace(warm_start, predictor=predictor, positions=positions)
        narrow = Plan(pooling.cells, pooling.kept_spec, self.plan.families)
        trained = replace(self, plan=narrow, warm_start=warm_start).whole(monitor)
        return trained._replace(predictor=pooling.widened(trained.predictor))

    def _result(self, run: Run, spectra: list[Floats] | None = None) -> TrainResult:
        walk_rows, diagnostics, recipe, cell_set = None, {}, self._recipe, self._cell_set
        if self._nodes:
            run, walk_rows = self._nodes.by_label(run)
            run = dynamic.regressed(run, self._regressions(0), self._informed)
        predictor = assemble(run, self.plan, self._informed, self._time, walk_rows)
        for mode in self._designs:
            described = rows_of_labels(self.plan.observations.modes[mode]) != UNKNOWN
            new = described & ~self._informed[mode] & (mode != predictor.by)
            predictor = with_label_priors(predictor, run.members, mode, self._fitted[mode], new)
        if recipe.singular:
            values = spectra or canonical(predictor.ensemble.factorization(0), recipe).weights
            scaled = [spectrum * predictor.slices[0].scale for spectrum in values]
            diagnostics = spectral.describe(scaled, predictor.ensemble.sizes, iterative=not spectra)
        elif isinstance(cell_set, LeastSquaresCells) and not (
            cell_set.fixed or recipe.core or recipe.learned_priors
        ):
            diagnostics = {"core_consistency": spectral.core_consistency(cell_set, run)}
        return self.from_factors(TrainResult(predictor, replace(run, members=[]), diagnostics))

    def _runner(self, number: int) -> Runner:
        """An update or a resumed run gets a stream of its own: the same noise again would not be a chain."""
        plan, unfinished = self.plan, self.done.unfinished.get(number)
        stage = len(plan.observations.values) if self.warm_start else 0
        rng = np.random.default_rng([plan.spec.seed, len(unfinished.trace) if unfinished else stage, number])
        recipe, by = self._recipe.restart(number, min(plan.ranks)), plan.families.by
        implicit = plan.observations.absence.ranks
        regressions = {} if self._nodes else self._regressions(number)
        return Runner(
            self._cell_set, recipe, plan.ranks, self._ridge, by, self._time, rng, implicit, regressions
        )

    def _regressions(self, restart: int) -> dict[int, Regression]:
        """Their folds have a stream of their own, so that the fit starts as it would without attributes."""
        rng = np.random.default_rng([self.plan.spec.seed, restart])
        # The ridge of implicit feedback is also what keeps chance out, so half of it still pulls to 0.
        trust = 0.5 if self.plan.observations.absence.ranks and not self._recipe.learned_priors else 1.0
        return {
            mode: Regression.of(design, self._fitted[mode], rng, trust)
            for mode, design in self._designs.items()
        }

    @cached_property
    def _designs(self) -> dict[int, Design]:
        """By mode. Singular vectors have no prior, and the time mode's attributes are covariates."""
        return {
            number: Design.of(mode.attributes.columns, rows_of_labels(mode))
            for number, mode in enumerate(self.plan.observations.modes)
            if mode.attributes and not (self._recipe.singular or (self._time and self._time.mode == number))
        }

    @cached_property
    def _recipe(self) -> Recipe:
        if not self.warm_start:
            return self.plan.recipe
        members = self.warm_start.predictor.ensemble.members
        return replace(self.plan.recipe, restarts=1 if self.plan.recipe.drawn else members)

    @cached_property
    def _ridge(self) -> float:
        cell_set, recipe, implicit = self._cell_set, self._recipe, self.plan.observations.absence.ranks
        ridge: float | None = getattr(self.plan.spec, "ridge", 1.0)
        if ridge is None:
            ridge = 1.0 if implicit else _balancing(cell_set.shape, self.plan.ranks, recipe)
            ridge = 0.0 if cell_set.whole and not recipe.centred else ridge
        if implicit and isinstance(cell_set, LeastSquaresCells) and not recipe.core:
            return ridge * usual_ridge(
                cell_set.sites.targets, cell_set.shape, self.plan.ranks[0], cell_set.scale
            )
        return ridge

    @cached_property
    def _time(self) -> TimeAxis | None:
        if (time := self.plan.spec.time) is None:
            return None
        modes = self.plan.observations.modes
        time_rows = self.warm_start and self.warm_start.predictor.time_rows
        mode = mode_number(modes, time.mode, "spec.time.mode")
        line = Timeline.on(modes[mode], time_rows.calendar) if time_rows else Timeline.of(modes[mode], time)
        return TimeAxis(mode, line.calendar, line.times, line.periods(time.seasons), line.closed)

    @cached_property
    def _nodes(self) -> Paths | None:
        cells = self.plan.observations
        return Paths.of(cells.index, cells.shape, self._time) if self._time and self._recipe.walks else None

    @cached_property
    def _informed(self) -> list[Mask]:
        """By mode, the labels that the data say something about: by their cells, or their place in time."""
        cells, timed = self.plan.observations, self._time.mode if self._time else None
        everything = cells.absence.measured or not len(cells.values)
        return [
            mask | (everything & cells.modes[mode].seen) | (mode == timed)
            for mode, mask in enumerate(cells.used_labels)
        ]

    @cached_property
    def _fitted(self) -> list[Mask]:
        """Labels without cells stay out of the fit, so that it is the one the data would get without them."""
        plan, recipe = self.plan, self._recipe
        least = (0,) * len(plan.ranks) if recipe.any_rank else plan.ranks
        return [
            mask | (mode == plan.families.by or recipe.walks or mask.sum() < least[mode])
            for mode, mask in enumerate(self._informed)
        ]

    @cached_property
    def _covariates(self) -> Covariates | None:
        return fit_covariates(self.plan, self._time) if self._time else None

    @cached_property
    def _adjusted(self) -> Plan:
        return without_effects(self.plan, self._covariates) if self._covariates else self.plan

    @cached_property
    def _cell_set(self) -> CellSet:
        cells = self._adjusted.observations.with_labels(self._fitted)
        return cell_set_of(replace(self.plan, observations=cells))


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
