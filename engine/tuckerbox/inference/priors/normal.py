"""Rows that are independent draws of one Gaussian, which is either fixed or learned."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from scipy import linalg

from tuckerbox.algebra.cholesky import inverse
from tuckerbox.arrays import Floats, Ints, Numbers
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.normal_equations import RowSystems
from tuckerbox.inference.solve import Solver

MEAN_WEIGHT = 0.05  # the hyperprior counts as this many rows at zero
SCALE_SHAPE = 2.0


@dataclass(frozen=True, eq=False)
class NormalPrior:
    """u_i ~ N(mean, precision^-1). The mean is (R,), or (I, R) if each row has its own."""

    mean: Floats
    precision: Floats

    def update(self, systems: RowSystems, update: Solver, old: Floats) -> tuple[Self, Rows, float]:
        return self, *update.relaxed(systems, self, old)

    def penalty(self, rows: Rows) -> float:
        """KL(q || prior) for rows with a posterior; -log prior, less its constant, for points."""
        return float(np.vdot(self.precision, rows.scatter(self.mean)) / 2 - rows.entropy)

    def learned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class LearnedPrior(NormalPrior):
    """A Normal-Wishart hyperprior, whose diagonal scale is learned too (Huang and Wand 2013).

    precision ~ Wishart(R + 2, diag(scales)^-1), and scales_r ~ Gamma with the mean `usual_scale`.
    The mean carries each label's bias, and the scales let components that the data do not need shrink away.
    """

    scales: Floats
    usual_scale: float
    free_mean: bool
    least_scale: float

    @classmethod
    def around(cls, rank: int, variance: float, free_mean: bool = True, least: float = 1e-10) -> Self:
        """The prior whose entries start with this variance. Its scales may shrink to `least` of theirs."""
        scale, precision = rank * variance, np.eye(rank) / variance
        return cls(np.zeros(rank), precision, np.full(rank, scale), scale, free_mean, least * scale)

    def matching(self, mean: Floats, covariance: Floats) -> Self:
        """This hyperprior, having learned that mean and covariance."""
        precision = inverse(covariance)
        scales = self._scale_shape / (SCALE_SHAPE / self.usual_scale + precision.diagonal() / 2)
        return replace(self, mean=mean.astype(np.float64), precision=precision, scales=scales)

    def penalty(self, rows: Rows) -> float:
        wishart = np.vdot(self.precision, self._pseudo_scatter(self.mean)) / 2
        wishart -= self._freedom(len(rows.mean)) * np.linalg.slogdet(self.precision)[1] / 2
        scales = SCALE_SHAPE * self.scales / self.usual_scale - self._scale_shape * np.log(self.scales)
        return float(super().penalty(rows) + wishart + scales.sum())

    def learned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        """The hyperposterior's mode, or with `rng` a draw from it."""
        weight, rank, freedom = len(rows.mean) + MEAN_WEIGHT, len(self.mean), self._freedom(len(rows.mean))
        mean = rows.mean.sum(axis=0) * (self.free_mean / weight)
        scatter = rows.scatter(mean) + self._pseudo_scatter(mean)
        scatter.flat[:: rank + 1] *= 1 + 1e-12
        root, failed = linalg.lapack.dpotrf(scatter.T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("the rows' scatter is not positive definite")
        if rng:
            below, bartlett = _below_diagonal(rank), np.zeros((rank, rank), order="F")
            normals = rng.standard_normal(rank + len(below))
            entries, shocks = bartlett.T.ravel(), normals[:rank]
            entries[below] = normals[rank:]
            entries[:: rank + 1] = np.sqrt(rng.chisquare(freedom - np.arange(rank)))
            shapes: Numbers = rng.standard_gamma(self._scale_shape, rank)
            if self.free_mean:
                mean += root @ linalg.blas.dtrsv(bartlett, shocks, lower=True, trans=True) / math.sqrt(weight)
        else:
            bartlett, shapes = math.sqrt(freedom) * np.eye(rank), self._scale_shape
        half = linalg.blas.dtrsm(1.0, root, bartlett, lower=True, trans_a=True, overwrite_b=True)
        precision = half @ half.T
        scales = shapes / (SCALE_SHAPE / self.usual_scale + precision.diagonal() / 2)
        return replace(self, mean=mean, precision=precision, scales=np.maximum(scales, self.least_scale))

    @property
    def _scale_shape(self) -> float:
        return SCALE_SHAPE + self._freedom(0) / 2

    def _freedom(self, rows: int) -> float:
        return rows + len(self.mean) + 2

    def _pseudo_scatter(self, mean: Floats) -> Floats:
        scatter = mean[:, None] * (MEAN_WEIGHT * mean)
        scatter.flat[:: len(mean) + 1] += self.scales
        return scatter


@cache
def _below_diagonal(rank: int) -> Ints:
    """Flat positions, column by column."""
    return np.flatnonzero(np.tri(rank, k=-1).T)
