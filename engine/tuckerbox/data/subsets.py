"""Observations less some labels, or less what is older than some time. Nothing of what goes is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tuckerbox import spill
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask
from tuckerbox.data.attribute_table import AttributeTable
from tuckerbox.data.duplicates import settled, with_gaps
from tuckerbox.data.events import Events
from tuckerbox.data.merge import moved
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import LeftOut, Observations, Tally
from tuckerbox.data.piecewise import in_pieces
from tuckerbox.errors import InvalidInput

Labels: TypeAlias = Mapping[str, Sequence[Any]]
"""By the name of their mode."""


def among(mode: Mode, labels: Sequence[Any]) -> Mask:
    """Which of the mode's labels these are."""
    found = np.zeros(len(mode) + 1, bool)  # the last takes those that it lacks
    found[[mode.position(label) for label in labels]] = True
    return found[:UNKNOWN]


def without_labels(cells: Observations, labels: Labels) -> Observations:
    """Less these labels, with their cells, events and attributes."""
    if not labels:
        return cells
    modes = tuple(
        replace(mode, attributes=without_keys(mode.attributes, labels[mode.name]))
        if mode.attributes and mode.name in labels
        else mode
        for mode in cells.modes
    )
    return only_labels(
        replace(cells, modes=modes), [~among(mode, labels.get(mode.name, ())) for mode in modes]
    )


def without_keys(table: AttributeTable, labels: Sequence[Any]) -> AttributeTable | None:
    kept = pa.array(~among(table.keys, labels))
    keys = replace(table.keys, labels=table.keys.labels.filter(kept))
    return AttributeTable(keys, table.columns.filter(kept)) if len(keys) else None


def only_labels(cells: Observations, kept: Sequence[Mask]) -> Observations:
    places = [np.where(mask, np.cumsum(mask) - 1, UNKNOWN) for mask in kept]

    def stay(index: Ints) -> Mask:
        return np.asarray(np.all([mask[labels] for mask, labels in zip(kept, index, strict=True)], axis=0))

    def inside(index: Ints, *columns: Floats) -> list[np.ndarray]:
        chosen = spill.computed(stay, index)
        return [moved(spill.compress(chosen, index), places), *(spill.compress(chosen, c) for c in columns)]

    (index, values), events = inside(cells.index, cells.values), cells.events
    if events:
        events = Events(*inside(events.index, events.values, events.times))
    if averaged := cells.averaged:
        averaged = Tally(*inside(*averaged))
    modes = tuple(_narrowed(mode, mask) for mode, mask in zip(cells.modes, kept, strict=True))
    gaps = inside(cells.gaps)[0]
    return replace(
        cells,
        modes=modes,
        index=index,
        values=values,
        gaps=gaps,
        events=events,
        averaged=averaged,
        left_out=tuple(_with_twins_in(modes, column) for column in cells.left_out),
    )


def events_since(cells: Observations, seconds: float) -> Observations:
    """The cells that the later events make. All the labels stay."""
    assert cells.events
    events = cells.events.only(slice(int(np.searchsorted(cells.events.times, seconds)), None))
    index, values = with_gaps((events.index, events.values, cells.gaps))
    return replace(
        settled(cells.modes, index, values, cells.absent, cells.duplicates),
        events=replace(events, index=spill.concatenated(events.index)),
        left_out=cells.left_out,
        headings=cells.headings,
    )


def _with_twins_in(modes: Sequence[Mode], column: LeftOut) -> LeftOut:
    if not column.pairs:
        return column
    keys, labels = column.pairs
    kept = pa.array(next(mode for mode in modes if mode.name == column.twin).positions(keys) != UNKNOWN)
    return replace(column, pairs=(keys.filter(kept), labels.filter(kept)))


def _narrowed(mode: Mode, kept: Mask) -> Mode:
    unseen = None if mode.unseen is None or not mode.unseen[kept].any() else mode.unseen[kept]
    return replace(mode, labels=mode.labels.filter(pa.array(kept)), unseen=unseen)


def what_is_left(cells: Observations, forgotten: Labels) -> Observations:
    if forgotten and not len((cells := without_labels(cells, forgotten)).values):
        raise InvalidInput("forget: no cell would be left; delete the model instead")
    return _without_last_zeros(cells, forgotten)


def _without_last_zeros(cells: Observations, forgotten: Labels) -> Observations:
    """The empty periods that led up to a forgotten time go with it."""
    kept = [np.ones(size, bool) for size in cells.shape]
    for number, (mode, mask) in enumerate(zip(cells.modes, kept, strict=True)):
        if mode.bucket and mode.name in forgotten and cells.absence.measured and cells.values.any():
            pieces = in_pieces(cells)
            mask[max(index[number, values != 0].max(initial=0) for index, values in pieces) + 1 :] = False
    return cells if all(map(np.all, kept)) else only_labels(cells, kept)
