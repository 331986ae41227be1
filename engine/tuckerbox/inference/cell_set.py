"""The data's side of a fit: what the observations say, given the blocks."""

from collections.abc import Iterable
from typing import Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Blocks
from tuckerbox.inference.normal_equations import Equations
from tuckerbox.likelihoods.slices import Slice

# Values are standardised, so this is a share of their variance. Squared errors below it are rounding.
LEAST_NOISE = 1e-13


class CellSet(Protocol):
    @property
    def slices(self) -> tuple[Slice, ...]: ...

    @property
    def label_noise(self) -> tuple[Floats, ...]:
        """Each label's factor on the noise variance, by mode. Empty if there is none."""

    @property
    def count(self) -> float:
        """The number of observations."""

    @property
    def loss(self) -> float:
        """The expected negative log likelihood, with the penalties on the response's own parameters."""

    @property
    def gain(self) -> float:
        """A factor that the sites leave out."""

    @property
    def sharpness(self) -> float:
        """A cell's mean square over its noise variance: the more, the more digits contractions need."""

    @property
    def exact(self) -> bool:
        """Whether the sites bound the likelihood, so that a sweep on them cannot raise the loss."""

    def equations(self, blocks: Blocks, dtype: DTypeLike, rng: np.random.Generator | None) -> Equations: ...

    def at(self, blocks: Blocks, misfit: float, dtype: DTypeLike) -> Self:
        """The response to new blocks. `misfit` is what the last update of rows reported."""

    def pooled(self, members: Iterable[Self]) -> Self:
        """The response to an ensemble, from the responses to its members."""

    def learned(self, rng: np.random.Generator | None) -> Self:
        """With the noise re-estimated, or with `rng` drawn anew."""
