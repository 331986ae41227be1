"""The unknowns of a fit. Each block is a point, or a Gaussian given by its moments."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tuckerbox.algebra import packed
from tuckerbox.algebra.products import Factorization
from tuckerbox.arrays import Floats


@dataclass(frozen=True, eq=False)
class Block:
    mean: Floats
    covariance: Floats | None = None
    entropy: float = 0.0
    """Half the log determinant of the covariance, plus half its size."""

    def towards(self, other: Self, step: float) -> Self:
        """The block `step` of the way to `other`. Past it, only the mean moves on."""
        mean = self.mean + step * (other.mean - self.mean)
        if step > 1 or self.covariance is None or other.covariance is None:
            return replace(other, mean=mean)
        covariance = self.covariance + step * (other.covariance - self.covariance)
        # Entropy is concave, so this is a lower bound and the objective stays a bound.
        entropy = self.entropy + step * (other.entropy - self.entropy)
        return replace(other, mean=mean, covariance=covariance, entropy=entropy)


@dataclass(frozen=True, eq=False)
class Rows(Block):
    """One factor: mean (I, R), and covariance (I, P) packed."""

    @cached_property
    def second(self) -> Floats:
        """(I, P): each row's E[u u'], packed."""
        count, rank = self.mean.shape
        second = np.zeros((count, packed.width(rank))) if self.covariance is None else self.covariance.copy()
        packed.add_outer_products(self.mean, second)
        return second

    @cached_property
    def gram(self) -> Floats:
        """(R, R): the sum of the rows' E[u u']."""
        return self._products(self.mean)

    def scatter(self, centre: Floats) -> Floats:
        """(R, R): the sum of the rows' E[(u - centre) (u - centre)']."""
        return self._products(self.mean - centre) if centre.any() else self.gram

    def scaled(self, scales: Floats) -> "Rows":
        """Point rows with each column multiplied. The Gram matrix is carried over, not summed again."""
        rows = Rows(self.mean * scales)
        vars(rows)["gram"] = self.gram * np.outer(scales, scales)
        return rows

    def _products(self, deviations: Floats) -> Floats:
        products = deviations.T @ deviations
        if self.covariance is not None:
            products += packed.unpack(self.covariance.sum(axis=0, dtype=np.float64))
        return np.asarray(products)


@dataclass(frozen=True, eq=False)
class Core(Block):
    """A Tucker core: mean (R_1, ..., R_N), and covariance (K, K) over its K entries."""

    @cached_property
    def second(self) -> Floats:
        """(P_1, ..., P_N): E[c c'], folded."""
        second = np.outer(self.mean, self.mean)
        if self.covariance is not None:
            second += self.covariance
        return packed.fold_core(second, self.mean.shape)

    def penalty(self, precision: float) -> float:
        spread = 0.0 if self.covariance is None else np.trace(self.covariance)
        return float(precision * (np.vdot(self.mean, self.mean) + spread) / 2 - self.entropy)


@dataclass(frozen=True, eq=False)
class Blocks:
    rows: tuple[Rows, ...]
    core: Core | None
    shifts: Floats
    """How far each slice's offset has moved from the one that fits its mean."""

    @property
    def means(self) -> Factorization:
        """Its value at a cell is E[f]."""
        return Factorization(tuple(rows.mean for rows in self.rows), self.core.mean if self.core else None)

    @property
    def squares(self) -> Factorization:
        """Its value at a cell is E[f^2]."""
        first, *rest = (rows.second for rows in self.rows)
        if self.core:
            return Factorization((first, *rest), self.core.second)
        return Factorization((first * packed.multiplicity(packed.rank_of(first)), *rest))

    def certain(self, but: int | None = None) -> bool:
        """Whether all blocks are points, leaving aside the rows of mode `but`."""
        blocks = [rows for mode, rows in enumerate(self.rows) if mode != but]
        return all(block.covariance is None for block in ([*blocks, self.core] if self.core else blocks))

    def with_rows(self, mode: int, rows: Rows) -> "Blocks":
        return replace(self, rows=(*self.rows[:mode], rows, *self.rows[mode + 1 :]))

    def towards(self, other: "Blocks", step: float) -> "Blocks":
        return Blocks(
            tuple(mine.towards(theirs, step) for mine, theirs in zip(self.rows, other.rows, strict=True)),
            self.core.towards(other.core, step) if self.core and other.core else None,
            self.shifts + step * (other.shifts - self.shifts),
        )
