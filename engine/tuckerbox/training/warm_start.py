"""Carrying a fitted model on to more cells. Each member goes on from where it stood."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tuckerbox.algebra import packed
from tuckerbox.arrays import UNKNOWN, Ints, Mask
from tuckerbox.data.merge import moved
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.cell_set import CellSet
from tuckerbox.inference.general_cells import GeneralCells
from tuckerbox.inference.member import Run
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.priors import Prior
from tuckerbox.inference.priors.attributes import AttributePrior, Shifts
from tuckerbox.inference.priors.normal import LearnedPrior
from tuckerbox.inference.priors.trend import TrendPrior
from tuckerbox.inference.run import Runner
from tuckerbox.inference.sharded.general_cells import ShardedGeneralCells
from tuckerbox.inference.sweep import State
from tuckerbox.likelihoods.slices import have_fixed_sites
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.terms import Moments
from tuckerbox.model.time_rows import TrendRows
from tuckerbox.training import warm_draws

LEAST_SWEEPS = 8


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
    unswept: int = 0
    """The cells that the parent has only taken into a few rows."""

    def rows(self, mode: int) -> Ints:
        index = np.full((len(self.positions), len(self.positions[mode])), UNKNOWN, np.int32)
        index[mode] = self.positions[mode]
        return self.predictor.low_rank.locate(index).rows[:, mode]

    def moments(self, index: Ints) -> Moments:
        """What the parent's factorization says of these cells of the child."""
        return self.predictor.low_rank.moments(self.predictor.low_rank.locate(moved(index, self.positions)))

    def slice_of(self, number: int) -> int | None:
        """The parent's slice for one of the child's, if it had that one."""
        if (by := self.predictor.by) is None:
            return 0
        known = number < len(self.positions[by]) and self.predictor.low_rank.informed[self.rows(by)[number]]
        return int(self.positions[by][number]) if known else None


def continued(runner: Runner, warm_start: WarmStart, restart: int, monitor: Monitor) -> Run:
    """Sweep in proportion to the share of cells that are new. Draws all move at once, not by restart."""
    runner = replace(runner, cell_set=with_parents_noise(runner.cell_set, warm_start))
    runner = replace(runner, cell_set=_started(runner, warm_start))
    recipe, ensemble = runner.recipe, warm_start.predictor.ensemble
    share = (warm_start.new.sum() + warm_start.unswept) / len(warm_start.new) if len(warm_start.new) else 1.0
    sweeps = recipe.max_sweeps * min(1.0, 2 * share)
    if not recipe.drawn:
        sweeps = min(recipe.max_sweeps, max(LEAST_SWEEPS, math.ceil(sweeps)))
        (state,) = _states(runner, warm_start, slice(restart, restart + 1))
        return replace(runner, recipe=replace(recipe, max_sweeps=sweeps)).run(monitor, state)
    states, dtype = list(_states(runner, warm_start, slice(None))), ensemble.dtype.type
    rounds = max(math.ceil(sweeps / len(states)), 1 if runner.cell_set.exact else 3)
    return warm_draws.everywhere(runner, states, rounds, dtype, monitor)


def _states(runner: Runner, warm_start: WarmStart, members: slice) -> Iterator[State]:
    ensemble, time_rows = warm_start.predictor.ensemble, warm_start.predictor.time_rows
    factors = [ensemble.rows(warm_start.rows(mode))[:, :, :rank] for mode, rank in enumerate(runner.ranks)]
    if runner.time and isinstance(time_rows, TrendRows):
        new = warm_start.positions[time_rows.mode] == UNKNOWN
        factors[time_rows.mode][new] = time_rows.rows_at(runner.time.times[new] + warm_start.time_shift)[0]
    # Least squares takes its unit from the data, so that it has changed a little.
    units = warm_start.predictor.slices[0].scale / runner.cell_set.noise.slices[0].scale
    factors[0] = factors[0] * (1.0 if runner.cell_set.has_offsets else units)
    described, by_chain = warm_start.predictor.low_rank.label_priors, dict[int, dict[int, Shifts]]()
    for member in range(ensemble.members)[members]:
        core = None if ensemble.cores is None else ensemble.cores[member].astype(np.float64)
        state = runner.state([factor[:, member].astype(np.float64) for factor in factors], core)
        priors = tuple(_prior(fresh, warm_start, mode, member) for mode, fresh in enumerate(state.priors))
        state = replace(state, priors=priors)
        yield (
            _regressed(runner, state, by_chain.setdefault(described[0].chains[member], {}))
            if described
            else state
        )


def _regressed(runner: Runner, state: State, of_chain: dict[int, Shifts]) -> State:
    """The first member of a chain fits the regressions anew, and leaves them in `of_chain` for the others."""
    if not of_chain:
        priors = runner.sweep.regressed(state, runner.dtype).priors
        of_chain |= {
            mode: prior.shifts for mode, prior in enumerate(priors) if isinstance(prior, AttributePrior)
        }
    priors = tuple(
        replace(prior, shifts=of_chain[mode]) if isinstance(prior, AttributePrior) else prior
        for mode, prior in enumerate(state.priors)
    )
    return replace(state, priors=priors)


def _prior(fresh: Prior, warm_start: WarmStart, mode: int, member: int) -> Prior:
    ensemble, time_rows = warm_start.predictor.ensemble, warm_start.predictor.time_rows
    if isinstance(fresh, AttributePrior) and (known := warm_start.predictor.low_rank.priors_of(mode)):
        base, positions, chain = fresh.base, warm_start.positions[mode], known.chains[member]
        if isinstance(base, LearnedPrior):
            base = base.matching(ensemble.prior(mode, member)[0], known.covariance(member))
        fitted = np.where(positions[:, None] == UNKNOWN, np.float64(0), known.shifts[positions, chain])
        return AttributePrior(base, replace(fresh.shifts, fitted=fitted, variances=known.variances[chain]))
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


def with_parents_noise(fresh: CellSet, warm_start: WarmStart, judged: Mask | None = None) -> CellSet:
    """With the slices that it knew, and the correlation of repeats that its errors at `judged` show."""
    parent, noise = warm_start.predictor, fresh.noise
    known = map(warm_start.slice_of, range(len(noise.slices)))
    pairs = zip(noise.slices, known, strict=True)
    slices = tuple(part if at is None else parent.slices[at] for part, at in pairs)
    by_label = tuple(parent.noise[warm_start.rows(mode)] for mode in range(len(noise.by_label)))
    cell_set = fresh.with_noise(replace(noise, slices=slices, by_label=by_label))
    if isinstance(cell_set, ShardedGeneralCells):
        return replace(cell_set, probe=_with_parents_repeats(cell_set.probe, warm_start, None))
    return (
        _with_parents_repeats(cell_set, warm_start, judged)
        if isinstance(cell_set, GeneralCells)
        else cell_set
    )


def _with_parents_repeats(cell_set: GeneralCells, warm_start: WarmStart, judged: Mask | None) -> GeneralCells:
    if not cell_set.repeats:
        return cell_set
    probes = cell_set.repeats.probes
    f, v, _ = warm_start.moments(cell_set.sample.layout.index[:, probes])
    return cell_set.with_learned_repeats(f, v, True if judged is None else judged[probes])


def _started(runner: Runner, warm_start: WarmStart) -> CellSet:
    """Old cells start from the parent's moments. A new one starts from its value, where Newton is safe.

    Shards do not know which are new, so all of theirs start from some of the parent's members.
    """
    cell_set = runner.cell_set
    if isinstance(cell_set, ShardedGeneralCells):
        fresh = replace(
            cell_set, probe=replace(cell_set.probe, sample=replace(cell_set.probe.sample, drawn=False))
        )
        if have_fixed_sites(fresh.noise.slices):
            return fresh
        states = _states(runner, warm_start, slice(warm_draws.MOMENT_DRAWS))
        return fresh.pooled(fresh.at(state.blocks, np.nan, runner.dtype) for state in states)
    if not isinstance(cell_set, GeneralCells):
        return cell_set
    sample = replace(cell_set.sample, drawn=False)
    if have_fixed_sites(cell_set.slices):
        return replace(cell_set, sample=sample)
    (f, v, _), guesses = warm_start.moments(sample.layout.index), np.empty(len(sample.y))
    for part, cells in zip(cell_set.slices, sample.selections, strict=True):
        guesses[cells] = part.family.start(sample.y[cells], part.offset, part.dispersion)[0] - part.offset
    return replace(cell_set, sample=sample, f=np.where(warm_start.new, guesses, f), v=v * ~warm_start.new)
