"""The training cells, and the labels, that the model finds least likely."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import special

from tuckerbox import parallel, supervision
from tuckerbox.arrays import UNKNOWN, Floats, Ints
from tuckerbox.data.labels import MIXED
from tuckerbox.data.modes import mode_number
from tuckerbox.model import Model
from tuckerbox.model.leave_one_out import leave_one_out
from tuckerbox.queries.answers import LARGEST
from tuckerbox.queries.cache import derived, embedding, training_cells
from tuckerbox.queries.cells import chosen_positions
from tuckerbox.queries.sizes import item_bytes
from tuckerbox.queries.times import any_timeline, span_of
from tuckerbox.queries.top_k import best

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
    supervision.reserve("ranked cells", 32 * len(model.observations.values))
    scores, index = _left_out(model).score, model.observations.index
    for mode, positions in chosen:
        scores = np.where(np.isin(index[mode], positions), scores, -np.inf)
    if fdr is not None:
        limit = min(limit, discoveries(scores, fdr, int((scores > -np.inf).sum())))
    return _described(model, best(scores, limit)) if limit else []


def discoveries(scores: Floats, fdr: float, tested: int) -> int:
    """How many of the highest scores, which are -log10 p, Benjamini and Hochberg keep of so many tests."""
    ranked = np.sort(scores[scores >= -np.log10(fdr)])[::-1]
    passing = np.flatnonzero(10.0**-ranked * tested <= fdr * np.arange(1, len(ranked) + 1))
    return int(passing[-1]) + 1 if len(passing) else 0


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
    """By training cell, each judged without itself."""

    expected: Floats
    residual: Floats
    score: Floats


@derived
def _left_out(model: Model) -> _LeftOut:
    index, values = model.observations.index, model.observations.targets
    supervision.reserve("left-out cells", 32 * len(values))
    found = _LeftOut(*np.empty((3, len(values))))
    allowed = np.where(model.wild, 1.0, values) if len(model.set_aside) else values  # every family takes a 1

    def fill(span: slice) -> None:
        for cells, predictive in leave_one_out(model.predictor, index[:, span], allowed[span]):
            found.expected[span][cells] = predictive.mean()
            found.residual[span][cells] = residual = predictive.residual(allowed[span][cells])
            found.score[span][cells] = predictive.curve.surprise(residual)[1]

    parallel.each(fill, parallel.spans(len(values), 200))
    for cells, predictive in model.predictor.predict(index[:, model.set_aside]):
        places = model.set_aside[cells]  # they were never in the fit, and the family may not even allow them
        mean, sd, wild = predictive.mean(), predictive.sd(), values[places]
        with np.errstate(all="ignore"):
            residual = np.nan_to_num((wild - mean) / sd)
        found.expected[places], found.residual[places] = mean, residual
        found.score[places] = predictive.curve.surprise(residual)[1]
    return found


def _intervals(model: Model, cells: Ints) -> Floats:
    """(2, cells): the ends, by the same predictions as `_left_out`."""
    index, ends, wild = model.observations.index[:, cells], np.empty((2, len(cells))), model.wild[cells]
    for chosen, predictives in (
        (~wild, leave_one_out(model.predictor, index[:, ~wild], model.observations.targets[cells[~wild]])),
        (wild, model.predictor.predict(index[:, wild])),
    ):
        for places, predictive in predictives:
            ends[:, np.flatnonzero(chosen)[places]] = predictive.summary(LEVEL)[2:]
    return ends.clip(-LARGEST, LARGEST)


def _described(model: Model, cells: Ints) -> list[dict[str, Any]]:
    supervision.check()
    supervision.reserve("items", len(cells) * cell_item_bytes(model))
    observations, scores = model.observations, _left_out(model).score[cells]
    labels = [
        mode.labels_at(positions)
        for mode, positions in zip(model.modes, observations.index[:, cells], strict=True)
    ]
    names = [mode.name for mode in model.modes]
    numbers = {
        "value": observations.values[cells],
        "expected": _left_out(model).expected[cells],
        "p_value": 10.0 ** -scores.clip(max=300),
        "score": scores,
        **dict(zip(("lower", "upper"), _intervals(model, cells), strict=True)),
    }
    rows = np.array([*numbers.values()]).T.tolist()
    return [
        {"cell": dict(zip(names, cell, strict=True)), **dict(zip(numbers, row, strict=True))}
        for *cell, row in zip(*labels, rows, strict=True)
    ]


def _telling(model: Model, mode: int, position: int, distant: bool) -> Ints:
    """The label's worst-fitted cells or, if it is distant, those furthest from an ordinary label's."""
    places = training_cells(model, mode, position)
    if not distant:
        return places[best(_left_out(model).score[places], CELLS_SHOWN)]
    index, values, gaps = (
        model.observations.index[:, places],
        model.observations.values[places],
        np.empty(len(places)),
    )
    if mode != model.predictor.by:
        index[mode] = UNKNOWN
    for cells, predictive in model.predictor.predict(index):
        gaps[cells] = np.abs(predictive.residual(values[cells]))
    return places[best(gaps, CELLS_SHOWN)]


@derived
def _misfit(model: Model, mode: int) -> Floats:
    """Each label's mean squared residual, had it not been granted a noise level of its own."""
    labels, size = model.observations.index[mode], len(model.modes[mode])
    supervision.reserve("ranked cells", 32 * len(labels))
    first = model.predictor.ensemble.firsts[mode]
    squared = np.minimum(np.abs(_left_out(model).residual), 10.0) ** 2 * model.predictor.noise[first + labels]
    ordinary = PRIOR_CELLS * squared.mean() if len(squared) else 1.0
    return np.asarray(
        (np.bincount(labels, squared, size) + ordinary) / (np.bincount(labels, minlength=size) + PRIOR_CELLS)
    )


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
