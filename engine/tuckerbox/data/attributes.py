"""Attributes travel on their mode, so that folds, updates and archives carry them unasked."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tuckerbox.arrays import UNKNOWN, Ints
from tuckerbox.data.attribute_table import AttributeTable
from tuckerbox.data.conforming import restored
from tuckerbox.data.joining import joined
from tuckerbox.data.merge import moved, moved_tally
from tuckerbox.data.modes import Mode, mode_number
from tuckerbox.data.observations import Observations
from tuckerbox.data.stamps import DateLabels, Stamps
from tuckerbox.data.timeline import Timeline, is_dated
from tuckerbox.errors import InvalidInput
from tuckerbox.spec import Time


def with_attributes(observations: Observations, features: Mapping[str, AttributeTable]) -> Observations:
    """Keys that are no labels become labels without cells, but not dates, which would move the calendar.

    In an update all the keys may be new, so it is the plan that refuses keys which match nothing.
    """
    observations = restored(observations, features)
    modes = list(observations.modes)
    places = [np.arange(len(mode), dtype=np.int32) for mode in modes]
    for name, table in features.items():
        number = mode_number(modes, name, "features")
        mode, keys = modes[number], table.keys
        if is_dated(mode):
            _refuse_undated(mode, table)
            keys = replace(keys, labels=mode.labels[:0])
        described = replace(keys, attributes=table, unseen=np.ones(len(keys), bool))
        modes[number], places[number], _ = joined(mode, described)
        _refuse_clashes(modes[number], table)
    if observations.shape == tuple(map(len, modes)):
        return replace(observations, modes=tuple(modes))
    index, gaps, events = moved(observations.index, places), observations.gaps, observations.events
    relabelled = replace(
        observations,
        modes=tuple(modes),
        index=index,
        gaps=moved(gaps, places),
        averaged=moved_tally(observations.averaged, places),
    )
    if not all((np.diff(place) > 0).all() for place in places):  # numbers that became text sort otherwise
        in_order = Observations.from_cells(relabelled.modes, index, observations.values)
        relabelled = replace(relabelled, index=in_order.index, values=in_order.values)
    return replace(relabelled, events=events and replace(events, index=moved(events.index, places)))


def no_cells(observations: Observations) -> Observations:
    """What an update of attributes alone adds to these observations."""
    events, none = observations.events, observations.index[:, :0]
    cells = replace(
        observations, index=none, values=observations.values[:0], gaps=none, averaged=None, left_out=()
    )
    return replace(cells, events=events and events.only(slice(0)))


def rows_of_labels(mode: Mode) -> Ints:
    """Each label's row in the mode's table of attributes, or UNKNOWN."""
    rows = np.full(len(mode) + 1, UNKNOWN, np.int32)  # the last takes the keys that are no labels
    if table := mode.attributes:
        rows[_labels_of_keys(mode, table)] = np.arange(len(table.keys))
    return rows[:-1]


def check_keys(observations: Observations, time: Time | None) -> None:
    for mode in observations.modes:
        if (table := mode.attributes) and (rows_of_labels(mode)[mode.seen] == UNKNOWN).all():
            if time and time.mode == mode.name and Timeline.of(mode, time).is_spanned(table.keys):
                continue
            key, label = table.keys.labels[0], mode.labels[int(mode.seen.argmax())]
            raise InvalidInput(
                f"features.{mode.name}: no key in the column {table.keys.name!r} is a label of the mode "
                f"{mode.name!r}; the keys are like {str(key)!r}, and the labels like {str(label)!r}"
            )


def _labels_of_keys(mode: Mode, table: AttributeTable) -> Ints:
    return mode.positions(DateLabels(mode.labels, mode.timezone).adopted(table.keys.labels))


def _refuse_undated(mode: Mode, table: AttributeTable) -> None:
    """Such keys could never become labels, so an update would lose their rows."""
    keys = table.keys.labels
    if not Stamps.of(keys).valid.any() and (_labels_of_keys(mode, table) == UNKNOWN).all():
        raise InvalidInput(
            f"features.{mode.name}: the labels of {mode.name!r} are dates, and keys such as "
            f"{str(keys[0])!r} are not; write them as 2024-01-31, or upload them with a `date_format`"
        )


def _refuse_clashes(mode: Mode, table: AttributeTable) -> None:
    labels = _labels_of_keys(mode, table)
    counts = np.bincount(labels[labels != UNKNOWN], minlength=1)
    if counts.max() > 1:
        keys = [str(key) for key in table.keys.labels_at(np.flatnonzero(labels == counts.argmax()))]
        raise InvalidInput(f"features.{mode.name}: the keys {keys} are the same label; keep one of them")
