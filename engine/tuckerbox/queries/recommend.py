"""The labels of one mode with the highest expected value, in a given context."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from tuckerbox.algebra.query_kernels import AVERAGE
from tuckerbox.arrays import UNKNOWN, Floats, Ints
from tuckerbox.data.implicit import prominence, users_and_items
from tuckerbox.data.labels import meaning
from tuckerbox.data.modes import mode_number
from tuckerbox.data.timeline import is_dated
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.model.ensemble import FIRST_EXTRA, ExtraRows
from tuckerbox.queries.cache import derived, training_cells
from tuckerbox.queries.cells import Cells, JsonLabel
from tuckerbox.queries.fold_in import fold_in
from tuckerbox.queries.history import read_history, times_asked, unknown_in_history
from tuckerbox.queries.pooled import only_scales
from tuckerbox.queries.scorer import Scorer
from tuckerbox.queries.shortlist import rough_scores
from tuckerbox.queries.times import time_of
from tuckerbox.queries.top_k import best
from tuckerbox.spec import Strict

MAX_CONTEXTS = 10_000
ENOUGH_CELLS = 5
NO_GAIN = 0.99  # of a search's loss


class RecommendQuery(Strict):
    given: dict[str, JsonLabel] | list[dict[str, JsonLabel]] = {}
    """The context, a label by mode; modes left out are averaged over. A list gives `results`."""
    mode: str
    """The mode whose labels are ranked."""
    k: int = Field(10, ge=1)
    exclude_seen: bool = True
    """Leave out the labels that the subject, such as the user in `given`, has a cell with."""
    include: list[JsonLabel] | None = None
    """Only these are eligible. Null is no filter."""
    exclude: list[JsonLabel] = []
    history: list[dict[str, Any]] = []
    """Cells with values of a new or changed subject. Labels that stand in `given` may be left out."""
    unknown: Literal["prior", "error"] = "prior"


@dataclass(frozen=True, eq=False, slots=True)
class _Context:
    """A cell with one mode left open."""

    target: int
    positions: Ints
    subject: int | None
    """Who is being recommended to, as opposed to when or where."""
    times: Floats | None
    extra: ExtraRows | None = None


def recommend(model: Model, query: RecommendQuery) -> dict[str, Any]:
    target = mode_number(model.modes, query.mode, "mode")
    included = None if query.include is None else np.unique(_positions(model, target, query.include))
    excluded = _positions(model, target, query.exclude)
    if isinstance(query.given, dict):
        return _ranked(model, query, query.given, target, included, excluded)
    if query.history:
        raise InvalidInput("history: it is one subject's, so `given` must be one object and not a list")
    if len(query.given) > MAX_CONTEXTS or len(query.given) * query.k > 100 * MAX_CONTEXTS:
        raise InvalidInput(
            f"given: at most {MAX_CONTEXTS:,} contexts, and {100 * MAX_CONTEXTS:,} items in all, a call"
        )
    return {"results": [_ranked(model, query, given, target, included, excluded) for given in query.given]}


def _ranked(
    model: Model,
    query: RecommendQuery,
    given: dict[str, JsonLabel],
    target: int,
    included: Ints | None,
    excluded: Ints,
) -> dict[str, Any]:
    context, barred = _context(model, given, target, query.history), [excluded]
    _check_ranks(model, context, query.exclude_seen)
    if model.context_free and _lacks_context(model, context):
        model = model.context_free
    if query.exclude_seen and context.subject is not None:
        seen = training_cells(model, context.subject, context.positions[context.subject])
        seen = seen if model.observations.absence.unknown else seen[model.observations.values[seen] != 0]
        barred.append(model.observations.index[target].take(seen))
    past = None
    if query.history:
        context, past = _with_history(model, context, given, query.history)
        if query.exclude_seen:
            barred.append(past.index[target][past.index[target] != UNKNOWN])
    elif context.subject is not None and context.positions[context.subject] in _idle(model, context.subject):
        context.positions[context.subject] = AVERAGE
    unknown = _unknown(model, context, given, past, query.unknown == "error")
    scorer = Scorer(model.predictor, target, context.positions[:, None], context.extra, context.times)
    candidates = _candidates(model, scorer, included, np.concatenate(barred), 3 * query.k + 30)
    [scores], [predictors] = scorer.scores(candidates)
    if (kept := _shrinkage(model, target)) is not None:
        scores = scores + (1 - kept[candidates]) * (scorer.scores(np.array([AVERAGE])).means[0] - scores)
    top = np.lexsort((-predictors, -scores))[: query.k]
    labels = model.modes[target].labels_at(candidates[top])
    items = [
        {"label": label, "score": score} for label, score in zip(labels, scores[top].tolist(), strict=True)
    ]
    return {"items": items, "unknown": unknown}


def _check_ranks(model: Model, context: _Context, exclude_seen: bool) -> None:
    """Refuse where events were read as measurements, since the order would be an accident."""
    remedy = "to recommend from clicks, plays or purchases, upload them with `absent=implicit`"
    if _all_alike(model):
        raise InvalidInput(
            f"every value that this model has seen is {model.observations.values[0]:g} and the other cells "
            f"are missing, so no label ranks above another; {remedy}"
        )
    pair = context.subject, context.target
    unseen = exclude_seen and all(mode is not None and not _dated(model, mode) for mode in pair)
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


def _lacks_context(model: Model, context: _Context) -> bool:
    """Whether the query leaves out, or has an unknown label in, each mode of context that was fitted."""
    unknown = model.predictor.unknown(context.positions[:, None], context.times)[0]
    told = (context.positions != AVERAGE) & ~unknown
    told[context.target] = True
    return not told[_fitted_contexts(model)].any()


@derived
def _fitted_contexts(model: Model) -> list[int]:
    pair = users_and_items(model.observations, model.report.spec)
    return [mode for mode in range(len(model.modes)) if mode not in pair and not only_scales(model, mode)]


def _unknown(
    model: Model, context: _Context, given: dict[str, JsonLabel], past: Cells | None, refuse: bool
) -> list[str]:
    """The modes in which `given` or the history has a label that the prior stands in for."""
    flags = model.predictor.unknown(context.positions[:, None], context.times)[0]
    if refuse and flags.any():
        name = model.modes[flags.argmax()].name
        raise InvalidInput(f"given.{name}: the model has no observation of the label {given[name]!r}")
    if past and context.subject is not None:
        flags |= unknown_in_history(model, past, context.subject, refuse).any(axis=0)
    return [mode.name for mode, flag in zip(model.modes, flags.tolist(), strict=True) if flag]


def _context(
    model: Model, given: dict[str, JsonLabel], target: int, history: list[dict[str, Any]]
) -> _Context:
    positions, time_rows = np.full(len(model.modes), AVERAGE, np.int32), model.predictor.time_rows
    times, subjects = None, []
    for name, label in given.items():
        if (mode := mode_number(model.modes, name, "given")) == target:
            raise InvalidInput(f"given: {name!r} is the mode being ranked; use `include` to limit its labels")
        positions[mode] = model.modes[mode].position(label)
        if time_rows and mode == time_rows.mode:
            times = np.array([time_of(model, label)])
        elif mode != model.predictor.by:
            subjects.append(mode)

    def fitness(number: int) -> tuple[bool, bool, int]:
        """The subject is no date, and is whom the history is about. A label's being new says nothing."""
        mode = model.modes[number]
        steady = all(
            meaning(cell.get(mode.name, given[mode.name])) == meaning(given[mode.name]) for cell in history
        )
        return not _dated(model, number), steady, prominence(model.observations, number)

    subject = max(subjects, key=fitness) if len(subjects) > 1 else next(iter(subjects), None)
    return _Context(target, positions, subject, times)


@derived
def _dated(model: Model, mode: int) -> bool:
    return is_dated(model.modes[mode])


@derived
def _idle(model: Model, mode: int) -> frozenset[int]:
    """The labels of implicit feedback that are listed but have liked nothing. Their rows are zero."""
    cells = model.observations
    if not cells.absence.ranks or (liked := cells.values > 0).all():
        return frozenset()
    return frozenset(np.setdiff1d(cells.index[mode, ~liked], cells.index[mode, liked]).tolist())


@derived
def _shrinkage(model: Model, mode: int) -> Floats | None:
    """How far each label's score may stray from the average label's. None where all may stray freely.

    A point estimate from a cell or two is mostly noise. The Bayesian kinds' priors shrink it already.
    """
    predictor, cells = model.predictor, model.observations
    timed = predictor.time_rows is not None and predictor.time_rows.mode == mode
    if model.recipe.learned_priors or not cells.absence.unknown or mode == predictor.by or timed:
        return None
    counts = np.bincount(cells.index[mode], minlength=len(model.modes[mode]))
    enough = min(ENOUGH_CELLS, int(counts @ counts / counts.sum() / 2))  # or half a typical cell's label
    return np.minimum(counts / enough, 1).astype(np.float32) ** 2 if 1 < enough > counts.min() else None


def _with_history(
    model: Model, context: _Context, given: dict[str, JsonLabel], history: list[dict[str, Any]]
) -> tuple[_Context, Cells]:
    if context.subject is None:
        raise InvalidInput("history: say in `given` whose history this is, with any label for a new one")
    past, name = read_history(model, [given | cell for cell in history]), model.modes[context.subject].name
    for number, cell in enumerate(history):
        if cell.get(name, given[name]) != given[name] and meaning(cell[name]) != meaning(given[name]):
            raise InvalidInput(f"history[{number}].{name}: {cell[name]!r} is not the given {given[name]!r}")
    at, _ = times_asked(model, context.positions[:, None], context.times)
    extra, positions = fold_in(model, context.subject, past, at), context.positions.copy()
    positions[context.subject] = FIRST_EXTRA
    return replace(context, positions=positions, extra=extra), past


def _positions(model: Model, target: int, labels: list[JsonLabel]) -> Ints:
    positions = map(model.modes[target].position, labels)
    return np.array([position for position in positions if position != UNKNOWN], np.int32)


def _candidates(model: Model, scorer: Scorer, included: Ints | None, barred: Ints, enough: int) -> Ints:
    """The eligible labels, cut down to `enough` by a rough score where there is one."""
    size = len(model.modes[scorer.target])
    if scorer.designs is None or (size if included is None else len(included)) <= 3 * enough:
        return np.setdiff1d(np.arange(size) if included is None else included, barred, assume_unique=True)
    scores = rough_scores(model, scorer.target, scorer.designs[0])
    if (kept := _shrinkage(model, scorer.target)) is not None:
        scores *= kept  # the average label's is 0
    scores[barred] = -np.inf
    return best(scores, enough) if included is None else included[best(scores[included], enough)]
