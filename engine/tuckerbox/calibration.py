"""The last step of every prediction: matching its spread and its tails to the errors actually made.

A family turns a value into a normal score z, which is standard normal if the model is right. Models never
quite are, so z / scale(m) is taken to be Student's t, with both fitted to left-out training cells.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats
from tuckerbox.likelihoods.family import Numbers

FREEDOMS = np.geomspace(2.5, 300, 60)
CELLS_PER_KNOT = 500
MAX_KNOTS = 16
ENOUGH_FOR_OUTLIERS = 150
LEAST_SCORES = 20
ENOUGH_FOR_TAILS = 500
CAUTIOUS_FREEDOM = 8.0
SMALLEST_P = 1e-300


@dataclass(frozen=True)
class Calibration:
    knots: tuple[float, ...] = (0.0,)
    scales: tuple[float, ...] = (1.0,)
    freedom: float = 1e6
    spread: float = 1.0
    """The root mean square of z / scale."""
    of_residual: bool = False
    """Whether z is the plain standardised residual, whatever the additive family."""

    @classmethod
    def fit(cls, z: Floats, m: Floats, most_knots: int = MAX_KNOTS) -> Self:
        """Match the 90% quantile of |z| in bins of the predictor m, and its 99% quantile overall."""
        kept = ~_gross(z)
        size, m = np.abs(z[kept]), m[kept]
        if len(size) < LEAST_SCORES or not size.any():
            return cls(freedom=max(len(size), 3.0))
        bins = np.array_split(np.argsort(m, kind="stable"), np.clip(len(m) // CELLS_PER_KNOT, 1, most_knots))
        knots = np.array([np.median(m[cells]) for cells in bins])
        widths = np.array([np.quantile(size[cells], 0.9) for cells in bins])
        widths = np.maximum(
            widths, 1e-3 * size.max() if not widths.any() else 0.05 * np.quantile(size, 0.9) + 1e-12
        )
        relative = size / np.interp(m, knots, widths)
        # Weibull's rule counts the next cell among the sample, which matters when that is small.
        freedom, reach = CAUTIOUS_FREEDOM, np.quantile(relative, 0.9, method="weibull") or 1.0
        if len(size) >= ENOUGH_FOR_TAILS:
            ratios = special.stdtrit(FREEDOMS, 0.995) / special.stdtrit(FREEDOMS, 0.95)
            freedom = FREEDOMS[np.abs(ratios - np.quantile(relative, 0.99) / reach).argmin()]
        unit = reach / special.stdtrit(freedom, 0.95)
        spread = float(np.sqrt(np.mean(relative**2)) / unit)
        return cls(tuple(knots.tolist()), tuple((widths * unit).tolist()), float(freedom), spread)

    def corrected(self, by: "Calibration") -> Self:
        """`by` was fitted to new cells' scores, each over the 90% quantile that it had been given."""
        freedom = min(self.freedom, by.freedom)
        factor = self.reach(0.9) * by.scales[0] * by.reach(0.9) / _reach(freedom, 0.9)
        spread = self.spread if freedom < by.freedom else by.spread
        return replace(
            self, scales=tuple(factor * own for own in self.scales), freedom=freedom, spread=spread
        )

    def scale(self, m: Floats) -> Numbers:
        return np.interp(m, *self._curve)

    @cached_property
    def _curve(self) -> Floats:
        return np.array([self.knots, self.scales])

    def reach(self, level: float) -> float:
        """Half the width of a central interval, in scales."""
        return _reach(self.freedom, level)

    def surprise(self, t: Floats) -> tuple[Floats, Floats]:
        """The two-sided tail probability of z / scale, and -log10 of it, which rises past underflow."""
        size = np.abs(t)
        p = np.maximum(2 * special.stdtr(self.freedom, -size), SMALLEST_P)
        return p, np.where(p > SMALLEST_P, 0.0, np.log10(1 + size)) - np.log10(p)


@lru_cache(maxsize=256)
def _reach(freedom: float, level: float) -> float:
    return float(-special.stdtrit(freedom, (1 - level) / 2))


def _gross(z: Floats) -> Floats:
    """Scores that even a heavy tail cannot explain. Left in, they would make outliers look usual."""
    size = np.abs(z)
    scale = np.quantile(size, 0.75) / special.stdtrit(4, 0.875) if len(z) else 0.0
    if not scale or len(z) < ENOUGH_FOR_OUTLIERS:
        return np.zeros(len(z), bool)
    largest = np.sort(size)[::-1][: len(z) // 8]
    discovered = 2 * special.stdtr(4, -largest / scale) <= 0.2 * np.arange(1, len(largest) + 1) / len(z)
    return size >= min(largest[discovered].min(initial=np.inf), scale * _valley(size / scale))


def _valley(size: Floats) -> float:
    """Where the scores, having thinned out, grow clearly denser again. No tail does that."""
    starts = np.arange(3.0, 12.0, 0.5)
    counts = ((size >= starts[:, None]) & (size < starts[:, None] + 1.5)).sum(axis=1)
    densest_later = np.maximum.accumulate(counts[::-1])[::-1]
    chance = special.bdtr(counts, counts + densest_later, 0.5)
    return float(starts[chance.argmin()] + 0.75) if chance.min() < 0.003 else np.inf
