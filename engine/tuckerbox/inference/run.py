"""One fit at given ranks: start, sweep, and keep the members."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.arrays import Floats
from tuckerbox.inference import gibbs, hosvd, init_svd
from tuckerbox.inference.blocks import Blocks, Core, Rows
from tuckerbox.inference.general_cells import GeneralCells
from tuckerbox.inference.least_squares_cells import LeastSquaresCells
from tuckerbox.inference.member import Member
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.optimise import needed, optimise
from tuckerbox.inference.priors import Prior
from tuckerbox.inference.priors.normal import LearnedPrior, NormalPrior
from tuckerbox.inference.priors.trend import TrendPrior
from tuckerbox.inference.problem import Problem
from tuckerbox.inference.solve import Solver
from tuckerbox.inference.sweep import Anchor, State, Sweep
from tuckerbox.model.kinds import Recipe

SMALL_WORK = 500_000  # cells times rank below which float32 would save nothing
NEWTON_STEPS = 4
LEAST_RIDGE = 1e-9  # keeps a row without cells defined


@dataclass(frozen=True, eq=False)
class TimeAxis:
    mode: int
    step: float
    times: Floats
    seasons: list[int]


@dataclass(frozen=True, eq=False)
class Run:
    members: list[Member]
    trace: list[float]
    converged: bool | None
    """None for draws, which run to their end."""
    dtype: DTypeLike
    core_variance: float = 0.0
    """What a point core's uncertainty adds to a typical cell."""


@dataclass(frozen=True, eq=False)
class Runner:
    problem: Problem
    recipe: Recipe
    ranks: tuple[int, ...]
    ridge: float
    by: int | None
    time: TimeAxis | None
    rng: np.random.Generator

    def run(self, monitor: Monitor, state: State | None = None) -> Run:
        """From `state`, or else from the data's singular vectors."""
        recipe, state = self.recipe, state or self.start()
        if recipe.rows != "draw":
            return self.descend(state, monitor)
        members, dtype = gibbs.sample(
            state, self.sweep, self.dtype, recipe.max_sweeps, recipe.members, monitor
        )
        return Run(members, monitor.trace, None, dtype)

    def descend(self, state: State, monitor: Monitor) -> Run:
        limits = (self.dtype, self.recipe.max_sweeps, self.recipe.tolerance, monitor)
        if self.problem.whole and self.recipe.core == "mode" and not self.ridge and not self.time:
            state, converged = hosvd.iterate(state, *limits)
        else:
            state, converged = optimise(state, self.sweep, *limits)
        dtype = needed(self.dtype, state)
        loose = self.time or (self.recipe.core == "moments" and not state.cell_set.exact)
        return self.finish(self._held(state, dtype) if loose else state, monitor.trace, converged, dtype)

    def _held(self, state: State, dtype: DTypeLike) -> State:
        """Each ridge made as narrow as its mode's rows are, and those rows solved again.

        Beside a time mode's learned prior, or a core with a posterior, rows shrink out of a ridge's reach.
        """
        if not self.ridge or (isinstance(state.cell_set, LeastSquaresCells) and state.cell_set.fixed):
            return state
        for mode, prior in enumerate(state.priors):
            if type(prior) is not NormalPrior:
                continue
            variance = np.median(np.mean(state.blocks.rows[mode].mean ** 2, axis=1))
            # Rows that have vanished need no holding, and their precision would overflow.
            if not np.finfo(float).eps < variance * prior.precision[0, 0] < 1:
                continue
            prior = replace(prior, precision=np.eye(len(prior.mean)) / variance)
            state = replace(state, priors=(*state.priors[:mode], prior, *state.priors[mode + 1 :]))
            for _ in range(1 if state.cell_set.exact else NEWTON_STEPS):
                systems = state.cell_set.equations(state.blocks, dtype, None).rows(state.blocks, mode)
                update = Solver("mode", state.cell_set.gain, self.rng, measuring=True)
                rows, misfit = update.rows(systems, prior, state.blocks.rows[mode].mean)
                state = state.moved(state.blocks.with_rows(mode, rows), misfit, dtype)
        return state

    def finish(self, state: State, trace: list[float], converged: bool, dtype: DTypeLike) -> Run:
        """Give point rows the covariance that their curvature implies, for the sake of honest intervals."""
        blocks, gain = state.blocks, state.cell_set.gain
        equations, update = state.cell_set.equations(blocks, dtype, None), Solver("moments", gain, self.rng)

        # Scores for implicit feedback have no intervals to speak of.
        implicit = isinstance(state.cell_set, LeastSquaresCells) and state.cell_set.fixed

        def with_covariance(mode: int, rows: Rows) -> Rows:
            if rows.covariance is not None or implicit:
                return rows
            _, posterior, _ = state.priors[mode].update(equations.rows(blocks, mode), update, rows.mean)
            return Rows(rows.mean, posterior.covariance)

        core_variance = 0.0
        if blocks.core and blocks.core.covariance is None:
            sites = equations.sites
            weight = sites.background * math.prod(self.problem.layout.shape)
            weight += 0.0 if sites.weights is None else sites.weights.sum()
            free = max(blocks.core.mean.size - sum(rank**2 for rank in self.ranks), 0)
            core_variance = min(float(free / (gain * weight + 1e-300)), 1.0)
        rows = tuple(with_covariance(mode, rows) for mode, rows in enumerate(blocks.rows))
        member = Member.of(replace(state, blocks=replace(blocks, rows=rows)))
        return Run([member], trace, converged, dtype, core_variance)

    @property
    def dtype(self) -> DTypeLike:
        return np.float64 if self.problem.index.shape[1] * max(self.ranks) < SMALL_WORK else np.float32

    @property
    def sweep(self) -> Sweep:
        anchor, shape = None, self.problem.layout.shape
        shifting = self.recipe.learned_offsets in (("all", "single") if self.by is None else ("all",))
        if isinstance(self.problem.cell_set, GeneralCells) and shifting:
            timeless = [mode for mode in range(len(shape)) if not self.time or mode != self.time.mode]
            mode = min(timeless, key=shape.__getitem__) if self.by is None else self.by
            anchor = Anchor(mode, self.problem.index[mode])
        return Sweep(self.recipe.rows, self.recipe.core or "mode", anchor, self.rng)

    def start(self) -> State:
        problem, targets = self.problem, self.first_targets()
        # Zeros in the gaps of data with a large mean would drown its variation, so the mean gets a column.
        level = isinstance(problem.cell_set, LeastSquaresCells) and not problem.cell_set.sites.background
        level = level and targets.mean() ** 2 > 0.5
        varying = targets - targets.mean() if level else targets
        factors = init_svd.leading_vectors(problem.layout, problem.index, varying, self.ranks, self.rng)
        if level:
            factors = [np.c_[np.ones(len(factor)), factor[:, :-1]] for factor in factors]
        if self.recipe.rows == "nonnegative":
            factors = [np.abs(factor) for factor in factors]
        elif self.recipe.centred and self.recipe.core is None:
            factors = init_svd.with_main_effects(factors)
        factors = [
            factor * math.sqrt(variance) for factor, variance in zip(factors, self.variances, strict=True)
        ]
        return self.state(factors, None if self.recipe.core is None else np.zeros(self.ranks))

    def first_targets(self) -> Floats:
        blank = Blocks((), None, np.zeros(1))
        return self.problem.cell_set.equations(blank, self.dtype, None).sites.targets

    def state(self, factors: Sequence[Floats], core: Floats | None) -> State:
        cell_set = self.problem.cell_set
        rows, shifts = tuple(map(Rows, factors)), np.zeros(len(cell_set.slices))
        blocks = Blocks(rows, None if core is None else Core(core), shifts)
        priors = tuple(map(self._prior, range(len(factors))))
        return State(blocks, priors, max(self.ridge, LEAST_RIDGE), cell_set)

    @property
    def variances(self) -> list[float]:
        """The variance of a factor's entries that gives the factorization a variance of 1."""
        if self.recipe.core is None:
            return [rank ** (-1 / len(self.ranks)) for rank in self.ranks]
        return [1 / rank for rank in self.ranks]

    def _prior(self, mode: int) -> Prior:
        rank, variance = self.ranks[mode], self.variances[mode]
        if self.time and mode == self.time.mode:
            return TrendPrior.around(self.time.times, self.time.seasons, rank, variance)
        if self.recipe.learned_priors:
            return LearnedPrior.around(rank, variance)
        return NormalPrior(np.zeros(rank), np.eye(rank) * max(self.ridge, LEAST_RIDGE) / variance)
