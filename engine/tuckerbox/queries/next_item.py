"""The signals of a user's next item: P(item | user, now) ~ exp(weights . signals).

Those from the factors are each one vector for the user, and those of the items one number an item. So all
the items are scored by one scan, and a few corrections for those that the user's history touches.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tuckerbox import spill
from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.events import Events
from tuckerbox.data.label_cells import LabelCells
from tuckerbox.data.observations import Observations
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.ranker import HALF_LIVES, ITEM_SIGNALS, ItemTables, decays
from tuckerbox.queries.explain import likeness
from tuckerbox.queries.shortlist import Codes

LATEST = {"latest": 0.5, "recent": 0.85}
"""By how much an item's weight falls with each later one."""
FOLLOWED_ITEMS = 24
IF_TAKEN = ("popularity", "repeat_rate")
"""The items' signals that count otherwise for a user who has had the item."""
REPEATS = ("taken", "times_taken", *(f"taken_{name}" for name in (*IF_TAKEN, *HALF_LIVES)))
MOST_EVENTS = 2000  # of one user
MOST_TYPES = 8


@dataclass(frozen=True, eq=False)
class Catalogue:
    """What all users share. `likes` is fitted to who took what, and a `span` of 0 means no times."""

    cells: Observations
    events: Events
    pair: list[int]
    likes: Predictor
    tables: ItemTables
    span: float
    taken: Mask | None = None
    """Which of the events belong in a history, if not all."""
    by_user: LabelCells | None = None
    """Of the events, if that is at hand."""

    @cached_property
    def rows(self) -> Floats:
        return self.likes.ensemble.factor(self.pair[1], member=0)

    @cached_property
    def likeness(self) -> Floats:
        return likeness(self.rows)

    @cached_property
    def covariance(self) -> Floats:
        return np.atleast_2d(np.cov(self.rows.T, bias=True)).astype(self.rows.dtype)

    @cached_property
    def codes(self) -> Codes:
        return Codes.of(self.rows.T, np.eye(self.rows.shape[1]))

    @cached_property
    def types(self) -> dict[str, tuple[int, int]]:
        """Each type of event, such as `event=buy`, as a mode and a label of it."""
        return {
            f"{mode.name}={label}": (number, position)
            for number, mode in enumerate(self.cells.modes)
            if number not in self.pair and 1 < len(mode) <= MOST_TYPES and self.cells.absence.ranks
            for position, label in enumerate(mode.labels.to_pylist())
        }

    @cached_property
    def names(self) -> list[str]:
        """Of the signals, in their order: from the factors, of the items, and near the user's items."""
        timed = [*LATEST] if self.span else []
        views = ["taste", *(f"like_{name}" for name in timed), *self.types]
        views += [] if self.cells.absence.ranks else ["like_best_rated"]
        return [
            *views,
            *ITEM_SIGNALS[: self.tables.signals.shape[1]],
            *(f"after_{n}" for n in timed),
            *REPEATS,
        ]

    def weighed(self, by_name: Mapping[str, float]) -> "Weights":
        weights, count = (
            np.array([by_name.get(name, 0.0) for name in self.names]),
            self.tables.signals.shape[1],
        )
        views, items, near = np.split(weights, self.names.index(ITEM_SIGNALS[0]) + np.array([0, count]))
        return Weights(
            views, self.tables.signals @ items.astype(np.float32), *np.split(near, [-len(REPEATS)])
        )

    def history(self, user: int) -> Events:
        own = self._by_user.places(user, user + 1) if user >= 0 else np.empty(0, np.intp)
        return self.events.only((own if self.taken is None else own[self.taken[own]])[-MOST_EVENTS:])

    @cached_property
    def _by_user(self) -> LabelCells:
        users, size = self.events.index[self.pair[0]], self.cells.shape[self.pair[0]]
        return self.by_user or LabelCells.of(users, spill.totals(users, size).astype(np.int64))


class Weights(NamedTuple):
    views: Floats
    items: Floats
    """(I,): each item's own signals, summed."""
    after: Floats
    repeats: Floats


class Profile:
    """One user's side of the signals. `user` is a position whose fitted row stands for the history, or -1."""

    def __init__(self, catalogue: Catalogue, history: Events, user: int) -> None:
        self.catalogue, self.history = catalogue, history
        latest_first = history.index[catalogue.pair[1], ::-1]
        # `_later` is how many other items were taken since.
        self.taken, last, self._which, self._later = distinct(_sorted_keys(latest_first))
        values = history.values[::-1]
        ranks = catalogue.cells.absence.ranks
        self._counts = np.bincount(self._which, values if ranks else None, len(self.taken))
        views = [
            np.log2(1 + self._counts),
            *(decay**self._later for decay in LATEST.values() if catalogue.span),
        ]
        for mode, label in catalogue.types.values():
            views.append(np.bincount(self._which, history.index[mode, ::-1] == label, len(last)) > 0)
        self.values = values[last]
        """The latest of each taken item."""
        if not ranks:
            views.append(self.values - self.values.sum() / max(len(last), 1))
        by_item = np.array(views, catalogue.rows.dtype)
        vectors = by_item @ catalogue.rows[self.taken] @ catalogue.likeness
        spreads = self._spreads(vectors)
        self.views, self.vectors = by_item / spreads, vectors / spreads
        """(views, taken items) and (views, R). Over all the items, each view's scores have an sd of 1."""
        if user >= 0:
            row = catalogue.likes.ensemble.factor(catalogue.pair[0])[user]
            self.vectors[:1] = row / self._spreads(row)

    def signals(self, items: Ints) -> Floats:
        """(n, signals)."""
        by_factors = self.catalogue.rows[items] @ self.vectors.T
        near = _at(items, *self._after), _at(items, self.taken, self._repeats)
        return np.hstack([by_factors, self.catalogue.tables.signals[items], *near])

    def rough(self, weights: Weights) -> Floats:
        """All the items' scores, up to a constant."""
        scores = self.catalogue.codes.scores(weights.views @ self.vectors, weights.items)
        for items, extra in self._corrections(weights):
            np.add.at(scores, items, extra.astype(np.float32))
        return scores

    def scores(self, weights: Weights, items: Ints) -> Floats:
        scores = self.catalogue.rows[items] @ (weights.views @ self.vectors) + weights.items[items]
        return np.asarray(scores + sum(_at(items, *extra) for extra in self._corrections(weights)))

    def parts(self, weights: Weights, items: Ints) -> Floats:
        """(n, taken items): what each of the user's items adds to the scores of these."""
        catalogue, (latest, decayed) = self.catalogue, self._followed
        parts = (
            catalogue.rows[items]
            @ catalogue.likeness
            @ catalogue.rows[self.taken].T
            * (weights.views @ self.views)
        )
        follows = catalogue.tables.neighbours[self.taken[latest]] == items[:, None, None]
        shares = (follows * catalogue.tables.shares[self.taken[latest]]).sum(axis=2)[:, None] * decayed
        shares /= shares.sum(axis=2, keepdims=True) + 1e-30
        parts[:, latest] += np.einsum("nd,ndt->nt", _at(items, *self._after) * weights.after, shares)
        return np.asarray(parts + (items[:, None] == self.taken) * (self._repeats @ weights.repeats))

    def _corrections(self, weights: Weights) -> list[tuple[Ints, Floats]]:
        after = [(self._after[0], self._after[1] @ weights.after)]
        return [*after, (self.taken, self._repeats @ weights.repeats)] if weights.repeats.any() else after

    def _spreads(self, vectors: Floats) -> Floats:
        variances = ((vectors @ self.catalogue.covariance) * vectors).sum(axis=1, keepdims=True)
        return np.asarray(np.sqrt(np.where(variances > 1e-30, variances, np.inf)))

    @cached_property
    def _followed(self) -> tuple[Ints, Floats]:
        """The latest of the taken items, and their weights under each decay."""
        latest = np.flatnonzero(self._later < FOLLOWED_ITEMS)
        rates = np.array([*LATEST.values()] if self.catalogue.span else [])[:, None]
        return latest, (1 - rates) * rates ** self._later[latest]

    @cached_property
    def _after(self) -> tuple[Ints, Floats]:
        """The items that have followed the latest ones, and by how much more than chance, in logs."""
        tables, (latest, decayed) = self.catalogue.tables, self._followed
        followed = self.taken[latest]
        keys = _sorted_keys(tables.neighbours.take(followed, axis=0))
        items, sums = summed_by_item(keys, tables.shares.take(followed, axis=0), decayed)
        return items, np.log1p(sums * len(tables.signals))

    @cached_property
    def _repeats(self) -> Floats:
        """(taken items, REPEATS)."""
        tables, times, count = self.catalogue.tables, self.history.times[::-1], len(self.taken)
        ages = times.max(initial=tables.now) - times
        lately = [
            np.bincount(self._which, weights, count) for weights in decays(ages, self.catalogue.span or 1)
        ]
        of_items = dict(zip(ITEM_SIGNALS, tables.signals[self.taken].T, strict=False))
        if_taken = (of_items.get(name, np.zeros(count)) for name in IF_TAKEN)
        return np.array([np.ones(count), np.log1p(self._counts), *if_taken, *np.log1p(lately)]).T


def _sorted_keys(items: Ints) -> Ints:
    """Each has an item in its high half, and its flat place in the low one."""
    keys = items.ravel().astype(np.int64) << 32
    keys |= np.arange(len(keys))
    keys.sort()
    return keys


@kernel
def distinct(keys: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """The distinct items, the first place of each, which is at each place, and how many come before each."""
    items, firsts, which, before = np.empty((4, len(keys)), np.int64)
    count = 0
    for key in keys:
        if not count or items[count - 1] != key >> 32:
            items[count], firsts[count] = key >> 32, key & 0xFFFFFFFF
            count += 1
        which[key & 0xFFFFFFFF] = count - 1
    met = 0
    for place in range(len(keys)):
        if firsts[which[place]] == place:
            before[which[place]] = met
            met += 1
    return items[:count], firsts[:count], which, before[:count]


@kernel
def summed_by_item(keys: Ints, shares: Floats, weights: Floats) -> tuple[Ints, Floats]:
    """The distinct items, and the sums of their `shares` (t, K) under each row of `weights` (d, t)."""
    items, sums, count = np.empty(len(keys), np.int64), np.zeros((len(keys), len(weights))), 0
    for key in keys:
        if not count or items[count - 1] != key >> 32:
            items[count] = key >> 32
            count += 1
        row, column = divmod(np.uint32(key & 0xFFFFFFFF), np.uint32(shares.shape[1]))
        for d in range(len(weights)):
            sums[count - 1, d] += weights[d, row] * shares[row, column]
    return items[:count], sums[:count]


def _at(items: Ints, keys: Ints, values: Floats) -> Floats:
    """The values of these items among ascending keys, and 0 for the others."""
    found = np.zeros((len(items), *values.shape[1:]))
    if len(keys):
        places = np.searchsorted(keys, items) % len(keys)
        hit = keys[places] == items
        found[hit] = values[places[hit]]
    return found
