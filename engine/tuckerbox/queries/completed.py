"""The whole tensor, its observed values kept and its gaps filled, a batch at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tuckerbox import supervision
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.errors import TooLarge
from tuckerbox.model import Model
from tuckerbox.queries.answers import LARGEST
from tuckerbox.queries.cells import chosen_positions
from tuckerbox.queries.impute import check_level
from tuckerbox.queries.sizes import AS_TEXT, row_bytes

BATCH_BYTES = 2**20
MAX_CELLS = 2**62


class _Listed(NamedTuple):
    """The places in the output of the observed cells, their values, and the places of the gaps."""

    places: Ints
    values: Floats
    gaps: Ints


def cell_count(model: Model, filters: Mapping[str, Sequence[str]]) -> int:
    return math.prod(map(len, _axes(model, filters)))


def completed(
    model: Model, *, only_missing: bool, filters: Mapping[str, Sequence[str]], level: float | None = None
) -> pa.RecordBatchReader:
    """A column per mode, then `value` and `observed`. A cell observed several times has their mean.

    A `level` adds `lower` and `upper`: a gap's interval, and for an observed cell its value.
    """
    if level is not None:
        check_level(level)
    axes = _axes(model, filters)
    if (count := math.prod(map(len, axes))) > MAX_CELLS:
        raise TooLarge(f"the tensor has {count:,} cells; filter by label, or impute the cells that you need")
    columns = [*(mode.field for mode in model.modes), ("value", pa.float64()), ("observed", pa.bool_())]
    schema = pa.schema(columns + [(end, pa.float64()) for end in ("lower", "upper") if level])
    each = row_bytes(model, 3 if level else 1)
    rows = max(BATCH_BYTES // each, 1)
    supervision.reserve("batches", min(count, rows) * each * AS_TEXT)
    cells = model.observations
    inside, places = _flat(cells.index, axes, cells.shape)
    listed = _Listed(places, cells.values[inside], _flat(cells.gaps, axes, cells.shape)[1])
    batches = _batches(model, axes, listed, only_missing, level, schema, rows)
    return pa.RecordBatchReader.from_batches(schema, batches)


def _axes(model: Model, filters: Mapping[str, Sequence[str]]) -> list[Ints]:
    chosen = chosen_positions(model.modes, filters)
    return [chosen.get(m, np.arange(len(mode), dtype=np.int32)) for m, mode in enumerate(model.modes)]


def _batches(
    model: Model,
    axes: list[Ints],
    listed: _Listed,
    only_missing: bool,
    level: float | None,
    schema: pa.Schema,
    rows: int,
) -> Iterator[pa.RecordBatch]:
    observations, shape, gaps = model.observations, tuple(map(len, axes)), listed.gaps
    for start in range(0, math.prod(shape), rows):
        flat = np.arange(start, min(start + rows, math.prod(shape)))
        index = np.array([axis[at] for axis, at in zip(axes, np.unravel_index(flat, shape), strict=True)])
        values, observed = _observed(listed.places, listed.values, start, len(flat))
        if observations.absence.measured:
            observed = ~_observed(gaps, np.zeros(len(gaps)), start, len(flat))[1] & observations.seen(index)
        numbers = np.tile(values, (3 if level else 1, 1))
        numbers[:, ~observed] = _filled(model, index[:, ~observed], level)
        if only_missing:
            index, numbers, observed = index[:, ~observed], numbers[:, ~observed], observed[~observed]
        labels = [mode.labels.take(positions) for mode, positions in zip(model.modes, index, strict=True)]
        yield pa.record_batch([*labels, numbers[0], observed, *numbers[1:]], schema)


def _filled(model: Model, index: Ints, level: float | None) -> Floats:
    """The means, and with a level their intervals' ends."""
    if not level:
        return model.predictor.means(index)
    numbers = np.empty((3, index.shape[1]))
    for places, predictive in model.predictor.predict(index):
        mean, _, lower, upper = predictive.summary(level)
        numbers[:, places] = mean, lower, upper
    return numbers.clip(-LARGEST, LARGEST)


def _flat(index: Ints, axes: list[Ints], shape: tuple[int, ...]) -> tuple[Ints | slice, Ints]:
    """Which cells pass the filters, and their places in the output, which canonical order keeps sorted."""
    inside: Ints | slice = slice(None)
    places = [np.full(size, -1) for size in shape]
    for positions, axis, lookup in zip(index, axes, places, strict=True):
        lookup[axis] = np.arange(len(axis))
        if len(axis) < len(lookup):
            passing = np.flatnonzero((lookup >= 0)[positions[inside]])
            inside = passing if isinstance(inside, slice) else inside[passing]
    count = len(index[0, inside])
    supervision.reserve("observed cells", 32 * count)
    flat = np.zeros(count, np.int64)
    for positions, axis, lookup in zip(index, axes, places, strict=True):
        flat = flat * len(axis) + lookup[positions[inside]]
    return inside, flat


def _observed(listed: Ints, values: Floats, start: int, count: int) -> tuple[Floats, Mask]:
    span = slice(*np.searchsorted(listed, [start, start + count]))
    repeats = np.bincount(listed[span] - start, minlength=count)
    return np.bincount(listed[span] - start, values[span], count) / np.maximum(repeats, 1), repeats > 0
