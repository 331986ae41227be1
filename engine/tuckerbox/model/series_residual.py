"""How far each series stood from the model at its last times, where such departures last.

A series is the cells that differ only in their time. Its residuals are taken as a damped walk plus noise,
with one decay and one share of walk for each slice, and a forecast starts from the walk's last value.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tuckerbox.algebra.random_walk import carried, spread
from tuckerbox.arrays import Floats, Ints

LAGS = 4
LEAST_PAIRS = 30
CLEAR = 3.0  # standard errors by which neighbouring residuals must agree
MOST_DECAY = 0.99
LONE = 3.0  # times its series' spread, by which a residual may exceed both its neighbours
LONGER = 5.0  # than the residuals show, since the fit has seen both their sides and taken their slow part


@dataclass(frozen=True, eq=False)
class SeriesResidual:
    """An entry for each series that has one, in the order of their keys."""

    keys: Ints
    sizes: Floats
    """At the model's last time, in units of the linear predictor."""
    decays: Floats
    steps: Floats
    """The variance that the walk gains in one step."""

    @classmethod
    def of(cls, keys: Ints, ages: Ints, residuals: Floats) -> Self | None:
        """From the recent cells of one slice. `ages` count the steps before the last time."""
        series, own = np.unique(keys, return_inverse=True)
        width = int(ages.max(initial=0)) + LAGS + 1
        places, repeats = np.unique(own * width + ages, return_inverse=True)
        residuals = np.bincount(repeats, residuals) / np.bincount(repeats)
        own, ages = np.divmod(places, width)
        residuals = _without_spikes(own, residuals)
        spreads = np.sqrt(np.bincount(own, residuals**2) / np.bincount(own)) + 1e-300
        if not (walk := _walk(places, residuals / spreads[own])):
            return None
        decay, share, gain = walk
        lasting = decay ** (1 / LONGER)
        youngest = ages[np.searchsorted(own, np.arange(len(series)))]
        weights = gain * (decay * (1 - gain)) ** (ages - youngest[own])
        sizes = np.bincount(own, weights * residuals) * lasting**youngest
        return cls(series, sizes, np.full(len(series), lasting), spreads**2 * share * (1 - decay**2))

    @classmethod
    def joined(cls, parts: list["SeriesResidual"]) -> Self:
        order = np.argsort(keys := np.concatenate([part.keys for part in parts]))
        numbers = np.hstack([[part.sizes, part.decays, part.steps] for part in parts])
        return cls(keys[order], *numbers[:, order])

    def at(self, keys: Ints, ahead: Floats) -> tuple[Floats, Floats]:
        """What is left of them `ahead` steps past the last time, and the variance beyond the noise."""
        places = np.searchsorted(self.keys, keys) % len(self.keys)
        found = (self.keys[places] == keys) & (ahead > 0)
        decays, ahead = self.decays[places], np.where(found, ahead, 0.0)
        further = spread(decays, ahead) - spread(decays**LONGER, ahead)
        return found * self.sizes[places] * carried(decays, ahead), self.steps[places] * further


def series_keys(index: Ints, sizes: tuple[int, ...], mode: int) -> Ints:
    """A number for each cell's series, or -1 if it has a label that the model lacks."""
    rest = np.delete(index, mode, axis=0)
    keys = np.ravel_multi_index(tuple(rest), sizes[:mode] + sizes[mode + 1 :], mode="clip")
    return np.where((rest >= 0).all(axis=0), keys, -1)


def _without_spikes(series: Ints, residuals: Floats) -> Floats:
    """One wild value is no departure until the next bears it out. Each series' residuals come in order."""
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
    doubt = share
    for _ in range(50):
        gain = doubt / (doubt + 1 - share)
        doubt = decay**2 * doubt * (1 - gain) + share * (1 - decay**2)
    return decay, share, gain
