"""A later file of a model's table, in the model's modes.

A few rows do not show what a whole table does: a column may hold one label, or its times may never repeat.
So an upload may give a column another role than the model's first one did, and here it gets that role back.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tuckerbox import spill
from tuckerbox.arrays import UNKNOWN, Floats, Ints
from tuckerbox.data.duplicates import settled, with_gaps
from tuckerbox.data.events import Events
from tuckerbox.data.labels import label_values, sort_order
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import LeftOut, Observations, Tally
from tuckerbox.data.sorting import sort_cells
from tuckerbox.data.unix_times import in_seconds
from tuckerbox.errors import InvalidInput

WIDE_MODE = "variable"


def conformed(cells: Observations, own: Observations) -> Observations:
    """With the modes of `own`, in any order, as far as that can be done. Else as they are."""
    if cells.headings.value_guessed and (value := own.headings.value) in cells.headings.unused:
        raise InvalidInput(
            f"dataset: its values are those of {cells.headings.value!r}, and the model's those of {value!r}; "
            "upload it with `value` and `modes`"
        )
    names = _names(own)
    for column in own.left_out:
        cells = _without(cells, column, names)
    cells = restored(cells, names)
    extra = [number for number, mode in enumerate(cells.modes) if mode.name not in names]
    lacking = [mode for mode in own.modes if mode.name not in _names(cells)]
    if own.events and not cells.events and len(extra) == 1 and not lacking:
        return _with_events(cells, extra[0])
    if cells.events and not own.events and len(lacking) == 1 and not extra:
        return _with_time_mode(cells, lacking[0])
    if extra and [mode.name for mode in lacking] == [WIDE_MODE] and cells.absent == "missing":
        return _widened(cells, extra, lacking[0])
    if lacking and [cells.modes[n].name for n in extra] == [WIDE_MODE] and cells.absent == "missing":
        return _lengthened(cells, extra[0], [mode.name for mode in lacking])
    return cells


def restored(cells: Observations, names: Collection[str]) -> Observations:
    """With those of the left-out columns as last modes, which keeps the cells in order."""
    for column in cells.left_out:
        if column.name not in names or (column.twin and not column.pairs):
            continue
        source = _names(cells).index(column.twin) if column.twin else 0
        mode, places = _coded(column.name, column.pairs[1] if column.pairs else pa.array([column.label]))
        lookup = np.zeros(cells.shape[source], np.int32)
        if column.pairs:
            lookup[cells.modes[source].positions(column.pairs[0])] = places

        def longer(index: Ints, lookup: Ints = lookup, source: int = source) -> Ints:
            return spill.computed(lambda some: np.vstack([some, lookup[some[source]]]), index)

        cells = replace(
            cells,
            modes=(*cells.modes, mode),
            index=longer(cells.index),
            gaps=longer(cells.gaps),
            events=cells.events and replace(cells.events, index=longer(cells.events.index)),
            averaged=cells.averaged and Tally(longer(cells.averaged.index), cells.averaged.counts),
            left_out=tuple(other for other in cells.left_out if other is not column),
        )
    return cells


def label_seconds(mode: Mode) -> Floats:
    """Since 1970, of dates or Unix times. Empty for other labels."""
    times = label_values(mode.labels)
    if pa.types.is_date(times.type) or pa.types.is_timestamp(times.type):
        micros = times.cast(pa.timestamp("us", getattr(times.type, "tz", None))).cast(pa.int64())
        return np.asarray(micros.to_numpy() / 1e6)
    if unit := _unix_unit(times):
        return np.asarray(times.to_numpy() / unit)
    return np.empty(0)


def _unix_unit(labels: pa.Array) -> int | None:
    """How many of them make a second."""
    first = labels[0].as_py()
    return round(first / in_seconds(first)) if type(first) in (int, float) and first > 1e8 else None


def _names(cells: Observations) -> list[str]:
    return [mode.name for mode in cells.modes]


def _coded(name: str, labels: pa.Array) -> tuple[Mode, Ints]:
    distinct = labels.unique().cast(pa.large_string() if labels.type == pa.string() else labels.type)
    mode = Mode(name, distinct.take(sort_order(distinct)))
    return mode, mode.positions(labels)


def _without(cells: Observations, column: LeftOut, names: list[str]) -> Observations:
    """Refused if the column now tells cells apart, which the model would then mix up."""
    cells = restored(cells, [*names, column.name])
    if column.name not in _names(cells) or (column.twin and column.twin not in _names(cells)):
        return cells
    number = _names(cells).index(column.name)
    mode = cells.modes[number]
    if column.twin:
        keys, places = cells.index[_names(cells).index(column.twin)], np.zeros(max(cells.shape), np.int32)
        places[keys] = cells.index[number]
        alike = (places[keys] == cells.index[number]).all()
    else:
        alike = len(mode) == 1 and mode.position(column.label) != UNKNOWN
    if not alike:
        names = [name for name in names if name != WIDE_MODE]
        raise InvalidInput(
            f"dataset: column {column.name!r} {column.finding} in the model's data, so it is no mode, and "
            "here it does not; fit a new model on data uploaded with "
            f"`modes={','.join([*names, column.name])}`, or "
            f"upload this with `modes={','.join(names)}` to disregard the column"
        )
    kept = [other for other in range(len(cells.modes)) if other != number]
    fewer = _from_rows(
        cells, [cells.modes[n] for n in kept], cells.index[kept], cells.values, cells.gaps[kept]
    )
    if tally := cells.averaged:
        tally = Tally(*sort_cells(tally.index[kept], tally.counts, list(fewer.shape), by_value=False))
    events = cells.events and Events.in_order(
        cells.events.index[kept], cells.events.values, cells.events.times
    )
    left_out = tuple(other for other in cells.left_out if other.twin != column.name)
    return replace(fewer, events=events, averaged=tally, left_out=left_out)


def _from_rows(
    like: Observations, modes: list[Mode], index: Ints, values: Floats, gaps: Ints | None = None
) -> Observations:
    index, values = with_gaps((index, values, index[:, :0] if gaps is None else gaps))
    return settled(tuple(modes), index, values, like.absent, like.duplicates)


def _with_events(cells: Observations, time: int) -> Observations:
    if not len(seconds := label_seconds(cells.modes[time])) or cells.modes[time].bucket:
        return cells
    kept = [number for number in range(len(cells.modes)) if number != time]
    events = Events.in_order(cells.index[kept], cells.values, seconds[cells.index[time]])
    return replace(
        _from_rows(cells, [cells.modes[n] for n in kept], events.index, events.values), events=events
    )


def _with_time_mode(cells: Observations, own: Mode) -> Observations:
    assert cells.events
    times, seconds = label_values(own.labels), cells.events.times
    if own.bucket or not len(label_seconds(own)):
        return cells
    if unit := _unix_unit(times):
        labels = pa.array(np.round(seconds * unit, 0 if pa.types.is_integer(times.type) else 6))
    else:
        zone = getattr(times.type, "tz", None)
        labels = pa.array(np.rint(seconds * 1e6).astype(np.int64), pa.timestamp("us", zone))
    with suppress(pa.ArrowInvalid):  # as text, whole seconds are spelled without a fraction
        labels = labels.cast(times.type if unit else pa.timestamp("s", labels.type.tz))
    mode, places = _coded(own.name, labels)
    return _from_rows(
        cells, [*cells.modes, mode], np.vstack([cells.events.index, places]), cells.events.values
    )


def _widened(cells: Observations, extra: list[int], own: Mode) -> Observations:
    """Whole numbers that were taken for ids are the values of further series."""
    headings = [cells.modes[number].name for number in extra]
    others = [label for label in own.labels.to_pylist() if label not in headings]
    numbers = [label_values(cells.modes[number].labels) for number in extra]
    if (
        len(others) != 1
        or len(own) != len(extra) + 1
        or not all(pa.types.is_integer(n.type) for n in numbers)
    ):
        return cells
    kept = [number for number in range(len(cells.modes)) if number not in extra]
    values = [n.to_numpy()[cells.index[number]] for n, number in zip(numbers, extra, strict=True)]
    mode, places = _coded(WIDE_MODE, pa.array([*headings, *others]))
    index = np.vstack([np.tile(cells.index[kept], len(mode)), places.repeat(len(cells.values))])
    return _from_rows(
        cells, [*(cells.modes[n] for n in kept), mode], index, np.hstack([*values, cells.values])
    )


def _lengthened(cells: Observations, wide: int, names: list[str]) -> Observations:
    """Series that were taken from columns of ids are modes."""
    places = [cells.modes[wide].position(name) for name in names]
    if UNKNOWN in places or len(cells.modes) != 2 or cells.shape[wide] != len(names) + 1:
        return cells
    table = np.full((cells.shape[wide], cells.shape[1 - wide]), np.nan)
    table[cells.index[wide], cells.index[1 - wide]] = cells.values
    values = np.delete(table, places, axis=0)[0]
    ids = table[places][:, rows := np.flatnonzero(~np.isnan(values))]
    if cells.distinct < len(cells.values) or not (ids == np.floor(ids)).all():
        return cells
    coded = [_coded(name, pa.array(row.astype(np.int64))) for name, row in zip(names, ids, strict=True)]
    index = np.array([rows, *(positions for _, positions in coded)], np.int32)
    return _from_rows(cells, [cells.modes[1 - wide], *(mode for mode, _ in coded)], index, values[rows])
