"""From the faults of each view to incidents: one for each stretch of trouble in a series."""

from typing import NamedTuple

import numpy as np

from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.queries.monitor.watch import Faults, Watch

GAP = 2  # healthy cells, or a quarter of its length so far, that an incident goes on across
LONGEST_SPIKE = 3
SAME_TIME = 0.04  # of a season: about an hour of a day
LEAST_RECURRENCES = 4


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
    """In the order of the panel's cells."""
    sources = (
        watch.stuck,
        *(_unusual(watch, view.faults, view.followed.excess) for view in (watch.together, watch.alone)),
    )
    firsts, lengths, p_values = map(np.concatenate, zip(*sources, strict=True))
    kinds = np.repeat(np.arange(3), [len(source.firsts) for source in sources])
    order, series, found = np.argsort(firsts, kind="stable"), watch.panel.series, []
    group, stop = list[int](), 0
    for number in order.tolist():
        if group:
            start = firsts[group[0]]
            if series[firsts[number]] != series[start] or firsts[number] - stop > max(
                GAP, (stop - start) // 4
            ):
                found.append(
                    _incident(watch, Faults(firsts[group], lengths[group], p_values[group]), kinds[group])
                )
                group = []
        stop = max(stop, firsts[number] + lengths[number]) if group else firsts[number] + lengths[number]
        group.append(number)
    if group:
        found.append(_incident(watch, Faults(firsts[group], lengths[group], p_values[group]), kinds[group]))
    return found


def _incident(watch: Watch, faults: Faults, sources: Ints) -> Incident:
    """The view in which it stands out most says where it starts and ends."""
    panel, moving = watch.panel, sources > 0
    best = sources[moving][faults.p_values[moving].argmin()] if moving.any() else 1
    view, own = watch.together if best == 1 else watch.alone, faults.only(~moving | (sources == best))
    first, stop = int(own.firsts.min()), int((own.firsts + own.lengths).max())
    peak = first + int(np.abs(view.followed.scores[0, first:stop]).argmax())
    is_stuck = 2 * faults.lengths[~moving].sum() >= stop - first
    ongoing = stop == panel.starts[panel.series[first] + 1]
    is_spike = stop - first <= (1 if ongoing else LONGEST_SPIKE)
    kind = "stuck" if is_stuck else "spike" if is_spike else "shift"
    return Incident(first, stop - 1, peak, kind, bool(ongoing), float(faults.p_values.min()), bool(best == 1))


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
