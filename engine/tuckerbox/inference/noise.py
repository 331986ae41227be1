"""Learning how noisy the data are: by slice, and by label."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Floats, Ints, Numbers, Places
from tuckerbox.inference.cell_set import LEAST_NOISE
from tuckerbox.likelihoods.gaussian import LABEL_SHAPE
from tuckerbox.likelihoods.slices import Slice

CLIMB_CELLS = 5_000
LOG_DISPERSION_RANGE = (-16.0, 4.0)


def noise_variance(old: float, excess: float, count: float, rng: np.random.Generator | None) -> float:
    """An additive family's new phi. `excess` sums `count` squared residuals over their old variance."""
    return float(np.clip(old * excess / (rng.chisquare(count) if rng else count), LEAST_NOISE, 1e4))


def climbing_cells(count: int) -> Ints:
    """Those of a slice's cells that `climbed` goes by."""
    return (
        np.random.default_rng(0).integers(count, size=CLIMB_CELLS)
        if count > CLIMB_CELLS
        else np.arange(count)
    )


def climbed(part: Slice, y: Floats, m: Floats, v: Numbers, phi: Numbers) -> Slice:
    """A step up the expected log density: of its parameters if it has any, and else Newton's on log phi."""
    if len(y) > CLIMB_CELLS:
        cells = climbing_cells(len(y))
        y, m, v, phi = (np.broadcast_to(numbers, len(y))[cells] for numbers in (y, m, v, phi))
    if part.parameters:
        return replace(part, parameters=part.family.learned_parameters(y, m, v, phi))

    def height(log_phi: float) -> float:
        return float(part.family.expected(y, m, v, np.exp(log_phi)).log_density.sum())

    here, width = np.log(part.dispersion), 0.05
    low, middle, high = height(here - width), height(here), height(here + width)
    slope, bend = (high - low) / (2 * width), (2 * middle - low - high) / width**2
    there = np.clip(here + slope / max(bend, abs(slope), 1e-300), *LOG_DISPERSION_RANGE)
    rises = abs(there - here) > 1e-3 and height(there) > middle
    return replace(part, dispersion=float(np.exp(there))) if rises else part


@dataclass(frozen=True, eq=False)
class LabelNoise:
    """A cell's noise variance is phi times one factor per label, with 1 / factor ~ Gamma(shape, shape)."""

    index: Ints
    variances: tuple[Floats, ...]

    @classmethod
    def even(cls, index: Ints, shape: tuple[int, ...]) -> Self:
        return cls(index, tuple(np.ones(size) for size in shape))

    def at(self, cells: Places) -> Floats:
        """The product of each cell's factors."""
        index = self.index[:, cells] if isinstance(cells, slice) else self.index.take(cells, axis=1)
        product = np.ones(index.shape[1])
        for labels, factors in zip(index, self.variances, strict=True):
            _multiply(labels, factors, product)
        return product

    @cached_property
    def penalty(self) -> float:
        return LABEL_SHAPE * sum(float((np.log(v) + 1 / v - 1).sum()) for v in self.variances)

    def learned(self, excess: Floats, shares: Floats | None, rng: np.random.Generator | None) -> Self:
        """`excess` is each cell's squared residual over its variance, NaN where the noise is not latent.

        It is overwritten. `shares` are the cells' weights if those are not 1, and `excess` includes them.
        """
        variances = []
        for mode, (labels, old) in enumerate(zip(self.index, self.variances, strict=True)):
            variances.append(label_variances(old, *self.totals(mode, excess, shares), rng))
            if len(variances) < len(self.variances):
                _multiply(labels, old / variances[-1], excess)
        return replace(self, variances=tuple(variances))

    def totals(self, mode: int, excess: Floats, shares: Floats | None) -> tuple[Floats, Floats]:
        """For each label, its cells' number and their sum of `excess`."""
        shares = excess[:0] if shares is None else shares
        return _totals(self.index[mode], excess, shares, len(self.variances[mode]))


def label_variances(old: Floats, counts: Floats, sums: Floats, rng: np.random.Generator | None) -> Floats:
    """One mode's new factors, from its `LabelNoise.totals`."""
    shape = LABEL_SHAPE + counts / 2
    return np.asarray((LABEL_SHAPE + sums * old / 2) / (rng.standard_gamma(shape) if rng else shape))


@kernel
def _totals(labels: Ints, excess: Floats, shares: Floats, size: int) -> tuple[Floats, Floats]:
    """A run of one label is summed in registers: adding to the same address would wait on each store."""
    counts, sums = np.zeros(size), np.zeros(size)
    count, total = 0.0, 0.0
    for n in range(len(labels)):
        if not np.isnan(excess[n]):
            count, total = count + (shares[n] if len(shares) else 1.0), total + excess[n]
        if n + 1 == len(labels) or labels[n + 1] != labels[n]:
            counts[labels[n]] += count
            sums[labels[n]] += total
            count, total = 0.0, 0.0
    return counts, sums


@kernel
def _multiply(labels: Ints, factors: Floats, out: Floats) -> None:
    for n in range(len(labels)):
        out[n] *= factors[np.uint32(labels[n])]
