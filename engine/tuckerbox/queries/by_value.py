"""Ranking a mode's labels by the values that the model expects of them."""

import numpy as np

from tuckerbox.algebra.query_kernels import AVERAGE
from tuckerbox.arrays import Floats, Ints
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.queries.cache import derived
from tuckerbox.queries.contexts import Context, dated
from tuckerbox.queries.scorer import Scorer, Scores
from tuckerbox.queries.shortlist import rough_scores

ENOUGH_CELLS = 5
NO_GAIN = 0.99  # of a search's loss


class ByValue:
    def __init__(self, model: Model, context: Context) -> None:
        self._model, self._kept = model, _shrinkage(model, context.target)
        cell = context.positions[:, None]
        self._scorer = Scorer(model.predictor, context.target, cell, context.extra, context.times)

    def rough(self) -> Floats | None:
        """All the labels' linear predictors, up to a constant, if one scan gives them."""
        if self._scorer.designs is None:
            return None
        scores = rough_scores(self._model, self._scorer.target, self._scorer.designs[0])
        return scores if self._kept is None else scores * self._kept  # the average label's is 0

    def scores(self, labels: Ints) -> Scores:
        """Each (n,)."""
        [means], [predictors] = self._scorer.scores(labels)
        if self._kept is None:
            return Scores(means, predictors)
        [usual_mean], [usual], pull = *self._scorer.scores(np.array([AVERAGE])), 1 - self._kept[labels]
        return Scores(means + pull * (usual_mean - means), predictors + pull * (usual - predictors))


def check_ranks(model: Model, context: Context, exclude_seen: bool) -> None:
    """Refuse where events were read as measurements, since the order would be an accident."""
    remedy = "to recommend from clicks, plays or purchases, upload them with `absent=implicit`"
    if _all_alike(model):
        raise InvalidInput(
            f"every value that this model has seen is {model.observations.values[0]:g} and the other cells "
            f"are missing, so no label ranks above another; {remedy}"
        )
    pair = context.subject, context.target
    unseen = exclude_seen and all(mode is not None and not dated(model, mode) for mode in pair)
    if unseen and _found_only_zeros(model):
        raise InvalidInput(
            "exclude_seen: it leaves only cells that are 0 under `absent=zero`, and this model found too "
            f"little structure to rank them; {remedy}, or else set `exclude_seen` to false"
        )


@derived
def _found_only_zeros(model: Model) -> bool:
    selection = model.report.selection
    if not model.observations.absence.measured or not selection:
        return False
    return all(candidate.loss > NO_GAIN for candidate in selection.candidates)


@derived
def _all_alike(model: Model) -> bool:
    values = model.observations.values
    return model.observations.absence.unknown and bool(values.min() == values.max())


@derived
def _shrinkage(model: Model, mode: int) -> Floats | None:
    """How far each label's score may stray from the average label's. None where all may stray freely.

    A point estimate from a cell or two is mostly noise. The Bayesian kinds' priors shrink it already.
    """
    predictor, cells = model.predictor, model.observations
    timed = predictor.time_rows is not None and predictor.time_rows.mode == mode
    described = predictor.low_rank.priors_of(mode) is not None
    if described or model.recipe.learned_priors or not cells.absence.unknown or mode == predictor.by or timed:
        return None
    counts = cells.counts[mode]
    enough = min(
        ENOUGH_CELLS, int(counts @ (counts * 1.0) / counts.sum() / 2)
    )  # or half a typical cell's label
    return np.minimum(counts / enough, 1).astype(np.float32) ** 2 if 1 < enough > counts.min() else None
