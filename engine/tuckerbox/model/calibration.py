"""The last step of every prediction: matching its spread and its tails to the errors actually made.

A family turns a value into a normal score z, which is standard normal if the model is right. Models never
quite are, so z / scale(m) is taken to be Student's t, with both fitted to left-out training cells.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Annotated, Self

import numpy as np
from scipy import special

from tuckerbox.algebra.query_kernels import USUAL
from tuckerbox.arrays import Floats, Numbers
from tuckerbox.formats.stored import stored
from tuckerbox.model import outliers
from tuckerbox.report import Widening

FREEDOMS = np.geomspace(outliers.HEAVIEST, 300, 60)
CELLS_PER_KNOT = 500
MAX_KNOTS = 16
LEAST_SCORES = 20
ENOUGH_FOR_TAILS = 500
TAIL_BINS = np.array([0.0, 0.6, 0.8, 1.0, 1.25, 1.6, 2.2, np.inf])
DESCRIBED = 100  # added to the stratum of an unknown label, gives that of one known by its attributes alone
SMALLEST_P = 1e-300
NORMAL_FREEDOM = 1e6
NORMAL_REACH = float(special.stdtrit(NORMAL_FREEDOM, 0.95))


@dataclass(frozen=True)
class Curve:
    """The scale of z along the linear predictor m, and its tail."""

    knots: Annotated[tuple[float, ...], stored("knots")] = (0.0,)
    scales: Annotated[tuple[float, ...], stored("scales")] = (1.0,)
    freedom: Annotated[float, stored("freedom")] = NORMAL_FREEDOM
    spread: Annotated[float, stored("spread")] = 1.0
    """The root mean square of z / scale."""
    of_residual: Annotated[bool, stored("of_residual")] = False
    """Whether z is the plain standardised residual, whatever the additive family."""

    @classmethod
    def fit(cls, z: Floats, m: Floats, most_knots: int = MAX_KNOTS) -> Self:
        """To the scores that are no outliers among those of a like predictor m."""
        kept = ~outliers.gross(z / np.interp(m, *_widths(np.abs(z), m, 0.75, most_knots)) if z.any() else z)
        return cls.matching(z[kept], m[kept], most_knots)

    @classmethod
    def matching(cls, z: Floats, m: Floats, most_knots: int) -> Self:
        """Match the 90% quantile of |z| in bins of the predictor m, and its 99% quantile overall."""
        size = np.abs(z)
        if len(size) < LEAST_SCORES or not size.any():
            return cls(freedom=max(len(size), 3.0))
        knots, widths = _widths(size, m, 0.9, most_knots)
        relative = np.sort(size / np.interp(m, knots, widths))
        # Weibull's rule counts the next cell among the sample, which matters when that is small.
        reach = np.quantile(relative, 0.9, method="weibull") or 1.0
        if len(size) < ENOUGH_FOR_TAILS:
            freedom = _likely_freedom(relative / reach)
        else:
            ratios = special.stdtrit(FREEDOMS, 0.995) / special.stdtrit(FREEDOMS, 0.95)
            freedom = FREEDOMS[np.abs(ratios - np.quantile(relative, 0.99) / reach).argmin()]
        unit = reach / special.stdtrit(freedom, 0.95)
        spread = float(np.sqrt(np.mean(relative**2)) / unit)
        return cls(tuple(knots.tolist()), tuple((widths * unit).tolist()), float(freedom), spread)

    def corrected(self, by: "Curve") -> "Curve":
        """`by` was fitted to scores that had been divided by their `width`."""
        knots = np.union1d(self.knots, by.knots) if len(self.knots) > 1 else np.array(by.knots)
        scales = np.asarray(self.width(knots) * by.scale(knots))
        by = replace(by, of_residual=self.of_residual)
        return replace(by, knots=tuple(knots.tolist()), scales=tuple(scales.tolist()))

    def heavier(self, freedom: float) -> "Curve":
        """With at most this freedom, and the same 90% interval and standard deviation."""
        ratio = self.reach(0.9) / _reach(freedom := min(freedom, self.freedom), 0.9)
        return replace(
            self,
            scales=tuple(ratio * scale for scale in self.scales),
            freedom=freedom,
            spread=self.spread / ratio,
        )

    def width(self, m: Floats) -> Numbers:
        """Of its 90% interval, over that of the family's own."""
        return self.scale(m) * (self.reach(0.9) / NORMAL_REACH)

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


@dataclass(frozen=True)
class Calibration:
    curves: Annotated[dict[int, dict[int, Curve]], stored("curves")] = field(default_factory=dict)
    """By slice, and then by stratum: USUAL, the mode of an unknown label, or SEVERAL unknown ones."""
    widening: Annotated[Widening | None, stored("widening")] = None
    """By the steps ahead."""
    deepening: Annotated[Widening | None, stored("deepening")] = None
    """By the depth into a gap."""
    alone_power: Annotated[float, stored("alone_power")] = 0.0
    """Of the depth into a gap, by which the odds on the series alone grow."""

    def curve(self, number: int, stratum: int = USUAL) -> Curve:
        curves = self.curves.get(number, {})
        return curves.get(stratum) or curves.get(USUAL, _UNCALIBRATED)


_UNCALIBRATED = Curve()


def _widths(size: Floats, m: Floats, level: float, most_knots: int) -> tuple[Floats, Floats]:
    """Knots along m, and a quantile of the sizes around each."""
    order = np.argsort(m)
    if not np.diff(
        m[order]
    ).all():  # that sort is ten times quicker, but where it puts ties is up to the processor
        order = np.argsort(m, kind="stable")
    bins = np.array_split(order, np.clip(len(m) // CELLS_PER_KNOT, 1, most_knots))
    knots = np.array([(m[cells[(len(cells) - 1) // 2]] + m[cells[len(cells) // 2]]) / 2 for cells in bins])
    widths = np.array([_quantile(size[cells], level) for cells in bins])
    least = 0.05 * _quantile(size, level) + 1e-12 if widths.any() else 1e-3 * size.max()
    return knots, np.maximum(widths, least)


def _quantile(values: Floats, level: float) -> float:
    """As NumPy's, in a fraction of its time."""
    return float(np.interp(level * (len(values) - 1), np.arange(len(values)), np.sort(values)))


@lru_cache(maxsize=256)
def _reach(freedom: float, level: float) -> float:
    return float(-special.stdtrit(freedom, (1 - level) / 2))


def _likely_freedom(size: Floats) -> float:
    """From too few scores for a 99% quantile: by the posterior mean of 1 / freedom, under a flat prior.

    `size` is 1 at its 90% quantile. Only counts in a few bins are used, so that no single score decides.
    """
    freedoms = 1 / np.linspace(0.01, 0.35, 9)[:, None, None]
    units = special.stdtrit(freedoms, 0.95) * np.geomspace(0.7, 1.4, 15)[:, None]
    in_bins = -np.diff(special.stdtr(freedoms, -units * TAIL_BINS))
    chances = special.softmax(np.log(in_bins) @ np.histogram(size, TAIL_BINS)[0])
    return float(1 / (chances / freedoms[:, 0]).sum())
