"""Scores of cells given each other. A value that is itself far out is no witness for the rest."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tuckerbox import supervision
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask
from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.model import Model
from tuckerbox.queries.answers import Answers, History
from tuckerbox.queries.cells import Cells, from_records
from tuckerbox.queries.history import MAX_LABELS, identities_of, read_history, subject_of
from tuckerbox.queries.monitor.source import LEAST_STEPS, MOST_CELLS, Readings, Watched, cells_by_time
from tuckerbox.queries.score import score
from tuckerbox.queries.times import any_timeline, has_time

PAST_CELLS, PAST_STEPS = (
    100_000,
    200,
)  # that are read on either side of a request's times: the more of the two
MOST_FOLDED_CELLS = 10_000
FOLDS = 12
FAR_OUT = 1e-3
MOST_ROUNDS = 3


def joint_score(model: Model, cells: Cells, history: History = ()) -> Answers:
    plain = score(model, cells, () if has_time(model) else history)
    if model.observations.absence.ranks:
        raise InvalidInput(
            "joint: this model was fitted to implicit feedback, which has no values to compare"
        )
    if not len(cells.values):
        return plain
    numbers = plain.numbers
    (_in_series if has_time(model) else _by_label)(model, cells, history, numbers)
    return replace(plain, numbers_at=lambda span: numbers[:, span])


def _in_series(model: Model, cells: Cells, history: History, numbers: Floats) -> None:
    """As `incidents` sees them. A cell of no known series, or of too short a one, keeps its numbers."""
    asked, usable = _readings(model, cells)
    if not usable.any():
        return
    further = asked
    if history:
        earlier = _readings(model, read_history(model, history))[0]
        further = Readings(*(np.hstack(pair) for pair in zip(earlier, asked, strict=True)))
    if not (watched := Watched.of(model, *_context(model, further), further)):
        return
    places, watch = watched.places[-len(asked.times) :], watched.watch
    chosen, places = np.flatnonzero(usable)[places >= 0], places[places >= 0]
    if len(again := np.setdiff1d(np.arange(len(places)), np.unique(places, return_index=True)[1])):
        raise InvalidInput(
            f"cells[{chosen[again[0]]}]: `joint` takes one value for a cell, and this is a second"
        )
    variances = watch.together.followed.variances[places]
    lonely = (2 * watch.together.extra[places] > variances) & (
        watch.alone.followed.variances[places] < variances
    )
    for view, served in (watch.together, ~lonely), (watch.alone, lonely):
        if len(at := places[served]):
            p_values = view.tails.p_values(watch.panel.series[at], view.followed.scores[:1, at])[0]
            p_values = np.minimum(p_values, watch.stuck_p_values[at])
            numbers[:, chosen[served]] = watched.expected(view, at), p_values, 0.0 - np.log10(p_values)


def _context(model: Model, readings: Readings) -> tuple[slice, dict[int, Ints]]:
    """The times and labels to read with these: of all the series or, if those are too many, their own."""
    line = any_timeline(model)
    first, last = np.searchsorted(line.times, [readings.times.min(), readings.times.max()])
    own = {m: np.unique(at) for m, at in enumerate(readings.index) if model.modes[m] is not line.mode}
    for chosen, least in ({}, PAST_STEPS), (own, PAST_STEPS), (own, LEAST_STEPS):
        counts = cells_by_time(model, chosen)
        reach = max(least, PAST_CELLS // max(int(counts.max()), 1))
        span = slice(max(first - reach, 0), last + reach)
        if (count := counts[span].sum() + len(readings.times)) <= MOST_CELLS:
            return span, chosen
    raise TooLarge(
        f"joint: these cells, with their series' within {reach} steps of them, are {count:,} and may be "
        f"{MOST_CELLS:,}; send fewer series or times at once, or leave out `joint`"
    )


def _readings(model: Model, cells: Cells) -> tuple[Readings, Mask]:
    """Of the cells that have a time and known labels, and which those are."""
    line = any_timeline(model)
    mode = model.modes.index(line.mode)
    times, new = line.times[cells.index[mode]], np.flatnonzero(cells.index[mode] == UNKNOWN)
    if len(new):
        labels, codes = cells.distinct_labels(mode, new)
        times[new] = line.times_of(labels).take(codes)
    usable = ~np.isnan(times) & (np.delete(cells.index, mode, axis=0) >= 0).all(axis=0)
    return Readings(cells.index[:, usable], times[usable], cells.values[usable]), usable


def _by_label(model: Model, cells: Cells, history: History, numbers: Floats) -> None:
    """Without time: the other cells of a label, such as a new sample, are each cell's history."""
    if (count := len(cells.values)) > MOST_FOLDED_CELLS:
        raise TooLarge(
            f"joint: a model without time takes {MOST_FOLDED_CELLS:,} cells at once, not {count:,}"
        )
    records = cells.sent
    if isinstance(records, pa.Table):
        records = records.select([mode.name for mode in model.modes])
        records = records.append_column("value", pa.array(cells.values)).to_pylist()
    mode, by_label = subject_of(model, cells, cells), dict[object, list[int]]()
    for number, identity in enumerate(identities_of(cells, mode)):
        by_label.setdefault(identity, []).append(number)
    groups = [np.array(group) for group in by_label.values() if len(group) > 1]
    trusted = np.ones(count, bool)

    def cross(some: list[Ints]) -> None:
        for fold in range(min(FOLDS, max(map(len, some)))):
            supervision.check()
            asked = np.concatenate([group[fold::FOLDS] for group in some])
            others = np.setdiff1d(np.concatenate([group for group in some if len(group) > fold]), asked)
            part = from_records(model.modes, [records[n] for n in asked], with_values=True)
            numbers[:, asked] = score(
                model, part, [*history, *(records[n] for n in others if trusted[n])]
            ).numbers

    for _ in range(MOST_ROUNDS):
        for first in range(0, len(groups), MAX_LABELS // 2):
            cross(groups[first : first + MAX_LABELS // 2])
        worst = np.array([group[(numbers[2, group] * trusted[group]).argmax()] for group in groups], np.intp)
        far = trusted[worst] & (numbers[1, worst] < FAR_OUT)
        trusted[worst[far]], groups = (
            False,
            [group for group, again in zip(groups, far, strict=True) if again],
        )
