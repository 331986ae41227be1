"""The cells of a query, from labels to positions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from tuckerbox.arrays import UNKNOWN, Floats, Ints
from tuckerbox.data.modes import Mode, coded, mode_number, plain
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model

JsonLabel = str | int | float | bool

NO_VALUES = np.empty(0)


@dataclass(eq=False, slots=True)
class Cells:
    index: Ints
    """(order, n), with UNKNOWN for labels that the model does not have."""
    values: Floats
    sent: Sequence[Mapping[str, Any]] | pa.Table
    modes: Sequence[Mode]
    refuse_unknown: bool = False
    field: str = "cells"

    def labels(self, mode: int, chosen: Ints) -> list[Any]:
        """The labels, as sent, of one mode at some of the cells."""
        distinct, codes = self.distinct_labels(mode, chosen)
        return [distinct[code] for code in codes.tolist()]

    def distinct_labels(self, mode: int, chosen: Ints) -> tuple[list[Any], Ints]:
        """`labels` without repeats, and which of them each cell has."""
        name = self.modes[mode].name
        if isinstance(self.sent, pa.Table):
            column = self.sent[name].combine_chunks()
            if pa.types.is_dictionary(column.type):
                used, which = np.unique(column.indices.take(chosen), return_inverse=True)
                distinct, places = coded(plain(column.dictionary).take(used))
                return distinct, places[which]
            return coded(plain(column).take(chosen))
        seen: dict[tuple[type, Any], int] = {}
        labels = (self.sent[number][name] for number in chosen.tolist())
        numbers = [seen.setdefault((type(label), label), len(seen)) for label in labels]
        return [label for _, label in seen], np.array(numbers, np.intp)


def from_records(
    modes: Sequence[Mode],
    records: Sequence[Mapping[str, Any]],
    *,
    with_values: bool = False,
    refuse_unknown: bool = False,
    field: str = "cells",
) -> Cells:
    if implied := _implied(modes):
        records = [implied | record if isinstance(record, dict) else record for record in records]
    try:
        positions = [_positions(mode, records, field) for mode in modes]
    except (KeyError, TypeError):
        _explain(modes, records, with_values, field)
    if sum(map(len, records)) != len(records) * (len(modes) + with_values):
        _explain(modes, records, with_values, field)
    values = NO_VALUES
    if with_values:
        values = np.array([_value(record.get("value"), field, n) for n, record in enumerate(records)])
    return Cells(np.array(positions, np.int32), values, records, modes, refuse_unknown, field)


def _implied(modes: Sequence[Mode]) -> dict[str, Any]:
    """A mode with one label, as a single series has, may be left out."""
    return {mode.name: mode.labels[0].as_py() for mode in modes if len(mode.labels) == 1}


def _positions(mode: Mode, records: Sequence[Mapping[str, Any]], field: str) -> list[int]:
    positions: list[int] = []
    new = None  # a new label is slow to rule out, and a history repeats one
    for record in records:
        label = record[mode.name]
        position = UNKNOWN if type(label) is str and label == new else mode.position(label)
        if position == UNKNOWN:
            check_label(new := label, f"{field}[{len(positions)}].{mode.name}")
        positions.append(position)
    return positions


def from_table(
    modes: Sequence[Mode], table: pa.Table, *, with_values: bool = False, refuse_unknown: bool = False
) -> Cells:
    for name, label in _implied(modes).items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(label, len(table)))
    needed = [mode.name for mode in modes] + ["value"] * with_values
    for name in needed:
        if table.column_names.count(name) != 1:
            raise InvalidInput(
                f"the table needs one column {name!r}, and has the columns {table.column_names}"
            )
        if pa.types.is_nested(table[name].type):
            raise InvalidInput(f"the column {name!r} holds lists or objects")
        if table[name].null_count:
            raise _empty(int(np.argmax(table[name].is_null())), name)
    values = _column_of_values(table["value"]) if with_values else NO_VALUES
    index = np.array([mode.positions(table[mode.name]) for mode in modes], np.int32)
    return Cells(index, values, table, modes, refuse_unknown)


def _column_of_values(column: pa.ChunkedArray) -> Floats:
    try:
        values: Floats = column.cast(pa.float64(), safe=False).to_numpy()
    except pa.ArrowException as error:
        raise InvalidInput(f"the column 'value' must hold numbers: {error}") from error
    if not (finite := np.isfinite(values)).all():
        row = int(finite.argmin())
        if np.isnan(values[row]):
            raise _empty(row, "value")
        _value(float(values[row]), "cells", row)
    return values


def _empty(row: int, name: str) -> InvalidInput:
    return InvalidInput(f"cells[{row}].{name} is empty; fill it in or leave the row out")


def chosen_positions(modes: Sequence[Mode], filters: Mapping[str, Sequence[Any]]) -> dict[int, Ints]:
    """Label filters as sorted positions by mode. A label that the mode lacks is refused."""
    chosen = {}
    for name, labels in filters.items():
        mode = modes[number := mode_number(modes, name, "filter")]
        positions = [mode.position(label) for label in labels]
        if UNKNOWN in positions:
            raise InvalidInput(f"filter: the mode {name!r} has no label {labels[positions.index(UNKNOWN)]!r}")
        chosen[number] = np.unique(np.array(positions, np.int32))
    return chosen


def distinct_cells(index: Ints, subject: int) -> tuple[Ints, Ints]:
    """The first of each cell of a history, and which cell each is. Unknown labels may well differ."""
    apart = (np.delete(index, subject, axis=0) < 0).any(axis=0) * np.arange(1, index.shape[1] + 1)
    return np.unique(np.vstack([index, apart]), True, True, axis=1)[1:]


def check_values(model: Model, cells: Cells) -> None:
    for number, places in model.predictor.slices_of(cells.index):
        part = model.predictor.slices[number]
        if (outside := part.family.outside(cells.values[places])).any():
            first = np.arange(len(cells.values))[places][outside.argmax()]
            raise InvalidInput(
                f"{cells.field}[{first}].value is {cells.values[first]:g}, but under {part.name} "
                f"a value must be {part.family.support}"
            )


def check_label(label: object, field: str) -> None:
    if label is None or isinstance(label, list | dict):
        raise InvalidInput(f"{field}: a label is a string, a number or a date, not {_kind(label)}")


def _value(value: object, field: str, number: int) -> float:
    if isinstance(value, int | float) and abs(value) < 1e300 and math.isfinite(value):
        return float(value)
    raise InvalidInput(f"{field}[{number}].value: a finite number is needed, not {_kind(value)}")


def _kind(value: object) -> str:
    return {type(None): "null", list: "a list", dict: "an object"}.get(type(value), repr(value)[:60])


def _explain(modes: Sequence[Mode], records: Sequence[object], with_values: bool, field: str) -> NoReturn:
    names = [mode.name for mode in modes] + ["value"] * with_values
    for number, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InvalidInput(f"{field}[{number}]: a cell is an object with the fields {names}")
        if extra := [name for name in record if name not in names]:
            raise InvalidInput(
                f"{field}[{number}]: unknown field {extra[0]!r}; a cell has the fields {names}"
            )
        if missing := [name for name in names if name not in record]:
            raise InvalidInput(f"{field}[{number}]: the field {missing[0]!r} is missing; a cell has {names}")
    raise InvalidInput(f"{field}: a list of objects with the fields {names} is needed")
