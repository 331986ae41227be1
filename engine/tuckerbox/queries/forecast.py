"""The next steps of the series that exist, or of their totals."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field, field_validator

from tuckerbox import supervision
from tuckerbox.algebra.batches import BATCH_BYTES
from tuckerbox.arrays import UNKNOWN, Ints
from tuckerbox.data.modes import Mode, mode_number
from tuckerbox.data.observations import first_of_each_cell
from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.model import Model
from tuckerbox.model.predictive import Summary
from tuckerbox.queries.answers import Answers, unknown_labels
from tuckerbox.queries.cells import NO_VALUES, Cells, JsonLabel
from tuckerbox.queries.impute import impute
from tuckerbox.queries.series import Selection, time_mode_of
from tuckerbox.queries.sizes import row_bytes
from tuckerbox.queries.times import timeline, times_of
from tuckerbox.queries.totals import Totals
from tuckerbox.spec import Strict

MAX_ROWS = 2_000_000
MAX_SUMMED_CELLS = 20_000_000


class ForecastQuery(Strict):
    steps: int = Field(ge=1, le=100_000)
    """How far past the last time, in the time mode's usual step."""
    given: dict[str, JsonLabel | list[JsonLabel]] = {}
    """A label, or several, by mode. It picks among the series that have cells, or names series in full."""
    level: float = Field(0.9, gt=0, lt=1)
    unknown: Literal["prior", "error"] = "prior"
    sum_over: list[str] = []
    """Modes to add up. The answer has a total for each step and each combination of the other modes."""
    quantiles: list[Annotated[float, Field(gt=0, lt=1)]] = Field([], max_length=100)
    """Probabilities, such as 0.5 for the median. Each result then has `quantiles`, in this order."""

    @field_validator("quantiles")
    @classmethod
    def _distinct(cls, quantiles: list[float]) -> list[float]:
        if repeated := [p for p in quantiles if quantiles.count(p) > 1]:
            raise ValueError(f"{repeated[0]} is listed twice")
        return quantiles


def row_count(model: Model, query: ForecastQuery) -> int:
    return query.steps * _selection(model, query).count(_summed(model, query))


def forecast(model: Model, query: ForecastQuery) -> Answers:
    """By step, and within a step in the order of the modes and their labels."""
    selection, summed = _selection(model, query), _summed(model, query)
    _check_size("cells to add up", query.steps * selection.count() * bool(summed), MAX_SUMMED_CELLS)
    _check_size("rows", query.steps * selection.count(summed), MAX_ROWS)
    supervision.reserve("forecast", _memory(selection, query, summed))
    times, series = timeline(model).labels_after(query.steps), selection.listed(summed)
    if summed and series.size:
        answers, series = _totals(selection, series, times, summed, query)
        table = _cells(selection, series, times, query).sent
    else:
        cells = _cells(selection, series, times, query)
        answers, table = impute(model, cells, query.level, quantiles=query.quantiles), cells.sent
    assert isinstance(table, pa.Table)
    return replace(answers, cells=table.drop_columns([model.modes[m].name for m in summed]))


def _memory(selection: Selection, query: ForecastQuery, summed: list[int]) -> int:
    """Of the cells, and of the factor rows that are made for a batch of them."""
    model, series = selection.model, selection.count()
    cells = max(query.steps * selection.count(summed), series) * 2 * row_bytes(model, 1)
    made = query.steps * series * model.predictor.ensemble.extra_row_bytes
    return cells + min(made, 2 * BATCH_BYTES)


def _totals(
    selection: Selection, series: Ints, times: pa.Array, summed: list[int], query: ForecastQuery
) -> tuple[Answers, Ints]:
    """Their answers, and the first series of each."""
    model, starts = selection.model, np.flatnonzero(first_of_each_cell(np.delete(series, summed, axis=0)))
    first_step = replace(_cells(selection, series, times[:1], query), field="series")
    unknown = unknown_labels(model, first_step, first_step.index, times_of(model, first_step))
    ahead = times_of(model, _cells(selection, series[:, :1], times, query))
    assert ahead is not None
    sizes = np.diff(starts, append=series.shape[1])
    totals = Totals(model, first_step.index, series, sizes, ahead, query.level, query.quantiles)
    names, unknown = (
        [mode.name for mode in model.modes],
        np.tile(np.logical_or.reduceat(unknown, starts), (len(times), 1)),
    )
    return Answers(Summary._fields, names, unknown, totals.numbers_at, query.quantiles), series[:, starts]


def _cells(selection: Selection, series: Ints, times: pa.Array, query: ForecastQuery) -> Cells:
    """Each of these series, which are places in the selection's labels, at each time."""
    modes, time_mode = selection.model.modes, time_mode_of(selection.model)
    labels, places = selection.labels | {time_mode: times}, np.tile(series, len(times))
    places[time_mode] = np.repeat(np.arange(len(times)), series.shape[1])
    index = np.full(places.shape, UNKNOWN, np.int32)
    for m in selection.labels:
        index[m] = modes[m].positions(labels[m])[places[m]]
    fields = [
        mode.field if labels[m].type == mode.labels.type else pa.field(mode.name, labels[m].type)
        for m, mode in enumerate(modes)
    ]
    table = pa.table([labels[m].take(places[m]) for m in range(len(modes))], schema=pa.schema(fields))
    return Cells(index, NO_VALUES, table, modes, query.unknown == "error", "results")


def _selection(model: Model, query: ForecastQuery) -> Selection:
    given, summed = {}, _summed(model, query)
    for name, sent in query.given.items():
        m = _other_than_time(model, name, "given", "which `steps` sets; use impute for chosen times")
        labels = sent if isinstance(sent, list) else [sent]
        given[m] = _once_each(model.modes[m], labels) if m in summed else labels
    return Selection.of(model, given)


def _summed(model: Model, query: ForecastQuery) -> list[int]:
    remedy = "and a total is for one step; add up the steps' means yourself"
    return [_other_than_time(model, name, "sum_over", remedy) for name in dict.fromkeys(query.sum_over)]


def _other_than_time(model: Model, name: str, field: str, remedy: str) -> int:
    if time_mode_of(model) == (number := mode_number(model.modes, name, field)):
        raise InvalidInput(f"{field}: {name!r} is the time mode, {remedy}")
    return number


def _once_each(mode: Mode, labels: list[JsonLabel]) -> list[JsonLabel]:
    """So that no series counts twice in a total, however its label is spelled."""
    found = ((mode.position(label), label) for label in labels)
    return [*{str(label) if at == UNKNOWN else at: label for at, label in found}.values()]


def _check_size(what: str, count: int, most: int) -> None:
    if count > most:
        raise TooLarge(
            f"the forecast has {count:,} {what} and may have {most:,}; give fewer steps, or labels in `given`"
        )
