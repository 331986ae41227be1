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
from tuckerbox.inference import start
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.cellwise import Cellwise
from tuckerbox.inference.inherit import Heritage, with_parents_repeats, with_parents_slices
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.problem import Problem
from tuckerbox.inference.run import Run, Runner
from tuckerbox.priors.normal import LearnedPrior
from tuckerbox.priors.paths import Nodes, PathPrior
from tuckerbox.temporal.clocks import PathClock
from tuckerbox.temporal.filtering import filtered
from tuckerbox.temporal.paths import Paths


def fit(runner: Runner, heritage: Heritage | None, monitor: Monitor) -> tuple[Run, PathClock]:
    problem, time, response = runner.problem, runner.time, runner.problem.response
    assert time
    assert isinstance(response, Cellwise)
    paths = Paths.of(problem.index, problem.layout.shape, time)
    layout = SparseLayout(tuple(map(len, paths.labels)), paths.index)
    if heritage:
        response = with_parents_repeats(with_parents_slices(response, heritage), heritage, only_old=True)
    response = replace(response, sample=replace(response.sample, layout=layout, index=paths.index))
    nodes_problem = Problem(layout, paths.index, response, whole=False)
    on_nodes = replace(runner, problem=nodes_problem, ranks=runner.ranks[1:], time=None)
    if heritage is None:
        factors, drifts = _static_start(runner, paths, on_nodes.variances[0])
    else:
        rows, drifts = _inherited(paths, heritage)
        if not monitor.trace and _only_later(problem.index[time.mode], heritage):  # else it resumes
            run, rows = filtered(on_nodes, paths, rows, drifts, heritage.new, monitor)
            return paths.latest(run, rows), paths.clock(rows, drifts)
        factors = [own.mean for own in rows]
    first = LearnedPrior.around(runner.ranks[0], on_nodes.variances[0])
    nodes = [
        Nodes(labels, time.times[ticks]) for labels, ticks in zip(paths.labels, paths.ticks, strict=True)
    ]
    priors = tuple(PathPrior(own, drift, first) for own, drift in zip(nodes, drifts, strict=True))
    return _by_label(paths, on_nodes.run(monitor, replace(on_nodes.state(factors, None), priors=priors)))


def by_label(runner: Runner, on_nodes: Run) -> tuple[Run, PathClock]:
    """A run that is still under way, as `fit` would give it."""
    assert runner.time
    return _by_label(Paths.of(runner.problem.index, runner.problem.layout.shape, runner.time), on_nodes)


def _by_label(paths: Paths, run: Run) -> tuple[Run, PathClock]:
    rows = list(run.members[0].blocks.rows)
    drifts = [prior.drift for prior in run.members[0].priors if isinstance(prior, PathPrior)]
    return paths.latest(run, rows), paths.clock(rows, drifts)


def _static_start(runner: Runner, paths: Paths, variance: float) -> tuple[list[Floats], list[Floats]]:
    """Rows that stand still, with a drift that could carry them their own length over the whole span."""
    problem = runner.problem
    factors = start.leading_vectors(
        problem.layout, problem.index, runner.first_targets(), runner.ranks, runner.rng
    )
    drift = np.full(runner.ranks[0], variance / (paths.time.times[-1] + 10))
    rows = [
        math.sqrt(variance) * factors[mode][labels]
        for mode, labels in zip(paths.modes, paths.labels, strict=True)
    ]
    return rows, [drift] * len(rows)


def _inherited(paths: Paths, heritage: Heritage) -> tuple[list[Rows], list[Floats]]:
    """The parent's belief about each node: its path where it has one, and otherwise its prior."""
    ensemble, clock, rows = heritage.predictor.ensemble, heritage.predictor.clock, []
    assert isinstance(clock, PathClock)
    rank = ensemble.ranks[0]
    for mode, labels, ticks in zip(paths.modes, paths.labels, paths.ticks, strict=True):
        table_rows = heritage.rows(mode)[labels].astype(np.int64)
        means = ensemble.table[table_rows, 0, :rank].astype(np.float64)
        slots = ensemble.slots[table_rows]
        covariances = ensemble.covariances[slots, 0, : packed.width(rank)].astype(np.float64)
        known = heritage.predictor.informed[table_rows]
        times = paths.time.times[ticks] + heritage.time_shift
        means[known], covariances[known] = clock.rows_at(mode, table_rows[known], times[known])
        rows.append(Rows(means, covariances))
    return rows, [clock.drifts[mode] for mode in paths.modes]


def _only_later(ticks: Ints, heritage: Heritage) -> bool:
    return bool(ticks[heritage.new].min(initial=2**31 - 1) > ticks[~heritage.new].max())
