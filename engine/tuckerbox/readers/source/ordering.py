"""Cells and events that lie in files, put in order with their repeats settled.

The result is that of `duplicates.settled` and `Events.in_order`, to the last bit. Those hold all the rows of
one cell in memory, and a source may have few cells.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints
from tuckerbox.cell_rules import Absent, Duplicates
from tuckerbox.data.duplicates import tally_of
from tuckerbox.data.events import Events
from tuckerbox.data.external_sort import batches
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations, Tally, first_of_each_cell
from tuckerbox.data.sorting import searched, sort_cells, whole_runs

Report = Callable[[float], None]


def in_order(
    modes: tuple[Mode, ...],
    index: Ints,
    values: Floats,
    times: Floats | None,
    absent: Absent,
    rule: Duplicates,
    report: Report,
) -> Observations:
    shape, missing = [len(mode) for mode in modes], spill.computed(np.isnan, values)
    gaps = np.empty((len(modes), 0), np.int32)
    report(0)
    if missing.any():
        gaps = gaps if absent == "missing" else spill.compress(missing, index)
        present = spill.computed(np.logical_not, missing)
        index, values = spill.compress(present, index), spill.compress(present, values)
        times = None if times is None else spill.compress(present, times)
    half = 0.0 if times is None else 0.5
    events = None if times is None else _events(index, values, times, shape, lambda done: report(half * done))
    index, values = _sorted(
        index, values, shape, rule != "last", lambda done: report(half + (1 - half) * done)
    )
    index, values, averaged = _settled(index, values, rule)
    return Observations(modes, index, values, absent, _gaps(gaps, index, shape), rule, events, averaged)


def _ranges(
    keys: Sequence[np.ndarray], columns: Sequence[np.ndarray], report: Report
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Where each range of the keys belongs, and its rows. Their numbers part even a billion equal keys."""
    count, start = len(keys[0]), 0
    numbers = spill.empty(count, np.min_scalar_type(count))
    for piece in spill.pieces(count):
        numbers[piece] = np.arange(piece.start, piece.stop)
    for arrays in batches([*keys, numbers], *columns):
        if size := len(arrays.pop(len(keys))):
            yield slice(start, start := start + size), arrays
            report(start / count)


def _sorted(
    index: Ints, values: Floats, shape: list[int], by_value: bool, report: Report
) -> tuple[Ints, Floats]:
    cells, numbers = spill.empty(index.shape, np.int32), spill.empty(len(values))
    keys, columns = ([*index, values], []) if by_value else ([*index], [values])
    for span, (*positions, own) in _ranges(keys, columns, report):
        found = sort_cells(np.array(positions), own, shape, by_value=by_value, reuse_index=True)
        cells[:, span], numbers[span] = found
    return cells, numbers


def _events(index: Ints, values: Floats, times: Floats, shape: list[int], report: Report) -> Events:
    """As cells whose first mode is the time, which is several times as fast where many times are equal."""
    events = Events(spill.empty(index.shape, np.int32), spill.empty(len(values)), spill.empty(len(values)))
    for span, (seconds, *positions, own) in _ranges([times, *index, values], [], report):
        moments, codes = np.unique(seconds, return_inverse=True)
        cells = np.array([codes, *positions], np.int32)
        cells, own = sort_cells(cells, own, [len(moments), *shape], by_value=True, reuse_index=True)
        events.index[:, span], events.values[span], events.times[span] = cells[1:], own, moments[cells[0]]
    return events


def _settled(index: Ints, values: Floats, rule: Duplicates) -> tuple[Ints, Floats, Tally | None]:
    if rule == "keep" or (first := first_of_each_cell(index)).all():
        return index, values, None
    index = spill.compress(first, index)
    settled, counts = spill.empty(index.shape[1]), spill.empty(index.shape[1] if rule == "mean" else 0)
    done = 0
    for rows in whole_runs(first):
        starts = np.flatnonzero(first[rows])
        span, sizes = slice(done, done := done + len(starts)), np.diff(starts, append=rows.stop - rows.start)
        with np.errstate(over="ignore"):
            own = values[rows]
            settled[span] = own[starts + sizes - 1] if rule == "last" else np.add.reduceat(own, starts)
        if rule == "mean":
            counts[span] = sizes
            settled[span] /= sizes
    return index, settled, tally_of(index, counts) if rule == "mean" else None


def _gaps(missing: Ints, index: Ints, shape: list[int]) -> Ints:
    """Those of the `missing` cells that no other row gives a value."""
    if not missing.shape[1]:
        return missing
    cells, _ = _sorted(missing, spill.zeros(missing.shape[1]), shape, False, lambda done: None)
    cells = spill.compress(first_of_each_cell(cells), cells)
    unlisted = spill.computed(
        lambda piece: searched(index, piece, "left") == searched(index, piece, "right"), cells
    )
    return spill.compress(unlisted, cells)
