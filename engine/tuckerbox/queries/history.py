"""A request's `history`: whom it is about, and which cells of the query need the folded-in rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuckerbox import supervision
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask
from tuckerbox.data.labels import meaning
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.model.ensemble import FIRST_EXTRA, ExtraRows
from tuckerbox.model.time_rows import WalkRows
from tuckerbox.queries.cells import Cells, check_values, from_records
from tuckerbox.queries.fold_in import fold_in
from tuckerbox.queries.times import times_of

MAX_LABELS = 100
_ANY_TIME = np.zeros(1)


def read_history(model: Model, history: Sequence[Mapping[str, Any]]) -> Cells:
    cells = from_records(model.modes, history, with_values=True, field="history")
    check_values(model, cells)
    return cells


def with_history(
    model: Model, cells: Cells, history: Sequence[Mapping[str, Any]]
) -> tuple[Ints, ExtraRows, Mask]:
    """The cells' index, pointing at new rows for the labels that the history is about.

    The mask (n, order) has the modes in which a cell's history has an unknown label.
    """
    past = read_history(model, history)
    mode = subject_of(model, past, cells)
    theirs, asked = identities_of(past, mode), identities_of(cells, mode)
    numbers = {identity: number for number, identity in enumerate(dict.fromkeys(theirs))}
    if len(numbers) > MAX_LABELS:
        raise InvalidInput(
            f"history: it is about {len(numbers)} labels of {model.modes[mode].name!r} and may be about "
            f"{MAX_LABELS}; send that many rows as an update"
        )
    owner = np.array([numbers[identity] for identity in theirs])
    askers = np.array([numbers.get(identity, -1) for identity in asked])
    index, times, rows = cells.index.copy(), times_of(model, cells), list[ExtraRows]()
    unknown_labels = unknown_in_history(model, past, mode, cells.refuse_unknown)
    unknown = np.zeros(index.T.shape, bool)
    ensemble = model.predictor.ensemble
    row_bytes = ensemble.row_bytes + ensemble.covariances[0].nbytes
    for n in range(len(numbers)):
        asking = askers == n
        unknown[asking] = unknown_labels[owner == n].any(axis=0)
        at, which = times_asked(model, index[:, asking], None if times is None else times[asking])
        made = sum(len(r.means) for r in rows)
        supervision.reserve("folded-in rows", 2 * (made + len(at)) * row_bytes)  # they are copied once
        index[mode, asking] = FIRST_EXTRA - made - which
        rows.append(fold_in(model, mode, past, at, owner == n))
    extra = ExtraRows(np.vstack([r.means for r in rows]), np.vstack([r.covariances for r in rows]))
    return index, extra, unknown


def times_asked(model: Model, index: Ints, times: Floats | None) -> tuple[Floats, Ints | int]:
    """The times at which these cells need a label's row, and which each needs. One serves if rows stay."""
    if isinstance(time_rows := model.predictor.time_rows, WalkRows):
        return np.unique(time_rows.cell_times(index, times), return_inverse=True)
    return _ANY_TIME, 0


def subject_of(model: Model, past: Cells, cells: Cells) -> int:
    """The mode that a history is about: one with new labels, else one whose labels the query shares."""

    def fitness(mode: int) -> tuple[bool, float, int]:
        theirs, asked = set(identities_of(past, mode)), identities_of(cells, mode)
        new = any(isinstance(identity, tuple) and identity in theirs for identity in asked)
        shared = sum(identity in theirs for identity in asked)
        return new, shared / len(theirs), len(model.modes[mode]) > 10

    if not (free := model.predictor.free_modes):
        raise InvalidInput(
            "history: this model has only a time mode and a mode of measurements; send an update"
        )
    return max(free, key=fitness)


def identities_of(cells: Cells, mode: int) -> list[Any]:
    """What tells labels apart: their position, or for those that the model lacks, their meaning."""
    identities: list[Any] = cells.index[mode].tolist()
    unknown = np.flatnonzero(cells.index[mode] == UNKNOWN)
    for number, label in zip(unknown.tolist(), cells.labels(mode, unknown), strict=True):
        identities[number] = (meaning(label),)
    return identities


def unknown_in_history(model: Model, past: Cells, subject: int, refuse: bool) -> Mask:
    """(n, order). The subject may be new: that is what a history is for."""
    flags = model.predictor.unknown(past.index, times_of(model, past))
    flags[:, subject] = False
    if refuse and flags.any():
        number, mode = np.argwhere(flags)[0]
        raise InvalidInput(
            f"history[{number}].{model.modes[mode].name}: the model has no observation of the label "
            f'{past.labels(mode, np.array([number]))[0]!r}; without "unknown": "error" the prior stands in'
        )
    return flags
