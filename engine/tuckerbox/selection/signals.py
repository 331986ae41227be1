"""Learning how much each signal counts, from hidden events and the signals as they stood before those."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tuckerbox import supervision
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.attributes import no_cells
from tuckerbox.data.duplicates import settled
from tuckerbox.data.events import Events
from tuckerbox.data.folds import LONE, SHARE, Fold
from tuckerbox.data.likes import as_likes
from tuckerbox.data.user_sample import of_whole_labels
from tuckerbox.inference.monitor import Monitor
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.ranker import ITEM_SIGNALS, TRENDS
from tuckerbox.planning import roles
from tuckerbox.planning.plan import Plan
from tuckerbox.queries.next_item import Catalogue, Profile, Weights
from tuckerbox.queries.top_k import best
from tuckerbox.report import Ranking
from tuckerbox.spec import CpSpec
from tuckerbox.training.item_tables import item_tables
from tuckerbox.training.softmax import Choice, softmax_weights
from tuckerbox.validation.held_out import cross_fit

START = {"taste": 0.5, "popularity": 0.3, "trend_medium": 0.3}
"""The weights that few events leave as they are."""
POSITIVE = ("trend_", "like_", "after_")
"""These signals overlap, so opposite signs among them would fit the luck of a few items."""
CUTS = 2
RANK, SWEEPS = 64, 8  # of a fold's fit
MOST_USERS, LEAST_USERS = 500, 150  # of a fold
ALTERNATIVES = 200
DEPTH = 10
FOLDS_SHARE = 0.85  # of the time; the rest is for the weights


class Learned(NamedTuple):
    weights: dict[str, float]
    with_repeats: dict[str, float] | None
    newcomers: dict[str, float]
    ranking: Ranking | None


@dataclass(frozen=True, eq=False)
class _Case:
    """A user as they stood, and the items that they went on to take."""

    profile: Profile
    wanted: Ints
    offered: Mask

    def choices(self, guess: Weights, rng: np.random.Generator) -> tuple[Choice | None, Choice]:
        """Among new items, and among all. Those that the `guess` favours are sampled more."""
        supervision.check()
        odds = np.exp((scores := self.profile.rough(guess)) - scores.max())
        chances = np.minimum(ALTERNATIVES / 2 * (odds / odds.sum() + 1 / len(odds)), 1) * self.offered
        taken = self.profile.taken
        chances[taken] = np.maximum(chances[taken], min(ALTERNATIVES / 2 / max(len(taken), 1), 1))
        chances[self.wanted] = 1
        items = np.flatnonzero(rng.random(len(chances)) < chances)
        x, offsets, wanted = self.profile.signals(items), -np.log(chances[items]), np.isin(items, self.wanted)
        new = ~np.isin(items, taken)
        among_new = (
            Choice(x[new], offsets[new], x[new & wanted].mean(axis=0)) if (new & wanted).any() else None
        )
        return among_new, Choice(x, offsets, x[wanted].mean(axis=0))

    def ndcg(self, scores: Floats) -> float:
        """Of the new items, among those that the fit had events of. NaN if there are none."""
        supervision.check()
        barred = self.profile.catalogue.tables.new
        barred[self.profile.taken] = True
        hits = np.isin(best(np.where(barred, -np.inf, scores), DEPTH), self.wanted)
        discounts = 1 / np.log2(np.arange(DEPTH) + 2)
        return float(
            discounts[: len(hits)] @ hits / (discounts[: (~barred[self.wanted]).sum()].sum() or np.nan)
        )


@dataclass(frozen=True, eq=False)
class _Split:
    before: Catalogue
    """With the kept events and their tables. Its factors still know the hidden ones."""
    after: Events
    offered: Mask
    """The items that could have been recommended: those with kept events, or else with attributes."""

    @classmethod
    def of(cls, whole: Catalogue, kept: Mask, hidden: Mask) -> Self | None:
        item, before = whole.pair[1], whole.events.only(kept)
        mode = whole.cells.modes[item]
        offered = (np.bincount(before.index[item], minlength=len(mode)) > 0) | (mode.attributes is not None)
        after = whole.events.only(hidden & offered[whole.events.index[item]])
        if not (len(before.times) and len(after.times)):
            return None
        tables = item_tables(before, whole.pair, len(mode), whole.span)
        return cls(replace(whole, events=before, tables=tables), after, offered)

    def everybody(self) -> Choice:
        """By the items' signals alone, with each user counted once."""
        users, items = self.after.index[self.before.pair][:, self.after.firsts(self.before.pair)]
        signals, shares = self.before.tables.signals, 1 / np.bincount(users)[users]
        chosen = np.average(signals[items], axis=0, weights=shares)
        return Choice(signals[self.offered], np.zeros(self.offered.sum()), chosen, round(shares.sum()))

    def cases(self, plan: Plan, most: int, monitor: Monitor, rng: np.random.Generator) -> list[_Case]:
        """Of users with kept events."""
        (user, item), kept = self.before.pair, self.before.events
        users = rng.permutation(np.intersect1d(self.after.index[user], kept.index[user]))[:most]
        if not len(users):
            return []
        catalogue = replace(self.before, likes=self._fitted(plan, monitor))
        index = self.after.index[:, np.isin(self.after.index[user], users)]
        return [
            _Case(
                Profile(catalogue, catalogue.history(u), u),
                np.unique(index[item, index[user] == u]),
                self.offered,
            )
            for u in users.tolist()
        ]

    def _fitted(self, plan: Plan, monitor: Monitor) -> Predictor:
        cells, events, modes = self.before.cells, self.before.events, list(self.before.cells.modes)
        if modes[item := self.before.pair[1]].attributes:
            modes[item] = replace(modes[item], unseen=self.before.tables.new)
        values = events.values.copy() if cells.absence.ranks else np.ones(len(events.values))
        kept = settled(tuple(modes), events.index.copy(), values, "implicit", "sum")
        fold = Fold(kept, no_cells(kept), np.full(0, LONE), None, False)
        return next(cross_fit(plan, [fold], monitor))[1].predictor


def learn(whole: Catalogue, spec: CpSpec, monitor: Monitor) -> Learned:
    """`spec` is that of the fit of who took what."""
    cells = replace(whole.cells, events=whole.events)
    sample = of_whole_labels(cells, whole.pair[0], roles.LEARNING_EVENTS, spec.seed)
    if not (sample.events and len(sample.events.times)):
        return unlearned(whole)
    return _learned(replace(whole, cells=sample, events=sample.events), spec, monitor)


def _learned(whole: Catalogue, spec: CpSpec, monitor: Monitor) -> Learned:
    """Each fold fits factors and counts tables of its own, so those of `whole` may be of more users."""
    assert isinstance(spec.rank, int)
    rng, names = np.random.default_rng([spec.seed, 2]), whole.names
    short = {"rank": min(spec.rank, RANK), "max_sweeps": min(spec.max_sweeps or SWEEPS, SWEEPS)}
    plan = Plan.checked(as_likes(whole.cells), spec.model_copy(update=short))
    splits, cuts, last, hidings = list[_Split](), list[list[_Case]](), list[_Case](), list(_cuts(whole, rng))
    count, folds = len(hidings) + bool(whole.span), monitor.part(monitor.stage, 0, FOLDS_SHARE)
    for number in folds.paced(range(count)):
        part = folds.part(folds.stage, number / count, (number + 1) / count, shares_time=False)
        if number < len(hidings) and (split := _Split.of(whole, *hidings[number])):
            splits.append(split)
            cuts.append(split.cases(plan, MOST_USERS, part, rng))
        elif number == len(hidings) and (split := _Split.of(whole, *_last_items(whole))):
            last = split.cases(plan, max(sum(map(len, cuts)) // CUTS, LEAST_USERS), part, rng)
    later = [case for cases in cuts for case in cases]
    sampled, of_items = (
        [pair for cases in cuts for pair in _choices(cases, rng)],
        np.isin(names, ITEM_SIGNALS),
    )
    item_names = [name for name in names if name in ITEM_SIGNALS]
    # Most last items were taken long ago, so they get weights of their own for today's trends.
    choices = [_apart(new, of_items, False) for new, _ in sampled if new]
    choices += [_apart(new, of_items, True) for new, _ in _choices(last, rng) if new]
    weights = _weights(choices, names + [f"then_{name}" for name in item_names])
    repeats = any(np.isin(case.wanted, case.profile.taken).any() for case in later)
    return Learned(
        {name: weights[name] for name in names if name in weights},
        _weights([among_all for _, among_all in sampled], names) if repeats else None,
        _weights([split.everybody() for split in splits], item_names),
        _ranking(cuts, weights),
    )


def unlearned(whole: Catalogue) -> Learned:
    """The weights that no events would give."""
    item_names = [name for name in whole.names if name in ITEM_SIGNALS]
    return Learned(_weights([], whole.names), None, _weights([], item_names), None)


def _weights(choices: list[Choice], names: list[str]) -> dict[str, float]:
    start = np.array([START.get(name, 0.0) for name in names])
    found = softmax_weights(choices, start, np.array([name.startswith(POSITIVE) for name in names]))
    return {name: weight for name, weight in zip(names, found.round(4).tolist(), strict=True) if weight}


def _cuts(whole: Catalogue, rng: np.random.Generator) -> Iterator[tuple[Mask, Mask]]:
    """The kept and the hidden events: the latest tenth, and then the one before. Without times, any tenth."""
    times = whole.events.times
    if not whole.span:
        hidden = rng.random(len(times)) < SHARE
        yield ~hidden, hidden
        return
    edges = [np.inf, *times[(len(times) * (1 - SHARE * np.arange(1, CUTS + 1))).astype(int)]]
    for stop, start in itertools.pairwise(edges):
        yield times < start, (times >= start) & (times < stop)


def _last_items(whole: Catalogue) -> tuple[Mask, Mask]:
    """Each user's last new item. These show what follows what, for users who are active now."""
    events, firsts = whole.events, np.flatnonzero(whole.events.firsts(whole.pair))[::-1]
    keys = events.keys(whole.pair)
    hidden = np.isin(keys, keys[firsts[np.unique(events.index[whole.pair[0], firsts], return_index=True)[1]]])
    return ~hidden, hidden


def _choices(cases: list[_Case], rng: np.random.Generator) -> list[tuple[Choice | None, Choice]]:
    if not cases:
        return []
    guess = cases[0].profile.catalogue.weighed(START | dict.fromkeys(TRENDS, 1 / len(TRENDS)))
    return [case.choices(guess, rng) for case in cases]


def _apart(choice: Choice, columns: Mask, apart: bool) -> Choice:
    """With further columns at the end, to which these are moved if it stands apart."""

    def widened(x: Floats) -> Floats:
        return np.concatenate([x * ~(columns & apart), x[..., columns] * apart], axis=-1)

    return Choice(widened(choice.alternatives), choice.offsets, widened(choice.chosen))


def _ranking(cuts: list[list[_Case]], by_name: dict[str, float]) -> Ranking | None:
    found = []
    for cases in filter(None, cuts):
        catalogue = cases[0].profile.catalogue
        weights, trends = catalogue.weighed(by_name), catalogue.tables.signals.T[1 : 1 + len(TRENDS)]
        found += [[case.ndcg(scores) for scores in (case.profile.rough(weights), *trends)] for case in cases]
    if not (found := [figures for figures in found if not np.isnan(figures[0])]):
        return None
    model, *popular = np.array(found).T
    baseline = max(popular, key=np.mean)
    return Ranking(
        mode=catalogue.cells.modes[catalogue.pair[1]].name,
        depth=DEPTH,
        ndcg=model.mean(),
        baseline_ndcg=baseline.mean(),
        standard_error=(model - baseline).std() / len(model) ** 0.5,
        method="latest_events" if catalogue.span else "held_out_pairs",
    )
