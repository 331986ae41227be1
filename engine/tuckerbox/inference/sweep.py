"""One pass over the blocks: the core, then each mode's rows, the last of them together with the offsets."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Blocks
from tuckerbox.inference.cell_set import CellSet
from tuckerbox.inference.normal_equations import Equations, OffsetSums, RowSystems, whole_gram
from tuckerbox.inference.priors import Prior
from tuckerbox.inference.priors.attributes import AttributePrior
from tuckerbox.inference.regression import Regression
from tuckerbox.inference.solve import Solver
from tuckerbox.model.kinds import Treatment

SHIFT_PRECISION = 0.1  # offsets have a weak prior around the slices' means


@dataclass(frozen=True, eq=False)
class State:
    blocks: Blocks
    priors: tuple[Prior, ...]
    core_precision: float
    cell_set: CellSet

    @property
    def objective(self) -> float:
        """The negative log posterior for points, and the negative evidence bound for moments."""
        blocks = self.blocks
        rows = sum(prior.penalty(rows) for prior, rows in zip(self.priors, blocks.rows, strict=True))
        core = blocks.core.penalty(self.core_precision) if blocks.core else 0.0
        return self.cell_set.loss + rows + core + SHIFT_PRECISION * float(blocks.shifts @ blocks.shifts) / 2

    def moved(self, blocks: Blocks, misfit: float, dtype: DTypeLike) -> "State":
        return replace(self, blocks=blocks, cell_set=self.cell_set.at(blocks, misfit, dtype))

    def learned(self, rng: np.random.Generator | None) -> "State":
        return replace(self.with_learned_priors(rng), cell_set=self.cell_set.learned(rng))

    def with_learned_priors(self, rng: np.random.Generator | None) -> "State":
        pairs = zip(self.priors, self.blocks.rows, strict=True)
        return replace(self, priors=tuple(prior.learned(rows, rng) for prior, rows in pairs))


@dataclass(frozen=True, eq=False)
class Sweep:
    rows: Treatment
    core: Treatment
    anchor: int | None
    """The mode whose rows are solved together with the offsets, if those move."""
    rng: np.random.Generator
    regressions: Mapping[int, Regression] = field(default_factory=dict)
    """By the mode that has attributes."""
    overshoot: float = 0.0
    """Of drawn rows: see `Solver.relaxed`."""

    def __call__(self, state: State, blocks: Blocks, dtype: DTypeLike) -> State:
        """Update every block once, starting from `blocks`, on the expected sites of `state`."""
        state, misfit = self.on(state.cell_set.equations(blocks, dtype, None), state, blocks)
        return state.moved(state.blocks, misfit, dtype)

    def on(self, equations: Equations, state: State, blocks: Blocks) -> tuple[State, float]:
        """The new blocks and their misfit, in a state whose cell set has not yet seen them."""
        gain, order = state.cell_set.gain, len(blocks.rows)
        if blocks.core:
            solver = Solver(self.core, gain, self.rng)
            core = solver.core(equations, blocks, blocks.core.mean, state.core_precision)
            blocks = replace(blocks, core=core)
        last = order - 1 if self.anchor is None else self.anchor
        priors = list(state.priors)
        for mode in (*range(last + 1, order), *range(last + 1)):
            systems, overshoot = equations.rows(blocks, mode), self.overshoot
            if mode == self.anchor:
                sums = equations.offset_sums(blocks, mode)
                systems, shifts = self._shift(sums, equations.dtype, systems, blocks, priors[mode])
                blocks, overshoot = replace(blocks, shifts=shifts), 0.0  # its old rows suit the old offsets
            solver = Solver(self.rows, gain, self.rng, mode == last, overshoot)
            priors[mode], rows, misfit = priors[mode].update(systems, solver, blocks.rows[mode].mean)
            blocks = blocks.with_rows(mode, rows)
        return replace(state, blocks=blocks, priors=tuple(priors)), misfit

    def regressed(self, state: State, dtype: DTypeLike) -> State:
        """With the attributes' part of the priors fitted anew."""
        blocks, priors = state.blocks, list(state.priors)
        for mode, regression in self.regressions.items():
            prior = priors[mode]
            assert isinstance(prior, AttributePrior)
            systems = state.cell_set.equations(blocks, dtype, None).rows(blocks, mode)
            priors[mode] = prior.regressed(regression, systems, state.cell_set.gain, whole_gram(blocks, mode))
        return replace(state, priors=tuple(priors))

    def regresses_after(self, sweeps: int) -> bool:
        """That costs several sweeps, and changes less and less. So it follows sweeps 2, 4, 8 and so on."""
        return bool(self.regressions) and sweeps > 1 and sweeps.bit_count() == 1

    def _shift(
        self, sums: OffsetSums, dtype: DTypeLike, systems: RowSystems, blocks: Blocks, prior: Prior
    ) -> tuple[RowSystems, Floats]:
        """Move the offsets by d, with the rows solved out: they nearly span a constant, so turns would crawl.

        With c_i = sum_n w_n a_n, d = (sum h - c' A^-1 b) / (sum w - c' A^-1 c), by slice or over all rows.
        """
        (grams, right), (coupling, pull, weight) = systems.whole(), sums

        def solve(rights: Floats) -> Floats:
            return prior.update(systems.given(grams, rights), Solver("point", 1.0, self.rng), right)[1].mean

        solved = solve(right.astype(np.float64))
        reaction = solve(right + coupling) - solved

        def explained(rows: Floats) -> Floats:
            return np.asarray((coupling * rows).reshape(len(pull), -1).sum(axis=1))

        rounding = 100 * np.finfo(dtype).eps * weight
        stiffness = np.abs(weight - explained(reaction)) + rounding + SHIFT_PRECISION
        step = (pull - explained(solved) - SHIFT_PRECISION * blocks.shifts) / stiffness
        return systems.given(grams, right - step[:, None] * coupling), blocks.shifts + step
