"""A mode's labels in their order, with where each lies on an axis, and their attributes."""

from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from tuckerbox import supervision
from tuckerbox.arrays import UNKNOWN, Floats, Ints
from tuckerbox.data.attributes import rows_of_labels
from tuckerbox.data.joining import TAGS
from tuckerbox.data.labels import label_values
from tuckerbox.data.modes import Mode, mode_number
from tuckerbox.data.timeline import Timeline, is_dated
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.queries.cache import derived
from tuckerbox.queries.cells import chosen_positions
from tuckerbox.queries.sizes import item_bytes
from tuckerbox.queries.times import timeline
from tuckerbox.spec import Strict

MOST_VALUES = 100


class LabelsQuery(Strict):
    limit: int = Field(100, ge=1)
    offset: int = Field(0, ge=0)
    """The position of the first."""
    around: str | None = None
    """A label to have in the middle, instead of `offset`."""
    label: list[str] = []
    """Just these, instead of a run."""


class _Axis(NamedTuple):
    spacing: Literal["steps", "numbers"]
    coordinates: Floats


def labels(model: Model, name: str, query: LabelsQuery) -> dict[str, Any]:
    mode = model.modes[number := mode_number(model.modes, name, "mode")]
    positions, axis = _positions(model, number, query), _axis(model, number)
    supervision.reserve("items", 2 * len(positions) * item_bytes(model, number))
    columns = {
        "label": mode.labels_at(positions),
        "position": positions.tolist(),
        "coordinate": axis.coordinates[positions].tolist() if axis else [None] * len(positions),
        "attributes": _attributes_at(mode, positions),
    }
    return {
        "mode": name,
        "size": len(mode),
        "spacing": axis and axis.spacing,
        "example": _example(model, number),
        "attributes": _attribute_values(model, number),
        "items": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
    }


def _positions(model: Model, number: int, query: LabelsQuery) -> Ints:
    mode, first = model.modes[number], query.offset
    if query.label:
        return chosen_positions(model.modes, {mode.name: query.label})[number]
    if query.around is not None:
        if (middle := mode.position(query.around)) == UNKNOWN:
            raise InvalidInput(f"around: the mode {mode.name!r} has no label {query.around!r}")
        first = max(min(middle - query.limit // 2, len(mode) - query.limit), 0)
    return np.arange(min(first, len(mode)), min(first + query.limit, len(mode)))


def _example(model: Model, number: int) -> Any:
    """The modes' first labels may never occur together, as a town and a state need not."""
    first = model.observations.index[number, :1]
    return model.modes[number].labels_at(first if len(first) else np.zeros(1, np.int32))[0]


@derived
def _axis(model: Model, number: int) -> _Axis | None:
    """None for names, and for the numbers of users and items, which are only ids."""
    mode, spec = model.modes[number], model.report.spec
    if (time_rows := model.predictor.time_rows) and time_rows.mode == number:
        return _Axis("steps", timeline(model).times)
    if is_dated(mode):
        with suppress(InvalidInput):  # two spellings of one time
            return _Axis("steps", Timeline.of(mode).times)
    values = label_values(mode.labels)
    is_id = spec.roles and mode.name in (spec.roles.user, spec.roles.item)
    if is_id or not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return None
    numbers = values.to_numpy().astype(float)
    return _Axis("numbers", numbers) if (np.diff(numbers) > 0).all() else None


def _attributes_at(mode: Mode, positions: Ints) -> list[dict[str, Any]]:
    if not mode.attributes:
        return [{}] * len(positions)
    rows = rows_of_labels(mode)[positions]
    taken = mode.attributes.columns.take(pa.array(rows, mask=rows == UNKNOWN))
    supervision.reserve("attributes", 10 * taken.nbytes)
    return list(taken.to_pylist())


@derived
def _attribute_values(model: Model, number: int) -> list[dict[str, Any]]:
    if not (table := model.modes[number].attributes):
        return []
    found = []
    for name, column in zip(table.columns.column_names, table.columns.columns, strict=True):
        distinct = (pc.list_flatten(column) if column.type == TAGS else column).drop_null().unique()
        values = distinct.sort().to_pylist() if len(distinct) <= MOST_VALUES else []
        found.append({"name": name, "values": values})
    return found
