"""The data's side of a fit. Sweeps ask it only for sums over the cells, so they need not hold any."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Blocks
from tuckerbox.inference.normal_equations import Equations
from tuckerbox.likelihoods.slices import Slice

# Values are standardised, so this is a share of their variance. Squared errors below it are rounding.
LEAST_NOISE = 1e-13
FIRST_NOISE = 0.05  # low, so that the first sweeps follow the data and not the prior


@dataclass(frozen=True, eq=False)
class Noise:
    slices: tuple[Slice, ...]
    by_label: tuple[Floats, ...] = ()
    """Each label's factor on the variance, by mode. Empty if there is none."""
    repeat_correlation: float = 0.0


class CellSet(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def listed(self) -> int:
        """How many cells a sweep visits."""

    @property
    def count(self) -> float:
        """The number of observations, absent zeros included."""

    @property
    def noise(self) -> Noise: ...

    @property
    def loss(self) -> float:
        """The expected negative log likelihood, with the penalties on the noise's parameters."""

    @property
    def sharpness(self) -> float:
        """A cell's mean square over its noise variance: the more, the more digits contractions need."""

    @property
    def gain(self) -> float:
        """A factor that the sites leave out."""

    @property
    def exact(self) -> bool:
        """Whether the sites bound the likelihood, so that a sweep on them cannot raise the loss."""

    @property
    def whole(self) -> bool:
        """Whether this is least squares with the same weight on every cell of the tensor."""

    @property
    def has_offsets(self) -> bool: ...

    def equations(self, blocks: Blocks, dtype: DTypeLike, rng: np.random.Generator | None) -> Equations:
        """The sites, from which each block takes its sums. With `rng`, their weights may be drawn."""

    def leading_vectors(self, ranks: tuple[int, ...], rng: np.random.Generator) -> list[Floats]:
        """Factors to start from."""

    def at(self, blocks: Blocks, misfit: float, dtype: DTypeLike) -> Self:
        """Having seen new blocks. `misfit` is what the last solve of rows reported."""

    def pooled(self, members: Iterable[Self]) -> Self:
        """Having seen an ensemble, from the cell sets that have each seen one member."""

    def learned(self, rng: np.random.Generator | None) -> Self:
        """With the noise re-estimated, or with `rng` drawn anew."""

    def with_noise(self, noise: Noise) -> Self:
        """With that of another fit of these or like cells."""

    def tempered(self, factor: float) -> Self:
        """With this many times the first noise, the same for all labels."""
