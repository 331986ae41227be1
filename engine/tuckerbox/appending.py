"""Rows that are appended to a model: checked one request at a time, and then many as one update's cells."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.arrays import UNKNOWN, Ints
from tuckerbox.data.duplicates import settled
from tuckerbox.data.events import Events
from tuckerbox.data.labels import is_text, meaning
from tuckerbox.data.modes import Mode, plain
from tuckerbox.data.observations import Observations
from tuckerbox.data.stamps import DateLabels, Stamps, seconds_of
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.planning import support
from tuckerbox.queries.cache import derived
from tuckerbox.queries.cells import check_label
from tuckerbox.queries.contexts import TIMESTAMP
from tuckerbox.readers.table.buckets import CYCLES, bucketed, every_period
from tuckerbox.readers.table.label_types import sorted_mode

Row: TypeAlias = dict[str, Any]
"""A label for each mode, a `value`, which is None for a missing one, and in a log a `timestamp`."""


def counts_rows(model: Model) -> bool:
    """Whether a row without a value counts as 1."""
    return model.observations.duplicates == "sum" and not model.observations.absence.unknown


def completed_rows(model: Model, cells: Sequence[Mapping[str, Any]], now: float) -> list[Row]:
    """With what may be left out filled in. An event without a time happens `now`."""
    implied, events = _implied(model), model.observations.events
    if events and abs(events.times[-1]) >= 1e8:  # smaller numbers only order the rows
        implied = implied | {TIMESTAMP: now}
    return [{**implied, **cell} for cell in cells]


def check_rows(model: Model, rows: Sequence[Row], label_bytes: int) -> None:
    """Refuse what an update would, as far as the rows alone show it."""
    names = _fields(model)
    for number, row in enumerate(rows):
        if row.keys() != names.keys():
            extra, lacking = row.keys() - names, names.keys() - row
            fault = f"unknown field {min(extra)!r}" if extra else f"the field {min(lacking)!r} is missing"
            raise InvalidInput(f"cells[{number}]: {fault}; a cell has the fields {[*names]}")
        for mode in model.modes:
            _check_label(row[mode.name], f"cells[{number}].{mode.name}", label_bytes)
        if model.observations.events:
            seconds_of(row[TIMESTAMP], f"cells[{number}].{TIMESTAMP}")
        if not ((value := row["value"]) is None or (isinstance(value, int | float) and abs(value) < 1e300)):
            raise InvalidInput(f"cells[{number}].value: a finite number is needed, not {value!r:.60}")
    for mode in model.modes:
        _check_times(model, mode, rows)
    _check_values(model, rows)


def observations_of(model: Model, rows: Sequence[Row]) -> Observations:
    """Of rows that have passed `check_rows`, in their order, under the rules of the model's own cells."""
    own = model.observations
    coded = [_mode_of(mode, [row[mode.name] for row in rows], own.absence.measured) for mode in model.modes]
    modes, index = tuple(mode for mode, _ in coded), np.array([places for _, places in coded], np.int32)
    values, events = np.array([row["value"] for row in rows], float), None
    if own.events:
        events = Events.in_order(index, values, np.array([seconds_of(row[TIMESTAMP], "") for row in rows]))
    # A mean is taken once, when these cells are merged with the model's.
    rule = "keep" if own.duplicates == "mean" else own.duplicates
    return replace(settled(modes, index, values, own.absent, rule), events=events)


@derived
def _fields(model: Model) -> dict[str, None]:
    timed = [TIMESTAMP] if model.observations.events else []
    return dict.fromkeys([*(mode.name for mode in model.modes), "value", *timed])


@derived
def _implied(model: Model) -> Row:
    """A mode with one label, as a single series has, may be left out."""
    lone = {mode.name: _as_json(mode.labels)[0] for mode in model.modes if len(mode) == 1 and not mode.bucket}
    return lone | ({"value": 1} if counts_rows(model) else {})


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


def _check_times(model: Model, mode: Mode, rows: Sequence[Row]) -> None:
    time_rows = model.predictor.time_rows
    calendar = time_rows.calendar if time_rows and model.modes[time_rows.mode] is mode else None
    dated = calendar.dated if calendar else _has_dates(mode)
    for number, row in enumerate(rows if calendar or dated or mode.bucket else ()):
        label, field = row[mode.name], f"cells[{number}].{mode.name}"
        if mode.bucket:
            if not _is_in_cycle(mode, label) and not 0 < seconds_of(label, field) < 2.5e11:
                raise InvalidInput(f"{field}: {label!r} does not lie in the years 1970 to 9999")
        elif dated:
            if not Stamps.of([mode.with_date_read(label)], calendar.spelling if calendar else None).valid[0]:
                raise InvalidInput(
                    f"{field}: {label!r:.60} is no time; write it like {str(mode.labels[-1])!r}"
                )
        elif not isinstance(meaning(label), int | float):
            raise InvalidInput(f"{field}: the times of this model are numbers, and {label!r:.60} is none")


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


def _has_dates(mode: Mode) -> bool:
    return bool(pa.types.is_date(mode.labels.type) or pa.types.is_timestamp(mode.labels.type))


def _is_in_cycle(mode: Mode, label: object) -> bool:
    """Whether it is an hour, a weekday or a month already, and no time."""
    number = meaning(label)
    return bool(mode.bucket and mode.bucket.unit in CYCLES and isinstance(number, int) and 0 <= number < 24)


def _mode_of(own: Mode, sent: list[Any], zeros: bool) -> tuple[Mode, Ints]:
    """Spellings of one label become one, of the type that the model's labels have if they can."""
    by_spelling: dict[tuple[type, Any], int] = {}
    codes = [by_spelling.setdefault((type(label), label), len(by_spelling)) for label in sent]
    by_meaning: dict[Any, Any] = {}
    distinct = [by_meaning.setdefault(meaning(label), label) for _, label in by_spelling]
    labels = _gathered(own, distinct, zeros) if own.bucket else _typed(own, distinct)
    mode, positions = sorted_mode(own.name, labels)
    return mode, positions[codes]


def _typed(own: Mode, labels: list[Any]) -> pa.Array:
    if _has_dates(own):
        texts = pa.array([str(own.with_date_read(label)) for label in labels])
        adopted = DateLabels(own.labels, own.timezone).adopted(texts)
        return pa.array(Stamps.of(adopted).moments, pa.timestamp("us")) if is_text(adopted) else adopted
    numbers = [meaning(label) for label in labels]
    exact = (isinstance(n, float) or (isinstance(n, int) and abs(n) < 2**63) for n in numbers)
    if not is_text(own.labels) and all(exact):
        return pa.array(numbers, None if all(isinstance(n, int) for n in numbers) else pa.float64())
    known = np.array([own.position(label) for label in labels])
    found = own.labels.take(pa.array(known, mask=known == UNKNOWN)).cast(pa.large_string()).to_pylist()
    texts = (label if isinstance(label, str) else str(meaning(label)) for label in labels)
    return pa.array(
        [text if old is None else old for old, text in zip(found, texts, strict=True)], pa.large_string()
    )


def _gathered(own: Mode, labels: list[Any], zeros: bool) -> pa.Array:
    """Each time's bucket. Where no row means zero, the periods since the model's last follow them."""
    assert own.bucket
    unit, zone = own.bucket.unit, own.bucket.timezone or getattr(own.labels.type, "tz", None)
    clock = DateLabels(pa.array([datetime.now(UTC)], pa.timestamp("us", zone or "UTC")))
    # A Unix time is an instant, and a time without a zone is on the bucket's clock.
    spelled = [
        label if Stamps.of([label]).valid[0] else datetime.fromtimestamp(seconds_of(label, ""), UTC)
        for label in labels
    ]
    times = clock.written((stamps := Stamps.of(spelled)).instants(clock.clock(stamps.moments)))
    starts = bucketed(times, unit, None)
    if unit in CYCLES:
        pairs = zip(labels, starts.to_pylist(), strict=True)
        return pa.array([meaning(label) if _is_in_cycle(own, label) else place for label, place in pairs])
    if pa.types.is_timestamp(starts.type) and not getattr(own.labels.type, "tz", None):
        starts = pc.local_timestamp(starts)
    if not zeros:
        return starts
    ends = pa.concat_arrays([starts, own.labels[-1:].cast(starts.type)])
    return pa.concat_arrays([starts, every_period(ends, unit, own.name).cast(starts.type)])
