"""Carrying a fitted model on to more cells. Each member goes on from where it stood."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tuckerbox.algebra import packed
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.modes import UNKNOWN
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.cell_set import LEAST_NOISE, CellSet
from tuckerbox.inference.general_cells import GeneralCells
from tuckerbox.inference.least_squares_cells import LeastSquaresCells
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.priors import Prior
from tuckerbox.inference.priors.normal import LearnedPrior
from tuckerbox.inference.priors.trend import TrendPrior
from tuckerbox.inference.run import Run, Runner
from tuckerbox.inference.sweep import State
from tuckerbox.likelihoods.slices import all_gaussian
from tuckerbox.model.calibration import Curve
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.time_rows import TrendRows
from tuckerbox.training import warm_draws

LEAST_SWEEPS = 8
RELEARNING_STEP = 0.1  # in the log of the number of cells


@dataclass(frozen=True, eq=False)
class WarmStart:
    """A parent model, and how the child's data map onto it."""

    predictor: Predictor
    positions: tuple[Ints, ...]
    """By mode, each of the child's labels' position in the parent, or UNKNOWN."""
    new: Mask
    """Which of the child's cells the parent has not seen."""
    time_shift: float = 0.0
    """A time on the child's timeline plus this is that time on the parent's."""

    def rows(self, mode: int) -> Ints:
        index = np.full((len(self.positions), len(self.positions[mode])), UNKNOWN, np.int32)
        index[mode] = self.positions[mode]
        return self.predictor.rows(index)[:, mode]

    def slice_of(self, number: int) -> int | None:
        """The parent's slice for one of the child's, if it had that one."""
        if (by := self.predictor.by) is None:
            return 0
        known = number < len(self.positions[by]) and self.predictor.informed[self.rows(by)[number]]
        return int(self.positions[by][number]) if known else None

    def calibrations(self, fresh: tuple[Curve, ...]) -> tuple[Curve, ...]:
        slices = map(self.slice_of, range(len(fresh)))
        old = self.predictor.calibrations
        return tuple(own if at is None else old[at] for own, at in zip(fresh, slices, strict=True))


def continued(runner: Runner, warm_start: WarmStart, restart: int, monitor: Monitor) -> Run:
    """Sweep in proportion to the share of cells that are new. Draws all move at once, not by restart."""
    runner = replace(runner, problem=replace(runner.problem, cell_set=_response(runner, warm_start)))
    recipe, ensemble = runner.recipe, warm_start.predictor.ensemble
    sweeps = recipe.max_sweeps * min(1.0, 2 * warm_start.new.mean() if len(warm_start.new) else 1.0)
    if recipe.rows != "draw":
        sweeps = min(recipe.max_sweeps, max(LEAST_SWEEPS, math.ceil(sweeps)))
        (state,) = _states(runner, warm_start, slice(restart, restart + 1))
        return replace(runner, recipe=replace(recipe, max_sweeps=sweeps)).run(monitor, state)
    states, dtype = list(_states(runner, warm_start, slice(None))), ensemble.table.dtype.type
    if _can_stay_local(runner, warm_start):
        return warm_draws.locally(runner, states, warm_start.new, dtype, monitor)
    rounds = max(math.ceil(sweeps / len(states)), 1 if runner.problem.cell_set.exact else 3)
    return warm_draws.everywhere(runner, states, rounds, dtype, monitor)


def resumed(runner: Runner, warm_start: WarmStart, monitor: Monitor) -> Run:
    """Go on from a checkpoint, whose sweeps the monitor has already counted."""
    cell_set = _response(runner, warm_start)
    if isinstance(cell_set, GeneralCells):
        sample = replace(cell_set.sample, drawn=runner.recipe.rows == "draw")
        cell_set = replace(cell_set, sample=sample, sweeps=len(monitor.trace))
    runner = replace(runner, problem=replace(runner.problem, cell_set=cell_set))
    return runner.run(monitor, *_states(runner, warm_start, slice(1)))


def _can_stay_local(runner: Runner, warm_start: WarmStart) -> bool:
    """Priors and noise hardly move with a few cells, so they are relearned at each step of growth."""
    cell_set, new = runner.problem.cell_set, warm_start.new
    plain = isinstance(cell_set, GeneralCells) and all_gaussian(cell_set.slices)
    known_slices = runner.by is None or (warm_start.positions[runner.by] != UNKNOWN).all()
    before, after = np.log([(~new).sum() + 1, len(new) + 1]) // RELEARNING_STEP
    return bool(plain and known_slices and not runner.time and before == after)


def _states(runner: Runner, warm_start: WarmStart, members: slice) -> Iterator[State]:
    ensemble, time_rows = warm_start.predictor.ensemble, warm_start.predictor.time_rows
    factors = [ensemble.table[warm_start.rows(mode), :, :rank] for mode, rank in enumerate(runner.ranks)]
    if runner.time and isinstance(time_rows, TrendRows):
        new = warm_start.positions[time_rows.mode] == UNKNOWN
        factors[time_rows.mode][new] = time_rows.rows_at(runner.time.times[new] + warm_start.time_shift)[0]
    # Least squares takes its unit from the data, so that it has changed a little.
    units = warm_start.predictor.slices[0].scale / runner.problem.cell_set.slices[0].scale
    factors[0] = factors[0] * (units if isinstance(runner.problem.cell_set, LeastSquaresCells) else 1.0)
    for member in range(ensemble.members)[members]:
        core = None if ensemble.cores is None else ensemble.cores[member].astype(np.float64)
        state = runner.state([factor[:, member].astype(np.float64) for factor in factors], core)
        priors = tuple(_prior(fresh, warm_start, mode, member) for mode, fresh in enumerate(state.priors))
        yield replace(state, priors=priors)


def _prior(fresh: Prior, warm_start: WarmStart, mode: int, member: int) -> Prior:
    ensemble, time_rows = warm_start.predictor.ensemble, warm_start.predictor.time_rows
    if isinstance(fresh, LearnedPrior):
        return fresh.matching(*ensemble.prior(mode, member))
    if not (isinstance(fresh, TrendPrior) and isinstance(time_rows, TrendRows)):
        return fresh
    later = np.searchsorted(time_rows.times, fresh.times + warm_start.time_shift)
    nearest = np.minimum(later, len(time_rows.times) - 1)
    seasons, first = [], 0
    for season in fresh.seasons:
        phases = (np.arange(season.period) + round(warm_start.time_shift)) % season.period
        rows = Rows(time_rows.seasons[first + phases, member].astype(np.float64))
        seasons.append(replace(season, rows=rows, prior=season.prior.learned(rows, None)))
        first += season.period
    return replace(
        fresh,
        level=Rows(time_rows.level[nearest, member].astype(np.float64)),
        decay=float(time_rows.decay[member]),
        drift=fresh.drift.matching(np.zeros(ensemble.ranks[mode]), packed.unpack(time_rows.drift[member])),
        seasons=tuple(seasons),
        rest=fresh.rest.matching(time_rows.centre[member], packed.unpack(time_rows.rest[member])),
    )


def _response(runner: Runner, warm_start: WarmStart) -> CellSet:
    fresh, parent = runner.problem.cell_set, warm_start.predictor
    if isinstance(fresh, LeastSquaresCells):
        if fresh.fixed:
            return fresh.learned(None)
        [old] = parent.slices
        return replace(fresh, variance=max(old.dispersion * (old.scale / fresh.scale) ** 2, LEAST_NOISE))
    assert isinstance(fresh, GeneralCells)
    cell_set = with_parents_slices(fresh, warm_start)
    if cell_set.labels:
        variances = tuple(parent.noise[warm_start.rows(mode)] for mode in range(len(runner.ranks)))
        cell_set = replace(cell_set, labels=replace(cell_set.labels, variances=variances))
    cell_set = with_parents_repeats(cell_set, warm_start)
    return cell_set if all_gaussian(cell_set.slices) else _at_parent(cell_set, warm_start)


def with_parents_repeats(
    cell_set: GeneralCells, warm_start: WarmStart, only_old: bool = False
) -> GeneralCells:
    """With the correlation that the parent's errors show. At later times they would share a forecast's."""
    if not cell_set.repeats:
        return cell_set
    own = cell_set.repeats.witnesses
    _, f, parts = warm_start.predictor.moments(_in_parent(cell_set.sample.index[:, own], warm_start))
    return cell_set.with_learned_repeats(f, parts.sum(axis=1), ~warm_start.new[own] if only_old else True)


def with_parents_slices(fresh: GeneralCells, warm_start: WarmStart) -> GeneralCells:
    """In the parent's units, with its offsets and dispersions, in each slice that the parent knew."""
    parent, slices, y = warm_start.predictor, list(fresh.slices), fresh.sample.y.copy()
    for number, cells in enumerate(fresh.sample.selections):
        if (at := warm_start.slice_of(number)) is not None:
            old = parent.slices[at]
            y[cells] *= slices[number].scale / old.scale
            slices[number] = old
    return replace(fresh, slices=tuple(slices), sample=replace(fresh.sample, y=y, drawn=False))


def _at_parent(cell_set: GeneralCells, warm_start: WarmStart) -> GeneralCells:
    """Old cells start from the parent's belief. A new one starts from its own value, where Newton is safe."""
    sample = cell_set.sample
    _, f, parts = warm_start.predictor.moments(_in_parent(sample.index, warm_start))
    guesses: Floats = np.empty(len(f))
    for part, cells in zip(cell_set.slices, sample.selections, strict=True):
        guesses[cells] = part.family.start(sample.y[cells], part.offset)[0] - part.offset
    f, v = np.where(warm_start.new, guesses, f), np.where(warm_start.new, 0.0, parts.sum(axis=1))
    return replace(cell_set, f=f, v=v)


def _in_parent(index: Ints, warm_start: WarmStart) -> Ints:
    return np.array([own[labels] for own, labels in zip(warm_start.positions, index, strict=True)], np.int32)
