"""How well a candidate predicts the hidden cells: a loss, which is 1 for a plain baseline."""

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.diagnostics import log_loss, root_mean_square
from tuckerbox.families import infer
from tuckerbox.predictor import Predictor
from tuckerbox.selection.holdout import Holdout
from tuckerbox.slices import split

ERRORS = "error on held-out cells over that of the mean (geometric mean of RMSE and MAE; log loss for flags)"
RANKING = "NDCG@30 of the most popular labels over that of the model, on held-out cells"
MOST_SCORES = 20_000_000
DEPTH = 30  # a longer list than most callers ask for, which judges with less luck


def relative_error(holdout: Holdout, predicted: Floats, by: int | None) -> float:
    """Averaged over the slices along `by`, so that none outweighs the others by its units."""
    count = 1 if by is None else holdout.kept.shape[by]
    ratios = []
    for kept, own in zip(
        split(holdout.kept.index, by, count), split(holdout.hidden.index, by, count), strict=True
    ):
        known, values = holdout.kept.values[kept], holdout.hidden.values[own]
        if len(known) and len(values):
            flags = holdout.kept.absent == "missing" and infer(np.r_[known, values]) == "bernoulli"
            baseline = _error(values, np.full(len(values), known.mean()), flags)
            ratios.append(_error(values, predicted[own], flags) / baseline if baseline else 1.0)
    return float(np.mean(ratios)) if ratios else 1.0


def relative_error_with_zeros(holdout: Holdout, predictor: Predictor, predicted: Floats) -> float:
    """For listed cells among very many zeros: random cells stand for the zeros, weighted by their number."""
    kept, values = holdout.kept, holdout.hidden.values
    index = np.random.default_rng(0).integers(kept.shape, size=(100_000, len(kept.shape)), dtype=np.int32).T
    zeros_per_listed = kept.size / (len(kept.values) + len(values)) - 1
    error = np.hypot(
        root_mean_square(values - predicted), zeros_per_listed**0.5 * root_mean_square(predictor.means(index))
    )
    return float(error / (root_mean_square(values) or 1.0))


def relative_ranking(holdout: Holdout, predictor: Predictor) -> float:
    """Ranks the labels of the largest mode, in the contexts of the hidden cells."""
    kept, hidden = holdout.kept, holdout.hidden
    target = int(np.argmax(kept.shape))
    size, (mine, theirs) = kept.shape[target], _contexts(kept.index, hidden.index, target)
    contexts, firsts = np.unique(theirs[hidden.values > 0], return_index=True)
    step = len(contexts) * size // MOST_SCORES + 1
    contexts, firsts = contexts[::step], np.flatnonzero(hidden.values > 0)[firsts[::step]]
    if not len(contexts):
        return 1.0
    ensemble = predictor.ensemble
    designs = ensemble.designs(predictor.rows(hidden.index[:, firsts]), target)[
        :, :, : ensemble.ranks[target]
    ]
    scores = designs.reshape(len(contexts), -1) @ ensemble.factor(target).reshape(size, -1).T
    seen, wanted = (
        _marks(contexts, own, cells.index[target], cells.values, size)
        for own, cells in ((mine, kept), (theirs, hidden))
    )
    popularity = np.bincount(kept.index[target], kept.values > 0, size)
    return (_ndcg(np.where(seen, -np.inf, popularity), wanted) + 1e-3) / (
        _ndcg(np.where(seen, -np.inf, scores), wanted) + 1e-3
    )


def _error(values: Floats, predicted: Floats, flags: bool) -> float:
    if flags:
        return log_loss(values, np.clip(predicted, 1e-4, 1 - 1e-4))
    return float(np.sqrt(root_mean_square(values - predicted)) * np.sqrt(np.abs(values - predicted).mean()))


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
