"""Carrying a fitted model on to more cells. Each member goes on from where it stood."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tuckerbox.algebra import packed
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.calibration import Calibration
from tuckerbox.inference import refresh
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.cellwise import Cellwise
from tuckerbox.inference.least_squares import LeastSquares
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.response import LEAST_NOISE, Response
from tuckerbox.inference.run import Run, Runner
from tuckerbox.inference.sweep import State
from tuckerbox.modes import UNKNOWN
from tuckerbox.predictor import Predictor
from tuckerbox.priors import Prior
from tuckerbox.priors.normal import LearnedPrior
from tuckerbox.priors.trend import TrendPrior
from tuckerbox.slices import all_gaussian
from tuckerbox.temporal.clocks import TrendClock

LEAST_SWEEPS = 8
RELEARNING_STEP = 0.1  # in the log of the number of cells


@dataclass(frozen=True, eq=False)
class Heritage:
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

    def calibrations(self, fresh: tuple[Calibration, ...]) -> tuple[Calibration, ...]:
        slices = map(self.slice_of, range(len(fresh)))
        old = self.predictor.calibrations
        return tuple(own if at is None else old[at] for own, at in zip(fresh, slices, strict=True))


def continued(runner: Runner, heritage: Heritage, restart: int, monitor: Monitor) -> Run:
    """Sweep in proportion to the share of cells that are new. Draws all move at once, not by restart."""
    runner = replace(runner, problem=replace(runner.problem, response=_response(runner, heritage)))
    recipe, ensemble = runner.recipe, heritage.predictor.ensemble
    sweeps = recipe.max_sweeps * min(1.0, 2 * heritage.new.mean() if len(heritage.new) else 1.0)
    if recipe.rows != "draw":
        sweeps = min(recipe.max_sweeps, max(LEAST_SWEEPS, math.ceil(sweeps)))
        (state,) = _states(runner, heritage, slice(restart, restart + 1))
        return replace(runner, recipe=replace(recipe, max_sweeps=sweeps)).run(monitor, state)
    states, dtype = list(_states(runner, heritage, slice(None))), ensemble.table.dtype.type
    if _can_stay_local(runner, heritage):
        return refresh.locally(runner, states, heritage.new, dtype, monitor)
    rounds = max(math.ceil(sweeps / len(states)), 1 if runner.problem.response.exact else 3)
    return refresh.everywhere(runner, states, rounds, dtype, monitor)


def resumed(runner: Runner, heritage: Heritage, monitor: Monitor) -> Run:
    """Go on from a checkpoint, whose sweeps the monitor has already counted."""
    response = _response(runner, heritage)
    if isinstance(response, Cellwise):
        sample = replace(response.sample, drawn=runner.recipe.rows == "draw")
        response = replace(response, sample=sample, sweeps=len(monitor.trace))
    runner = replace(runner, problem=replace(runner.problem, response=response))
    return runner.run(monitor, *_states(runner, heritage, slice(1)))


def _can_stay_local(runner: Runner, heritage: Heritage) -> bool:
    """Priors and noise hardly move with a few cells, so they are relearned at each step of growth."""
    response, new = runner.problem.response, heritage.new
    plain = isinstance(response, Cellwise) and all_gaussian(response.slices)
    known_slices = runner.by is None or (heritage.positions[runner.by] != UNKNOWN).all()
    before, after = np.log([(~new).sum() + 1, len(new) + 1]) // RELEARNING_STEP
    return bool(plain and known_slices and not runner.time and before == after)


def _states(runner: Runner, heritage: Heritage, members: slice) -> Iterator[State]:
    ensemble, clock = heritage.predictor.ensemble, heritage.predictor.clock
    factors = [ensemble.table[heritage.rows(mode), :, :rank] for mode, rank in enumerate(runner.ranks)]
    if runner.time and isinstance(clock, TrendClock):
        new = heritage.positions[clock.mode] == UNKNOWN
        factors[clock.mode][new] = clock.rows_at(runner.time.times[new] + heritage.time_shift)[0]
    # Least squares takes its unit from the data, so that it has changed a little.
    units = heritage.predictor.slices[0].scale / runner.problem.response.slices[0].scale
    factors[0] = factors[0] * (units if isinstance(runner.problem.response, LeastSquares) else 1.0)
    for member in range(ensemble.members)[members]:
        core = None if ensemble.cores is None else ensemble.cores[member].astype(np.float64)
        state = runner.state([factor[:, member].astype(np.float64) for factor in factors], core)
        priors = tuple(_prior(fresh, heritage, mode, member) for mode, fresh in enumerate(state.priors))
        yield replace(state, priors=priors)


def _prior(fresh: Prior, heritage: Heritage, mode: int, member: int) -> Prior:
    ensemble, clock = heritage.predictor.ensemble, heritage.predictor.clock
    if isinstance(fresh, LearnedPrior):
        return fresh.matching(*ensemble.prior(mode, member))
    if not (isinstance(fresh, TrendPrior) and isinstance(clock, TrendClock)):
        return fresh
    later = np.searchsorted(clock.times, fresh.times + heritage.time_shift)
    nearest = np.minimum(later, len(clock.times) - 1)
    seasons, first = [], 0
    for season in fresh.seasons:
        phases = (np.arange(season.period) + round(heritage.time_shift)) % season.period
        rows = Rows(clock.seasons[first + phases, member].astype(np.float64))
        seasons.append(replace(season, rows=rows, prior=season.prior.learned(rows, None)))
        first += season.period
    return replace(
        fresh,
        level=Rows(clock.level[nearest, member].astype(np.float64)),
        decay=float(clock.decay[member]),
        drift=fresh.drift.matching(np.zeros(ensemble.ranks[mode]), packed.unpack(clock.drift[member])),
        seasons=tuple(seasons),
        rest=fresh.rest.matching(clock.centre[member], packed.unpack(clock.rest[member])),
    )


def _response(runner: Runner, heritage: Heritage) -> Response:
    fresh, parent = runner.problem.response, heritage.predictor
    if isinstance(fresh, LeastSquares):
        if fresh.fixed:
            return fresh.learned(None)
        [old] = parent.slices
        return replace(fresh, variance=max(old.dispersion * (old.scale / fresh.scale) ** 2, LEAST_NOISE))
    assert isinstance(fresh, Cellwise)
    response = with_parents_slices(fresh, heritage)
    if response.labels:
        variances = tuple(parent.noise[heritage.rows(mode)] for mode in range(len(runner.ranks)))
        response = replace(response, labels=replace(response.labels, variances=variances))
    response = with_parents_repeats(response, heritage)
    return response if all_gaussian(response.slices) else _at_parent(response, heritage)


def with_parents_repeats(response: Cellwise, heritage: Heritage, only_old: bool = False) -> Cellwise:
    """With the correlation that the parent's errors show. At later times they would share a forecast's."""
    if not response.repeats:
        return response
    own = response.repeats.witnesses
    _, f, parts = heritage.predictor.moments(_in_parent(response.sample.index[:, own], heritage))
    return response.with_learned_repeats(f, parts.sum(axis=1), ~heritage.new[own] if only_old else True)


def with_parents_slices(fresh: Cellwise, heritage: Heritage) -> Cellwise:
    """In the parent's units, with its offsets and dispersions, in each slice that the parent knew."""
    parent, slices, y = heritage.predictor, list(fresh.slices), fresh.sample.y.copy()
    for number, cells in enumerate(fresh.sample.selections):
        if (at := heritage.slice_of(number)) is not None:
            old = parent.slices[at]
            y[cells] *= slices[number].scale / old.scale
            slices[number] = old
    return replace(fresh, slices=tuple(slices), sample=replace(fresh.sample, y=y, drawn=False))


def _at_parent(response: Cellwise, heritage: Heritage) -> Cellwise:
    """Old cells start from the parent's belief. A new one starts from its own value, where Newton is safe."""
    sample = response.sample
    _, f, parts = heritage.predictor.moments(_in_parent(sample.index, heritage))
    guesses: Floats = np.empty(len(f))
    for part, cells in zip(response.slices, sample.selections, strict=True):
        guesses[cells] = part.family.start(sample.y[cells], part.offset)[0] - part.offset
    f, v = np.where(heritage.new, guesses, f), np.where(heritage.new, 0.0, parts.sum(axis=1))
    return replace(response, f=f, v=v)


def _in_parent(index: Ints, heritage: Heritage) -> Ints:
    return np.array([own[labels] for own, labels in zip(heritage.positions, index, strict=True)], np.int32)
