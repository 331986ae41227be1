"""Finding the periods that the data repeat with."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from tuckerbox import supervision
from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.observations import Observations, fibres
from tuckerbox.spec import LONGEST_SEASON

BUCKETS = 64
SERIES = 4
LONGEST = 800
MOST = 3
MOST_CYCLES = 12  # of one season within a longer one
LEAST_CHANGES = 8
CYCLES = 2  # a period must fit into the data this many times


def find_seasons(
    observations: Observations, mode: int, times: Floats, expected: Sequence[int] = ()
) -> list[int]:
    """In steps. The `expected` periods, such as a day's, are tried however long they are."""
    steps, step_of_label = np.unique(np.rint(times).astype(np.int64), return_inverse=True)
    if (np.diff(steps) == 1).sum() < LEAST_CHANGES:
        return []
    series = _series(observations, mode, step_of_label)
    found = _from_steps(*_changes(series, steps, 1), expected)
    if 0 < len(found) < MOST:
        found += _from_cycles(*_changes(series, steps, max(found)), max(found))
    return sorted(set(found))


def _changes(series: Floats, steps: Ints, lag: int) -> tuple[Floats, Ints]:
    """Since `lag` steps before, and at which steps. Centred, or steady growth would pass for any season."""
    before = np.searchsorted(steps, steps - lag)
    paired = steps[before] == steps - lag
    changes = series[paired] - series[before[paired]]
    return changes - changes.sum(axis=0) / max(len(changes), 1), steps[paired]


def _from_steps(changes: Floats, steps: Ints, expected: Sequence[int]) -> list[int]:
    """Greedily, the periods whose phase means best predict left-out changes from one step to the next."""
    found: list[int] = []
    longest = min(int(steps[-1] + 1) // CYCLES, len(steps), LONGEST_SEASON)
    periods = [period for period in sorted({*range(2, LONGEST + 1), *expected}) if 2 <= period <= longest]
    while len(found) < MOST and periods and changes.any():
        gains = _gains(changes, steps, periods)
        best = max(gains, key=gains.__getitem__)
        if gains[best] < 0.02 + 2 * math.sqrt(best) / len(steps):
            break
        # Over few cycles, 23 hours fit about as well as a day does.
        close = [period for period in periods if gains[period] >= 0.75 * gains[best]]
        best = next((period for period in close if period in expected and _alike(period, best)), best)
        # A week of hours holds the day. Taken first, the day is learned from seven times the cycles.
        found.append(best := min(period for period in close if best % period == 0))
        periods = [period for period in periods if _may_follow(period, best, expected)]
        changes = changes - _phase_means(changes, steps % best)
    return found


def _may_follow(period: int, found: int, expected: Sequence[int]) -> bool:
    """A day that changes with the weather shows as 47 or 71 hours too. The calendar rules those out."""
    in_step = not period % found or not found % period or period in expected
    return not _alike(period, found) and (in_step or found not in expected)


def _alike(one: int, other: int) -> bool:
    return 4 * abs(one - other) < max(one, other)


def _from_cycles(changes: Floats, steps: Ints, period: int) -> list[int]:
    """A multiple of the period, as a week is of a day. A weekend differs too smoothly to show in steps."""
    cycles = len(steps) / period
    multiples = range(2, min(int(cycles / CYCLES), MOST_CYCLES) + 1) if changes.any() else ()
    gains = _gains(changes, steps, [k * period for k in multiples])
    margins = {k: gains[k * period] - 0.1 - math.sqrt(k) / cycles for k in multiples}
    enough = max(0.75 * max(margins.values(), default=0.0), 1e-9)
    return [k * period for k, margin in margins.items() if margin >= enough][:1]


def _series(observations: Observations, mode: int, step_of_label: Ints) -> Floats:
    """(T, SERIES): the main movements of the fibres along time, standardised and hashed to buckets."""
    index, values, size = observations.index, observations.values, int(step_of_label[-1]) + 1
    series = fibres(index, observations.shape, mode) % 1_000_003
    counts = np.maximum(np.bincount(series), 1)
    values = values / (np.abs(values).max(initial=0.0) or 1.0)
    values = values - (np.bincount(series, values) / counts)[series]
    values /= np.sqrt(np.bincount(series, values**2) / counts)[series] + 1e-12
    buckets = min(len(counts), BUCKETS) or 1
    places = step_of_label[index[mode]] * buckets + series % buckets
    sums = np.bincount(places, values, size * buckets).reshape(size, -1)
    listed = np.bincount(places, minlength=size * buckets).reshape(size, -1)
    # Gaps are bridged, since a wandering series' jumps to its mean would drown its season.
    steps, filled = np.arange(size), np.zeros(sums.shape)
    for bucket in np.flatnonzero(listed.any(axis=0)):
        seen = np.flatnonzero(listed[:, bucket])
        filled[:, bucket] = np.interp(steps, seen, sums[seen, bucket] / listed[seen, bucket])
    left, singular, _ = np.linalg.svd(filled, full_matrices=False)
    return np.asarray(left[:, :SERIES] * singular[:SERIES])


def _phase_means(changes: Floats, phases: Ints) -> Floats:
    counts = np.bincount(phases)[phases, None]
    return np.stack([np.bincount(phases, column)[phases] for column in changes.T], axis=1) / counts


def _gains(changes: Floats, steps: Ints, periods: Sequence[int]) -> dict[int, float]:
    """The share of the squared changes that the other cycles' means predict, shrunk as a prior would."""
    table = np.ascontiguousarray(np.c_[np.ones(len(steps)), (changes**2).sum(axis=1), changes])

    @cache
    def by_phase(period: int) -> Floats:
        supervision.check()
        _add_by_phase(table, steps, sums := np.zeros((period, table.shape[1])))
        return sums

    def gain(period: int) -> float:
        # The sums by a multiple's phases give the period's own, which halves the passes over the steps.
        sums = by_phase(period * max(LONGEST // period, 1)).reshape(-1, period, table.shape[1]).sum(axis=0)
        counts, squares, squared_sums = np.maximum(sums[:, 0], 1), sums[:, 1], (sums[:, 2:] ** 2).sum(axis=1)
        # Each change c is predicted by (sum - c) / count. These are the squared errors, summed by phase.
        errors = (squares * (counts + 1) ** 2 - squared_sums * (counts + 2)) / counts**2
        return float(1 - errors.sum() / squares.sum())

    return {period: gain(period) for period in periods}


@kernel
def _add_by_phase(table: Floats, steps: Ints, sums: Floats) -> None:
    """The steps ascend, so only each new cycle takes a division."""
    period, start = len(sums), steps[0] - steps[0] % len(sums)
    for t in range(len(steps)):
        if steps[t] - start >= period:
            start = steps[t] - steps[t] % period
        for column in range(table.shape[1]):
            sums[steps[t] - start, column] += table[t, column]
