"""Runs of one value that are far longer than a series' other runs."""

import numpy as np

from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.queries.monitor.panel import Panel, quantiles, starts_of
from tuckerbox.queries.monitor.tails import LEAST_FAULTS, RARE


def runs(panel: Panel) -> tuple[Ints, Ints, Floats]:
    """Each run's first cell, its length, and the log of the chance that a run goes on for one more cell.

    Lengths are taken to be geometric, through the longest but for a few. Runs of a series' least or greatest
    value, such as a night's zeros, are also judged among themselves, and tell nothing about the others.
    """
    firsts = np.flatnonzero(panel.changes(panel.values) != 0)
    lengths, series, values = (
        np.diff(firsts, append=len(panel.values)),
        panel.series[firsts],
        panel.values[firsts],
    )
    starts = starts_of(series, len(panel.lengths))
    lowest, highest = (values == end[series] for end in panel.quantiles(panel.values, 0.0, 1.0))

    def rates(chosen: Mask) -> Floats:
        counts = np.maximum(np.add.reduceat(chosen * 1.0, starts[:-1]), 1)
        beyond = np.clip((LEAST_FAULTS - 1) / counts, RARE / 2, 0.5)
        longest = quantiles(starts, np.where(chosen, lengths, np.nan), 1 - beyond)[0]
        rate = np.log(beyond) / np.maximum(longest, 1)
        return np.where(counts >= LEAST_FAULTS - 1, rate, np.nan)[series]

    found = rates(~lowest & ~highest)
    for end in lowest, highest:
        found = np.where(end, np.fmax(found, rates(end)), found)
    return firsts, lengths, np.nan_to_num(found)
