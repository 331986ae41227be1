"""One fit at given ranks: start, sweep, and keep the members."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.arrays import Floats
from tuckerbox.families import Families
from tuckerbox.inference import gibbs, orthogonal
from tuckerbox.inference.blocks import Blocks, Core, Rows
from tuckerbox.inference.cellwise import Cellwise
from tuckerbox.inference.member import Member
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.optimise import needed, optimise
from tuckerbox.inference.problem import Problem
from tuckerbox.inference.response import Response
from tuckerbox.inference.start import leading_vectors
from tuckerbox.inference.sweep import Anchor, State, Sweep
from tuckerbox.inference.update import Update
from tuckerbox.priors.normal import LearnedPrior, NormalPrior
from tuckerbox.recipe import Recipe

SMALL_WORK = 500_000  # cells times rank below which float32 would save nothing
LEAST_RIDGE = 1e-9  # keeps a row without cells defined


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
    families: Families
    recipe: Recipe
    ranks: tuple[int, ...]
    ridge: float
    rng: np.random.Generator

    def run(self, monitor: Monitor) -> Run:
        recipe = self.recipe
        if recipe.rows == "draw":
            members, dtype = gibbs.sample(
                self.start(), self.sweep, self.dtype, recipe.max_sweeps, recipe.members, monitor
            )
            return Run(members, monitor.trace, None, dtype)
        restarts = []
        for number in range(recipe.members):
            part = monitor.part(monitor.stage, number / recipe.members, (number + 1) / recipe.members)
            restarts.append(self.descend(self.start(), part))
        best = min(restarts, key=lambda run: run.trace[-1])
        return replace(best, members=[run.members[0] for run in restarts])

    def descend(self, state: State, monitor: Monitor) -> Run:
        recipe = self.recipe
        if self.problem.whole and recipe.core == "mode" and not self.ridge:
            state, converged = orthogonal.iterate(
                state, self.dtype, recipe.max_sweeps, recipe.tolerance, monitor
            )
        else:
            state, converged = optimise(
                state, self.sweep, self.dtype, recipe.max_sweeps, recipe.tolerance, monitor
            )
        return self.finish(state, monitor.trace, converged, needed(self.dtype, state))

    def finish(self, state: State, trace: list[float], converged: bool, dtype: DTypeLike) -> Run:
        """Give point rows the covariance that their curvature implies, for the sake of honest intervals."""
        blocks, gain = state.blocks, state.response.gain
        if self.recipe.rows == "moments":
            return Run([Member.of(state)], trace, converged, dtype)
        equations, update = state.response.equations(blocks, dtype, None), Update("moments", gain, self.rng)
        rows = tuple(
            Rows(rows.mean, update.rows(equations.rows(blocks, mode), prior, rows.mean)[0].covariance)
            for mode, (rows, prior) in enumerate(zip(blocks.rows, state.priors, strict=True))
        )
        core_variance = 0.0
        if blocks.core and blocks.core.covariance is None:
            sites = equations.sites
            weight = sites.background * math.prod(self.problem.layout.shape)
            weight += 0.0 if sites.weights is None else sites.weights.sum()
            free = max(blocks.core.mean.size - sum(rank**2 for rank in self.ranks), 0)
            core_variance = min(float(free / (gain * weight + 1e-300)), 1.0)
        member = Member.of(replace(state, blocks=replace(blocks, rows=rows)))
        return Run([member], trace, converged, dtype, core_variance)

    @property
    def dtype(self) -> DTypeLike:
        return np.float64 if self.problem.index.shape[1] * max(self.ranks) < SMALL_WORK else np.float32

    @property
    def sweep(self) -> Sweep:
        anchor, shape = None, self.problem.layout.shape
        if isinstance(self.problem.response, Cellwise):
            mode = shape.index(min(shape)) if self.families.by is None else self.families.by
            anchor = Anchor(mode, self.problem.index[mode])
        return Sweep(self.recipe.rows, self.recipe.core or "mode", anchor, self.rng)

    def start(self) -> State:
        problem, recipe, order = self.problem, self.recipe, len(self.ranks)
        response = problem.response
        blank = self.state([np.zeros((0, rank)) for rank in self.ranks], None)
        targets = response.equations(blank.blocks, self.dtype, None).sites.targets
        factors = leading_vectors(problem.layout, problem.index, targets, self.ranks, self.rng)
        if recipe.rows == "nonnegative":
            factors = [np.abs(factor) for factor in factors]
        elif recipe.centred and recipe.core is None and self.ranks[0] >= 4 * order:
            for mode, factor in enumerate(
                factors
            ):  # a main effect for each mode, and interactions without it
                factor[:, [-1 - other for other in range(order) if other != mode]] = 1.0
                if order > 2:
                    factor[:, -1 - order - mode] = 1.0
        factors = [
            factor * math.sqrt(variance) for factor, variance in zip(factors, self.variances, strict=True)
        ]
        return self.state(factors, None if recipe.core is None else np.zeros(self.ranks))

    def state(self, factors: list[Floats], core: Floats | None, response: Response | None = None) -> State:
        response, ridge = response or self.problem.response, max(self.ridge, LEAST_RIDGE)
        priors = tuple(
            LearnedPrior.around(rank, variance)
            if self.recipe.learned_priors
            else NormalPrior(np.zeros(rank), np.eye(rank) * ridge / variance)
            for rank, variance in zip(self.ranks, self.variances, strict=True)
        )
        shifts = np.zeros(len(response.slices))
        blocks = Blocks(tuple(map(Rows, factors)), None if core is None else Core(core), shifts)
        return State(blocks, priors, ridge, response)

    @property
    def variances(self) -> list[float]:
        """The variance of a factor's entries that gives the factorization a variance of 1."""
        if self.recipe.core is None:
            return [rank ** (-1 / len(self.ranks)) for rank in self.ranks]
        return [1 / rank for rank in self.ranks]
