"""Ordered levels, such as stars: P(y <= level k) = Phi((cut_k - eta) / sqrt(phi)), with the cuts learned.

This is the cumulative probit model (McCullagh 1980). Its parameters are the K levels, then the K - 1 cuts.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Ints, Numbers
from tuckerbox.likelihoods.family import Expected, Family
from tuckerbox.likelihoods.profile import MOST_LEVELS, Profile

MAX_LEVELS = 100  # more are merged by their quantiles
NODES, WEIGHTS = np.array([[-1.0], [0.0], [1.0]]) * 3**0.5, np.array([1, 4, 1]) / 6  # Gauss-Hermite
FAR = 30.0  # standard deviations, past which Phi would underflow


class _Chance(NamedTuple):
    """Of a level, whose cuts lie `low` and `high` standard deviations from eta."""

    log: Floats
    low: Floats
    high: Floats
    at_low: Floats
    """The normal density there, over the chance."""
    at_high: Floats


class Ordinal(Family):
    discrete = dispersed = latent_noise = fits_frequencies = True

    def __init__(self, parameters: tuple[float, ...] = (0.0,)) -> None:
        self.levels, cuts = np.split(np.array(parameters), [len(parameters) // 2 + 1])
        self.cuts = np.r_[-np.inf, cuts, np.inf]

    def suits(self, profile: Profile) -> bool:
        return profile.closed and not (profile.many_levels or profile.zero_heavy)

    def first_parameters(self, values: Floats) -> tuple[float, ...]:
        if len(levels := np.unique(values)) > MAX_LEVELS:
            levels = np.unique(np.quantile(values, np.linspace(0, 1, MAX_LEVELS), method="nearest"))
        shares = np.cumsum(np.bincount(_nearest(levels, values))) / len(values)
        return (*levels.tolist(), *special.ndtri(shares[:-1]).tolist())

    def takes(self, parameters: tuple[float, ...]) -> bool:
        levels, cuts = np.split(np.array(parameters), [len(parameters) // 2 + 1])
        return bool(len(parameters) % 2 and (np.diff(levels) > 0).all() and (np.diff(cuts) >= 0).all())

    def given(self, parameters: tuple[float, ...]) -> Self:
        return type(self)(parameters)

    def covers(self, values: Floats) -> bool:
        """Among many levels, the nearest will do."""
        nearest = values.clip(*self.levels[[0, -1]]) if len(self.levels) > MOST_LEVELS else self.levels
        return bool(np.isin(values, nearest).all())

    def learned_parameters(self, y: Floats, m: Floats, v: Numbers, phi: Numbers) -> tuple[float, ...]:
        """Newton's step, whose system is tridiagonal, shortened so that no cut passes another."""
        level, (_, low, high, at_low, at_high) = _nearest(self.levels, y), self._chance(y, m, v, phi)

        def by_level(terms: Floats) -> Floats:
            return np.bincount(level, WEIGHTS @ terms, len(self.levels))

        unit = np.sqrt(phi)
        low, high, at_low, at_high = low / unit, high / unit, at_low / unit, at_high / unit
        slope = by_level(at_high)[:-1] - by_level(at_low)[1:]
        bend = by_level(at_high * (at_high + high))[:-1] + by_level(at_low * (at_low - low))[1:]
        coupling = np.diag(by_level(at_low * at_high)[1:-1], 1)[: len(slope), : len(slope)]
        step = np.linalg.solve(np.diag(bend + 1) - coupling - coupling.T, slope)
        cuts = self.cuts[1:-1]
        closing = np.max(-np.diff(step) / (np.diff(cuts) + 1e-12), initial=0.0)
        return (*self.levels.tolist(), *(cuts + step / max(1.0, 2 * closing)).tolist())

    def standardise(self, values: Floats) -> tuple[float, float]:
        return 0.0, 1.0

    def start(self, y: Floats, offset: float, phi: Numbers) -> tuple[Floats, Floats]:
        inner, level = self.cuts[1:-1], _nearest(self.levels, y)
        ends = np.r_[inner.min(initial=0) - 1, inner, inner.max(initial=0) + 1]
        return (ends[level] + ends[level + 1]) / 2, 1 / (phi + np.diff(ends)[level] ** 2 / 12)

    def expected(self, y: Floats, m: Floats, v: Numbers, phi: Numbers) -> Expected:
        log, low, high, at_low, at_high = self._chance(y, m, v, phi)
        slope = at_low - at_high
        curvature = np.clip(slope**2 + high * at_high - low * at_low, 1e-9, 1)
        return Expected(WEIGHTS @ log, WEIGHTS @ slope / np.sqrt(phi), WEIGHTS @ curvature / phi)

    def squared_noise(
        self, y: Floats, m: Floats, v: Numbers, phi: Numbers, rng: np.random.Generator | None
    ) -> Floats:
        _, low, high, at_low, at_high = self._chance(y, m, v, phi)
        return np.asarray(WEIGHTS @ (1 + low * at_low - high * at_high))

    def mean(self, m: Floats, v: Numbers, phi: Numbers) -> Floats:
        return np.asarray(self.levels[0] + np.diff(self.levels) @ self._above(m, v, phi))

    def variance(self, m: Floats, v: Floats, phi: Numbers) -> Floats:
        heights, above = self.levels - self.levels[0], self._above(m, v, phi)
        return np.asarray(np.maximum(np.diff(heights**2) @ above - (np.diff(heights) @ above) ** 2, 0))

    def tails(self, y: Floats, m: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats]:
        score = (self.cuts[np.searchsorted(self.levels, y, "right")] - m) / np.sqrt(v + phi)
        return special.ndtr(score), special.ndtr(-score)

    def quantile(self, p: Numbers, m: Floats, v: Floats, phi: Numbers) -> Floats:
        latent = m + special.ndtri(p) * np.sqrt(v + phi)
        return np.asarray(self.levels[np.searchsorted(self.cuts[1:-1], latent)])

    def previous(self, y: Floats) -> Floats:
        return np.asarray(np.nextafter(y, -np.inf))

    def _above(self, m: Floats, v: Numbers, phi: Numbers) -> Floats:
        """(K - 1, n): the chance of passing each cut."""
        return np.asarray(special.ndtr((m - self.cuts[1:-1, None]) / np.sqrt(v + phi)))

    def _chance(self, y: Floats, m: Floats, v: Numbers, phi: Numbers) -> _Chance:
        """Each (nodes, n)."""
        level, eta = _nearest(self.levels, y), m + NODES * np.sqrt(v)
        low, high = ((self.cuts[level + side] - eta) / np.sqrt(phi) for side in (0, 1))
        nearer = np.maximum(low - FAR, 0) + np.minimum(high + FAR, 0)
        low, high = np.maximum(low - nearer, -2 * FAR), np.minimum(high - nearer, 2 * FAR)
        sign = np.where(low + high > 0, -1.0, 1.0)  # the near tail keeps its digits
        chance = np.abs(special.ndtr(sign * high) - special.ndtr(sign * low)) + 1e-300
        at_low, at_high = (np.exp(-(end**2) / 2) / (math.sqrt(2 * math.pi) * chance) for end in (low, high))
        return _Chance(np.log(chance) - FAR * np.abs(nearer), low, high, at_low, at_high)


def _nearest(levels: Floats, values: Floats) -> Ints:
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, values)


FAMILY = Ordinal()
