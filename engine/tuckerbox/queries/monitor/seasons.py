"""Each cell's season, from the same phase of its series' other cycles."""

import numpy as np

from tuckerbox.algebra.simd import kernel
from tuckerbox.algebra.sparse import group
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.queries.monitor.panel import Panel, quantiles

LEAST_CYCLES = 3  # of two, nobody can say which one is odd
REACH = 3.0  # times the upper quartile of the deviations from a phase's median


def seasonal(panel: Panel, numbers: Floats, healthy: Mask) -> Floats:
    """The sum of the panel's seasons, each shrunk as far as it fails to predict the `healthy` cells."""
    total = np.zeros(len(numbers))
    for period in panel.periods:
        if not (enough := panel.lengths >= (LEAST_CYCLES - 0.5) * period).any():
            continue
        rest = numbers - total
        own, others = _by_phase(panel, rest - _cycle_means(panel, rest, period), period, enough)
        slopes = panel.means(own * others, healthy) / (panel.means(others**2, healthy) + 1e-300)
        total += panel.by_cell(slopes.clip(0, 1)) * others
    return total


def _cycle_means(panel: Panel, numbers: Floats, period: int) -> Floats:
    """Over the cycle around each cell, or the nearest whole one. No lone wild value counts."""
    lows, highs = panel.quantiles(numbers, 0.01, 0.99)
    return _moving_means(panel.starts, numbers, lows, highs, period)


@kernel
def _moving_means(starts: Ints, numbers: Floats, lows: Floats, highs: Floats, period: int) -> Floats:
    means, sums = np.empty(len(numbers)), np.zeros(len(numbers) + 1)
    for s in range(len(lows)):
        first, length, centre = starts[s], starts[s + 1] - starts[s], (lows[s] + highs[s]) / 2
        for n in range(length):
            sums[n + 1] = sums[n] + (min(max(numbers[first + n], lows[s]), highs[s]) - centre)
        width = min(period, length)
        for n in range(length):
            begin = min(max(n - period // 2, 0), length - width)
            means[first + n] = centre + (sums[begin + width] - sums[begin]) / width
    return means


def _by_phase(panel: Panel, numbers: Floats, period: int, chosen: Mask) -> tuple[Floats, Floats]:
    """Each number, pulled in towards its phase's median, and the mean of the phase's others.

    Both are 0 but in the `chosen` series.
    """
    if period not in panel.phases:
        firsts, turns = panel.by_cell((np.cumsum(chosen) - 1) * period), np.rint(panel.steps).astype(np.int64)
        phases = np.where(panel.by_cell(chosen), 1 + firsts + turns % period, 0)
        order, starts = group(phases.astype(np.int32), int(phases.max()) + 1)
        panel.phases[period] = phases, order, starts
    phases, order, starts = panel.phases[period]
    medians = quantiles(starts, numbers.take(order), 0.5)[0].take(phases)
    reach = panel.by_cell(REACH * panel.quantiles(np.abs(numbers - medians), 0.75)[0])
    own = numbers.clip(medians - reach, medians + reach) * panel.by_cell(chosen)
    others = np.maximum(np.diff(starts) - 1.0, 1)
    return own, (np.bincount(phases, own).take(phases) - own) / others.take(phases)
