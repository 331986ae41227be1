"""The labels of one mode with the highest expected value, in a given context."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from tuckerbox.arrays import Floats, Ints
from tuckerbox.ensemble import AVERAGE, FIRST_EXTRA, ExtraRows
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.modes import UNKNOWN, mode_number
from tuckerbox.queries import fold_in
from tuckerbox.queries.cells import Cells, check_label
from tuckerbox.queries.derived import training_cells
from tuckerbox.queries.ranking import MAX_K, best
from tuckerbox.queries.shortlist import rough_scores
from tuckerbox.spec import Strict

JsonLabel = str | int | float | bool


class RecommendQuery(Strict):
    given: dict[str, JsonLabel] = {}
    """The context, a label by mode. The modes left out are averaged over."""
    mode: str
    """The mode whose labels are ranked."""
    k: int = Field(10, ge=1, le=MAX_K)
    exclude_seen: bool = True
    """Leave out the labels that the subject, which is the largest mode in `given`, has a cell with."""
    include: list[JsonLabel] | None = None
    """Only these are eligible. Null is no filter."""
    exclude: list[JsonLabel] = []
    history: list[dict[str, Any]] = []
    """Cells with values of a new or changed subject. Labels that stand in `given` may be left out."""
    unknown: Literal["prior", "error"] = "prior"


def recommend(model: Model, query: RecommendQuery) -> dict[str, Any]:
    target = mode_number(model.modes, query.mode, "mode")
    context = _context(model, query, target)
    subject = _subject(model, query, context)
    barred = [_positions(model, target, query.exclude)]
    if query.exclude_seen and subject is not None:
        own = training_cells(model, subject, context[subject])
        own = own if model.observations.absent == "missing" else own[model.observations.values[own] != 0]
        barred.append(model.observations.index[target].take(own))
    extra = None
    if query.history:
        past = _history(model, query, subject)
        assert subject is not None
        extra, context[subject] = fold_in.row(model, subject, past.index, past.values), FIRST_EXTRA
        if query.exclude_seen:
            barred.append(past.index[target][past.index[target] != UNKNOWN])
    unknown = [
        mode.name
        for mode, flag in zip(model.modes, model.predictor.unknown(context[:, None])[0], strict=True)
        if flag
    ]
    if unknown and query.unknown == "error":
        raise InvalidInput(
            f"given.{unknown[0]}: the model has no observation of the label {query.given[unknown[0]]!r}"
        )
    candidates = _candidates(model, query, target, context, extra, np.concatenate(barred))
    scores = _expected(model, target, context, extra, candidates)
    top = best(scores, query.k)
    labels = model.modes[target].labels_at(candidates[top])
    items = [
        {"label": label, "score": score} for label, score in zip(labels, scores[top].tolist(), strict=True)
    ]
    return {"items": items, "unknown": unknown}


def _context(model: Model, query: RecommendQuery, target: int) -> Ints:
    context = np.full(len(model.modes), AVERAGE, np.int32)
    for name, label in query.given.items():
        if (mode := mode_number(model.modes, name, "given")) == target:
            raise InvalidInput(f"given: {name!r} is the mode being ranked; use `include` to limit its labels")
        check_label(label, f"given.{name}")
        context[mode] = model.modes[mode].position(label)
    return context


def _subject(model: Model, query: RecommendQuery, context: Ints) -> int | None:
    """Who is being recommended to, as opposed to when or where."""
    given = [
        mode
        for mode, position in enumerate(context.tolist())
        if position != AVERAGE and mode != model.predictor.by
    ]
    return max(given, key=lambda mode: len(model.modes[mode]), default=None)


def _history(model: Model, query: RecommendQuery, subject: int | None) -> Cells:
    if subject is None:
        raise InvalidInput("history: say in `given` whose history this is, with any label for a new one")
    past, name = (
        fold_in.read(model, [query.given | cell for cell in query.history]),
        model.modes[subject].name,
    )
    for number, cell in enumerate(query.history):
        if name in cell and str(cell[name]) != str(query.given[name]):
            raise InvalidInput(
                f"history[{number}].{name}: {cell[name]!r} is not the given {query.given[name]!r}"
            )
    return past


def _positions(model: Model, target: int, labels: list[JsonLabel]) -> Ints:
    positions = map(model.modes[target].position, labels)
    return np.array([position for position in positions if position != UNKNOWN], np.int32)


def _candidates(
    model: Model, query: RecommendQuery, target: int, context: Ints, extra: ExtraRows | None, barred: Ints
) -> Ints:
    """The eligible labels, cut down by a rough score where there are many."""
    size, by, enough = len(model.modes[target]), model.predictor.by, 4 * query.k + 60
    if query.include is not None and len(query.include) <= 10 * enough:
        return np.setdiff1d(_positions(model, target, query.include), barred)
    one_slice = by is None or context[by] != AVERAGE
    if size > enough and one_slice:
        scores = rough_scores(model, target, context, extra)
    else:
        scores, enough = np.zeros(size), size
    scores[barred] = -np.inf
    if query.include is not None:
        scores[np.isin(np.arange(size), _positions(model, target, query.include), invert=True)] = -np.inf
    return best(scores, enough)


def _expected(model: Model, target: int, context: Ints, extra: ExtraRows | None, candidates: Ints) -> Floats:
    index = np.repeat(context[:, None], len(candidates), axis=1)
    index[target], by = candidates, model.predictor.by
    if by is None or by == target or context[by] != AVERAGE:
        return model.predictor.means(index, extra)
    total = np.zeros(len(candidates))
    for position in range(
        len(model.modes[by])
    ):  # each slice has its own link, so their rows cannot be averaged
        index[by] = position
        total += model.predictor.means(index, extra)
    return total / len(model.modes[by])
