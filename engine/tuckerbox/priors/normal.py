"""Rows that are independent draws of one Gaussian, which is either fixed or learned."""

import os
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg

from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Rows

NU = float(os.environ.get("NU", 1))
PSI = float(os.environ.get("PSI", 1))
MEAN_WEIGHT = 1.0  # the hyperprior counts as this many rows at zero


@dataclass(frozen=True, eq=False)
class NormalPrior:
    """u_i ~ N(mean, precision^-1), with mean (R,) and precision (R, R)."""

    mean: Floats
    precision: Floats

    def penalty(self, rows: Rows) -> float:
        """KL(q || prior) for rows with a posterior; -log prior, less its constant, for points."""
        return float(np.vdot(self.precision, rows.scatter(self.mean)) / 2 - rows.entropy)

    def learned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class LearnedPrior(NormalPrior):
    """The mean and precision have a Normal-Wishart hyperprior, under which entries have about `variance`.

    The mean carries each label's bias, and the precision shrinks the components that the data do not need.
    """

    variance: float

    def penalty(self, rows: Rows) -> float:
        hyperprior = np.vdot(self.precision, self._pseudo_scatter(self.mean)) / 2
        log_determinant = np.linalg.slogdet(self.precision)[1]
        return float(super().penalty(rows) + hyperprior - self._freedom(rows) * log_determinant / 2)

    def learned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        """The hyperposterior's mode, or with `rng` a draw from it."""
        weight, rank = len(rows.mean) + MEAN_WEIGHT, len(self.mean)
        mean = rows.mean.sum(axis=0) / weight
        root = np.linalg.cholesky(rows.scatter(mean) + self._pseudo_scatter(mean))
        if rng is None:
            bartlett = np.sqrt(self._freedom(rows)) * np.eye(rank)
        else:
            bartlett = np.tril(rng.standard_normal((rank, rank)), -1)
            np.fill_diagonal(bartlett, np.sqrt(rng.chisquare(self._freedom(rows) - np.arange(rank))))
            shock = linalg.solve_triangular(bartlett, rng.standard_normal(rank), lower=True, trans="T")
            mean = mean + root @ shock / np.sqrt(weight)
        half = linalg.solve_triangular(root, bartlett, lower=True, trans="T", check_finite=False)
        return replace(self, mean=mean, precision=half @ half.T)

    def _freedom(self, rows: Rows) -> float:
        return len(rows.mean) + len(self.mean) * NU + 2

    def _pseudo_scatter(self, mean: Floats) -> Floats:
        return np.asarray(PSI * self.variance * np.eye(len(mean)) + MEAN_WEIGHT * np.outer(mean, mean))
