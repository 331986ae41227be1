"""The dynamic model: CP on (label, time) nodes, whose rows are tied into random walks.

A cell (i, j, t) is u_i(t) . v_j(t). With one mode's paths fixed, each of the other's is a Gaussian chain
under its sites, so a sweep filters and smooths every path, one mode at a time.
"""

import math
from dataclasses import replace

import numpy as np

from tuckerbox.algebra import packed
from tuckerbox.algebra.sparse import SparseLayout
from tuckerbox.arrays import Floats, Ints
from tuckerbox.inference import init_svd
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.general_cells import GeneralCells
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.priors.normal import LearnedPrior
from tuckerbox.inference.priors.random_walk import Nodes, WalkPrior
from tuckerbox.inference.problem import Problem
from tuckerbox.inference.run import Run, Runner
from tuckerbox.model.time_rows import WalkRows
from tuckerbox.training.forward_filter import filtered
from tuckerbox.training.nodes import Paths
from tuckerbox.training.warm_start import WarmStart, with_parents_repeats, with_parents_slices


def fit(runner: Runner, warm_start: WarmStart | None, monitor: Monitor) -> tuple[Run, WalkRows]:
    problem, time, cell_set = runner.problem, runner.time, runner.problem.cell_set
    assert time
    assert isinstance(cell_set, GeneralCells)
    paths = Paths.of(problem.index, problem.layout.shape, time)
    layout = SparseLayout(tuple(map(len, paths.labels)), paths.index)
    if warm_start:
        cell_set = with_parents_repeats(with_parents_slices(cell_set, warm_start), warm_start, only_old=True)
    cell_set = replace(cell_set, sample=replace(cell_set.sample, layout=layout, index=paths.index))
    nodes_problem = Problem(layout, paths.index, cell_set, whole=False)
    on_nodes = replace(runner, problem=nodes_problem, ranks=runner.ranks[1:], time=None)
    if warm_start is None:
        factors, drifts = _static_start(runner, paths, on_nodes.variances[0])
    else:
        rows, drifts = _inherited(paths, warm_start)
        if not monitor.trace and _only_later(problem.index[time.mode], warm_start):  # else it resumes
            run, rows = filtered(on_nodes, paths, rows, drifts, warm_start.new, monitor)
            return paths.latest(run, rows), paths.time_rows(rows, drifts)
        factors = [own.mean for own in rows]
    first = LearnedPrior.around(runner.ranks[0], on_nodes.variances[0])
    nodes = [
        Nodes(labels, time.times[ticks]) for labels, ticks in zip(paths.labels, paths.ticks, strict=True)
    ]
    priors = tuple(WalkPrior(own, drift, first) for own, drift in zip(nodes, drifts, strict=True))
    return _by_label(paths, on_nodes.run(monitor, replace(on_nodes.state(factors, None), priors=priors)))


def by_label(runner: Runner, on_nodes: Run) -> tuple[Run, WalkRows]:
    """A run that is still under way, as `fit` would give it."""
    assert runner.time
    return _by_label(Paths.of(runner.problem.index, runner.problem.layout.shape, runner.time), on_nodes)


def _by_label(paths: Paths, run: Run) -> tuple[Run, WalkRows]:
    rows = list(run.members[0].blocks.rows)
    drifts = [prior.drift for prior in run.members[0].priors if isinstance(prior, WalkPrior)]
    return paths.latest(run, rows), paths.time_rows(rows, drifts)


def _static_start(runner: Runner, paths: Paths, variance: float) -> tuple[list[Floats], list[Floats]]:
    """Rows that stand still, with a drift that could carry them their own length over the whole span."""
    problem = runner.problem
    factors = init_svd.leading_vectors(
        problem.layout, problem.index, runner.first_targets(), runner.ranks, runner.rng
    )
    drift = np.full(runner.ranks[0], variance / (paths.time.times[-1] + 10))
    rows = [
        math.sqrt(variance) * factors[mode][labels]
        for mode, labels in zip(paths.modes, paths.labels, strict=True)
    ]
    return rows, [drift] * len(rows)


def _inherited(paths: Paths, warm_start: WarmStart) -> tuple[list[Rows], list[Floats]]:
    """The parent's belief about each node: its path where it has one, and otherwise its prior."""
    ensemble, time_rows, rows = warm_start.predictor.ensemble, warm_start.predictor.time_rows, []
    assert isinstance(time_rows, WalkRows)
    rank = ensemble.ranks[0]
    for mode, labels, ticks in zip(paths.modes, paths.labels, paths.ticks, strict=True):
        table_rows = warm_start.rows(mode)[labels].astype(np.int64)
        means = ensemble.table[table_rows, 0, :rank].astype(np.float64)
        slots = ensemble.slots[table_rows]
        covariances = ensemble.covariances[slots, 0, : packed.width(rank)].astype(np.float64)
        known = warm_start.predictor.informed[table_rows]
        times = paths.time.times[ticks] + warm_start.time_shift
        means[known], covariances[known] = time_rows.rows_at(mode, table_rows[known], times[known])
        rows.append(Rows(means, covariances))
    return rows, [time_rows.drifts[mode] for mode in paths.modes]


def _only_later(ticks: Ints, warm_start: WarmStart) -> bool:
    return bool(ticks[warm_start.new].min(initial=2**31 - 1) > ticks[~warm_start.new].max())
