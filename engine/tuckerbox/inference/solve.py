"""A block's new value from its normal equations and its prior: its mode, its moments or a draw."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from tuckerbox import parallel
from tuckerbox.algebra import cholesky, nonnegative, packed
from tuckerbox.algebra.products import mode_products
from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Floats, concatenated
from tuckerbox.inference.blocks import Blocks, Core, Rows
from tuckerbox.inference.normal_equations import Equations, RowSystems
from tuckerbox.model.kinds import Treatment

GRADIENT_STEPS = 4  # per sweep, from the last core: the rows move too, so an exact solve would be wasted
SMALL_CORE = 256  # up to here a direct solve is cheaper than those steps


class Normal(Protocol):
    @property
    def mean(self) -> Floats: ...

    @property
    def precision(self) -> Floats: ...


@dataclass(frozen=True)
class Solver:
    """`gain` multiplies the sites: the noise precision, where they leave it out."""

    treatment: Treatment
    gain: float
    rng: np.random.Generator
    measuring: bool = False
    overshoot: float = 0.0
    """For `relaxed`."""
    exact: bool = False
    """Whether point rows are solved even where a few steps of descent are on offer."""

    def relaxed(
        self, systems: RowSystems, prior: Normal, old: Floats, *, near: bool = False
    ) -> tuple[Rows, float]:
        """`rows`, where `old` is a draw from the same conditional: over-relaxation (Adler 1981).

        u = m - a (old - m) + sqrt(1 - a^2) e, for the conditional N(m, S), e ~ N(0, S) and the overshoot a.
        That leaves the conditional as it is, and the chain travels where plain draws would wander.
        """
        return self.rows(systems, prior, old, near=near, overshoot=self.overshoot)

    def rows(
        self, systems: RowSystems, prior: Normal, old: Floats, *, near: bool = False, overshoot: float = 0.0
    ) -> tuple[Rows, float]:
        """Each row from N(A^-1 r, A^-1), with A = gain G + precision and r = gain b + precision mean.

        If `measuring`, also gives sum_i E[u' G u] - 2 b' E[u]: the weighted squared error less a constant.
        `near` says that `old` is a good start even though the prior's mean is not 0.
        """
        shared = self.gain * systems.shared + packed.pack(prior.precision)
        pull = np.broadcast_to(prior.mean @ prior.precision, old.shape)
        descends = self.treatment == "point" and not self.exact and (near or not prior.mean.any())
        descends = descends and systems.can_descend
        noise = self.rng.standard_normal(old.shape) if self.treatment == "draw" else cholesky.NOTHING
        if overshoot:
            noise *= math.sqrt((1 - overshoot) / (1 + overshoot))
        if not (descends or overshoot or self.treatment == "nonnegative"):
            old = cholesky.NOTHING
        step = _Step(self.treatment, self.gain, self.measuring, overshoot, descends, shared)
        means, covariances, log_determinants, misfits = zip(
            *systems.each(step, pull, noise, old), strict=True
        )
        rows = Rows(concatenated(means))
        if self.treatment == "moments":
            rows = Rows(rows.mean, concatenated(covariances), (sum(log_determinants) + rows.mean.size) / 2)
        background = np.vdot(packed.unpack(systems.shared), rows.gram) if systems.shared.any() else 0.0
        return rows, float(sum(misfits) + background)

    def core(self, equations: Equations, blocks: Blocks, old: Floats, precision: float) -> Core:
        """The same for the core, whose prior is N(0, I / precision)."""
        right = self.gain * equations.core_right(blocks).ravel()
        if self.treatment == "point" and old.size > SMALL_CORE:
            return Core(self._descend(equations, blocks, old, precision, right))
        matrix = self.gain * equations.core_precision(blocks)
        matrix.flat[:: old.size + 1] += precision
        if self.treatment == "nonnegative":
            core = np.maximum(old, 0, order="C")
            nonnegative.descend(matrix[None], right[None], core.reshape(1, -1))
            return Core(core)
        root = _root(matrix, float(np.finfo(equations.dtype).eps))
        half = linalg.solve_triangular(root, right, lower=True, check_finite=False)
        if self.treatment == "draw":
            half += self.rng.standard_normal(len(half))
        flat = linalg.solve_triangular(root, half, lower=True, trans="T", check_finite=False)
        mean = flat.reshape(old.shape)
        if self.treatment != "moments":
            return Core(mean)
        lower = np.tril(linalg.lapack.dpotri(root, lower=True)[0])
        return Core(mean, lower + np.tril(lower, -1).T, old.size / 2 - float(np.log(root.diagonal()).sum()))

    def _descend(
        self, equations: Equations, blocks: Blocks, old: Floats, ridge: float, right: Floats
    ) -> Floats:
        """Conjugate gradients, preconditioned by the precision that evenly spread weights would give."""
        values, vectors = zip(*(np.linalg.eigh(rows.gram) for rows in blocks.rows), strict=True)
        density = equations.total_weight / math.prod(len(rows.mean) for rows in blocks.rows)
        products = np.prod(np.broadcast_arrays(*np.ix_(*values)), axis=0)
        spectrum = np.abs(products) * self.gain * density + ridge
        spectrum += 1e-12 * spectrum.max() + 1e-100

        def multiply(core: Floats) -> Floats:
            return self.gain * equations.core_product(blocks, core.reshape(old.shape)).ravel() + ridge * core

        def precondition(core: Floats) -> Floats:
            rotated = mode_products(core.reshape(old.shape), dict(enumerate(vectors))) / spectrum
            return mode_products(rotated, {m: basis.T for m, basis in enumerate(vectors)}).ravel()

        matrix, guide = (LinearOperator((old.size,) * 2, f, dtype=float) for f in (multiply, precondition))
        core, _ = cg(matrix, right, old.ravel(), rtol=1e-12, maxiter=GRADIENT_STEPS, M=guide)
        return np.asarray(core.reshape(old.shape))


class _Solved(NamedTuple):
    mean: Floats
    covariance: Floats
    log_determinant: float
    misfit: float


@dataclass(frozen=True, eq=False)
class _Step:
    """The part of `Solver.rows` that is done where the cells are."""

    treatment: Treatment
    gain: float
    measuring: bool
    overshoot: float
    descends: bool
    shared: Floats
    """(P,): the part of A that all rows have."""

    def __call__(self, systems: RowSystems, pull: Floats, noise: Floats, old: Floats) -> _Solved:
        """`pull` is precision mean. It, the standard normal `noise` and `old` are (I, R), or else unused."""
        if self.descends and systems.descent:
            improve, better = systems.descent(packed.unpack(self.shared) / self.gain), old.copy()
            pulls = pull / self.gain if pull.any() else cholesky.NOTHING
            misfits = parallel.each(lambda span: improve(span, better[span], pulls[span]), systems.spans)
            return _Solved(better, cholesky.NOTHING, 0.0, sum(misfits))
        mean, shared = np.empty(pull.shape), self.shared

        def solve(span: slice) -> tuple[Floats, float, float]:
            grams, right = systems.of(span)
            pulled = np.multiply(right, self.gain, dtype=np.float64, order="C") + pull[span]
            covariance = np.empty(
                (len(right) if self.treatment == "moments" else 0, len(shared)), grams.dtype
            )
            log_determinant = 0.0
            if self.treatment == "nonnegative":
                mean[span] = np.maximum(old[span], 0)
                matrices = packed.unpack(shared + self.gain * grams if len(grams) else shared[None])
                nonnegative.descend(matrices, pulled, mean[span])
            else:
                log_determinant = cholesky.solve(
                    shared, self.gain, grams, pulled, noise[span], mean[span], covariance
                )
            if self.overshoot:
                mean[span] += self.overshoot * (mean[span] - old[span])
            misfit = np.nan
            if self.measuring:
                misfit = _expected_quadratic(grams, mean[span], covariance) - 2 * np.vdot(mean[span], right)
            return covariance, log_determinant, misfit

        covariances, log_determinants, parts = zip(*parallel.each(solve, systems.spans), strict=True)
        return _Solved(mean, concatenated(covariances), sum(log_determinants), sum(parts))


def _root(matrix: Floats, rounding: float) -> Floats:
    """The Cholesky factor, with the diagonal lifted by as little as the matrix's rounding error needs."""
    diagonal = matrix.diagonal().copy()
    for lift in np.geomspace(rounding, 1.0, 12):
        np.fill_diagonal(matrix, diagonal * (1 + lift) + 1e-100)
        root, failed = linalg.lapack.dpotrf(matrix, lower=True)
        if not failed:
            return np.asarray(root)
    return np.full_like(matrix, np.nan)


@kernel
def _expected_quadratic(matrices: Floats, mean: Floats, covariance: Floats) -> float:
    """sum_i E[u_i' A_i u_i], for packed A and covariance."""
    total = 0.0
    for i in range(len(matrices)):
        row = mean[i]
        for r in range(len(row)):
            first = r * (r + 1) // 2
            part = -matrices[i, first + r] * row[r] / 2
            for s in range(r + 1):
                part += matrices[i, first + s] * row[s]
            total += 2 * row[r] * part
            if len(covariance):
                total -= matrices[i, first + r] * covariance[i, first + r]
                for s in range(r + 1):
                    total += 2.0 * matrices[i, first + s] * covariance[i, first + s]
    return total
