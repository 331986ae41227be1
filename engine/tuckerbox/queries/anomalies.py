"""The training cells, and the labels, that the model finds least likely."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import special

from tuckerbox import parallel, spill, supervision
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask
from tuckerbox.data.labels import MIXED
from tuckerbox.data.modes import mode_number
from tuckerbox.model import Model
from tuckerbox.model.leave_one_out import leave_one_out
from tuckerbox.model.predictive import Predictive
from tuckerbox.queries.answers import LARGEST
from tuckerbox.queries.cache import derived, embedding, label_cells
from tuckerbox.queries.cells import chosen_positions
from tuckerbox.queries.sizes import item_bytes, piece_bytes
from tuckerbox.queries.times import any_timeline, span_of
from tuckerbox.queries.top_k import best, best_of

CELLS_SHOWN = 3
LEVEL = 0.9
PRIOR_CELLS = 10  # a label's misfit starts from this many ordinary cells, so that few cells prove little
REFERENCE_LABELS = 2000


def anomalous_cells(
    model: Model,
    *,
    limit: int,
    filters: Mapping[str, Sequence[str]],
    fdr: float | None = None,
    since: object = None,
    until: object = None,
) -> list[dict[str, Any]]:
    """Worst first, each judged without itself. `fdr` keeps only Benjamini and Hochberg's discoveries."""
    chosen = [*chosen_positions(model.modes, filters).items()]
    if since is not None or until is not None:
        span = span_of(model, since, until)
        chosen.append((model.modes.index(any_timeline(model).mode), np.arange(span.start, span.stop)))
    scores, index = _left_out(model).scores, model.observations.index
    # What is picked from the scores lies in a file if they do.
    supervision.reserve("ranked cells", piece_bytes(model, 16) + 2 * scores.nbytes * scores.flags.owndata)

    def passing(cells: Ints) -> Mask:
        supervision.check()
        return np.asarray(np.all([np.isin(cells[mode], positions) for mode, positions in chosen], axis=0))

    tested = spill.computed(passing, index) if chosen else np.broadcast_to(True, len(scores))
    if fdr is not None:
        theirs = spill.compress(tested, scores) if chosen else scores
        limit = min(limit, discoveries(theirs, fdr, len(theirs)))
    worst = (
        piece.start
        + best(np.where(tested[piece], scores[piece], -np.inf) if chosen else scores[piece], limit)
        for piece in spill.pieces(len(scores))
    )
    return _described(model, best_of(worst, scores.take, limit)) if limit else []


def discoveries(scores: Floats, fdr: float, tested: int) -> int:
    """How many of the highest scores, which are -log10 p, Benjamini and Hochberg keep of so many tests."""
    ranked, count = spill.compress(spill.computed(lambda some: some >= -np.log10(fdr), scores), scores), 0
    ranked.sort()
    for piece in spill.pieces(len(ranked)):
        ranks = 1 + np.arange(piece.start, piece.stop)
        count = int(ranks[10.0 ** -ranked[::-1][piece] * tested <= fdr * ranks].max(initial=count))
    return count


def anomalous_labels(model: Model, mode: str, *, limit: int) -> list[dict[str, Any]]:
    """Labels that lie far from their neighbours, or that the model fits badly, against the mode's others."""
    number = mode_number(model.modes, mode, "mode")
    distance, misfit = _standing_out(_isolation(model, number)), _standing_out(_misfit(model, number))
    evidence = -special.log_ndtr(-distance) - special.log_ndtr(-misfit)
    # Fisher's combination of the two tail probabilities.
    scores, distant = (evidence - np.log1p(evidence)) / np.log(10), distance > misfit
    top = best(scores, limit)
    supervision.reserve("items", len(top) * (1 + CELLS_SHOWN) * cell_item_bytes(model))
    return [
        {
            "label": label,
            "score": float(scores[position]),
            "reason": "distance" if distant[position] else "misfit",
            "distance": float(distance[position]),
            "misfit": float(misfit[position]),
            "cells": _described(model, _telling(model, number, position, distant[position])),
        }
        for position, label in zip(top.tolist(), model.modes[number].labels_at(top), strict=True)
    ]


def as_table(model: Model, items: list[dict[str, Any]], mode: str | None = None) -> pa.Table:
    """Of `anomalous_cells`, or with `mode` of `anomalous_labels`. Labels keep their modes' types."""
    labels = {axis.name: axis.field for axis in model.modes}
    if mode is None:
        fields = [
            *labels.values(),
            *map(_number, ("value", "expected", "p_value", "score", "lower", "upper")),
        ]
    else:
        fields = [labels[mode].with_name("label"), _number("score"), pa.field("reason", pa.string())]
        fields += map(_number, ("distance", "misfit"))
    rows = [item | item.get("cell", {}) for item in items]
    for name in (field.name for field in fields if field.metadata == MIXED):
        rows = [row | {name: str(row[name])} for row in rows]
    return pa.Table.from_pylist(rows, pa.schema(fields))


def cell_item_bytes(model: Model) -> int:
    """Of an item with a label of each mode and a few numbers."""
    return sum(item_bytes(model, mode) for mode in range(len(model.modes))) + 1000


def _number(name: str) -> pa.Field:
    return pa.field(name, pa.float64())


class _LeftOut(NamedTuple):
    """Of the training cells, each judged without itself."""

    scores: Floats
    squares: list[Floats]
    """By mode, the sum of each label's squared residuals."""


@derived
def _left_out(model: Model) -> _LeftOut:
    cells = model.observations
    found = _LeftOut(spill.empty(len(cells.values)), [np.zeros(size) for size in cells.shape])
    own = found.scores.nbytes * found.scores.flags.owndata  # a file takes none of the process's memory
    supervision.reserve("left-out cells", own + 8 * sum(cells.shape) + piece_bytes(model, 24))

    def squares(span: slice) -> Floats:
        places, residuals = np.arange(span.start, span.stop), np.empty(span.stop - span.start)
        for at, predictive, residual in _judged(model, places):
            found.scores[span][at], residuals[at] = predictive.curve.surprise(residual)[1], residual
        return np.asarray(np.minimum(np.abs(residuals), 10.0) ** 2)

    for piece in spill.pieces(len(cells.values)):
        spans = parallel.spans(piece.stop - piece.start, 200)
        spans = [slice(piece.start + span.start, piece.start + span.stop) for span in spans]
        squared = np.concatenate(parallel.each(squares, spans))
        for sums, labels in zip(found.squares, cells.index[:, piece], strict=True):
            np.add.at(sums, labels, squared)
    return found


def _judged(model: Model, places: Ints) -> Iterator[tuple[Ints, Predictive, Floats]]:
    """Groups of these training cells, what the model says of each without it, and their residuals."""
    cells, is_wild = model.observations, model.is_wild(places)
    cells = replace(cells, index=cells.index.take(places, axis=1), values=cells.values[places])
    usual, wild, targets = np.flatnonzero(~is_wild), np.flatnonzero(is_wild), cells.targets
    for at, predictive in leave_one_out(model.predictor, cells.index.take(usual, axis=1), targets[usual]):
        yield usual[at], predictive, predictive.residual(targets[usual[at]])
    # These were never in the fit, and the family may not even allow them.
    for at, predictive in model.predictor.predict(cells.index[:, wild]) if len(wild) else ():
        mean, sd = predictive.mean(), predictive.sd()
        with np.errstate(all="ignore"):
            residual = np.nan_to_num((targets[wild[at]] - mean) / sd)
        yield wild[at], predictive, residual


def _described(model: Model, cells: Ints) -> list[dict[str, Any]]:
    supervision.check()
    supervision.reserve("items", len(cells) * cell_item_bytes(model))
    observations, scores = model.observations, _left_out(model).scores[cells]
    expected, ends = np.empty(len(cells)), np.empty((2, len(cells)))
    for at, predictive, _ in _judged(model, cells):
        expected[at], ends[:, at] = predictive.mean(), predictive.summary(LEVEL)[2:]
    labels = [
        mode.labels_at(positions)
        for mode, positions in zip(model.modes, observations.index[:, cells], strict=True)
    ]
    names = [mode.name for mode in model.modes]
    numbers = {
        "value": observations.values[cells],
        "expected": expected,
        "p_value": 10.0 ** -scores.clip(max=300),
        "score": scores,
        **dict(zip(("lower", "upper"), ends.clip(-LARGEST, LARGEST), strict=True)),
    }
    rows = np.array([*numbers.values()]).T.tolist()
    return [
        {"cell": dict(zip(names, cell, strict=True)), **dict(zip(numbers, row, strict=True))}
        for *cell, row in zip(*labels, rows, strict=True)
    ]


def _telling(model: Model, mode: int, position: int, distant: bool) -> Ints:
    """The label's worst-fitted cells or, if it is distant, those furthest from an ordinary label's."""

    def gaps(places: Ints) -> Floats:
        index, values = model.observations.index[:, places], model.observations.values[places]
        found = np.empty(len(places))
        if mode != model.predictor.by:
            index[mode] = UNKNOWN
        for cells, predictive in model.predictor.predict(index):
            supervision.check()
            found[cells] = np.abs(predictive.residual(values[cells]))
        return found

    pieces = label_cells(model, mode).pieces(position, position + 1)
    return best_of(pieces, gaps if distant else _left_out(model).scores.take, CELLS_SHOWN)


@derived
def _misfit(model: Model, mode: int) -> Floats:
    """Each label's mean squared residual, had it not been granted a noise level of its own."""
    counts, first = model.observations.counts[mode], model.predictor.ensemble.firsts[mode]
    squares = _left_out(model).squares[mode] * model.predictor.noise[first : first + len(counts)]
    ordinary = PRIOR_CELLS * squares.sum() / counts.sum() if counts.any() else 1.0
    return np.asarray((squares + ordinary) / (counts + PRIOR_CELLS))


@derived
def _isolation(model: Model, mode: int) -> Floats:
    """How far each label's neighbours are, over how far theirs are: a local outlier factor.

    The neighbourhood is wide enough that a few outliers cannot vouch for each other.
    """
    points, step = embedding(model, mode).astype(np.float64), len(model.modes[mode]) // REFERENCE_LABELS + 1
    reference = points[::step]
    nth, lengths = min(max(3, len(reference) // 12), len(reference) - 1), (reference**2).sum(axis=1)

    def neighbours(rows: Floats) -> tuple[Ints, Floats]:
        squared = lengths - 2 * rows @ reference.T + (rows**2).sum(axis=1, keepdims=True)
        nearest = np.argpartition(squared, nth, axis=1)[:, : nth + 1]
        reach = np.maximum(squared[np.arange(len(rows)), nearest[:, nth]], 0)
        return nearest, reach + 1e-9 * lengths.mean() + 1e-300

    reaches = neighbours(reference)[1]

    def factors(span: slice) -> Floats:
        nearest, reach = neighbours(points[span])
        return np.asarray(reach / np.median(reaches[nearest], axis=1))

    return np.concatenate(parallel.each(factors, parallel.spans(len(points), reference.size / 4)))


def _standing_out(sizes: Floats) -> Floats:
    """Robust z-scores on the log scale, by the spread of the upper half, which is often the wider."""
    logs = np.log(sizes + 1e-6 * sizes.mean() + 1e-300)
    centre, high = np.quantile(logs, [0.5, 0.85])
    return np.asarray((logs - centre) / max((high - centre) / special.ndtri(0.85), 0.05))
