"""Gaussian noise of one variance and no offset: the sites never change, and no cell is ever expanded."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox import spill
from tuckerbox.algebra.layout import Layout
from tuckerbox.arrays import Floats
from tuckerbox.inference import init_svd
from tuckerbox.inference.blocks import Blocks
from tuckerbox.inference.cell_set import LEAST_NOISE, Noise
from tuckerbox.inference.normal_equations import Equations, Sites
from tuckerbox.likelihoods.slices import Slice


@dataclass(frozen=True, eq=False)
class LeastSquaresCells:
    layout: Layout
    sites: Sites
    """With their targets in the data's units. They are divided by the scale as they are laid out."""
    scale: float
    mean: float
    """Of all the observations, over the scale."""
    count: float
    total: float
    """sum_n w_n y_n^2, which the scale makes equal to `count` unless every value is zero."""
    variance: float
    fixed: bool = False
    """Whether the variance settles at 1 and is not learned."""
    squared_error: float = math.inf
    _laid_out: dict[DTypeLike, Equations] = field(default_factory=dict)

    exact, has_offsets = True, False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def listed(self) -> int:
        return len(self.sites.targets)

    @property
    def whole(self) -> bool:
        return self.sites.weights is None

    @property
    def noise(self) -> Noise:
        return Noise((Slice("gaussian", 0.0, self.scale, self.variance),))

    @property
    def loss(self) -> float:
        return (self.squared_error / self.variance + self.count * math.log(2 * math.pi * self.variance)) / 2

    @property
    def gain(self) -> float:
        return 1 / self.variance

    @property
    def sharpness(self) -> float:
        return self.total / max(self.squared_error, LEAST_NOISE * self.count)

    def equations(self, blocks: Blocks, dtype: DTypeLike, rng: np.random.Generator | None) -> Equations:
        return self.laid_out(dtype)

    def laid_out(self, dtype: DTypeLike) -> Equations:
        if dtype not in self._laid_out:
            self._laid_out.clear()
            targets = np.divide(self.sites.targets, self.scale, out=np.empty(self.listed, dtype))
            self._laid_out[dtype] = Equations(self.layout, replace(self.sites, targets=targets), dtype)
        return self._laid_out[dtype]

    @property
    def gaps_stand_out(self) -> bool:
        """Whether the mean is so large that zeros in the gaps would drown the variation."""
        return not self.sites.background and self.mean**2 > 0.5

    def departures(self) -> Floats:
        return spill.computed(lambda targets: targets / self.scale - self.mean, self.sites.targets)

    def leading_vectors(self, ranks: tuple[int, ...], rng: np.random.Generator) -> list[Floats]:
        if not self.gaps_stand_out:
            return init_svd.leading_vectors(
                self.layout, self.sites.targets, ranks, rng, gaps=not self.sites.background
            )
        factors = init_svd.leading_vectors(self.layout, self.departures(), ranks, rng)
        return [np.c_[np.ones(len(factor)), factor[:, :-1]] for factor in factors]

    def at(self, blocks: Blocks, misfit: float, dtype: DTypeLike) -> Self:
        return replace(self, squared_error=abs(self.total + misfit))

    def pooled(self, members: Iterable[Self]) -> Self:
        return replace(self, squared_error=float(np.mean([member.squared_error for member in members])))

    def learned(self, rng: np.random.Generator | None) -> Self:
        if self.fixed:
            return replace(self, variance=1.0)
        count = rng.chisquare(self.count) if rng else self.count
        return replace(self, variance=max(self.squared_error / count, LEAST_NOISE))

    def with_noise(self, noise: Noise) -> Self:
        [part] = noise.slices
        units = 1.0 if self.fixed else part.scale / self.scale
        return replace(self, variance=max(part.dispersion * units**2, LEAST_NOISE))

    def tempered(self, factor: float) -> Self:
        return replace(self, variance=factor * self.variance)
