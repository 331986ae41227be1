"""How well a candidate ranks the hidden likes of implicit feedback, asked as `recommend` is asked."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy import sparse

from tuckerbox.algebra.query_kernels import AVERAGE
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.folds import Fold, hold_out
from tuckerbox.data.observations import Observations
from tuckerbox.model.pooling import summed_onto
from tuckerbox.model.predictor import Predictor
from tuckerbox.queries.scorer import Scorer
from tuckerbox.report import Ranking
from tuckerbox.selection.budget import FEW_CELLS

RANKING = (
    "NDCG@30 of the most popular labels over that of the model, with its gain from the context, "
    "on held-out pairs of a user and an item"
)
MOST_SCORES = 20_000_000
DEPTH = 30  # a longer list than most callers ask for, which judges with less luck


def hold_out_pairs(observations: Observations, pair: list[int], seed: int) -> list[Fold]:
    """Each fold hides a user's item in every context, as `recommend` leaves out what was seen in any."""
    pairs, folds = summed_onto(observations, pair), []
    keys = np.ravel_multi_index(tuple(observations.index[pair]), pairs.shape)
    for fold in islice(hold_out(pairs, seed), None if len(pairs.values) < FEW_CELLS else 1):
        hidden = np.isin(keys, np.ravel_multi_index(tuple(fold.hidden.index), pairs.shape))
        folds.append(replace(fold, kept=observations.only(~hidden), hidden=observations.only(hidden)))
    return folds


def averaged(folds: Sequence[Ranking]) -> Ranking:
    names = "ndcg", "baseline_ndcg", "context_gain", "standard_error"
    means = {name: float(np.mean([getattr(fold, name) for fold in folds])) for name in names}
    means["standard_error"] /= len(folds) ** 0.5
    return folds[0].model_copy(update=means)


def loss(found: Ranking) -> float:
    return (found.baseline_ndcg + 1e-3) / (found.ndcg * found.context_gain + 1e-3)


def ranking(fold: Fold, predictor: Predictor, pair: list[int]) -> Ranking:
    """Of the users and items that the kept cells know, as a model knows no others."""
    kept, hidden, (user, item) = fold.kept, fold.hidden, pair
    known = [np.isin(hidden.index[mode], kept.index[mode, kept.values > 0]) for mode in pair]
    likes = hidden.index[:, (hidden.values > 0) & known[0] & known[1]]
    if not likes.size:
        return Ranking(mode=kept.modes[item].name, depth=DEPTH, ndcg=0.0, baseline_ndcg=0.0)
    alone = _Queries(kept, likes, pair, [user])
    popularity = np.bincount(alone.liked.indices, minlength=kept.shape[item])
    model, popular = alone.ndcg(_scores(predictor, alone.cells, item)), alone.ndcg(popularity)
    gain, contexts = 1.0, [mode for mode in range(len(kept.modes)) if mode not in pair]
    if any(_reorders(predictor, mode) for mode in contexts):
        queries = _Queries(kept, likes, pair, [user, *contexts])
        untold = queries.cells.copy()
        untold[contexts] = AVERAGE
        given, without = (queries.ndcg(_scores(predictor, c, item)).mean() for c in (queries.cells, untold))
        gain = (given + 1e-3) / (without + 1e-3)
    return Ranking(
        mode=kept.modes[item].name,
        depth=DEPTH,
        ndcg=model.mean(),
        baseline_ndcg=popular.mean(),
        standard_error=(model - popular).std() / len(model) ** 0.5,
        context_gain=gain,
    )


class _Queries:
    """One for each combination of the `given` modes' labels among the hidden likes, or a sample of them."""

    def __init__(self, kept: Observations, likes: Ints, pair: list[int], given: list[int]) -> None:
        (user, item), shape = pair, (kept.shape[pair[0]], kept.shape[pair[1]])
        labels, asker = np.unique(likes[given], axis=1, return_inverse=True)
        chosen = slice(None, None, labels.shape[1] * shape[1] // MOST_SCORES + 1)
        self.cells = np.full((len(likes), len(labels[0, chosen])), AVERAGE, np.int32)
        self.cells[given] = labels[:, chosen]
        self.liked = _marks(kept.index[pair][:, kept.values > 0], shape)
        self._wanted = _marks(np.array([asker, likes[item]]), (labels.shape[1], shape[1]))[chosen].toarray()
        self._barred = _marks(kept.index[pair][:, kept.values != 0], shape)[self.cells[user]].toarray()
        self._barred |= np.bincount(kept.index[item], minlength=shape[1]) == 0

    def ndcg(self, scores: Floats) -> Floats:
        """Each query's, from the scores of all the items."""
        scores, depth = np.where(self._barred, np.inf, -scores), min(DEPTH, scores.shape[-1])
        top = np.argpartition(scores, depth - 1, axis=1)[:, :depth]
        top = np.take_along_axis(top, np.argsort(np.take_along_axis(scores, top, axis=1), axis=1), axis=1)
        discounts = 1 / np.log2(np.arange(depth) + 2)
        ideal = np.cumsum(discounts)[np.minimum(self._wanted.sum(axis=1), depth) - 1]
        return np.asarray(np.take_along_axis(self._wanted, top, axis=1) @ discounts / ideal)


def _scores(predictor: Predictor, cells: Ints, item: int) -> Floats:
    labels = np.arange(predictor.ensemble.sizes[item], dtype=np.int32)
    return Scorer(predictor, item, cells).scores(labels).means


def _reorders(predictor: Predictor, mode: int) -> bool:
    """A row that weighs all the components alike, as a pooled mode's does, only scales the scores."""
    return bool(np.ptp(predictor.ensemble.factor(mode), axis=2).any())


def _marks(index: Ints, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(index.shape[1], bool), tuple(index)), shape)
