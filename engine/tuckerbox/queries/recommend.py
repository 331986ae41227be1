"""The labels of one mode that rank highest in a given context."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from tuckerbox import supervision
from tuckerbox.algebra.query_kernels import AVERAGE
from tuckerbox.arrays import UNKNOWN, Floats, Ints
from tuckerbox.data.modes import mode_number
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.queries import by_likes
from tuckerbox.queries.attribute_filter import Where, matching
from tuckerbox.queries.by_likes import ByLikes
from tuckerbox.queries.by_value import ByValue, check_ranks
from tuckerbox.queries.cache import derived, training_cells
from tuckerbox.queries.cells import Cells, JsonLabel
from tuckerbox.queries.contexts import (
    Context,
    folded_in,
    idle,
    lacks_context,
    read_context,
    subject_history,
    unknown_modes,
)
from tuckerbox.queries.explain import because, likeness
from tuckerbox.queries.sizes import item_bytes
from tuckerbox.queries.top_k import best
from tuckerbox.spec import Strict

MAX_CONTEXTS = 10_000
MOST_EXPLAINED = 100


class RecommendQuery(Strict):
    given: dict[str, JsonLabel] | list[dict[str, JsonLabel]] = {}
    """The context, a label by mode; modes left out are averaged over. A list gives `results`."""
    mode: str | None = None
    """The mode whose labels are ranked. By default the item of the model's `roles`."""
    k: int = Field(10, ge=1)
    by: Literal["likes", "value"] = "likes"
    """What the user is likely to take and to like, where the model knows that; or the expected value."""
    exclude_seen: bool = True
    """Leave out the labels that the subject, such as the user in `given`, has a cell with."""
    include: list[JsonLabel] | None = None
    """Only these are eligible. Null is no filter."""
    exclude: list[JsonLabel] = []
    where: Where = {}
    """Only labels that have one of these values, of each of these attributes, are eligible."""
    explain: bool = False
    """Give each item a `because`: the subject's own items that count most."""
    history: list[dict[str, Any]] = []
    """A new or changed subject's cells, oldest first or with a `timestamp`, less the labels in `given`."""
    unknown: Literal["prior", "error"] = "prior"


class Eligible(NamedTuple):
    target: int
    included: Ints | None
    excluded: Ints

    @classmethod
    def of(cls, model: Model, query: RecommendQuery) -> "Eligible":
        roles = model.report.spec.roles
        if query.mode is None and not roles:
            names = [mode.name for mode in model.modes]
            raise InvalidInput(f"mode: this model has no `roles`, so say which of {names} to rank")
        target = mode_number(
            model.modes, roles.item if roles and query.mode is None else str(query.mode), "mode"
        )
        included = None if query.include is None else np.unique(_positions(model, target, query.include))
        if query.where:
            matches = matching(model, target, query.where)
            included = np.flatnonzero(matches) if included is None else included[matches[included]]
        return cls(target, included, _positions(model, target, query.exclude))


class Ranked(NamedTuple):
    labels: Ints
    scores: Floats
    values: Floats | None
    """The expected ones, where they are not the scores."""
    reasons: list[list[dict[str, Any]]] | None


def recommend(model: Model, query: RecommendQuery) -> dict[str, Any]:
    found = results(model, query)
    return next(found) if isinstance(query.given, dict) else {"results": list(found)}


def results(model: Model, query: RecommendQuery) -> Iterator[dict[str, Any]]:
    """One for each context, worked out when it is asked for."""
    eligible = Eligible.of(model, query)
    if query.explain and query.k > MOST_EXPLAINED:
        raise InvalidInput(f"explain: it is for a `k` of at most {MOST_EXPLAINED}")
    contexts = [query.given] if isinstance(query.given, dict) else _checked_batch(query, query.given)
    items = len(contexts) * min(query.k, len(model.modes[eligible.target]))
    supervision.reserve("items", items * (2 if query.explain else 1) * item_bytes(model, eligible.target))
    return (_answer(model, query, given, eligible) for given in contexts)


def _checked_batch(query: RecommendQuery, contexts: list[dict[str, JsonLabel]]) -> list[dict[str, JsonLabel]]:
    if query.history:
        raise InvalidInput("history: it is one subject's, so `given` must be one object and not a list")
    if len(contexts) > MAX_CONTEXTS or len(contexts) * query.k > 100 * MAX_CONTEXTS:
        raise InvalidInput(
            f"given: at most {MAX_CONTEXTS:,} contexts, and {100 * MAX_CONTEXTS:,} items in all, a call"
        )
    return contexts


def _answer(
    model: Model, query: RecommendQuery, given: dict[str, JsonLabel], eligible: Eligible
) -> dict[str, Any]:
    context = read_context(model, given, eligible.target, query.history)
    check_ranks(model, context, query.exclude_seen)
    past = subject_history(model, context, given, query.history) if query.history else None
    unknown = unknown_modes(model, context, given, past and past[0], query.unknown == "error")
    found = ranked(model, query, context, eligible, past)
    labels = model.modes[eligible.target].labels_at(found.labels)
    items = [{"label": label, "score": s} for label, s in zip(labels, found.scores.tolist(), strict=True)]
    for name, column in (
        ("value", None if found.values is None else found.values.tolist()),
        ("because", found.reasons),
    ):
        for item, entry in zip(items, column or [], strict=False):
            item[name] = entry
    return {"items": items, "unknown": unknown}


def ranked(
    model: Model,
    query: RecommendQuery,
    context: Context,
    eligible: Eligible,
    past: tuple[Cells, Floats] | None = None,
) -> Ranked:
    own, values = own_cells(model, context, past and past[0])
    barred = np.concatenate([eligible.excluded, own]) if query.exclude_seen else eligible.excluded
    likes, implicit = (
        query.by == "likes" and by_likes.applies(model, context),
        model.observations.absence.ranks,
    )
    plain = implicit and (likes or model.context_free) and lacks_context(model, context)
    by_value = None
    if not (likes and plain):
        by_value = _by_value((plain and model.context_free) or model, context, past and past[0])
    user = UNKNOWN if context.subject is None else int(context.positions[context.subject])
    ranker = ByLikes(model, user, past, not query.exclude_seen, by_value) if likes else by_value
    assert ranker
    candidates = _candidates(
        len(model.modes[context.target]), ranker, eligible.included, barred, 3 * query.k + 30
    )
    means, predictors = ranker.scores(candidates)
    scores = predictors if likes else means
    top = np.lexsort((-predictors, -scores))[: query.k]
    reasons = _reasons(model, ranker, context.target, candidates[top], own, values) if query.explain else None
    return Ranked(candidates[top], scores[top], means[top] if likes and not implicit else None, reasons)


def own_cells(model: Model, context: Context, past: Cells | None) -> tuple[Ints, Floats]:
    """The ranked mode's label, and the value, of each of the subject's cells."""
    cells, seen = model.observations, np.empty(0, np.intp)
    if context.subject is not None:
        seen = training_cells(model, context.subject, context.positions[context.subject])
        seen = seen if cells.absence.unknown else seen[cells.values[seen] != 0]
    labels, values = cells.index[context.target].take(seen), cells.values.take(seen)
    if not past:
        return labels, values
    known = past.index[context.target] != UNKNOWN
    return np.concatenate([labels, past.index[context.target, known]]), np.concatenate(
        [values, past.values[known]]
    )


def _by_value(model: Model, context: Context, past: Cells | None) -> ByValue:
    if past:
        context = folded_in(model, context, past)
    elif context.subject is not None and context.positions[context.subject] in idle(model, context.subject):
        context.positions[context.subject] = AVERAGE
    return ByValue(model, context)


def _candidates(
    size: int, ranker: ByValue | ByLikes, included: Ints | None, barred: Ints, enough: int
) -> Ints:
    """The eligible labels, cut down to `enough` by a rough score where there is one."""
    if (size if included is None else len(included)) <= 3 * enough or (scores := ranker.rough()) is None:
        return np.setdiff1d(np.arange(size) if included is None else included, barred, assume_unique=True)
    scores[barred] = -np.inf
    return best(scores, enough) if included is None else included[best(scores[included], enough)]


def _reasons(
    model: Model, ranker: ByValue | ByLikes, target: int, labels: Ints, own: Ints, values: Floats
) -> list[list[dict[str, Any]]]:
    if isinstance(ranker, ByLikes):
        taken, parts = ranker.profile.taken, ranker.parts(labels)
    else:
        taken, which = np.unique(own, return_inverse=True)
        sums, (rows, metric, usual) = np.bincount(which, values, len(taken)), _alike(model, target)
        implicit = model.observations.absence.ranks
        strengths = np.log2(1 + np.maximum(sums, 0)) if implicit else sums / np.bincount(which) - usual
        parts = rows[labels] @ metric @ rows[taken].T * strengths
    return [because(model.modes[target], taken, of_one) for of_one in parts]


@derived
def _alike(model: Model, mode: int) -> tuple[Floats, Floats, float]:
    """The labels' rows, their likeness, and the value above which a cell speaks for labels like its own."""
    cells = model.observations
    rows = (model.context_free or model).predictor.ensemble.factor(mode, member=-1)
    return rows, likeness(rows), float(cells.values.mean()) if cells.absence.unknown else 0.0


def _positions(model: Model, target: int, labels: list[JsonLabel]) -> Ints:
    positions = map(model.modes[target].position, labels)
    return np.array([position for position in positions if position != UNKNOWN], np.int32)
