"""What one would say of some cells without a model, from the cells that the model was fitted to."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from tuckerbox.arrays import UNKNOWN, Floats, Ints
from tuckerbox.data.folds import Fold
from tuckerbox.data.observations import Observations
from tuckerbox.evaluation.matching import CellFinder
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
        self.cells, self._by = model.fitted, model.predictor.by
        self._count = 1 if self._by is None else self.cells.shape[self._by]
        self._unit = float(np.abs(self.cells.values).max(initial=0)) or 1.0

    def of(self, index: Ints) -> Ints:
        return np.zeros(index.shape[1], np.int32) if self._by is None else index[self._by]

    @cached_property
    def means(self) -> Floats:
        return self._averaged(self.cells.values / self._unit, np.zeros(self._count + 1)) * self._unit

    @cached_property
    def spreads(self) -> Floats:
        centres = self.means / self._unit
        squares = (self.cells.values / self._unit - centres[self.of(self.cells.index)]) ** 2
        spreads = np.sqrt(self._averaged(squares, centres**2)) * self._unit
        return np.where(spreads > 1e-12 * np.abs(self.means), spreads, np.abs(self.means) + (self.means == 0))

    def bounded(self, index: Ints, guesses: Floats) -> Floats:
        """Within the range of each slice's values."""
        values, numbers = self.cells.values, self.of(self.cells.index)
        low, high = self.means.copy(), self.means.copy()
        np.minimum.at(low, numbers, values)
        np.maximum.at(high, numbers, values)
        return np.asarray(guesses.clip(low[self.of(index)], high[self.of(index)]))

    def _averaged(self, listed: Floats, at_zeros: Floats) -> Floats:
        cells, numbers = self.cells, self.of(self.cells.index)
        sums, counts = (np.bincount(numbers, weights, self._count) * 1.0 for weights in (listed, None))
        if cells.has_unlisted_zeros:
            gaps = np.bincount(self.of(cells.gaps), minlength=self._count)
            zeros = np.maximum(cells.size / self._count - counts - gaps, 0)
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
    cells, found = slices.cells, {"mean": slices.means[slices.of(index)]}
    if cells.has_unlisted_zeros:
        found["zero"] = np.zeros(index.shape[1])
    if order:
        for name, guesses in _from_series(model, cells, order, index, times).items():
            found[name] = np.where(np.isnan(guesses), found["mean"], guesses)
    elif not cells.has_unlisted_zeros:
        found["label_means"] = slices.bounded(index, found["mean"] + _label_effects(slices, index))
    return found


def _label_effects(slices: Slices, index: Ints) -> Floats:
    """A sum of one effect for each of a cell's labels, as a user's and an item's bias, by backfitting."""
    cells, numbers = slices.cells, slices.of(slices.cells.index)
    rest = (cells.values - slices.means[numbers]) / slices.spreads[numbers]
    effects = [np.zeros(size + 1) for size in cells.shape]  # the last stays 0, for unknown labels
    for _ in range(ROUNDS):
        for effect, labels in zip(effects, cells.index, strict=True):
            rest += effect[labels]
            sums, counts = (np.bincount(labels, weights, len(effect)) for weights in (rest, None))
            effect[:] = sums / (counts + PRIOR_CELLS)
            rest -= effect[labels]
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
    places = CellFinder(past.index, past.shape).places(index)
    return np.where(places == UNKNOWN, 0.0, past.values[places])
