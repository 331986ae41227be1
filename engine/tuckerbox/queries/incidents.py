"""The spikes, shifts and stuck runs of a model's series, each as one item."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tuckerbox import supervision
from tuckerbox.arrays import Floats, Ints
from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.model import Model
from tuckerbox.queries.anomalies import cell_item_bytes, discoveries
from tuckerbox.queries.cache import derived
from tuckerbox.queries.cells import chosen_positions
from tuckerbox.queries.monitor.gathering import GAP, incidents_of
from tuckerbox.queries.monitor.source import LEAST_STEPS, MOST_CELLS, Watched, cells_by_time
from tuckerbox.queries.times import any_timeline, span_of

FDR = 0.05
TIMES = "start", "end", "peak"
FIELDS = pa.schema(
    [
        ("kind", pa.string()),
        ("ongoing", pa.bool_()),
        ("steps", pa.int64()),
        *((name, pa.float64()) for name in ("value", "expected", "p_value", "score")),
    ]
)


@dataclass(frozen=True, eq=False)
class Incidents:
    """Worst first."""

    model: Model
    series: Ints
    """(order, n) positions."""
    times: Ints
    """(TIMES, n) positions."""
    fields: pa.Table

    def at(self, chosen: Ints) -> "Incidents":
        return Incidents(self.model, self.series[:, chosen], self.times[:, chosen], self.fields.take(chosen))

    def items(self) -> list[dict[str, Any]]:
        time = any_timeline(self.model).mode
        modes = [
            (mode, at) for mode, at in zip(self.model.modes, self.series, strict=True) if mode is not time
        ]
        cells = zip(
            *([(mode.name, label) for label in mode.labels_at(at)] for mode, at in modes), strict=True
        )
        times = zip(*map(time.labels_at, self.times), strict=True)
        return [
            {"cell": dict(cell), **dict(zip(TIMES, labels, strict=True)), **fields}
            for cell, labels, fields in zip(cells, times, self.fields.to_pylist(), strict=True)
        ]

    def table(self) -> pa.Table:
        """A mode that has the name of another column is called `cell.NAME`."""
        time, taken = any_timeline(self.model).mode, (*TIMES, *FIELDS.names)
        columns = [
            ("cell." * (mode.name in taken) + mode.name, mode, at)
            for mode, at in zip(self.model.modes, self.series, strict=True)
            if mode is not time
        ] + [(name, time, at) for name, at in zip(TIMES, self.times, strict=True)]
        schema = pa.schema([*(mode.field.with_name(name) for name, mode, _ in columns), *FIELDS])
        return pa.table(
            [*(mode.labels.take(at) for _, mode, at in columns), *self.fields.columns], schema=schema
        )


class Found(NamedTuple):
    incidents: Incidents
    cells: int
    """How many were examined."""
    since: Any
    """The first time that was."""


def incidents(
    model: Model,
    *,
    limit: int,
    filters: Mapping[str, Sequence[Any]],
    fdr: float = FDR,
    since: object = None,
    until: object = None,
) -> Found:
    """Benjamini and Hochberg's discoveries among all the cells examined. The filters then pick from those."""
    time = any_timeline(model).mode
    if model.observations.absence.ranks:
        raise InvalidInput("this model was fitted to implicit feedback, which has no values to watch")
    chosen, asked = chosen_positions(model.modes, filters), span_of(model, since, until)
    times = chosen.pop(model.modes.index(time), np.arange(len(time)))
    times = times[(asked.start <= times) & (times < asked.stop)]
    if (counts := _counts(model)).sum() <= MOST_CELLS:
        first, (found, cells) = 0, _latest(model, 0)
    else:
        counts = cells_by_time(model, chosen) if chosen else counts
        first, stop = _readable(counts, asked, since is not None)
        shared = not chosen and since is None and stop == len(time)
        found, cells = _latest(model, first) if shared else _within(model, slice(first, stop), chosen)
    found = found.at(np.arange(discoveries(found.fields["score"].to_numpy(), fdr, cells)))
    kept = np.searchsorted(times, found.times[0]) < np.searchsorted(times, found.times[1], "right")
    for mode, positions in chosen.items():
        kept &= np.isin(found.series[mode], positions)
    supervision.reserve("items", min(limit, int(kept.sum())) * 2 * cell_item_bytes(model))
    return Found(found.at(np.flatnonzero(kept)[:limit]), cells, time.labels_at(np.array([first]))[0])


def _readable(counts: Ints, asked: slice, from_its_start: bool) -> tuple[int, int]:
    """As many times as MOST_CELLS allow: those asked for, a few after them, and the rest before."""
    stop = min(asked.stop + LEAST_STEPS // 5, len(counts))
    first = stop - int(np.searchsorted(np.cumsum(counts[:stop][::-1]), MOST_CELLS, "right"))
    if first > (needed := max((asked.start if from_its_start else stop) - LEAST_STEPS, 0)):
        raise TooLarge(
            f"these times and the {LEAST_STEPS} steps before have {counts[needed:stop].sum():,} cells, "
            f"and incidents are sought in up to {MOST_CELLS:,}; filter by label, or ask for fewer times"
        )
    return first, stop


@derived
def _counts(model: Model) -> Ints:
    return cells_by_time(model, {})


@derived
def _latest(model: Model, first: int) -> tuple[Incidents, int]:
    return _within(model, slice(first, None), {})


def _within(model: Model, span: slice, chosen: Mapping[int, Ints]) -> tuple[Incidents, int]:
    """All the candidates, and how many cells were examined."""
    watched = Watched.of(model, span, chosen)
    if not (watched and (found := incidents_of(watched.watch))):
        nothing = np.empty((len(model.modes), 0), np.intp), np.empty((len(TIMES), 0), np.intp)
        return Incidents(model, *nothing, FIELDS.empty_table()), len(watched.watch.numbers) if watched else 0
    watch, panel = watched.watch, watched.watch.panel
    first, last, peak, kinds, ongoing, p_values, with_peers = map(np.array, zip(*found, strict=True))
    times = watched.labels[np.array([first, last, peak])]
    latest = any_timeline(model).times[np.flatnonzero(_counts(model))[-1]]
    pace = panel.quantiles(panel.changes(panel.steps), 0.5)[0, panel.series[last]]
    ongoing &= panel.steps[last] + (GAP + 0.5) * pace >= latest  # and its series has not stopped
    expected: Floats = np.where(
        with_peers, watched.expected(watch.together, peak), watched.expected(watch.alone, peak)
    )
    columns = kinds, ongoing, last - first + 1, panel.values[peak], expected, p_values, -np.log10(p_values)
    every = Incidents(
        model, watched.series[:, panel.series[first]], times, pa.table([*columns], schema=FIELDS)
    )
    return every.at(np.argsort(p_values, kind="stable")), len(panel.values)
