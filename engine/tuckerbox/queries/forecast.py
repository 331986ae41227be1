"""Every cell of the next steps."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from tuckerbox.arrays import UNKNOWN
from tuckerbox.data.modes import mode_number
from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.model import Model
from tuckerbox.queries.answers import Answers
from tuckerbox.queries.cells import NO_VALUES, Cells, JsonLabel
from tuckerbox.queries.impute import impute
from tuckerbox.queries.times import timeline
from tuckerbox.spec import Strict

MAX_CELLS = 2_000_000


class ForecastQuery(Strict):
    steps: int = Field(ge=1, le=100_000)
    """How far past the last time, in the time mode's usual step."""
    given: dict[str, JsonLabel | list[JsonLabel]] = {}
    """A label, or several, by mode. A mode that is left out gives all of its labels."""
    level: float = Field(0.9, gt=0, lt=1)
    unknown: Literal["prior", "error"] = "prior"


def cell_count(model: Model, query: ForecastQuery) -> int:
    return query.steps * math.prod(len(labels) for labels in _axes(model, query).values())


def forecast(model: Model, query: ForecastQuery) -> Answers:
    """By step, and within a step in the order of the modes and their labels."""
    line, axes = timeline(model), _axes(model, query)
    if (count := cell_count(model, query)) > MAX_CELLS:
        raise TooLarge(
            f"the forecast has {count:,} cells and may have {MAX_CELLS:,}; "
            "give fewer steps, or labels in `given`"
        )
    time_mode = model.modes.index(line.mode)
    axes = {time_mode: line.labels_after(query.steps)} | axes
    grid = np.indices([len(labels) for labels in axes.values()]).reshape(len(axes), -1)
    places = dict(zip(axes, grid, strict=True))
    index = np.array([mode.positions(axes[m])[places[m]] for m, mode in enumerate(model.modes)], np.int32)
    index[time_mode] = UNKNOWN
    fields = [
        mode.field if axes[m].type == mode.labels.type else pa.field(mode.name, axes[m].type)
        for m, mode in enumerate(model.modes)
    ]
    table = pa.table([axes[m].take(places[m]) for m in range(len(fields))], schema=pa.schema(fields))
    cells = Cells(index, NO_VALUES, table, model.modes, query.unknown == "error", "results")
    return replace(impute(model, cells, query.level), cells=table)


def _axes(model: Model, query: ForecastQuery) -> dict[int, pa.Array]:
    time_mode = timeline(model).mode
    axes = {m: mode.labels for m, mode in enumerate(model.modes) if mode is not time_mode}
    for name, given in query.given.items():
        mode = model.modes[number := mode_number(model.modes, name, "given")]
        if mode is time_mode:
            raise InvalidInput(
                f"given: {name!r} is the time mode, which `steps` sets; use impute for chosen times"
            )
        labels = given if isinstance(given, list) else [given]
        positions = np.array([mode.position(label) for label in labels], np.int32)
        axes[number] = _as_sent(labels) if UNKNOWN in positions else mode.labels.take(positions)
    return axes


def _as_sent(labels: list[JsonLabel]) -> pa.Array:
    """As text if no one type holds them all."""
    if len(set(map(type, labels))) == 1:
        with suppress(OverflowError):
            return pa.array(labels)
    return pa.array(map(str, labels))
