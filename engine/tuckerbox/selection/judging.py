"""How well a candidate predicts the hidden cells: a loss, which is 1 for a plain baseline."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.diagnostics import log_loss, root_mean_square
from tuckerbox.families import infer
from tuckerbox.implicit import users_and_items
from tuckerbox.inference.problem import lists_every_observation
from tuckerbox.predictor import Predictor
from tuckerbox.report import Ranking
from tuckerbox.selection import density
from tuckerbox.selection.holdout import Holdout
from tuckerbox.slices import Selection, split

ERRORS = "error on held-out cells over that of the mean (geometric mean of RMSE and MAE; log loss for flags)"
RANKING = "NDCG@30 of the most popular labels over that of the model, on held-out cells"
CAPPED_SHARE = 0.0005
MOST_SCORES = 20_000_000
DEPTH = 30  # a longer list than most callers ask for, which judges with less luck


class Verdict(NamedTuple):
    loss: float
    predicted: Floats
    ranking: Ranking | None = None
    vagueness: float = 1.0


def verdict(holdout: Holdout, predictor: Predictor, distributions: bool) -> Verdict:
    """`distributions` also judges the whole predictive, which intervals and anomalies rest on."""
    kept, hidden = holdout.kept, holdout.hidden
    if kept.absent == "implicit":
        found = ranking(holdout, predictor)
        return Verdict((found.baseline_ndcg + 1e-3) / (found.ndcg + 1e-3), np.empty(0), found)
    predicted = predictor.means(hidden.index)
    if not np.isfinite(predicted).all():
        return Verdict(np.inf, predicted)
    if not lists_every_observation(kept):
        return Verdict(relative_error_with_zeros(holdout, predictor, predicted), predicted)
    densities = density.densities(predictor, hidden) if distributions else None
    ratios, vagueness = [], []
    for known, own in _by_slice(holdout, predictor.by):
        values = hidden.values[own]
        flags = kept.absent == "missing" and infer(np.r_[known, values]) == "bernoulli"
        baseline = _error(values, np.full(len(values), known.mean()), flags)
        ratios.append(_error(values, predicted[own], flags) / baseline if baseline else 1.0)
        if densities is not None and baseline and not flags:
            vagueness.append(density.log_vagueness(densities[own], values - known.mean()))
    # Slices count alike, so that none outweighs the others by its units.
    loss, log_vagueness = float(np.mean(ratios or 1)), sum(vagueness) / (len(ratios) or 1)
    return Verdict(loss, predicted, vagueness=float(np.exp(log_vagueness)))


def _by_slice(holdout: Holdout, by: int | None) -> Iterator[tuple[Floats, Selection]]:
    """The kept values and the hidden cells of each slice that has both."""
    count = 1 if by is None else holdout.kept.shape[by]
    slices = (split(part.index, by, count) for part in (holdout.kept, holdout.hidden))
    for kept, own in zip(*slices, strict=True):
        if len(known := holdout.kept.values[kept]) and len(holdout.hidden.values[own]):
            yield known, own


def relative_error_with_zeros(holdout: Holdout, predictor: Predictor, predicted: Floats) -> float:
    """For listed cells among very many zeros: random cells stand for the zeros, weighted by their number."""
    kept, values = holdout.kept, holdout.hidden.values
    index = np.random.default_rng(0).integers(kept.shape, size=(100_000, len(kept.shape)), dtype=np.int32).T
    zeros_per_listed = kept.size / (len(kept.values) + len(values)) - 1
    error = np.hypot(
        root_mean_square(values - predicted), zeros_per_listed**0.5 * root_mean_square(predictor.means(index))
    )
    return float(error / (root_mean_square(values) or 1.0))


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


def _error(values: Floats, predicted: Floats, flags: bool) -> float:
    if flags:
        return log_loss(values, np.clip(predicted, 1e-4, 1 - 1e-4))
    errors = np.abs(values - predicted)
    # Left whole, the few worst errors of a short run would decide between candidates.
    errors = np.minimum(errors, np.quantile(errors, 1 - CAPPED_SHARE, method="higher") or np.inf)
    return float(np.sqrt(root_mean_square(errors)) * np.sqrt(errors.mean()))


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
