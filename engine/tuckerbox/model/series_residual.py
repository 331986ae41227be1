"""A term for forecasts: each series' residual at its last times, where such residuals persist.

A series is the cells that differ only in their time. Its residuals are taken as a damped walk plus noise,
with one decay and one share of walk for each slice, and a forecast starts from the walk's last value.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np

from tuckerbox.algebra.random_walk import carried, spread
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.observations import Observations, fibres
from tuckerbox.formats.stored import stored
from tuckerbox.model.terms import Located, Moments

if TYPE_CHECKING:
    from tuckerbox.model.predictor import Predictor

LAGS = 4
MOST_STEPS = 60
MOST_RECENT_CELLS = 500_000
LEAST_PAIRS = 30
CLEAR = 3.0  # standard errors by which neighbouring residuals must agree
MOST_DECAY = 0.99
LONE = 3.0  # times its series' spread, by which a residual may exceed both its neighbours
# The factors are fitted first, and take the slow part of each residual. So it lasts longer than it seems to.
LONGER = 5.0


@dataclass(frozen=True, eq=False)
class SeriesResidual:
    """An entry for each series that has one, in the order of their keys."""

    mode: Annotated[int, stored("mode")]
    shape: Annotated[tuple[int, ...], stored("shape")]
    end: Annotated[float, stored("end")]
    keys: Annotated[Ints, stored("keys", "series", np.int64)]
    levels: Annotated[Floats, stored("levels", "series")]
    """At the time `end`, in units of the linear predictor."""
    decays: Annotated[Floats, stored("decays", "series")]
    steps: Annotated[Floats, stored("steps", "series")]
    """The variance that the walk gains in one step."""

    @classmethod
    def of(cls, others: "Predictor", cells: Observations) -> Self | None:
        """Fitted to what the other terms leave. Only additive families have residuals in their units."""
        if not (time_rows := others.time_rows) or not cells.all_listed or cells.size >= 2**63:
            return None
        mode, end = time_rows.mode, time_rows.end
        ages = np.rint(end - time_rows.times).clip(0, MOST_STEPS).astype(np.int8)[cells.index[mode]]
        steps = int(np.searchsorted(np.cumsum(np.bincount(ages)), MOST_RECENT_CELLS))
        recent = ages < min(max(steps, 3), MOST_STEPS)
        index, values, ages, found = cells.index[:, recent], cells.values[recent], ages[recent], []
        keys = fibres(index, cells.shape, mode)
        for places, fitted in others.predict(index):
            if fitted.slice.family.additive:
                found += _walks(keys[places], ages[places], fitted.slice.standard(values[places]) - fitted.m)
        if not found:
            return None
        columns = [np.concatenate(column) for column in zip(*found, strict=True)]
        return cls(mode, cells.shape, end, *(column[np.argsort(columns[0])] for column in columns))

    def applies(self, cells: Located) -> bool:
        return cells.times is not None and bool((cells.times > self.end).any())

    def moments(self, cells: Located) -> Moments:
        """What is left of each level, and the variance beyond the noise."""
        assert cells.times is not None
        keys = fibres(cells.index, self.shape, self.mode)
        known = np.delete(cells.index, self.mode, axis=0) >= 0
        places = np.searchsorted(self.keys, keys) % len(self.keys)
        found = (self.keys[places] == keys) & known.all(axis=0) & (cells.times > self.end)
        decays, ahead = self.decays[places], np.where(found, cells.times - self.end, 0.0)
        variance = self.steps[places] * (spread(decays, ahead) - spread(decays**LONGER, ahead))
        return Moments(found * self.levels[places] * carried(decays, ahead), variance, variance[:, None])

    def is_whole(self, shape: tuple[int, ...], axes: Mapping[str, int]) -> bool:
        return self.shape == shape and 0 <= self.mode < len(shape) and axes["series"] > 0


def _walks(keys: Ints, ages: Ints, residuals: Floats) -> list[tuple[Floats, ...]]:
    """One slice's keys, levels, decays and steps, or nothing. `ages` count the steps before the last time."""
    series, owners = np.unique(keys, return_inverse=True)
    width = int(ages.max(initial=0)) + LAGS + 1
    places, repeats = np.unique(owners * width + ages, return_inverse=True)
    owners, ages = np.divmod(places, width)
    residuals = _without_spikes(owners, np.bincount(repeats, residuals) / np.bincount(repeats))
    spreads = np.sqrt(np.bincount(owners, residuals**2) / np.bincount(owners)) + 1e-300
    if not (walk := _walk(places, residuals / spreads[owners])):
        return []
    decay, share, gain = walk
    lasting, youngest = decay ** (1 / LONGER), ages[np.searchsorted(owners, np.arange(len(series)))]
    weights = gain * (decay * (1 - gain)) ** (ages - youngest[owners])
    levels = np.bincount(owners, weights * residuals) * lasting**youngest
    return [(series, levels, np.full(len(series), lasting), spreads**2 * share * (1 - decay**2))]


def _without_spikes(series: Ints, residuals: Floats) -> Floats:
    """One wild value does not count until the next bears it out. Each series' residuals come in order."""
    sizes, same = np.abs(residuals), np.diff(series) == 0
    beside = np.zeros(len(sizes))
    beside[1:] = sizes[:-1] * same
    beside[:-1] = np.maximum(beside[:-1], sizes[1:] * same)
    squares = np.minimum(sizes, beside) ** 2
    usual = squares.sum() / max(len(squares), 1)  # counts as one more cell, for a series with few
    limits = beside + LONE * np.sqrt((np.bincount(series, squares) + usual) / np.bincount(series))[series]
    return np.asarray(np.clip(residuals, -limits, limits))


def _walk(places: Ints, residuals: Floats) -> tuple[float, float, float] | None:
    """The decay, the share and the steady Kalman gain, from the autocorrelations. None if they are chance."""
    correlations = []
    for lag in range(1, LAGS + 1):
        later = np.searchsorted(places, places + lag) % len(places)
        paired = places[later] == places + lag
        products = residuals[paired] * residuals[later[paired]]
        if lag == 1 and (len(products) < LEAST_PAIRS or products.sum() < CLEAR * math.sqrt(len(products))):
            return None
        correlations.append(float(products.sum()) / max(len(products), 1))
    first, second = correlations[:2]
    decay = min(
        max(first, second / first, sum(correlations[1:]) / max(sum(correlations[:-1]), first)), MOST_DECAY
    )
    share = min(max(2 * first - second, first / decay), 1.0)
    uncertainty = share
    for _ in range(50):
        gain = uncertainty / (uncertainty + 1 - share)
        uncertainty = decay**2 * uncertainty * (1 - gain) + share * (1 - decay**2)
    return decay, share, gain
