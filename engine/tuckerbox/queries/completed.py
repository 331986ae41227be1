"""The whole tensor, its observed values kept and its gaps filled, a batch at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tuckerbox import spill, supervision
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.observations import Observations
from tuckerbox.data.sorting import searched
from tuckerbox.errors import TooLarge
from tuckerbox.model import Model
from tuckerbox.queries.answers import LARGEST
from tuckerbox.queries.cells import chosen_positions
from tuckerbox.queries.impute import check_level
from tuckerbox.queries.sizes import AS_TEXT, piece_bytes, row_bytes

BATCH_BYTES = 2**20
MAX_CELLS = 2**62


class _Output:
    """The cells that pass the filters, numbered in canonical order."""

    def __init__(self, cells: Observations, axes: list[Ints]) -> None:
        self._cells, self._axes = cells, axes
        self.shape = tuple(map(len, axes))
        self._lookups = [np.full(size, -1, np.int32) for size in cells.shape]
        for axis, lookup in zip(axes, self._lookups, strict=True):
            lookup[axis] = np.arange(len(axis))
        self._gaps = np.sort(self._numbers(cells.gaps)[1])

    def batch(self, start: int, stop: int) -> tuple[Ints, Floats, Mask]:
        """Those cells, their mean values, and which are observed."""
        cells, at = self._cells, np.unravel_index(np.arange(start, stop), self.shape)
        index = np.array([axis[places] for axis, places in zip(self._axes, at, strict=True)])
        [first], [last] = (
            searched(cells.index, index[:, :1], "left"),
            searched(cells.index, index[:, -1:], "right"),
        )
        sums, repeats = np.zeros(stop - start), np.zeros(stop - start, np.int64)
        for piece in spill.pieces(last - first):
            supervision.check()
            inside, numbers = self._numbers(cells.index[:, first:last][:, piece])
            np.add.at(sums, numbers - start, cells.values[first:last][piece][inside])
            np.add.at(repeats, numbers - start, 1)
        observed = cells.seen(index) if cells.absence.measured else repeats > 0
        if cells.absence.measured:
            observed[self._gaps[slice(*np.searchsorted(self._gaps, [start, stop]))] - start] = False
        return index, sums / np.maximum(repeats, 1), observed

    def _numbers(self, index: Ints) -> tuple[Ints | slice, Ints]:
        """Which of these cells pass the filters, and their numbers."""
        inside: Ints | slice = slice(None)
        for positions, size, lookup in zip(index, self.shape, self._lookups, strict=True):
            if size < len(lookup):
                passing = np.flatnonzero(lookup.take(positions[inside]) >= 0)
                inside = passing if isinstance(inside, slice) else inside[passing]
        numbers = np.zeros(len(index[0, inside]), np.int64)
        for positions, size, lookup in zip(index, self.shape, self._lookups, strict=True):
            numbers = numbers * size + lookup.take(positions[inside])
        return inside, numbers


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
    supervision.reserve("observed cells", piece_bytes(model, 16) + 32 * model.observations.gaps.shape[1])
    batches = _batches(model, _Output(model.observations, axes), only_missing, level, schema, rows)
    return pa.RecordBatchReader.from_batches(schema, batches)


def _axes(model: Model, filters: Mapping[str, Sequence[str]]) -> list[Ints]:
    chosen = chosen_positions(model.modes, filters)
    return [chosen.get(m, np.arange(len(mode), dtype=np.int32)) for m, mode in enumerate(model.modes)]


def _batches(
    model: Model, output: _Output, only_missing: bool, level: float | None, schema: pa.Schema, rows: int
) -> Iterator[pa.RecordBatch]:
    for start in range(0, count := math.prod(output.shape), rows):
        index, values, observed = output.batch(start, min(start + rows, count))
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
