"""Moving every draw of a fitted model on by a few Gibbs steps, after cells have been added."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.algebra.sparse import SparseLayout
from tuckerbox.arrays import Ints, Mask
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.cell_set import CellSet
from tuckerbox.inference.member import Member, Run
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.normal_equations import Equations, Sites
from tuckerbox.inference.run import Runner
from tuckerbox.inference.solve import Solver
from tuckerbox.inference.sweep import State

MOMENT_DRAWS = 24  # draws from which the cells' moments are taken


def everywhere(runner: Runner, states: list[State], rounds: int, dtype: DTypeLike, monitor: Monitor) -> Run:
    """Whole sweeps. The noise, and the sites that need moments, are shared by the draws."""
    sweep, cell_set = replace(runner.sweep, anchor=None), runner.cell_set

    def swept(shared: CellSet) -> Iterator[CellSet]:
        equations = shared.equations(states[0].blocks, dtype, None)
        for number, state in enumerate(states):
            state, misfit = sweep.on(equations, replace(state, cell_set=shared), state.blocks)
            states[number] = state.with_learned_priors(runner.rng)
            if number < MOMENT_DRAWS:
                yield shared.at(state.blocks, misfit, dtype)

    for _ in range(rounds):
        cell_set = cell_set.pooled(swept(cell_set)).learned(None)
        monitor.record(cell_set.loss, rounds)
        if monitor.out_of_time:
            break
    return _run(states, cell_set, monitor, dtype)


def locally(runner: Runner, states: list[State], new: Mask, dtype: DTypeLike, monitor: Monitor) -> Run:
    """Only the rows with a new cell, each from all its cells, in place. The sites must be Gaussian."""
    equations = runner.cell_set.equations(states[0].blocks, dtype, None)
    solver = Solver("draw", 1.0, runner.rng)
    touched = [np.unique(labels[new]) for labels in equations.layout.index]
    parts = [_of_rows(equations, mode, rows) for mode, rows in enumerate(touched)]
    for state in states:
        blocks = state.blocks
        for mode in np.argsort(runner.cell_set.shape).tolist() if new.any() else ():
            factor = blocks.rows[mode].mean
            old = factor[touched[mode]]
            systems = parts[mode].rows(blocks.with_rows(mode, Rows(old)), mode)
            factor[touched[mode]] = state.priors[mode].update(systems, solver, old)[1].mean
    cell_set = runner.cell_set.at(states[0].blocks, np.nan, dtype)
    monitor.record(cell_set.loss, 1)
    return _run(states, cell_set, monitor, dtype)


def _of_rows(equations: Equations, mode: int, rows: Ints) -> Equations:
    shape, index, sites = equations.layout.shape, equations.layout.index, equations.sites
    assert sites.weights is not None
    cells = np.isin(index[mode], rows)
    chosen = index.compress(cells, axis=1)
    chosen[mode] = np.searchsorted(rows, chosen[mode])
    layout = SparseLayout((*shape[:mode], len(rows), *shape[mode + 1 :]), chosen)
    return Equations(layout, Sites(sites.targets[cells], sites.weights[cells]), equations.dtype)


def _run(states: list[State], cell_set: CellSet, monitor: Monitor, dtype: DTypeLike) -> Run:
    members = [Member.of(replace(state, cell_set=cell_set)) for state in states]
    return Run(members, monitor.trace, None, np.dtype(dtype).name)
