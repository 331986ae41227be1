"""One fit at given ranks: start, sweep, and keep the members."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.arrays import Floats
from tuckerbox.data.timeline import TimeAxis
from tuckerbox.inference import gibbs, hosvd, init_compressed, init_svd
from tuckerbox.inference.blocks import Blocks, Core, Rows
from tuckerbox.inference.cell_set import CellSet
from tuckerbox.inference.laplace import Covariances, with_covariances, with_empirical_priors
from tuckerbox.inference.member import Member, Run
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.optimise import needed, optimise
from tuckerbox.inference.priors import Prior
from tuckerbox.inference.priors.attributes import AttributePrior, Shifts, is_plain_ridge
from tuckerbox.inference.priors.normal import LearnedPrior, NormalPrior
from tuckerbox.inference.priors.trend import TrendPrior
from tuckerbox.inference.regression import Regression
from tuckerbox.inference.solve import Solver
from tuckerbox.inference.sweep import State, Sweep
from tuckerbox.inference.watch import optional
from tuckerbox.model.kinds import Recipe
from tuckerbox.report import StoppedBy

SMALL_WORK = 500_000  # cells times rank below which float32 would save nothing
FINISH_SWEEPS = 2.0  # that cost about as much as the covariances of point rows
LEAST_RIDGE = 1e-9  # keeps a row without cells defined


@dataclass(frozen=True, eq=False)
class Runner:
    cell_set: CellSet
    recipe: Recipe
    ranks: tuple[int, ...]
    ridge: float
    by: int | None
    time: TimeAxis | None
    rng: np.random.Generator
    implicit: bool = False
    """Scores for implicit feedback have no intervals to speak of, so their rows get no covariances."""
    regressions: Mapping[int, Regression] = field(default_factory=dict)

    def run(self, monitor: Monitor, state: State | None = None, kept: Sequence[Member] = ()) -> Run:
        """From `state`, or else from the data's singular vectors. A chain adds its draws to those `kept`."""
        recipe, state = self.recipe, state or self.start()
        plain_finish = recipe.drawn or recipe.rows == "moments" or self.implicit
        monitor.start_sweeps(1.0 if plain_finish else 1 + FINISH_SWEEPS)
        if recipe.drawn:
            return gibbs.sample(state, self.sweep, self.dtype, recipe, monitor, [*kept])
        limits = (self.dtype, recipe.max_sweeps, recipe.tolerance, monitor)
        if (
            self.cell_set.whole
            and recipe.core == "point"
            and not (self.ridge or self.time or self.regressions)
        ):
            state, converged = hosvd.iterate(state, *limits)
        else:
            state, converged = optimise(self._settled(state, monitor), self.sweep, *limits)
        return self.finish(state, monitor.trace, converged, needed(self.dtype, state))

    def _settled(self, state: State, monitor: Monitor) -> State:
        """Under a ridge, attributes wait for up to half the sweeps, or they would hold on to a poor start."""
        half, priors = self.recipe.max_sweeps // 2, [state.priors[mode] for mode in self.regressions]
        if not (priors and all(map(is_plain_ridge, priors)) and len(monitor.trace) < half):
            return state
        plain = replace(self.sweep, regressions={})
        state, _ = optimise(state, plain, self.dtype, half, self.recipe.tolerance, monitor)
        return self.sweep.regressed(state, needed(self.dtype, state))

    def resume(self, unfinished: Run, monitor: Monitor) -> Run:
        """Its last member is the state that it had reached."""
        *kept, last = unfinished.members
        monitor.trace.extend(unfinished.trace)
        fresh = self.state(last.blocks.means.factors, None)
        state = replace(fresh, priors=last.priors, cell_set=self.cell_set.with_noise(last.noise))
        return self.run(monitor, state.moved(last.blocks, np.nan, self.dtype), kept)

    def finish(self, state: State, trace: list[float], converged: bool, dtype: DTypeLike) -> Run:
        """Give the point blocks the variance that their curvature implies, for honest intervals."""
        core, core_variance = state.blocks.core, 0.0
        if core and core.covariance is None:
            weight = state.cell_set.gain * state.cell_set.equations(state.blocks, dtype, None).total_weight
            free = max(core.mean.size - sum(rank**2 for rank in self.ranks), 0)
            core_variance = min(free / (weight + 1e-300), 1.0)
        if self.recipe.rows != "moments":  # a weak ridge lets the rows turn away from their regression
            state = self.sweep.regressed(state, dtype)
        if self.recipe.rows != "moments" and not self.implicit:
            moments = Solver("moments", state.cell_set.gain, self.rng)
            known: Covariances = {}
            if self.ridge and not self.cell_set.whole:
                moving = self.recipe.rows == "point" and not self.recipe.ridge_given
                learn = partial(with_empirical_priors, state, moments, moving, dtype, self.regressions)
                state, known = optional(learn) or (state, known)
            state = with_covariances(state, known, moments, dtype)
        stopped_by: StoppedBy = "tolerance" if converged else "max_sweeps"
        return Run([Member.of(state)], trace, converged, np.dtype(dtype).name, core_variance, stopped_by)

    @property
    def dtype(self) -> DTypeLike:
        return np.float64 if self.cell_set.listed * max(self.ranks) < SMALL_WORK else np.float32

    @property
    def sweep(self) -> Sweep:
        anchor, shape = None, self.cell_set.shape
        shifting = self.recipe.learned_offsets in (("all", "single") if self.by is None else ("all",))
        if self.cell_set.has_offsets and shifting:
            timeless = [mode for mode in range(len(shape)) if not self.time or mode != self.time.mode]
            anchor = min(timeless, key=shape.__getitem__) if self.by is None else self.by
        return Sweep(self.recipe.rows, self.recipe.core or "point", anchor, self.rng, self.regressions)

    def start(self) -> State:
        factors = None
        if self.recipe.rows == "point" and self.recipe.core is None:
            factors = init_compressed.factors(self.cell_set, self.ranks[0], self.dtype, self.rng)
        factors = factors or self.cell_set.leading_vectors(self.ranks, self.rng)
        if self.recipe.rows == "nonnegative":
            factors = [np.abs(factor) for factor in factors]
        elif self.recipe.centred and self.recipe.core is None:
            factors = init_svd.with_main_effects(factors)
        factors = [
            factor * math.sqrt(variance) for factor, variance in zip(factors, self.variances, strict=True)
        ]
        return self.state(factors, None if self.recipe.core is None else np.zeros(self.ranks))

    def state(self, factors: Sequence[Floats], core: Floats | None) -> State:
        rows, shifts = tuple(map(Rows, factors)), np.zeros(len(self.cell_set.noise.slices))
        blocks = Blocks(rows, None if core is None else Core(core), shifts)
        priors = tuple(map(self._prior, range(len(factors))))
        return State(blocks, priors, max(self.ridge, LEAST_RIDGE), self.cell_set)

    @property
    def variances(self) -> list[float]:
        """The variance of a factor's entries that gives the factorization a variance of 1."""
        if self.recipe.core is None:
            return [rank ** (-1 / len(self.ranks)) for rank in self.ranks]
        return [1 / rank for rank in self.ranks]

    def _prior(self, mode: int) -> Prior:
        rank, variance = self.ranks[mode], self.variances[mode]
        if self.time and mode == self.time.mode:
            return TrendPrior.around(self.time, rank, variance, self.recipe.drawn)
        prior = NormalPrior(np.zeros(rank), np.eye(rank) * max(self.ridge, LEAST_RIDGE) / variance)
        if self.recipe.learned_priors:
            prior = LearnedPrior.around(rank, variance)
        regression = self.regressions.get(mode)
        return AttributePrior(prior, Shifts.none(regression, rank)) if regression else prior
