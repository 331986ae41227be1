"""A model's cells, and a request's, as a panel."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tuckerbox import supervision
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask
from tuckerbox.data.calendar import SLACK
from tuckerbox.data.observations import fibres
from tuckerbox.model import Model
from tuckerbox.queries.monitor.panel import LEAST_CELLS, Panel
from tuckerbox.queries.monitor.stuck import before_start
from tuckerbox.queries.monitor.watch import PATIENCE, View, Watch
from tuckerbox.queries.times import any_timeline

MOST_CELLS = 2_000_000
LEAST_STEPS = 50  # before those asked for, where not all can be read
CELL_BYTES = 700  # at the peak of a watch


class Readings(NamedTuple):
    """Cells whose time may be no label."""

    index: Ints  # type: ignore[assignment]
    times: Floats
    values: Floats


def cells_by_time(model: Model, chosen: Mapping[int, Ints]) -> Ints:
    """How many cells each label of the time mode has, in the series with these labels. Zeros count."""
    cells, mode = model.observations, _time_mode(model)
    index = cells.index[:, _among(cells.index, chosen)] if chosen else cells.index
    if cells.absence.measured:
        return len(np.unique(fibres(index, cells.shape, mode))) * cells.modes[mode].seen
    return np.bincount(index[mode], minlength=cells.shape[mode])


@dataclass(frozen=True, eq=False)
class Watched:
    model: Model
    watch: Watch
    series: Ints
    """(order, series) positions, with UNKNOWN for the time."""
    labels: Ints
    """The position of each cell's time, or UNKNOWN."""
    places: Ints
    """Of each further reading among the panel's cells, or -1."""

    @classmethod
    def of(
        cls, model: Model, span: slice, chosen: Mapping[int, Ints], further: Readings | None = None
    ) -> Self | None:
        """The series with the chosen labels, over a span of the time mode's. None if none is long enough.

        A cell that has several values counts with their mean, and a further reading replaces them.
        """
        line, mode, shape = any_timeline(model), _time_mode(model), model.observations.shape
        index, values = _held(model, span, chosen)
        held, times = len(values), line.times[index[mode]]
        if further:
            index, times, values = (
                np.hstack(pair) for pair in zip((index, times, values), further, strict=True)
            )
        _, examples, series = np.unique(fibres(index, shape, mode), True, True)
        on_time = np.abs(times - np.rint(times)) <= SLACK  # loggers that are seconds apart share a step
        steps, columns = np.unique(np.where(on_time, np.rint(times), times), return_inverse=True)
        cells, firsts, places = np.unique(series * len(steps) + columns, True, True)
        labels = index[mode, firsts]
        means = np.bincount(places, values / np.bincount(places)[places])
        means[places[held:]] = values[held:]
        series, columns = np.divmod(cells, len(steps) or 1)
        if not (long := np.bincount(series) >= LEAST_CELLS).any():
            return None
        kept, index = long[series] & ~before_start(series, means, PATIENCE), index[:, examples[long]]
        series, columns = (np.cumsum(long) - 1)[series[kept]], columns[kept]
        labels, means = labels[kept], means[kept]
        index[mode] = UNKNOWN
        adjusted = means
        if model.predictor.covariates:
            adjusted = _adjusted(model, index[:, series], labels, steps[columns], means)
        seasons = line.periods(model.report.spec.time.seasons if model.report.spec.time else None)
        periods = tuple(sorted({*seasons, *line.calendar.cycles} - {0, 1}))
        watch = Watch(Panel(series, columns, steps, means, adjusted, periods))
        return cls(model, watch, index, labels, np.where(kept, np.cumsum(kept) - 1, -1)[places[held:]])

    def expected(self, view: View, cells: Ints) -> Floats:
        found, predictor = self.watch.expected(view, cells), self.model.predictor
        for number, places in predictor.slices_of(self.series[:, self.watch.panel.series[cells]]):
            found[places] = predictor.slices[number].bounded(found[places])
        return found


def _time_mode(model: Model) -> int:
    return model.modes.index(any_timeline(model).mode)


def _among(index: Ints, chosen: Mapping[int, Ints]) -> Mask:
    inside = np.ones(index.shape[1], bool)
    for mode, positions in chosen.items():
        inside &= np.isin(index[mode], positions)
    return inside


def _held(model: Model, span: slice, chosen: Mapping[int, Ints]) -> tuple[Ints, Floats]:
    cells, mode = model.observations, _time_mode(model)
    supervision.reserve("series", CELL_BYTES * int(cells_by_time(model, chosen)[span].sum()))
    times = np.arange(cells.shape[mode], dtype=np.int32)[span]
    inside = _among(cells.index, {**chosen, mode: times})
    index, values = cells.index[:, inside], cells.values[inside]
    if not cells.absence.measured:
        return index, values
    series, times = cells.index[:, _among(cells.index, chosen)], times[cells.modes[mode].seen[times]]
    series = series[:, np.unique(fibres(series, cells.shape, mode), return_index=True)[1]]
    every = np.repeat(series, len(times), axis=1)
    every[mode] = np.tile(times, series.shape[1])

    def numbers(some: Ints) -> Ints:
        return np.asarray(fibres(some, cells.shape, mode) * cells.shape[mode] + some[mode])

    zeros = every[:, ~np.isin(numbers(every), numbers(np.hstack([index, cells.gaps])))]
    return np.hstack([index, zeros]), np.r_[values, np.zeros(zeros.shape[1])]


def _adjusted(model: Model, index: Ints, labels: Ints, times: Floats, values: Floats) -> Floats:
    index[_time_mode(model)] = labels
    located = model.predictor.low_rank.locate(index, None, np.where(labels < 0, times, np.nan))
    with np.errstate(invalid="ignore"):  # a wild value may lie outside its family
        adjusted = model.predictor.adjusted(located, values)
    return np.where(np.isfinite(adjusted), adjusted, values)
