"""What a request to `recommend` gives: a cell with one mode left open, and whose history it has."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tuckerbox import spill
from tuckerbox.algebra.query_kernels import AVERAGE
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.labels import meaning
from tuckerbox.data.modes import mode_number
from tuckerbox.data.roles import users_and_items
from tuckerbox.data.stamps import seconds_of
from tuckerbox.data.timeline import is_dated
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.model.ensemble import FIRST_EXTRA, ExtraRows
from tuckerbox.queries.cache import derived
from tuckerbox.queries.cells import Cells, JsonLabel
from tuckerbox.queries.fold_in import fold_in
from tuckerbox.queries.history import read_history, times_asked, unknown_in_history
from tuckerbox.queries.pooled import only_scales
from tuckerbox.queries.times import time_of

TIMESTAMP = "timestamp"


@dataclass(frozen=True, eq=False, slots=True)
class Context:
    """A cell with one mode left open."""

    target: int
    positions: Ints
    subject: int | None
    """Who is being recommended to, as opposed to when or where."""
    times: Floats | None
    extra: ExtraRows | None = None


def read_context(
    model: Model, given: dict[str, JsonLabel], target: int, history: list[dict[str, Any]]
) -> Context:
    positions, time_rows = np.full(len(model.modes), AVERAGE, np.int32), model.predictor.time_rows
    times, subjects, roles = None, [], model.report.spec.roles
    for name, label in given.items():
        if (mode := mode_number(model.modes, name, "given")) == target:
            raise InvalidInput(f"given: {name!r} is the mode being ranked; use `include` to limit its labels")
        positions[mode] = model.modes[mode].position(label)
        if time_rows and mode == time_rows.mode:
            times = np.array([time_of(model, label)])
        elif mode != model.predictor.by and (history or not roles or name in (roles.user, roles.item)):
            subjects.append(mode)

    def fitness(number: int) -> tuple[bool, bool, bool, int]:
        """The subject is no date, and is whom the history is about. A label's being new says nothing."""
        mode = model.modes[number]
        steady = all(
            meaning(cell.get(mode.name, given[mode.name])) == meaning(given[mode.name]) for cell in history
        )
        user = bool(roles and mode.name in (roles.user, roles.item))
        # Without roles, the subject's mode is large, and usually leads: the first two count double.
        return not dated(model, number), steady, user, len(mode) * (2 if number < 2 else 1)

    subject = max(subjects, key=fitness) if len(subjects) > 1 else next(iter(subjects), None)
    return Context(target, positions, subject, times)


@derived
def dated(model: Model, mode: int) -> bool:
    return is_dated(model.modes[mode])


@derived
def idle(model: Model, mode: int) -> frozenset[int]:
    """The labels of implicit feedback that are listed but have liked nothing. Their rows are zero."""
    cells = model.observations
    if not cells.absence.ranks or cells.values.min(initial=1) > 0:
        return frozenset()
    likes = spill.totals(cells.index[mode], cells.shape[mode], lambda piece: cells.values[piece] > 0)
    return frozenset(np.flatnonzero((cells.counts[mode] > 0) & (likes == 0)).tolist())


def subject_history(
    model: Model, context: Context, given: dict[str, JsonLabel], history: list[dict[str, Any]]
) -> tuple[Cells, Floats]:
    """Its cells, and their times in Unix seconds, or NaN."""
    if context.subject is None:
        raise InvalidInput("history: say in `given` whose history this is, with any label for a new one")
    cells, name = [_implied(model) | given | cell for cell in history], model.modes[context.subject].name
    timed = all(mode.name != TIMESTAMP for mode in model.modes)
    times = [
        math.nan
        if (time := cell.pop(TIMESTAMP, None) if timed else None) is None
        else seconds_of(time, f"history[{n}].{TIMESTAMP}")
        for n, cell in enumerate(cells)
    ]
    past = read_history(model, cells)
    for number, cell in enumerate(history):
        if cell.get(name, given[name]) != given[name] and meaning(cell[name]) != meaning(given[name]):
            raise InvalidInput(f"history[{number}].{name}: {cell[name]!r} is not the given {given[name]!r}")
    return past, np.array(times)


def folded_in(model: Model, context: Context, past: Cells) -> Context:
    assert context.subject is not None
    at, _ = times_asked(model, context.positions[:, None], context.times)
    extra, positions = fold_in(model, context.subject, past, at), context.positions.copy()
    positions[context.subject] = FIRST_EXTRA
    return replace(context, positions=positions, extra=extra)


@derived
def _implied(model: Model) -> dict[str, Any]:
    """An event of a log needs only its item: it counts once, and is of the commonest type."""
    cells = model.observations
    if not (cells.events and cells.absence.ranks):
        return {}
    pair = users_and_items(cells, model.report.spec)
    usual = {
        mode.name: mode.labels_at(np.array([spill.totals(cells.events.index[m], len(mode)).argmax()]))[0]
        for m, mode in enumerate(cells.modes)
        if m not in pair
    }
    return usual | {"value": 1}


def lacks_context(model: Model, context: Context) -> bool:
    """Whether the query leaves out, or has an unknown label in, each mode of context that was fitted."""
    if not _fitted_contexts(model):
        return True
    unknown = model.predictor.unknown(context.positions[:, None], context.times)[0]
    told = (context.positions != AVERAGE) & ~unknown
    told[context.target] = True
    return not told[_fitted_contexts(model)].any()


@derived
def _fitted_contexts(model: Model) -> list[int]:
    pair = users_and_items(model.observations, model.report.spec)
    return [mode for mode in range(len(model.modes)) if mode not in pair and not only_scales(model, mode)]


def unknown_modes(
    model: Model, context: Context, given: dict[str, JsonLabel], past: Cells | None, refuse: bool
) -> list[str]:
    """The modes in which `given` or the history has a label that the prior stands in for."""
    flags = model.predictor.unknown(context.positions[:, None], context.times)[0]
    if past:
        flags[context.subject] = False
    if refuse and flags.any():
        name = model.modes[flags.argmax()].name
        raise InvalidInput(f"given.{name}: the model has no observation of the label {given[name]!r}")
    if past and context.subject is not None:
        flags |= unknown_in_history(model, past, context.subject, refuse).any(axis=0)
    return [mode.name for mode, flag in zip(model.modes, flags.tolist(), strict=True) if flag]
