"""How well the lists that `recommend` serves find what a dataset's users took."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from tuckerbox import supervision
from tuckerbox.algebra.query_kernels import AVERAGE
from tuckerbox.arrays import UNKNOWN, Ints, Mask
from tuckerbox.data.label_cells import whole_labels
from tuckerbox.data.modes import mode_number
from tuckerbox.evaluation.comparison import MODEL, Figure, Scores
from tuckerbox.evaluation.matching import Matched
from tuckerbox.model.ranker import ITEM_SIGNALS
from tuckerbox.queries.by_value import check_ranks
from tuckerbox.queries.cache import label_cells
from tuckerbox.queries.contexts import Context
from tuckerbox.queries.recommend import Eligible, RecommendQuery, own_cells, ranked

MOST_USERS, FEWEST_USERS = 10_000, 500
MOST_SCORES = 100_000_000  # users times items
MOST_LISTED = 1_000_000  # users times k

Lister: TypeAlias = Callable[[int], Ints]
"""From one of the dataset's users to a model's items, the best first."""


@dataclass(frozen=True, eq=False)
class Lists:
    users: int
    scores: Scores | None
    notes: list[str]

    @classmethod
    def of(cls, models: dict[str, Matched], pair: list[str], k: int, exclude_seen: bool) -> Self:
        """`pair` names the user's mode and the item's."""
        shops = {who: _Shop(each, pair, k, exclude_seen) for who, each in models.items()}
        own = shops[MODEL]
        wanted, notes = _wanted(own, min(MOST_LISTED // k, max(MOST_SCORES // own.size, FEWEST_USERS)))
        for shop in shops.values() if exclude_seen else ():
            wanted = {user: items[~shop.has_seen(user, items)] for user, items in wanted.items()}
        if not (wanted := {user: items for user, items in wanted.items() if len(items)}):
            remedy = " Evaluate on later events, or set `exclude_seen` to false." * exclude_seen
            return cls(0, None, [f"No user likes an item{' that is new to them' * exclude_seen}.{remedy}"])
        listers: dict[str, tuple[_Shop, Lister]] = {
            who: (shop, shop.recommended) for who, shop in shops.items()
        }
        listers |= {name: (own, lister) for name, lister in own.baselines().items()}
        figures = {who: _judged(*lister, wanted, k) for who, lister in listers.items()}
        return cls(len(wanted), Scores(figures), notes)


class _Shop:
    """One model's side of the lists."""

    def __init__(self, matched: Matched, pair: list[str], k: int, exclude_seen: bool) -> None:
        self.matched, self.model = matched, matched.model
        self.user, self.item = (mode_number(self.model.modes, name, "roles") for name in pair)
        self.size = len(self.model.modes[self.item])
        self._query = RecommendQuery(mode=pair[1], k=k, exclude_seen=exclude_seen)
        self._eligible = Eligible.of(self.model, self._query)
        check_ranks(self.model, self._context(0), exclude_seen)

    def positions(self, items: Ints) -> Ints:
        return self.matched.positions[self.item][items]

    def has_seen(self, user: int, items: Ints) -> Mask:
        return np.isin(self.positions(items), self._seen(user))

    def recommended(self, user: int) -> Ints:
        return ranked(self.model, self._query, self._context(user), self._eligible).labels

    def baselines(self) -> dict[str, Lister]:
        popular, tables = np.argsort(-self._takers(), kind="stable"), self.model.item_tables
        found = {"popular": self._in_order(popular)}
        if tables and tables.signals.shape[1] > (trend := ITEM_SIGNALS.index("trend_medium")):
            found["popular_now"] = self._in_order(np.lexsort((-tables.signals[:, trend], tables.new)))
        if not self._query.exclude_seen:
            found["own_items"] = lambda user: self._habits(user, popular)
        return found

    def _takers(self) -> Ints:
        """How many users have taken each item."""
        cells, takers = self.model.observations, np.zeros(self.size, np.int64)
        by_user = label_cells(self.model, self.user)
        for users in whole_labels(np.diff(by_user.starts)):
            pairs = np.empty(0, np.int64)
            for places in by_user.pieces(users.start, users.stop):
                supervision.check()
                if not cells.absence.unknown:
                    places = places[
                        cells.values[places] > 0 if cells.absence.ranks else cells.values[places] != 0
                    ]
                user, item = (cells.index[mode].take(places) for mode in (self.user, self.item))
                pairs = np.sort(np.r_[pairs, user.astype(np.int64) << 32 | item])
                pairs = pairs[np.diff(pairs, prepend=-1) > 0]
            np.add.at(takers, pairs & 0xFFFFFFFF, 1)
        return takers

    def _in_order(self, items: Ints) -> Lister:
        return lambda user: self._without(items, self._seen(user) if self._query.exclude_seen else items[:0])

    def _habits(self, user: int, popular: Ints) -> Ints:
        """The user's own items by their summed values, and then the popular ones."""
        labels, values = own_cells(self.model, self._context(user), None)
        taken, which = np.unique(labels, return_inverse=True)
        most = taken[np.argsort(-np.bincount(which, values), kind="stable")]
        return np.concatenate([most, self._without(popular, taken)])[: self._query.k]

    def _without(self, items: Ints, barred: Ints) -> Ints:
        first = items[: self._query.k + len(barred)]
        return np.asarray(first[~np.isin(first, barred)][: self._query.k])

    def _seen(self, user: int) -> Ints:
        return own_cells(self.model, self._context(user), None)[0]

    def _context(self, user: int) -> Context:
        positions = np.full(len(self.model.modes), AVERAGE, np.int32)
        positions[self.user] = self.matched.positions[self.user][user]
        return Context(self.item, positions, self.user, None)


def _wanted(own: _Shop, most: int) -> tuple[dict[int, Ints], list[str]]:
    """The items that each user, or each of a sample, liked. Both are the dataset's labels."""
    cells, trained, signals = own.matched.cells, own.model.observations, own.model.report.signals
    user, item = own.matched.order[own.user], own.matched.order[own.item]
    liked, notes = cells.values > 0, []
    if cells.absence.unknown and trained.absence.unknown:
        liked[:] = True
        if signals and signals.rated:
            total = sum(values.sum() for _, values in own.model.fitted_pieces())
            liked = cells.values >= (usual := total / (len(trained.values) - len(own.model.set_aside)))
            notes.append(
                f"An item counts as liked if it is rated at least {usual:.4g}, the mean in training."
            )
    chosen = np.zeros(cells.shape[user], bool)
    chosen[cells.index[user, liked]] = True
    if len(users := np.flatnonzero(chosen)) > (most := min(most, MOST_USERS)):
        chosen[np.random.default_rng(0).permutation(users)[most:]] = False
        notes.append(f"The lists are those of {most:,} of the {len(users):,} users, drawn at random.")
    liked &= chosen[cells.index[user]]
    pairs = np.unique(cells.index[user, liked].astype(np.int64) << 32 | cells.index[item, liked])
    users, starts = np.unique(pairs >> 32, return_index=True)
    return dict(zip(users.tolist(), np.split(pairs & 0xFFFFFFFF, starts)[1:], strict=True)), notes


def _judged(shop: _Shop, lister: Lister, wanted: dict[int, Ints], k: int) -> dict[str, Figure]:
    """An item that the model does not know is wanted all the same, and missed."""
    discounts, (ndcg, recall) = 1 / np.log2(np.arange(k) + 2), np.empty((2, len(wanted)))
    for place, (user, items) in enumerate(wanted.items()):
        supervision.check()
        known = shop.positions(items)
        hits = np.flatnonzero(np.isin(lister(user), known[known != UNKNOWN]))
        ndcg[place], recall[place] = (
            discounts[hits].sum() / discounts[: len(items)].sum(),
            len(hits) / len(items),
        )
    shares = np.full(len(wanted), 1 / len(wanted))
    return {"ndcg": Figure.mean(ndcg, shares), "recall": Figure.mean(recall, shares)}
