"""One pass over the blocks: the core, then each mode's rows, the last of them together with the offsets."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.arrays import Floats, Ints
from tuckerbox.inference.blocks import Blocks
from tuckerbox.inference.cell_set import CellSet
from tuckerbox.inference.normal_equations import Equations, RowSystems
from tuckerbox.inference.priors import Prior
from tuckerbox.inference.solve import Solver, Treatment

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
class Anchor:
    """The mode whose rows are solved together with the offsets, and each cell's label in it."""

    mode: int
    labels: Ints


@dataclass(frozen=True, eq=False)
class Sweep:
    rows: Treatment
    core: Treatment
    anchor: Anchor | None
    rng: np.random.Generator

    def __call__(self, state: State, blocks: Blocks, dtype: DTypeLike) -> State:
        """Update every block once, starting from `blocks`, on the expected sites of `state`."""
        state, misfit = self.on(state.cell_set.equations(blocks, dtype, None), state, blocks)
        return state.moved(state.blocks, misfit, dtype)

    def on(self, equations: Equations, state: State, blocks: Blocks) -> tuple[State, float]:
        """The new blocks and their misfit, in a state whose response has not yet seen them."""
        gain, order = state.cell_set.gain, len(blocks.rows)
        if blocks.core:
            update = Solver(self.core, gain, self.rng)
            core = update.core(equations, blocks, blocks.core.mean, state.core_precision)
            blocks = replace(blocks, core=core)
        last = self.anchor.mode if self.anchor else order - 1
        priors = list(state.priors)
        for mode in np.roll(range(order), -last - 1).tolist():
            systems = equations.rows(blocks, mode)
            if self.anchor and mode == last:
                systems, shifts = self._shift(self.anchor, equations, systems, blocks, priors[mode])
                blocks = replace(blocks, shifts=shifts)
            update = Solver(self.rows, gain, self.rng, measuring=mode == last)
            priors[mode], rows, misfit = priors[mode].update(systems, update, blocks.rows[mode].mean)
            blocks = blocks.with_rows(mode, rows)
        return replace(state, blocks=blocks, priors=tuple(priors)), misfit

    def _shift(
        self, anchor: Anchor, equations: Equations, systems: RowSystems, blocks: Blocks, prior: Prior
    ) -> tuple[RowSystems, Floats]:
        """Move the offsets by d, with the rows solved out: they nearly span a constant, so turns would crawl.

        With c_i = sum_n w_n a_n, d = (sum h - c' A^-1 b) / (sum w - c' A^-1 c), by slice or over all rows.
        """
        assert equations.weights
        assert equations.sites.weights is not None
        own, right = systems.whole()
        coupling = equations.slopes(equations.weights, blocks.means, anchor.mode).astype(np.float64)

        def solve(rights: Floats) -> Floats:
            return prior.update(systems.given(own, rights), Solver("mode", 1.0, self.rng), right)[1].mean

        solved = solve(right.astype(np.float64))
        reaction = solve(right + coupling) - solved
        targets, weights = equations.sites.targets, equations.sites.weights
        if len(blocks.shifts) > 1:
            pull, weight = (np.bincount(anchor.labels, values, len(right)) for values in (targets, weights))
        else:
            pull, weight = targets.sum(keepdims=True), weights.sum(keepdims=True)

        def explained(rows: Floats) -> Floats:
            return np.asarray((coupling * rows).reshape(len(pull), -1).sum(axis=1))

        rounding = 100 * np.finfo(equations.dtype).eps * weight
        stiffness = np.abs(weight - explained(reaction)) + rounding + SHIFT_PRECISION
        step = (pull - explained(solved) - SHIFT_PRECISION * blocks.shifts) / stiffness
        return systems.given(own, right - step[:, None] * coupling), blocks.shifts + step
