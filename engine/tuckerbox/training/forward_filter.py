"""The dynamic model's forward filter: new time steps in turn, each from the posterior that the last one left.

p(u_t, v_t | x_1..t) is proportional to p(x_t | u_t, v_t) p(u_t | x_1..t-1) p(v_t | x_1..t-1). Drift and
noise stay as they are, so steps give the same rows whether they arrive together or one by one.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tuckerbox.algebra import cholesky, packed
from tuckerbox.algebra.sparse import SparseLayout, group
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.inference.blocks import Blocks, Rows
from tuckerbox.inference.general_cells import GeneralCells, Sample
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.normal_equations import RowSystems
from tuckerbox.inference.priors.normal import NormalPrior
from tuckerbox.inference.run import Runner
from tuckerbox.inference.solve import Solver
from tuckerbox.inference.sweep import State
from tuckerbox.likelihoods.slices import split
from tuckerbox.training.nodes import Paths

LAPLACE_STEPS = 8


@dataclass(frozen=True, eq=False)
class _Predicted:
    """A prior of its own for each row: mean (I, R) and precision (I, R, R)."""

    mean: Floats
    precision: Floats

    def update(self, systems: RowSystems, update: Solver, old: Floats) -> tuple[Self, Rows, float]:
        grams, right = systems.whole()
        grams = grams + packed.pack(self.precision)
        right = right + np.einsum("irs,is->ir", self.precision, self.mean)
        flat = NormalPrior(np.zeros(old.shape[1]), np.zeros(self.precision.shape[1:]))
        return self, *update.rows(systems.given(grams, right), flat, old)

    def penalty(self, rows: Rows) -> float:
        deviations = rows.mean - self.mean
        return float(np.einsum("ir,irs,is->", deviations, self.precision, deviations) / 2)

    def learned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        return self


def filter_forward(
    runner: Runner, paths: Paths, rows: list[Rows], drifts: list[Floats], new: Mask, monitor: Monitor
) -> None:
    """`rows` has the parent's posterior at every node. The new cells' nodes are overwritten in time order."""
    cell_set = runner.cell_set
    assert isinstance(cell_set, GeneralCells)
    cells = np.flatnonzero(new)
    ticks, which = np.unique(paths.ticks[0][paths.index[0, cells]], return_inverse=True)
    order, starts = group(which.astype(np.int32), len(ticks))
    for number in range(len(ticks)):
        step = cells[order[starts[number] : starts[number + 1]]]
        nodes, index = zip(
            *(np.unique(places, return_inverse=True) for places in paths.index[:, step]), strict=True
        )
        priors = tuple(_predicted(paths, m, places, rows[m], drifts[m]) for m, places in enumerate(nodes))
        local = np.array(index, np.int32)
        selections = split(cell_set.sample.slice_of[None, step], 0, len(cell_set.slices))
        layout = SparseLayout(tuple(map(len, nodes)), local)
        sample = Sample(layout, cell_set.sample.y[step], selections, drawn=False)
        repeats = cell_set.repeats and cell_set.repeats.only(step)
        state = _corrected(runner, priors, replace(cell_set, sample=sample, repeats=repeats))
        for places, before, after in zip(nodes, rows, state.blocks.rows, strict=True):
            assert before.covariance is not None
            before.mean[places], before.covariance[places] = after.mean, after.covariance
        monitor.record(state.cell_set.loss, len(ticks))


def _predicted(paths: Paths, mode: int, nodes: Ints, rows: Rows, drift: Floats) -> _Predicted:
    """The label's last node, widened by the drift since; for a new label, the prior that its node holds."""
    assert rows.covariance is not None
    labels, times = paths.labels[mode], paths.time.times
    earlier = nodes - ((nodes > 0) & (labels[nodes - 1] == labels[nodes]))
    gaps = times[paths.ticks[mode][nodes]] - times[paths.ticks[mode][earlier]]
    covariance = packed.unpack(rows.covariance[earlier]) + gaps[:, None, None] * np.diag(drift)
    return _Predicted(rows.mean[earlier], cholesky.inverse(covariance))


def _corrected(runner: Runner, priors: tuple[_Predicted, ...], cell_set: GeneralCells) -> State:
    rows = tuple(Rows(prior.mean, packed.pack(np.linalg.inv(prior.precision))) for prior in priors)
    state = State(Blocks(rows, None, cell_set.shifts), priors, 1.0, cell_set)
    sweep = replace(runner.sweep, anchor=None)
    for step in range(LAPLACE_STEPS):
        trial = sweep(state, state.blocks, np.float64)
        if step == 0 or cell_set.exact:
            state = trial
        else:
            state = state.moved(state.blocks.towards(trial.blocks, 0.5), np.nan, np.float64)
    return state
