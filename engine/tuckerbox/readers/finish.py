"""The one path from any format's cells to checked observations and their summary."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date, time
from typing import Any

import numpy as np
import pyarrow as pa

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints
from tuckerbox.cell_rules import Absent, Duplicates
from tuckerbox.data.duplicates import settled
from tuckerbox.data.events import Events
from tuckerbox.data.labels import label_values
from tuckerbox.data.modes import RESERVED_NAMES, Mode
from tuckerbox.data.observations import Observations
from tuckerbox.data.sorting import blocks
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import listing, shown
from tuckerbox.readers.options import ReadOptions, split
from tuckerbox.readers.summary import DatasetSummary, ModeSummary, Reading, ValueSummary
from tuckerbox.readers.table import sanity_checks
from tuckerbox.readers.table.column_roles import UnclearColumns
from tuckerbox.readers.table.totals import without_totals
from tuckerbox.readers.upload import Entries, Upload

_LABEL_TYPES: dict[str, Any] = {"int": "integer", "uint": "integer", "double": "number", "bool": "boolean"}
_LABEL_TYPES |= {"date": "date", "timestamp": "timestamp", "time": "time"}
_CELLS_SHOWN = 5
_LARGEST = 1e300  # a fit's errors and intervals must stay finite too

Ordering = Callable[[tuple[Mode, ...], Ints, Floats, Floats | None, Absent, Duplicates], Observations]


def in_memory(
    modes: tuple[Mode, ...],
    index: Ints,
    values: Floats,
    times: Floats | None,
    absent: Absent,
    rule: Duplicates,
) -> Observations:
    events = None if times is None else Events.in_order(index, values, times)  # before `index` is used up
    return replace(settled(modes, index, values, absent, rule), events=events)


def assemble(entries: Entries, upload: Upload, in_order: Ordering = in_memory) -> Reading:
    """All but `in_order` goes by pieces, so the entries may lie in files."""
    entries, options = without_totals(entries, upload), upload.options
    modes = _named(entries.modes, options)
    absent = options.absent_or_default(entries.sparse_matrix)
    duplicates = _duplicates(options, entries)
    listed = len(entries.values)
    index, values = entries.index, entries.values
    _refuse_huge(modes, index, values, "is infinite or beyond 1e300; correct it, or name it in `missing`")
    times = entries.times
    renamed = {old.name: new.name for old, new in zip(entries.modes, modes, strict=True)}
    left_out = tuple(replace(column, twin=renamed.get(column.twin or "")) for column in entries.left_out)
    observations = in_order(modes, index, values, times.seconds if times else None, absent, duplicates)
    observations = replace(observations, left_out=left_out, headings=entries.headings)
    if times and times.date_format:
        upload.provenance.read_as["date_format"] = times.date_format
    if not len(observations.values):
        raise InvalidInput("the file holds no values: every one is empty, NaN or marked as missing")
    if duplicates in ("sum", "mean"):
        fault = "has values whose sum is infinite or beyond 1e300; scale them down"
        _refuse_huge(modes, observations.index, observations.values, fault)
    missing = sum(int(np.count_nonzero(np.isnan(values[piece]))) for piece in spill.pieces(listed))
    summary = DatasetSummary(
        **dict(upload.provenance),
        **describe_cells(observations),
        missing=missing,
        repeated=listed - missing - observations.distinct,
        absent=absent,
        duplicates=duplicates,
        timestamp=times.summary if times else None,
    )
    summary.notes.extend(
        sanity_checks.notes(modes, _lowest(observations.values, summary.values.min), summary.values.min)
    )
    value = entries.headings.value or ""
    summary.notes.extend(sanity_checks.notes_on_events(modes, observations.values, value, options))
    return Reading(observations, summary)


def _named(modes: tuple[Mode, ...], options: ReadOptions) -> tuple[Mode, ...]:
    found = [mode.name for mode in modes]
    names = split(options.names) or found
    if len(names) != len(found):
        raise InvalidInput(f"names: {len(names)} were given for the {len(found)} modes {listing(found)}")
    for name in names:
        if not name or name in RESERVED_NAMES or names.count(name) > 1:
            fault = (
                "answers have a field of that name" if name in RESERVED_NAMES else "each needs its own name"
            )
            raise UnclearColumns(
                f"a mode cannot be called {shown(name)}: {fault}; "
                f"set `names` to other names for {listing(found)}"
            )
    return tuple(replace(mode, name=name) for mode, name in zip(modes, names, strict=True))


def _duplicates(options: ReadOptions, entries: Entries) -> Duplicates:
    if not options.count:
        return options.duplicates or ("sum" if entries.sparse_matrix else "keep")
    if options.duplicates in ("mean", "last"):
        raise InvalidInput(f"`count` adds up a cell's rows, so leave out `duplicates={options.duplicates}`")
    return "sum"


def _refuse_huge(modes: tuple[Mode, ...], index: Ints, values: Floats, fault: str) -> None:
    if (huge := spill.computed(lambda piece: (piece > _LARGEST) | (piece < -_LARGEST), values)).any():
        positions = index[:, [huge.argmax()]]
        cell = ", ".join(
            f"{m.name}={shown(m.labels_at(p)[0])}" for m, p in zip(modes, positions, strict=True)
        )
        raise InvalidInput(f"the cell ({cell}) {fault}")


def _lowest(values: Floats, low: float) -> Floats:
    """The lowest value as often as it stands, and the next: enough to tell a mark for gaps, such as -999."""
    if low >= 0 or not low.is_integer():
        return values[:0]
    above = min(
        values[piece].min(initial=np.inf, where=values[piece] > low) for piece in spill.pieces(len(values))
    )
    count = np.count_nonzero(spill.computed(lambda piece: piece == low, values))
    lowest = spill.empty(int(count + (above < np.inf)))
    lowest[:count], lowest[count:] = low, above
    return lowest


def describe_cells(observations: Observations) -> dict[str, Any]:
    """The fields of a summary that the cells alone give."""
    return {
        "modes": [describe_mode(mode) for mode in observations.modes],
        "observed": len(observations.values),
        "density": observations.distinct / observations.size,
        "values": _describe_values(observations.values),
        "cells": _some_cells(observations),
    }


def _some_cells(observations: Observations) -> list[dict[str, Any]]:
    count = len(observations.values)
    return [
        {name: _as_json(label) for name, label in observations.cell(place).items()}
        | {"value": float(observations.values[place])}
        for place in np.linspace(0, count - 1, min(count, _CELLS_SHOWN)).astype(int)
    ]


def _as_json(label: Any) -> Any:
    return label.isoformat() if isinstance(label, date | time) else label


def describe_mode(mode: Mode) -> ModeSummary:
    labels = mode.labels_at(np.unique(np.array([0, 1, 2, 3, len(mode) - 1]).clip(0, len(mode) - 1)))
    sample = [*map(_as_json, labels)]
    return ModeSummary(name=mode.name, size=len(mode), type=_label_type(mode.labels), sample=sample)


def _label_type(labels: pa.Array) -> Any:
    """ISO 8601 times are kept as text, so that they come back as they were spelled, but they are times."""
    spelled = label_values(labels[:1]).type
    kind = label_values(labels).type if pa.types.is_temporal(spelled) else labels.type
    return next((name for start, name in _LABEL_TYPES.items() if str(kind).startswith(start)), "text")


def _describe_values(values: Floats) -> ValueSummary:
    low, high = float(values.min()), float(values.max())
    with np.errstate(over="ignore", invalid="ignore"):
        mean = values.mean()
    mean = float(
        mean if np.isfinite(mean) else spill.computed(lambda piece: piece / len(values), values).sum()
    )
    kind: Any = "real"
    if all((values[block] == np.floor(values[block])).all() for block in blocks(len(values))):
        kind = "integer" if low < 0 else "count" if high > 1 else "binary"
    return ValueSummary(type=kind, min=low, max=high, mean=min(max(mean, low), high))
