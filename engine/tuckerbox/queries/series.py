"""Which series a request is about. A series is the cells that differ only in their time.

Series are held as positions (order, n), with UNKNOWN for the time.
"""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from tuckerbox.arrays import UNKNOWN, Ints
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import fibres
from tuckerbox.data.sorting import blocks
from tuckerbox.model import Model
from tuckerbox.queries.cache import derived
from tuckerbox.queries.cells import JsonLabel
from tuckerbox.queries.times import timeline


def time_mode_of(model: Model) -> int:
    return model.modes.index(timeline(model).mode)


@derived
def existing(model: Model) -> Ints:
    """The series that have a listed cell, in the order of their `_numbers`.

    Where absent cells are zeros, a listed 0 does not count: a fit may have written them all out.
    """
    cells, time = model.observations, [time_mode_of(model)]
    counted = cells.values != 0 if cells.absence.measured else np.ones(len(cells.values), bool)
    found = (cells.index[:, block][:, counted[block]] for block in blocks(len(counted)))
    return _distinct(
        model, np.hstack([cells.index[:, :0], *(_distinct(model, part, time) for part in found)]), time
    )


def places_among_existing(model: Model, index: Ints) -> Ints:
    """Of the series of these cells, or -1."""
    known, numbers = (_numbers(model, cells, [time_mode_of(model)]) for cells in (existing(model), index))
    places = np.searchsorted(known, numbers)
    return np.where(np.searchsorted(known, numbers, "right") > places, places, -1)


@dataclass(frozen=True, eq=False)
class Selection:
    """The series that `given` picks. They are counted before they are listed, since there may be too many."""

    model: Model
    labels: dict[int, pa.Array]
    """By mode, time apart: those given, or else all."""
    keys: dict[int, Ints]
    """The labels' positions, with UNKNOWN for a given one that is in no series."""
    patterns: Ints
    """The series by their keys. One pattern stands for several where labels share a key."""

    @classmethod
    def of(cls, model: Model, given: Mapping[int, list[JsonLabel]]) -> Self:
        labels = {m: mode.labels for m, mode in enumerate(model.modes) if m != time_mode_of(model)}
        keys = {m: np.arange(len(every), dtype=np.int32) for m, every in labels.items()}
        for m, sent in given.items():
            labels[m], positions = _looked_up(model.modes[m], sent)
            keys[m] = np.where(np.isin(positions, _used_labels(model, m)), positions, UNKNOWN)
        axes = [np.unique(keys[m] if m in given else UNKNOWN) for m in range(len(model.modes))]
        # Two lists do not say which of their labels go together, so they name no series.
        if given.keys() == labels.keys() and sum(len(axis) > 1 for axis in axes) <= 1:
            return cls(model, labels, keys, np.array([axis.ravel() for axis in np.meshgrid(*axes)]))
        return cls(model, labels, keys, _matching(model, {m: keys[m] for m in given}))

    def count(self, sum_over: Iterable[int] = ()) -> int:
        """Of the series, or of their totals over some modes."""
        summed = list(sum_over)
        patterns = _distinct(self.model, self.patterns, summed) if summed else self.patterns
        repeats = (self._sharing(m, patterns[m]).astype(float) for m in self.keys if m not in summed)
        return int(np.sum(math.prod(repeats, start=np.ones(patterns.shape[1]))))

    def listed(self, sum_over: Iterable[int] = ()) -> Ints:
        """(order, n) places in `labels`, sorted by mode, those of `sum_over` last."""
        places = self.patterns.copy()
        for m, keys in self.keys.items():
            by_key, repeats = np.argsort(keys, kind="stable"), self._sharing(m, places[m])
            places = np.repeat(places, repeats, axis=1)
            within = np.arange(places.shape[1]) - np.repeat(np.cumsum(repeats) - repeats, repeats)
            places[m] = by_key[np.searchsorted(keys[by_key], places[m]) + within]
        modes = sorted(range(len(places)), key=set(sum_over).__contains__)
        return np.asarray(places[:, np.lexsort(places[modes[::-1]])])

    def _sharing(self, mode: int, keys: Ints) -> Ints:
        """How many labels have each of these keys."""
        return np.bincount(self.keys[mode] - UNKNOWN).take(keys - UNKNOWN)


@derived
def _used_labels(model: Model, mode: int) -> Ints:
    return np.unique(existing(model)[mode])


def _matching(model: Model, keys: Mapping[int, Ints]) -> Ints:
    """The existing series with these keys. A new label goes with whatever any label of its mode goes with."""
    series = existing(model)
    for m in sorted(keys, key=lambda m: UNKNOWN in keys[m]):  # plain filters first, which leave less to do
        found = series[:, np.isin(series[m], keys[m])]
        series = np.hstack([found, _distinct(model, series, [m])]) if UNKNOWN in keys[m] else found
    return series


def _distinct(model: Model, index: Ints, ignored: list[int]) -> Ints:
    """Without repeats, once the ignored modes are UNKNOWN."""
    index = index[:, np.unique(_numbers(model, index, ignored), return_index=True)[1]]
    index[ignored] = UNKNOWN
    return index


def _numbers(model: Model, index: Ints, ignored: list[int]) -> Ints:
    """One for all the cells that differ only in the ignored modes."""
    digits = index - UNKNOWN
    digits[ignored] = 0
    return fibres(digits, [len(mode) + 1 for mode in model.modes], ignored[0])


def _looked_up(mode: Mode, sent: list[JsonLabel]) -> tuple[pa.Array, Ints]:
    """The labels, as the model has them if it has them all, and their positions."""
    positions = np.array([mode.position(label) for label in sent], np.int32)
    return _as_sent(sent) if UNKNOWN in positions else mode.labels.take(positions), positions


def _as_sent(labels: list[JsonLabel]) -> pa.Array:
    """As text if no one type holds them all."""
    if len(set(map(type, labels))) == 1:
        with suppress(OverflowError):
            return pa.array(labels)
    return pa.array(map(str, labels))
