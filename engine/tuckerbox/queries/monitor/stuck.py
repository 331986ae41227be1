"""Runs of one value that are far longer than a series' other runs."""

import numpy as np

from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.queries.monitor.panel import LEAST_CELLS, Panel, quantiles, starts_of
from tuckerbox.queries.monitor.tails import LEAST_FAULTS, RARE


def runs(panel: Panel) -> tuple[Ints, Ints, Floats]:
    """Each run's first cell and its length, and by cell the log of the chance that a run lasts so long.

    Lengths are taken to be geometric, through the longest but for a few. Their rate is known from n runs, so

        chance = (1 + rate repeats / n)^-n

    Runs of a series' least or greatest value, such as a night's zeros, are also judged among themselves, and
    tell nothing about the others. A series that opens with a run may rest at that value for as long again.
    """
    firsts = np.flatnonzero(panel.changes(panel.values) != 0)
    lengths, series, values = (
        np.diff(firsts, append=len(panel.values)),
        panel.series[firsts],
        panel.values[firsts],
    )
    starts, run = starts_of(series, len(panel.lengths)), np.repeat(np.arange(len(firsts)), lengths)
    repeats = np.arange(len(run)) - firsts[run]
    lowest, highest = (values == end[series] for end in panel.quantiles(panel.values, 0.0, 1.0))

    def among(chosen: Mask) -> Floats:
        counts = np.maximum(np.add.reduceat(chosen * 1.0, starts[:-1]), 1)
        beyond = np.clip((LEAST_FAULTS - 1) / counts, RARE / 2, 0.5)
        longest = quantiles(starts, np.where(chosen, lengths, np.nan), 1 - beyond)[0]
        rates = np.where(counts >= LEAST_FAULTS - 1, -np.log(beyond) / np.maximum(longest, 1), np.nan)
        return np.asarray(-counts[panel.series] * np.log1p((rates / counts)[panel.series] * repeats))

    found = among(~lowest & ~highest)
    for end in lowest, highest:
        found = np.where(end[run], np.fmax(found, among(end)), found)
    opening = starts[series]
    at_rest = ((values == values[opening]) & (lengths[opening] > 1))[run]
    found = np.where(at_rest, np.maximum(found, -repeats / lengths[opening][run]), found)
    return firsts, lengths, np.nan_to_num(found)


def before_start(series: Ints, values: Floats, patience: int) -> Mask:
    """The run that a series opens with, as the zeros before a launch, once what follows is its normal."""
    firsts, idle = np.searchsorted(series, series), np.bincount(series)
    places, moved = np.arange(len(series)) - firsts, values != values[firsts]
    np.minimum.at(idle, series[moved], places[moved])
    others = np.bincount(series[moved], minlength=len(idle))
    started = (idle > 1) & (others >= idle.clip(LEAST_CELLS, patience))
    return np.asarray(places < (idle * started)[series])
