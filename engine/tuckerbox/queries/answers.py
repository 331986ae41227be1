"""One answer per cell, in the order asked."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tuckerbox import parallel, supervision
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.model.predictive import Predictive
from tuckerbox.queries.cells import Cells
from tuckerbox.queries.history import with_history
from tuckerbox.queries.sizes import AS_TEXT
from tuckerbox.queries.times import times_of

History: TypeAlias = Sequence[Mapping[str, Any]]

LARGEST = np.finfo(np.float64).max
_FEW_CELLS = 64
_BATCH = 131_072


@dataclass(eq=False, slots=True)
class Answers:
    """A query that has passed its checks. The numbers are worked out when they are asked for."""

    fields: tuple[str, ...]
    modes: Sequence[str]
    unknown: Mask  # (n, order)
    numbers_at: Callable[[slice], Floats]  # (fields and then quantiles, cells)
    quantiles: Sequence[float] = ()
    """The probabilities that were asked for. A record has their values as a list, a table as columns."""
    cells: pa.Table | None = None
    """Columns that say which cell each answer is for."""

    @property
    def numbers(self) -> Floats:
        return self._numbers(0, len(self.unknown))

    def records(self) -> list[dict[str, Any]]:
        records = []
        for row, flags in zip(self.numbers.T.tolist(), self.unknown.tolist(), strict=True):
            record: dict[str, Any] = dict(zip(self.fields, row, strict=False))
            if self.quantiles:
                record["quantiles"] = row[len(self.fields) :]
            record["unknown"] = [*compress(self.modes, flags)]
            records.append(record)
        if self.cells is None:
            return records
        return [{"cell": cell} | record for cell, record in zip(self.cells.to_pylist(), records, strict=True)]

    def table(self) -> pa.Table:
        """`unknown` is the modes' names joined by commas, so that every format can hold it."""
        return self._table(0, len(self.unknown), nested=False)

    def batches(self, *, nested: bool = False) -> pa.RecordBatchReader:
        """The table a batch at a time, so that one can be on its way while the next is worked out.

        `nested` gives its rows the shape of `records`.
        """
        numbers = len(self.fields) + len(self.quantiles)
        rows = _BATCH * len(self.fields) // numbers
        labels = 0 if self.cells is None else self.cells.slice(0, rows).nbytes
        supervision.reserve("batches", AS_TEXT * (labels + 8 * numbers * min(rows, len(self.unknown))))
        parts = (self._table(start, rows, nested) for start in range(0, len(self.unknown), rows))
        return pa.RecordBatchReader.from_batches(
            self._table(0, 0, nested).schema, chain.from_iterable(part.to_batches() for part in parts)
        )

    def _table(self, start: int, most: int, nested: bool) -> pa.Table:
        flags = self.unknown[start : start + most]
        own, quantiles = np.split(self._numbers(start, len(flags)), [len(self.fields)])
        numbers = dict(zip(self.fields, own, strict=True))
        if nested and self.quantiles:
            numbers["quantiles"] = pa.FixedSizeListArray.from_arrays(quantiles.T.ravel(), len(quantiles))
        else:
            names = (f"q{np.format_float_positional(p)}" for p in self.quantiles)
            numbers.update(zip(names, quantiles, strict=True))
        found = pa.table(numbers | {"unknown": _names(self.modes, flags, list if nested else ",".join)})
        if self.cells is None:
            return found
        cells = self.cells.slice(start, len(flags))
        cells = pa.table({"cell": cells.to_struct_array()}) if nested else cells
        return pa.table([*cells.columns, *found.columns], schema=pa.schema([*cells.schema, *found.schema]))

    def _numbers(self, start: int, count: int) -> Floats:
        if 0 < count < _FEW_CELLS:
            return self.numbers_at(slice(start, start + count))
        numbers = np.empty((len(self.fields) + len(self.quantiles), count))

        def fill(span: slice) -> None:
            numbers[:, span] = self.numbers_at(slice(start + span.start, start + span.stop))

        parallel.each(fill, parallel.spans(count, 250))
        return numbers


def _names(modes: Sequence[str], flags: Mask, gather: Callable[[Iterable[str]], object]) -> pa.Array:
    bits = 1 << np.arange(len(modes))
    names = pa.array([gather(compress(modes, code & bits)) for code in range(2 ** len(bits))])
    return names.take(flags @ bits.astype(np.min_scalar_type(bits.sum())))


def answer(
    model: Model,
    cells: Cells,
    history: History,
    fields: tuple[str, ...],
    compute: Callable[[Predictive, Floats], Sequence[Floats]],
    quantiles: Sequence[float] = (),
) -> Answers:
    """`compute` gives the fields and quantiles for one slice's cells, from predictive and values."""
    index, extra, in_history = cells.index, None, None
    if history:
        index, extra, in_history = with_history(model, cells, history)
    times = times_of(model, cells)
    unknown = unknown_labels(model, cells, index, times)
    if in_history is not None:
        unknown |= in_history

    def numbers_at(span: slice) -> Floats:
        positions, values = index[:, span], cells.values[span]
        numbers = np.empty((len(fields) + len(quantiles), positions.shape[1]))
        for places, predictive in model.predictor.predict(
            positions, extra, None if times is None else times[span]
        ):
            numbers[:, places] = compute(predictive, values[places] if len(values) else values)
        return numbers.clip(-LARGEST, LARGEST, out=numbers)

    return Answers(fields, [mode.name for mode in model.modes], unknown, numbers_at, quantiles)


def unknown_labels(model: Model, cells: Cells, index: Ints, times: Floats | None) -> Mask:
    """(n, order): where the prior answers for the cells, placed at `index`. Refused if they ask for that."""
    unknown = model.predictor.unknown(index, times)
    if cells.refuse_unknown and unknown.any():
        number, mode = np.argwhere(unknown)[0]
        raise InvalidInput(
            f"{cells.field}[{number}].{model.modes[mode].name}: the model has no observation of the label "
            f'{cells.labels(mode, np.array([number]))[0]!r}; without "unknown": "error" the prior answers'
        )
    return unknown
