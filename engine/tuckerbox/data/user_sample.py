"""A sample of users, each with all their cells and events, so that a user looks as in the whole."""

from dataclasses import replace

import numpy as np

from tuckerbox.arrays import UNKNOWN, Mask
from tuckerbox.data.attribute_table import AttributeTable
from tuckerbox.data.attributes import rows_of_labels
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations
from tuckerbox.data.subsets import only_labels


def of_whole_labels(observations: Observations, mode: int, most_cells: int, seed: int) -> Observations:
    """Those of random labels of the mode, with at most `most_cells` cells and gaps, and as many events.

    If every label has more, the smallest label is taken whole. The other modes keep all their labels.
    """
    events, modes = observations.events, list(observations.modes)
    listed = len(observations.values) + observations.gaps.shape[1]
    if not len(observations.values) or max(listed, len(events.times) if events else 0) <= most_cells:
        return observations
    kept = [np.ones(size, bool) for size in observations.shape]
    kept[mode] = _drawn(observations, mode, most_cells, seed)
    modes[mode] = _described(modes[mode], kept[mode])
    return only_labels(replace(observations, modes=tuple(modes)), kept)


def _drawn(observations: Observations, mode: int, most: int, seed: int) -> Mask:
    cells = observations.counts[mode]
    sizes, events = cells.copy(), np.zeros_like(cells)
    np.add.at(sizes, observations.gaps[mode], 1)
    if observations.events:
        np.add.at(events, observations.events.index[mode], 1)
    sizes = np.maximum(sizes, events)
    most = max(most, sizes[cells > 0].min())
    order = np.random.default_rng(seed).permutation(np.flatnonzero((cells > 0) & (sizes <= most)))
    kept = np.zeros(len(cells), bool)
    kept[order[np.cumsum(sizes[order]) <= most]] = True
    return kept


def _described(mode: Mode, kept: Mask) -> Mode:
    """With the attributes of these labels alone. A plan would refuse a table that describes none."""
    rows = np.sort(rows_of_labels(mode)[kept])
    if not (mode.attributes and len(rows := rows[rows != UNKNOWN])):
        return replace(mode, attributes=None)
    keys = replace(mode.attributes.keys, labels=mode.attributes.keys.labels.take(rows))
    return replace(mode, attributes=AttributeTable(keys, mode.attributes.columns.take(rows)))
