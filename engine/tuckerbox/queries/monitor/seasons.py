"""Each cell's season, from the same phase of its series' other cycles."""

import numpy as np

from tuckerbox.algebra.sparse import group
from tuckerbox.arrays import Floats, Mask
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
        own, others = _by_phase(panel, rest - _cycle_means(panel, rest, period), period, enough[panel.series])
        slopes = panel.means(own * others, healthy) / (panel.means(others**2, healthy) + 1e-300)
        total += slopes.clip(0, 1)[panel.series] * others
    return total


def _cycle_means(panel: Panel, numbers: Floats, period: int) -> Floats:
    """Over the cycle around each cell, or the nearest whole one. No lone wild value counts."""
    low, high = panel.quantiles(numbers, 0.01, 0.99)[:, panel.series]
    centres = (low + high) / 2
    sums = np.r_[0, np.cumsum(numbers.clip(low, high) - centres)]
    width = np.minimum(period, panel.lengths)[panel.series]
    first = np.clip(
        np.arange(len(numbers)) - period // 2,
        panel.starts[panel.series],
        panel.starts[panel.series + 1] - width,
    )
    return np.asarray(centres + (sums[first + width] - sums[first]) / width)


def _by_phase(panel: Panel, numbers: Floats, period: int, chosen: Mask) -> tuple[Floats, Floats]:
    """Each number, pulled in towards its phase's median, and the mean of the phase's others."""
    firsts = (np.cumsum(chosen[panel.starts[:-1]]) - 1)[panel.series] * period
    phases = np.where(chosen, 1 + firsts + np.rint(panel.steps).astype(np.int64) % period, 0).astype(np.int32)
    order, starts = group(phases, int(phases.max()) + 1)
    medians = quantiles(starts, numbers[order], 0.5)[0, phases]
    reach = REACH * panel.quantiles(np.abs(numbers - medians), 0.75)[0, panel.series]
    own = numbers.clip(medians - reach, medians + reach) * chosen
    return own, (np.bincount(phases, own)[phases] - own) / np.maximum(np.diff(starts)[phases] - 1, 1)
