"""A sample of users, each with all their cells and events, so that a user looks as in the whole."""

from dataclasses import replace

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import UNKNOWN, Ints, Mask
from tuckerbox.data.attribute_table import AttributeTable
from tuckerbox.data.attributes import rows_of_labels
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations, Tally
from tuckerbox.data.subsets import only_labels


def of_whole_labels(observations: Observations, mode: int, most_cells: int, seed: int) -> Observations:
    """Those of random labels of the mode, with at most `most_cells` cells and gaps, and as many events.

    If every label has more, the smallest label is taken whole. The other modes keep all their labels.
    """
    events, averaged = observations.events, observations.averaged
    listed = len(observations.values) + observations.gaps.shape[1]
    if not len(observations.values) or max(listed, len(events.times) if events else 0) <= most_cells:
        return observations
    kept = _drawn(observations, mode, most_cells, seed)

    def places(index: Ints) -> Ints:
        found = (p.start + np.flatnonzero(kept.take(index[mode, p])) for p in spill.pieces(index.shape[1]))
        return np.concatenate([np.empty(0, np.intp), *found])

    cells = places(observations.index)
    if averaged:
        several = places(averaged.index)
        averaged = Tally(averaged.index[:, several], averaged.counts[several])
    sample = replace(
        observations,
        modes=tuple(_described(m, kept) if n == mode else m for n, m in enumerate(observations.modes)),
        index=observations.index[:, cells],
        values=observations.values[cells],
        gaps=observations.gaps[:, places(observations.gaps)],
        events=events and events.only(places(events.index)),
        averaged=averaged,
    )
    return only_labels(
        sample, [kept if n == mode else np.ones(len(m), bool) for n, m in enumerate(sample.modes)]
    )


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
