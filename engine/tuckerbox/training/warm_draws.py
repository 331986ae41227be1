"""Moving every draw of a fitted model on by a few Gibbs steps, after cells have been added."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.inference.cell_set import CellSet
from tuckerbox.inference.member import Member, Run
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.run import Runner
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
    members = [Member.of(replace(state, cell_set=cell_set)) for state in states]
    return Run(members, monitor.trace, None, np.dtype(dtype).name)
