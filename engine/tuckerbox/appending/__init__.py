"""Rows that are appended to a model: checked one request at a time, and then many as one update's cells."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tuckerbox.appending.labels import Labeller
from tuckerbox.data.duplicates import settled
from tuckerbox.data.events import Events
from tuckerbox.data.labels import meaning
from tuckerbox.data.modes import plain
from tuckerbox.data.observations import LeftOut, Observations
from tuckerbox.data.stamps import seconds_of
from tuckerbox.data.unix_times import EPOCH_SECONDS
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.planning import support
from tuckerbox.queries.cache import derived
from tuckerbox.queries.cells import check_label
from tuckerbox.queries.contexts import TIMESTAMP

Row: TypeAlias = dict[str, Any]
"""A label for each mode, a `value`, which is None for a missing one, and in a log a `timestamp`."""

_DAY = 86_400


def completed_rows(model: Model, cells: Sequence[Mapping[str, Any]], now: float) -> list[Row]:
    """With what may be left out filled in. An event without a time happens `now`."""
    implied, events = _implied(model), model.observations.events
    if events and _is_date(events.times[-1]):
        implied = implied | {TIMESTAMP: now}
    rows = [{**implied, **cell} for cell in cells]
    for column in model.observations.left_out:
        _drop(column, rows)
    return rows


def _drop(column: LeftOut, rows: list[Row]) -> None:
    """Refused if the column now tells cells apart, which the model would then mix up."""
    usual: dict[object, object] = {} if column.twin else {None: meaning(column.label)}
    for number, row in enumerate(rows):
        if column.name in row:
            key, label = column.twin and meaning(row.get(column.twin)), meaning(row.pop(column.name))
            if usual.setdefault(key, label) != label:
                raise InvalidInput(
                    f"cells[{number}]: {column.name!r} {column.finding} in the model's data, and here it "
                    "does not; it is no mode, so leave it out, or fit a new model with it in `modes`"
                )


def check_rows(model: Model, rows: Sequence[Row], label_bytes: int, now: float = math.inf) -> None:
    """Refuse what an update would, as far as the rows alone show it, and times long after `now`."""
    names = _fields(model)
    for number, row in enumerate(rows):
        if row.keys() != names.keys():
            extra, lacking = row.keys() - names, names.keys() - row
            fault = f"unknown field {min(extra)!r}" if extra else f"the field {min(lacking)!r} is missing"
            raise InvalidInput(f"cells[{number}]: {fault}; a cell has the fields {[*names]}")
        for labeller, horizon in _labellers(model):
            _check_label(
                label := row[labeller.own.name], field := f"cells[{number}].{labeller.own.name}", label_bytes
            )
            _check_not_ahead(labeller.seconds(label, field), horizon, now, field)
        if events := model.observations.events:
            _check_timestamp(row[TIMESTAMP], events, now, f"cells[{number}].{TIMESTAMP}")
        if not ((value := row["value"]) is None or (isinstance(value, int | float) and abs(value) < 1e300)):
            raise InvalidInput(f"cells[{number}].value: a finite number is needed, not {value!r:.60}")
    _check_values(model, rows)


def observations_of(model: Model, rows: Sequence[Row]) -> Observations:
    """Of rows that have passed `check_rows`, in their order, under the rules of the model's own cells."""
    own = model.observations
    coded = [labeller.mode_of([row[labeller.own.name] for row in rows]) for labeller, _ in _labellers(model)]
    modes, index = tuple(mode for mode, _ in coded), np.array([places for _, places in coded], np.int32)
    values, events = np.array([row["value"] for row in rows], float), None
    if own.events:
        events = Events.in_order(index, values, np.array([seconds_of(row[TIMESTAMP], "") for row in rows]))
    return replace(settled(modes, index, values, own.absent, own.duplicates), events=events)


@derived
def _fields(model: Model) -> dict[str, None]:
    timed = [TIMESTAMP] if model.observations.events else []
    return dict.fromkeys([*(mode.name for mode in model.modes), "value", *timed])


@derived
def _implied(model: Model) -> Row:
    """A mode with one label, as a single series has, may be left out."""
    lone = {mode.name: _as_json(mode.labels)[0] for mode in model.modes if len(mode) == 1 and not mode.bucket}
    return lone | ({"value": 1} if model.observations.counts_rows else {})


@derived
def _labellers(model: Model) -> list[tuple[Labeller, float]]:
    """Each with the latest time that follows on from its labels."""
    found, time_rows = [], model.predictor.time_rows
    for number, mode in enumerate(model.modes):
        calendar = time_rows.calendar if time_rows and time_rows.mode == number else None
        labeller = Labeller(mode, calendar, model.observations.absence.measured)
        found.append((labeller, _horizon(*labeller.ends(), len(mode)) if labeller.dated else math.inf))
    return found


def _horizon(first: float, last: float, steps: int) -> float:
    """Twelve steps on, or as far again as they span, up to half a year. Simulated times may run ahead."""
    return last + max(12 * (last - first) / steps, min(last - first, 180 * _DAY))


def _check_not_ahead(seconds: float | None, horizon: float, now: float, field: str) -> None:
    """One wrong clock would move every forecast and trend to its time."""
    if seconds is not None and seconds > max(now + _DAY, horizon):
        raise InvalidInput(
            f"{field}: this time lies in the future, and long after the model's last; correct the clock, "
            "or send such rows as a dataset and an `update`"
        )


def _check_timestamp(time: object, events: Events, now: float, field: str) -> None:
    seconds, first, last = seconds_of(time, field), events.times[0], events.times[-1]
    if not _is_date(last):
        if not isinstance(meaning(time), int | float):
            raise InvalidInput(f"{field}: the times of this log are plain numbers, such as {last:g}")
    elif isinstance(meaning(time), int | float) and not _is_date(seconds):
        raise InvalidInput(f"{field}: {time!r} is no Unix time, and the times of this log are dates")
    else:
        _check_not_ahead(seconds, _horizon(first, last, len(events.times)), now, field)


def _is_date(seconds: float) -> bool:
    """Other numbers only order the rows."""
    return bool(EPOCH_SECONDS[0] < seconds < EPOCH_SECONDS[1])


def rows_of_table(table: pa.Table) -> list[Row]:
    columns = [_as_json(column.combine_chunks()) for column in table.columns]
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def _as_json(column: pa.Array) -> list[Any]:
    column = plain(column.dictionary_decode() if pa.types.is_dictionary(column.type) else column)
    if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type):
        column = column.cast(pa.string())
    return [None if entry != entry else entry for entry in column.to_pylist()]


def _check_label(label: object, field: str, most_bytes: int) -> None:
    check_label(label, field)
    if isinstance(label, str):
        if not label.strip():
            raise InvalidInput(f"{field}: the label is empty")
        if 4 * len(label) > most_bytes and len(label.encode()) > most_bytes:
            raise InvalidInput(f"{field}: the label is past the limit of {most_bytes:,} bytes (label_bytes)")
    elif not (isinstance(label, int) or (isinstance(label, float) and abs(label) < 2.0**53)):
        raise InvalidInput(f"{field}: {label!r:.60} cannot be held exactly; send the label as text")


def _check_values(model: Model, rows: Sequence[Row]) -> None:
    predictor, by = model.predictor, model.predictor.by
    values, index = (
        np.array([row["value"] for row in rows], float),
        np.zeros((len(model.modes), len(rows)), int),
    )
    if by is not None:
        index[by] = [model.modes[by].position(row[model.modes[by].name]) for row in rows]
    for number, places in predictor.slices_of(index):
        part, (low, high), own = predictor.slices[number], _ends(model)[number], values[places]
        faults = {
            f"under {part.name} a value must be {part.family.support}": part.family.outside(own),
            f"the model takes values from {low:g} to {high:g}": (own < low) | (own > high),
        }
        for fault, outside in faults.items():
            if (outside := outside & ~np.isnan(own)).any():
                first = np.arange(len(rows))[places][outside.argmax()]
                raise InvalidInput(f"cells[{first}].value is {values[first]:g}, but {fault}")


@derived
def _ends(model: Model) -> list[tuple[float, float]]:
    """Of each slice's values, with a last for new slices."""
    spec = model.report.spec
    given = support.given(model.observations, spec, model.predictor.by)
    pairs = (
        pair or (None, None) for pair in [*given, None if isinstance(spec.support, dict) else spec.support]
    )
    return [(-math.inf if low is None else low, math.inf if high is None else high) for low, high in pairs]
