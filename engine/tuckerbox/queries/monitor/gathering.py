"""From the faults of each view to incidents: one for each stretch of trouble in a series."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.queries.monitor.tails import RARE
from tuckerbox.queries.monitor.watch import Faults, Watch

GAP = 2  # healthy cells, or a quarter of its length so far, that an incident goes on across
LONGEST_SPIKE = 3
SAME_TIME = 0.04  # of a season: about an hour of a day
LEAST_RECURRENCES = 4
ALWAYS_LISTED = 10  # of one series
STUCK, TOGETHER, ALONE = range(3)  # where a fault was found


class Incident(NamedTuple):
    first: int
    last: int
    peak: int
    """Cells of the panel."""
    kind: str
    ongoing: bool
    p_value: float
    with_peers: bool
    """Whether it stands out most given its peers, and not by its own past."""


def incidents_of(watch: Watch) -> list[Incident]:
    views, series = (watch.together, watch.alone), watch.panel.series
    by_source = watch.stuck, *(_unusual(watch, view.faults, view.followed.excess) for view in views)
    faults = Faults(*map(np.concatenate, zip(*by_source, strict=True)))
    sources = np.repeat([STUCK, TOGETHER, ALONE], [len(each.firsts) for each in by_source])
    settled = np.array([np.zeros(len(series)), *(view.followed.jumps for view in views)]) != 0
    groups = _stretches(faults, series, settled[sources, faults.firsts + faults.lengths - 1])
    found = [_incident(watch, faults.only(group), sources[group]) for group in groups]
    by_series = groupby(found, lambda incident: series[incident.first])
    return [each for number, own in by_series for each in _rare(own, int(watch.panel.lengths[number]))]


def _stretches(faults: Faults, series: Ints, settled: Mask) -> list[Ints]:
    """The faults that overlap, or nearly, in the order of their cells. One that has `settled` is over."""
    groups, start, stop, gap = list[list[int]](), 0, 0, 0
    for number in np.argsort(faults.firsts, kind="stable").tolist():
        first = faults.firsts[number]
        if not groups or series[first] != series[start] or first - stop > gap:
            groups.append([])
            start = stop = first
        groups[-1].append(number)
        if (end := first + faults.lengths[number]) >= stop:
            stop, gap = end, -1 if settled[number] else max(GAP, (end - start) // 4)
    return [np.array(group) for group in groups]


def _rare(incidents: Iterable[Incident], cells: int) -> list[Incident]:
    """The worst of one series', and any ongoing. If it has a great many, the lesser ones are its nature."""
    ranked = sorted(incidents, key=lambda incident: incident.p_value)
    covered = np.cumsum([incident.last + 1 - incident.first for incident in ranked[ALWAYS_LISTED:]])
    listed = ALWAYS_LISTED + np.count_nonzero(covered <= RARE * cells)
    return ranked[:listed] + [incident for incident in ranked[listed:] if incident.ongoing]


def _incident(watch: Watch, faults: Faults, sources: Ints) -> Incident:
    """The view in which it stands out most says where it starts and ends."""
    panel, moving = watch.panel, sources != STUCK
    best = sources[moving][faults.p_values[moving].argmin()] if moving.any() else TOGETHER
    view, own = watch.together if best == TOGETHER else watch.alone, faults.only(~moving | (sources == best))
    first, stop = int(own.firsts.min()), int((own.firsts + own.lengths).max())
    peak = first + int(np.abs(view.followed.scores[0, first:stop]).argmax())
    is_stuck = 2 * faults.lengths[~moving].sum() >= stop - first
    ongoing = stop == panel.starts[panel.series[first] + 1]
    is_spike = stop - first <= (1 if ongoing else LONGEST_SPIKE)
    kind = "stuck" if is_stuck else "spike" if is_spike else "shift"
    return Incident(
        first, stop - 1, peak, kind, bool(ongoing), float(faults.p_values.min()), bool(best == TOGETHER)
    )


def _unusual(watch: Watch, faults: Faults, excess: Floats) -> Faults:
    """Without what a series does in most cycles at about the same time, as under a nightly job.

    A season holds such a thing only if it keeps to the very step.
    """
    panel, routine = watch.panel, np.zeros(len(faults.firsts), bool)
    series = panel.series[faults.firsts]
    for number in np.flatnonzero(np.bincount(series) >= LEAST_RECURRENCES):
        own = slice(*np.searchsorted(series, [number, number + 1]))
        spans = zip(faults.firsts[own], faults.lengths[own], strict=True)
        sizes = np.array([excess[first : first + length].sum() for first, length in spans])
        for period in panel.periods:
            routine[own] |= _recurs(
                panel.steps[faults.firsts[own]] / period, sizes, panel.lengths[number] / period
            )
    return faults.only(~routine)


def _recurs(times: Floats, sizes: Floats, cycles: float) -> Mask:
    """Which faults have one at least half as large in half of the cycles. `times` are in cycles."""
    found, needed = np.zeros(len(times), bool), max(cycles / 2, LEAST_RECURRENCES)
    for number in range(len(times) if len(times) >= needed else 0):
        apart = times - times[number]
        alike = (np.abs(apart - np.rint(apart)) <= SAME_TIME) & (
            sizes * sizes[number] >= sizes[number] ** 2 / 2
        )
        found[number] = len(np.unique(np.rint(apart[alike]))) >= needed
    return found
