"""The errors of what `impute` says of a dataset's cells."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tuckerbox import supervision
from tuckerbox.algebra.sparse import group
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask, Places
from tuckerbox.data.joining import joined
from tuckerbox.data.observations import Observations, fibres
from tuckerbox.data.sorting import places_in
from tuckerbox.evaluation.baselines import Slices, baselines, series_of
from tuckerbox.evaluation.comparison import LEAST_CLUSTERS, MODEL, Figure, Scores
from tuckerbox.evaluation.matching import Matched
from tuckerbox.model import Model
from tuckerbox.queries.impute import impute
from tuckerbox.validation.figures import log_losses

MOST_CELLS = 500_000
MOST_ZEROS = 250_000


@dataclass(frozen=True, eq=False)
class Predictions:
    own: Matched
    index: Ints
    """Among the dataset's labels."""
    values: Floats
    weights: Floats
    """How many of the dataset's cells each stands for."""
    means: dict[str, Floats]
    covered: dict[str, Mask]
    notes: list[str]

    @classmethod
    def of(cls, models: dict[str, Matched], level: float) -> Self:
        own = models[MODEL]
        index, values, weights, notes = _sample(own)
        means, covered = {}, {}
        for who, each in models.items():
            if not each.model.observations.absence.ranks:
                mean, _, lower, upper = impute(each.model, each.asked(index), level).numbers
                means[who], covered[who] = mean.copy(), (lower <= values) & (values <= upper)
        return cls(
            own, index, values, weights, means | baselines(own.model, *own.located(index)), covered, notes
        )

    def scores(self) -> Scores:
        predictor, index = self.own.model.predictor, self.own.moved(self.index)
        flags = all(predictor.slices[number].family.binary for number, _ in predictor.slices_of(index))
        units = None if predictor.by is None else Slices(self.own.model).spreads[index[predictor.by]]
        return self._scores(slice(None), flags, units)

    def by_slice(self) -> Iterator[tuple[str, int, Scores]]:
        """Each label of the model's `likelihood.by`, the number of its cells, and their scores."""
        predictor = self.own.model.predictor
        if predictor.by is None:
            return
        mode = self.own.cells.modes[number := self.own.order[predictor.by]]
        order, starts = group(self.index[number].copy(), len(mode))
        for label in np.flatnonzero(np.diff(starts)):
            places, position = (
                order[starts[label] : starts[label + 1]],
                self.own.positions[predictor.by][label],
            )
            if position != UNKNOWN:
                flags = predictor.slices[position].family.binary
                yield str(mode.labels[label].as_py()), len(places), self._scores(places, flags, None)

    def _scores(self, places: Places, flags: bool, units: Floats | None) -> Scores:
        values, shares = self.values[places], self.weights[places] / self.weights[places].sum()
        flags, figures = flags and bool(np.isin(values, (0, 1)).all()), {}
        for who, means in self.means.items():
            errors = values - means[places]
            found = {"rmse": Figure.root_mean_square(errors, shares), "mae": Figure.mean(abs(errors), shares)}
            if units is not None:
                found["scaled_rmse"] = Figure.root_mean_square(errors / units, shares)
            if flags and (who in self.covered or who == "mean"):  # the others may say 0 or 1 outright
                found["log_loss"] = Figure.mean(log_losses(values, means[places]), shares)
            if who in self.covered:
                found["coverage"] = Figure.mean(self.covered[who][places] * 1.0, shares)
            figures[who] = found
        return Scores(figures, _clusterings(self.own, self.index[:, places]))


def with_every_series(model: Model, cells: Observations) -> Observations:
    """Under absent=zero, a series without a row was 0. Leaving it out would favour high forecasts."""
    if not (cells.absence.measured and model.observations.absence.measured and (order := series_of(model))):
        return cells
    supervision.reserve("series", 16 * cells.index.size + 24 * len(cells.values))
    known = {mode.name: mode for number, mode in enumerate(model.modes) if number != order.modes[0]}
    modes, index = list(cells.modes), np.hstack([cells.index, cells.gaps])
    for number, mode in enumerate(cells.modes):
        if old := known.get(mode.name):
            old = replace(old, labels=old.labels.filter(old.seen), attributes=None, unseen=None)
            modes[number], _, places = joined(old, mode)
            index[number] = places[index[number]]
    values = np.r_[cells.values, np.full(cells.gaps.shape[1], np.nan)]
    return Observations.from_cells(tuple(modes), index, values, cells.absent)


def _clusterings(own: Matched, index: Ints) -> list[Ints]:
    """The cells of a series go together, and those of a run of steps. Without series, those of a label."""
    model, shape = own.model, own.cells.shape
    if not (order := series_of(model)):
        return [index[number] for mode, number in enumerate(own.order) if mode != model.predictor.by]
    along, labels = [own.order[mode] for mode in order.modes], index.copy()
    labels[along] = 0
    steps, step = np.unique(fibres(index[along], [shape[m] for m in along], -1), return_inverse=True)
    runs = max(math.isqrt(len(steps)), LEAST_CLUSTERS)
    return [fibres(labels, shape, -1), step * runs // len(steps)]


def _sample(own: Matched) -> tuple[Ints, Floats, Floats, list[str]]:
    """The cells to judge, with their values and weights, and what a reader should know of them."""
    cells, notes = own.cells, []
    some = replace(cells, absent="missing").sample(MOST_CELLS)
    index, values = some.index, some.values
    weights = np.full(len(values), len(cells.values) / max(len(values), 1))
    if len(values) < len(cells.values):
        notes.append(f"The errors are those of {len(values):,} cells drawn at random.")
    if cells.has_unlisted_zeros:
        zeros, each = _zeros(own)
        index, values = np.hstack([index, zeros]), np.r_[values, np.zeros(count := zeros.shape[1])]
        weights = np.r_[weights, np.full(count, each)]
        drawn = f", for which {count:,} drawn at random stand" * (each > 1)
        notes.append(f"The errors include {round(count * each):,} unlisted zeros{drawn}.")
    elif own.model.observations.absence.measured and cells.absence.unknown:
        notes.append("Only the listed cells are judged. Upload with `absent=zero` to judge the zeros too.")
    return index, values, weights, notes


def _zeros(own: Matched) -> tuple[Ints, float]:
    """Unlisted cells, and how many each stands for. As in an update, they undo no value of the model's."""
    cells, trained = own.cells, own.model.observations
    if cells.size <= MOST_ZEROS:
        drawn = np.indices(cells.shape, np.int32).reshape(len(cells.shape), -1)
    else:
        drawn = (
            np.random.default_rng(0)
            .integers(cells.shape, size=(MOST_ZEROS, len(cells.shape)), dtype=np.int32)
            .T
        )
    listed = places_in(cells.index, drawn) != UNKNOWN
    listed |= np.isin(fibres(drawn, cells.shape, -1), fibres(cells.gaps, cells.shape, -1))
    held = places_in(trained.index, own.moved(drawn))
    valued = (held != UNKNOWN) & (trained.values[held] != 0)
    return drawn[:, ~listed & ~valued], cells.size / drawn.shape[1]
