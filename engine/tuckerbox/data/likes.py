"""Any table of users and items, read as who took what."""

from dataclasses import replace

import numpy as np

from tuckerbox import spill, supervision
from tuckerbox.arrays import Ints, Mask
from tuckerbox.data.events import Events
from tuckerbox.data.observations import Observations, fibres


def as_likes(observations: Observations) -> Observations:
    """Implicit feedback without times. To rate an item at all is to take it."""
    absence, values = observations.absence, observations.values
    if not absence.ranks:
        values = spill.computed(lambda some: (absence.unknown | (some != 0)) * 1.0, values)
    return replace(observations, values=values, absent="implicit", events=None)


def takings(observations: Observations) -> Events:
    """The events in which an item was taken."""
    events, chosen = all_events(observations), taken(observations)
    return events if chosen is None else events.only(chosen)


def all_events(observations: Observations) -> Events:
    """Without times, they are the cells."""
    values = observations.values
    return observations.events or Events(observations.index, values, np.broadcast_to(0.0, values.shape))


def taken(observations: Observations) -> Mask | None:
    """In which of `all_events` an item was taken. None if in all."""
    events, absence = all_events(observations), observations.absence
    if absence.unknown:
        return None
    chosen = spill.computed(lambda values: values > 0 if absence.ranks else values != 0, events.values)
    if observations.events and absence.ranks and observations.values.min(initial=1) <= 0:
        _drop_withdrawn(chosen, events, observations)
    return None if chosen.all() else chosen


def _drop_withdrawn(chosen: Mask, events: Events, cells: Observations) -> None:
    """A later row may withdraw a like."""

    def keys(index: Ints) -> Ints:
        return fibres(index, cells.shape, -1)

    liked = spill.computed(
        lambda index, values: np.where(values > 0, keys(index), -1), cells.index, cells.values
    )
    liked.sort()
    for piece in spill.pieces(len(chosen)):
        supervision.check()
        wanted = keys(events.index[:, piece])
        order = np.argsort(wanted)  # searching in order is several times quicker
        chosen[piece][order] &= (
            liked.take(np.searchsorted(liked, wanted[order]), mode="clip") == wanted[order]
        )
