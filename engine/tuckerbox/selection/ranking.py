"""How well a candidate ranks the hidden likes of implicit feedback."""

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.implicit import users_and_items
from tuckerbox.predictor import Predictor
from tuckerbox.report import Ranking
from tuckerbox.selection.holdout import Holdout

RANKING = "NDCG@30 of the most popular labels over that of the model, on held-out cells"
MOST_SCORES = 20_000_000
DEPTH = 30  # a longer list than most callers ask for, which judges with less luck


def ranking(holdout: Holdout, predictor: Predictor) -> Ranking:
    """Ranks the items in the hidden cells' contexts."""
    kept, hidden = holdout.kept, holdout.hidden
    target = users_and_items(kept.shape)[1]
    size, (mine, theirs) = kept.shape[target], _contexts(kept.index, hidden.index, target)
    contexts, firsts = np.unique(theirs[hidden.values > 0], return_index=True)
    step = len(contexts) * size // MOST_SCORES + 1
    contexts, firsts = contexts[::step], np.flatnonzero(hidden.values > 0)[firsts[::step]]
    if not len(contexts):
        return Ranking(mode=kept.modes[target].name, depth=DEPTH, ndcg=0.0, baseline_ndcg=0.0)
    ensemble = predictor.ensemble
    designs = ensemble.designs(predictor.rows(hidden.index[:, firsts]), target)
    designs = designs[:, :, : ensemble.ranks[target]]
    scores = designs.reshape(len(contexts), -1) @ ensemble.factor(target).reshape(size, -1).T
    seen, wanted = (
        _marks(contexts, own, cells.index[target], cells.values, size)
        for own, cells in ((mine, kept), (theirs, hidden))
    )
    popularity = np.bincount(kept.index[target], kept.values > 0, size)
    ndcg, baseline = (_ndcg(np.where(seen, -np.inf, own), wanted) for own in (scores, popularity))
    return Ranking(mode=kept.modes[target].name, depth=DEPTH, ndcg=ndcg, baseline_ndcg=baseline)


def _contexts(kept: Ints, hidden: Ints, target: int) -> list[Ints]:
    """A number for each distinct combination of the other modes' labels."""
    codes = np.zeros(kept.shape[1] + hidden.shape[1], np.int64)
    for labels in np.delete(np.hstack([kept, hidden]), target, axis=0):
        codes = np.unique(codes * (int(labels.max()) + 1) + labels, return_inverse=True)[1]
    return np.split(codes, [kept.shape[1]])


def _marks(contexts: Ints, own: Ints, labels: Ints, values: Floats, size: int) -> Floats:
    places = np.searchsorted(contexts, own) % len(contexts)
    chosen, marks = (contexts[places] == own) & (values > 0), np.zeros((len(contexts), size), bool)
    marks[places[chosen], labels[chosen]] = True
    return marks


def _ndcg(scores: Floats, wanted: Floats) -> float:
    depth = min(DEPTH, scores.shape[1])
    top = np.argpartition(-scores, depth - 1, axis=1)[:, :depth]
    top = np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, axis=1), axis=1), axis=1)
    discounts = 1 / np.log2(np.arange(depth) + 2)
    ideal = np.cumsum(discounts)[np.minimum(wanted.sum(axis=1), depth) - 1]
    return float(np.mean(np.take_along_axis(wanted, top, axis=1) @ discounts / ideal))
