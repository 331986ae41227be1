"""One answer per cell, in the order asked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tuckerbox import parallel
from tuckerbox.arrays import Floats, Mask
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.predictor import Predictive
from tuckerbox.queries import fold_in
from tuckerbox.queries.cells import Cells
from tuckerbox.queries.times import times_of

History: TypeAlias = Sequence[Mapping[str, Any]]

LARGEST = np.finfo(np.float64).max
_FEW_CELLS = 64


@dataclass(eq=False, slots=True)
class Answers:
    fields: tuple[str, ...]
    numbers: Floats  # (fields, n)
    modes: Sequence[str]
    unknown: Mask  # (n, order)
    cells: pa.Table | None = None
    """The cells' labels, where the model and not the caller listed them."""

    def records(self) -> list[dict[str, Any]]:
        records = []
        for row, flags in zip(self.numbers.T.tolist(), self.unknown.tolist(), strict=True):
            records.append(dict(zip(self.fields, row, strict=True), unknown=[*compress(self.modes, flags)]))
        if self.cells is None:
            return records
        return [{"cell": cell} | record for cell, record in zip(self.cells.to_pylist(), records, strict=True)]

    def table(self) -> pa.Table:
        """`unknown` is the modes' names joined by commas, so that every format can hold it."""
        bits = 1 << np.arange(len(self.modes))
        names = pa.array([",".join(compress(self.modes, code & bits)) for code in range(2 ** len(bits))])
        unknown = names.take(self.unknown @ bits.astype(np.uint8))
        labels = {} if self.cells is None else {name: self.cells[name] for name in self.modes}
        return pa.table(labels | dict(zip(self.fields, self.numbers, strict=True)) | {"unknown": unknown})


def answer(
    model: Model,
    cells: Cells,
    history: History,
    fields: tuple[str, ...],
    compute: Callable[[Predictive, Floats], Sequence[Floats]],
) -> Answers:
    """`compute` gives the fields for one slice's cells, from their predictive and their values."""
    index, extra = cells.index, None
    if history:
        index, extra = fold_in.for_cells(model, cells, history)
    times = times_of(model, cells)
    unknown = model.predictor.unknown(index, times)
    if cells.refuse_unknown and unknown.any():
        number, mode = np.argwhere(unknown)[0]
        raise InvalidInput(
            f"{cells.field}[{number}].{model.modes[mode].name}: the model has no observation of the label "
            f'{cells.labels(mode, np.array([number]))[0]!r}; without "unknown": "error" the prior answers'
        )
    count = index.shape[1]
    numbers = np.empty((len(fields), count))

    def fill(span: slice) -> None:
        block, values = numbers[:, span], cells.values[span]
        for own, predictive in model.predictor.predict(
            index[:, span], extra, None if times is None else times[span]
        ):
            block[:, own] = compute(predictive, values[own] if len(values) else values)
        block.clip(-LARGEST, LARGEST, out=block)

    if count < _FEW_CELLS:
        fill(slice(None))
    else:
        parallel.each(fill, parallel.spans(count, 200))
    return Answers(fields, numbers, [mode.name for mode in model.modes], unknown)
