"""Rows whose prior mean follows their labels' attributes, as in Macau (Simm et al. 2017).

    u_i ~ N(mean + shift_i, precision^-1),    shift_i = B' x_i

B is fitted with the rows integrated out. Fitted to the rows themselves, it would mostly hear its own
echo from the labels with few cells, whose rows are little more than their prior.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import linalg

from tuckerbox import parallel
from tuckerbox.algebra import cholesky, packed
from tuckerbox.arrays import Floats, concatenated
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.normal_equations import RowSystems
from tuckerbox.inference.priors import Prior
from tuckerbox.inference.priors.normal import LearnedPrior, NormalPrior
from tuckerbox.inference.regression import Regression
from tuckerbox.inference.solve import Solver


@dataclass(frozen=True, eq=False)
class Shifts:
    """What the attributes add to the prior's mean."""

    fitted: Floats
    """(I, R)."""
    unfitted: Floats
    """For the labels that stay out of the fit."""
    variances: Floats
    """(G, R), as `Regression` takes them. The components come in the order of their weight in the cells."""

    @classmethod
    def none(cls, regression: Regression, rank: int) -> Self:
        zeros = (np.zeros((part.shape[0], rank)) for part in (regression.fitted, regression.unfitted))
        return cls(next(zeros), next(zeros), regression.first_variances(rank))


@dataclass(frozen=True, eq=False)
class AttributePrior:
    base: NormalPrior | LearnedPrior
    """Of the rows less their shifts."""
    shifts: Shifts

    def update(self, systems: RowSystems, update: Solver, old: Floats) -> tuple[Self, Rows, float]:
        by_row = NormalPrior(self.base.mean + self.shifts.fitted, self.base.precision)
        return self, *update.relaxed(systems, by_row, old, near=True)

    def penalty(self, rows: Rows) -> float:
        return self.base.penalty(self._unshifted(rows))

    def learned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        return replace(self, base=self.base.learned(self._unshifted(rows), rng))

    def regressed(self, regression: Regression, systems: RowSystems, gain: float, metric: Floats) -> Self:
        """With new shifts. `metric` (P,) is about proportional to a label's G.

        With y = T^-1 u, where T' precision T = I and T' metric T is diagonal, the components nearly part.
        Each label's cells then measure each y_r of its prior mean as z with the weight w, where
            w = 1 - Var(y_r | cells),    w (z - the present mean) = E(y_r | cells) - the present mean.
        """
        precision = self.base.precision
        if not np.isfinite(metric).all():  # the fit has diverged, which its monitor reports
            return self
        lifted = precision + 1e-12 * np.diag(precision.diagonal())
        basis = linalg.eigh(packed.unpack(metric), lifted)[1][:, ::-1]
        into, means = precision @ basis, self.base.mean + self.shifts.fitted
        squares = packed.pack(into.T[:, :, None] * into.T[:, None, :]) * packed.multiplicity(len(into))
        shared, pull = gain * systems.shared + packed.pack(precision), means @ precision
        parts = systems.each(partial(_measured, shared, gain, squares), pull)
        weights, posterior = map(concatenated, zip(*parts, strict=True))
        weighted = (posterior - means) @ into + weights * (means @ into)
        fitted, unfitted, variances = regression(weights, weighted, self.shifts.variances)
        return replace(self, shifts=Shifts(fitted @ basis.T, unfitted @ basis.T, variances))

    def _unshifted(self, rows: Rows) -> Rows:
        return Rows(rows.mean - self.shifts.fitted, rows.covariance, rows.entropy)


def _measured(
    shared: Floats, gain: float, squares: Floats, systems: RowSystems, pull: Floats
) -> tuple[Floats, Floats]:
    """Each row's weights w and its posterior mean, both (I, R)."""
    weights, posterior = np.empty((2, *pull.shape))

    def measure(span: slice) -> None:
        grams, right = systems.of(span)
        pulled = np.multiply(right, gain, dtype=np.float64, order="C") + pull[span]
        covariance = np.empty((len(right), len(shared)), grams.dtype)
        cholesky.solve(shared, gain, grams, pulled, cholesky.NOTHING, posterior[span], covariance)
        weights[span] = np.clip(1 - covariance @ squares.T, 0, 1)

    parallel.each(measure, systems.spans)
    return weights, posterior


def base_of(prior: Prior) -> Prior:
    return prior.base if isinstance(prior, AttributePrior) else prior


def is_plain_ridge(prior: Prior) -> bool:
    shifted = isinstance(prior, AttributePrior) and prior.shifts.fitted.any()
    return type(base_of(prior)) is NormalPrior and not shifted
