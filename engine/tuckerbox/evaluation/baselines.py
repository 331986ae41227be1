"""What one would say of some cells without a model, from the cells that the model was fitted to."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from tuckerbox import supervision
from tuckerbox.algebra.products import others
from tuckerbox.arrays import UNKNOWN, Floats, Ints
from tuckerbox.data.folds import Fold
from tuckerbox.data.observations import Observations
from tuckerbox.data.piecewise import extremes, in_pieces
from tuckerbox.data.sorting import places_in
from tuckerbox.model import Model
from tuckerbox.model.series import Order
from tuckerbox.spec import series_order
from tuckerbox.training.series import order_of, periods_of
from tuckerbox.validation.series_baseline import series_baseline

ROUNDS = 3
PRIOR_CELLS = 3  # at the mean, for each label


class Slices:
    """The training values' mean and sd by slice. The last are those of all, and serve an unknown label."""

    def __init__(self, model: Model) -> None:
        self.model, self._by = model, model.predictor.by
        self._count = 1 if self._by is None else model.observations.shape[self._by]
        self._least, self._most = extremes(model.observations, self._by, model.set_aside)
        self._unit = float(max(-self._least.min(), self._most.max(), 0)) or 1.0

    def of(self, index: Ints) -> Ints:
        return np.zeros(index.shape[1], np.int32) if self._by is None else index[self._by]

    @cached_property
    def means(self) -> Floats:
        return self._averaged(lambda _, values: values, np.zeros(self._count + 1)) * self._unit

    @cached_property
    def spreads(self) -> Floats:
        centres = self.means / self._unit
        squares = self._averaged(lambda numbers, values: (values - centres[numbers]) ** 2, centres**2)
        spreads = np.sqrt(squares) * self._unit
        return np.where(spreads > 1e-12 * np.abs(self.means), spreads, np.abs(self.means) + (self.means == 0))

    def bounded(self, index: Ints, guesses: Floats) -> Floats:
        """Within the range of each slice's values."""
        low, high = np.minimum(self.means, self._least), np.maximum(self.means, self._most)
        return np.asarray(guesses.clip(low[self.of(index)], high[self.of(index)]))

    def _averaged(self, term: Callable[[Ints, Floats], Floats], at_zeros: Floats) -> Floats:
        """`term` takes the listed cells' slices, and their values in units of the largest."""
        cells, (sums, counts) = self.model.observations, np.zeros((2, self._count))
        for index, values in self.model.fitted_pieces():
            numbers = self.of(index).astype(np.intp)
            sums += np.bincount(numbers, term(numbers, values / self._unit), self._count)
            counts += np.bincount(numbers, minlength=self._count)
        if cells.has_unlisted_zeros:
            gaps = np.hstack([cells.gaps, cells.index[:, self.model.set_aside]])
            zeros = np.maximum(
                cells.size / self._count - counts - np.bincount(self.of(gaps), minlength=self._count), 0
            )
            sums, counts = sums + zeros * at_zeros[:-1], counts + zeros
        overall = sums.sum() / counts.sum()
        return np.append(np.where(counts > 0, sums / np.maximum(counts, 1), overall), overall)


def series_of(model: Model) -> Order | None:
    spec = model.report.spec
    names = series_order(spec) or ([spec.time.mode] if spec.time else [])
    return order_of(model.predictor, model.observations, names)


def baselines(model: Model, index: Ints, times: Floats | None) -> dict[str, Floats]:
    """By name, for cells at these positions of the model. `times` serve where a time is no label."""
    slices, order = Slices(model), series_of(model)
    cells, found = model.observations, {"mean": slices.means[slices.of(index)]}
    if cells.has_unlisted_zeros:
        found["zero"] = np.zeros(index.shape[1])
    if order:
        supervision.reserve("past values", 50 * len(cells.values))
        for name, guesses in _from_series(model, model.fitted, order, index, times).items():
            found[name] = np.where(np.isnan(guesses), found["mean"], guesses)
    elif not cells.has_unlisted_zeros:
        found["label_means"] = slices.bounded(index, found["mean"] + _label_effects(slices, index))
    return found


def _label_effects(slices: Slices, index: Ints) -> Floats:
    """A sum of one effect for each of a cell's labels, as a user's and an item's bias, by backfitting."""
    model = slices.model
    # The last of each stays 0, for unknown labels.
    effects, sums, counts = ([np.zeros(size + 1) for size in model.observations.shape] for _ in range(3))
    for cells, values in model.fitted_pieces():
        numbers = slices.of(cells)
        standard = (values - slices.means.take(numbers)) / slices.spreads.take(numbers)
        for mode, labels in enumerate(cells):
            np.add.at(sums[mode], labels, standard)
            np.add.at(counts[mode], labels, 1.0)
    wild = model.observations.index[:, model.set_aside]

    def of_others(mode: int, cells: Ints) -> Floats:
        return np.asarray(sum(effects[other].take(cells[other]) for other in others(mode, len(cells))))

    for mode in [*range(len(effects))] * ROUNDS:
        # To take the few wild cells back out is quicker than to copy all the others.
        rest = sums[mode] + np.bincount(wild[mode], of_others(mode, wild), len(sums[mode]))
        for cells, _ in in_pieces(model.observations):
            np.subtract.at(rest, cells[mode], of_others(mode, cells))
        effects[mode] = rest / (counts[mode] + PRIOR_CELLS)
    total = sum(effect[labels] for effect, labels in zip(effects, index, strict=True))
    return np.asarray(total * slices.spreads[slices.of(index)])


def _from_series(
    model: Model, cells: Observations, order: Order, index: Ints, times: Floats | None
) -> dict[str, Floats]:
    """NaN for a cell whose series is new, or that has no place in it."""
    steps, keys = order.steps(index, times), order.keys(index)
    placed = np.isfinite(steps) & (keys >= 0)
    past = cells.only(np.isin(order.keys(cells.index), np.unique(keys[placed])))
    if not len(past.values):
        return {}
    found = {"series_mean": _series_means(past, order, index, cells.has_unlisted_zeros)}
    guess = _looked_up if cells.has_unlisted_zeros else _interpolated
    ahead = (steps[placed] > order.steps(cells.index).max()).all()
    seasons = {"last_value" if ahead or cells.has_unlisted_zeros else "interpolation": 1}
    if (season := _season(model, order)) > 1:
        seasons["seasonal_naive"] = season
    for name, season in seasons.items():
        found[name] = np.full(len(steps), np.nan)
        back = 0 if name == "interpolation" else season
        found[name][placed] = guess(past, order, index[:, placed], steps[placed] - back, season)
    return found


def _season(model: Model, order: Order) -> int:
    """In steps of the series: the model's longest or, if it has none, the calendar's shortest."""
    cells, time_rows = model.observations, model.predictor.time_rows
    periods = [1]
    if time_rows and order.times is not None:
        usual = [period for period in time_rows.calendar.cycles if 1 < period <= order.times[-1] + 1]
        periods = periods_of(model.predictor, cells, model.report.spec) or usual[:1] or periods
    return max(periods) * math.prod(cells.shape[mode] for mode in order.modes[1:])


def _series_means(past: Observations, order: Order, index: Ints, with_zeros: bool) -> Floats:
    keys, series = np.unique(order.keys(past.index), return_inverse=True)
    counts = math.prod(past.shape[mode] for mode in order.modes) if with_zeros else np.bincount(series)
    means = np.append(np.bincount(series, past.values) / counts, 0.0 if with_zeros else np.nan)
    return np.where(order.keys(index) >= 0, means[order.places(keys, index)], np.nan)


def _interpolated(past: Observations, order: Order, index: Ints, steps: Floats, season: int) -> Floats:
    """Each series at these steps. Each becomes a further label of the order's first mode."""
    first, inner = order.modes[0], math.prod(past.shape[mode] for mode in order.modes[1:])
    known = np.arange(past.shape[first]) if order.times is None else order.times
    index = index.copy()
    index[order.modes[-1]] = within = np.floor(steps % inner)
    index[first] = len(known) + np.arange(len(steps))
    fold = Fold(past, replace(past, index=index), np.zeros(len(steps), np.int8), None, False)
    return series_baseline(fold, replace(order, times=np.r_[known, (steps - within) / inner]), season)


def _looked_up(past: Observations, order: Order, index: Ints, steps: Floats, season: int) -> Floats:
    """As `_interpolated`, for series whose zeros are not listed: the value at the latest label until then."""
    sizes = [past.shape[mode] for mode in order.modes]
    known = np.arange(sizes[0]) if order.times is None else order.times
    inner = math.prod(sizes[1:])
    steps = steps - season * np.ceil(np.maximum(steps - (known[-1] + 1) * inner + 1, 0) / season)
    outer = np.maximum(np.searchsorted(known, steps / inner, "right") - 1, 0)
    index = index.copy()
    index[list(order.modes)] = np.unravel_index(outer * inner + steps.astype(np.int64) % inner, sizes)
    places = places_in(past.index, index)
    return np.where(places == UNKNOWN, 0.0, past.values[places])
