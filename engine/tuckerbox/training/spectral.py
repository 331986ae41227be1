"""Only for least squares: the exact `svd` and `hosvd`, in float64, and their and CP's diagnostics."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tuckerbox.algebra.products import Factorization
from tuckerbox.arrays import Floats
from tuckerbox.inference import hosvd
from tuckerbox.inference.least_squares_cells import LeastSquaresCells
from tuckerbox.inference.member import Run
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.run import Runner

MAX_CONSISTENCY_CORE = 20_000
MAX_CONSISTENCY_CELLS = 10_000_000
LEAST_CONSISTENCY_SHARE = 0.01  # observed: where the fit stands in for nearly all, it agrees with itself


def decompose(runner: Runner, monitor: Monitor) -> tuple[Run, list[Floats]]:
    """The truncated decomposition, and each mode's singular values in the cell set's units."""
    cells = runner.cell_set
    assert isinstance(cells, LeastSquaresCells)
    targets = cells.laid_out(np.float64).sites.targets
    spectra = [hosvd.spectrum(cells.layout, targets, m, r) for m, r in enumerate(runner.ranks)]
    factors = [
        hosvd.completed_basis(basis, rank) for (basis, _), rank in zip(spectra, runner.ranks, strict=True)
    ]
    state = hosvd.project(runner.state(factors, None), factors, np.float64)
    monitor.record(state.cell_set.loss, 1)
    if runner.recipe.core is None:
        assert state.blocks.core
        left, singular, right = np.linalg.svd(state.blocks.core.mean)
        halves = [factors[0] @ left * np.sqrt(singular), factors[1] @ right.T * np.sqrt(singular)]
        state = replace(runner.state(halves, None), cell_set=state.cell_set)
    run = runner.finish(state, monitor.trace, True, np.float64)
    return replace(run, stopped_by="direct"), [values for _, values in spectra]


def describe(values: Sequence[Floats], shape: tuple[int, ...], iterative: bool) -> dict[str, Any]:
    size, eps = np.prod(shape, dtype=float), np.finfo(float).eps
    rounding = [1e-6 if iterative else min(max(length, size / length) * eps, 1e-8) for length in shape]
    return {
        "singular_values": [mode.tolist() for mode in values],
        "numerical_rank": [int((v > share * v[0]).sum()) for v, share in zip(values, rounding, strict=True)],
        "completed_iteratively": iterative,
    }


def truncated_ranks(values: Sequence[Sequence[float]], tolerance: float) -> list[int]:
    """The least ranks whose discarded squares stay within tolerance^2 |X|^2, shared evenly by the modes."""
    allowed = max(tolerance**2, 1e-24) * np.square(values[0]).sum() / len(values)
    discarded = [np.cumsum(np.square(spectrum)[::-1])[::-1] for spectrum in values]
    return [max(int((spectrum > allowed).sum()), 1) for spectrum in discarded]


def core_consistency(cells: LeastSquaresCells, run: Run) -> float | None:
    """CORCONDIA (Bro and Kiers 2003), with the fit standing in for the missing cells."""
    factors, dtype = run.members[0].blocks.means.factors, np.dtype(run.dtype).type
    rank, order = factors[0].shape[1], len(factors)
    if (
        rank**order > MAX_CONSISTENCY_CORE
        or cells.listed > MAX_CONSISTENCY_CELLS
        or cells.count < LEAST_CONSISTENCY_SHARE * math.prod(cells.shape)
        or rank > min(map(len, factors))
    ):
        return None
    equations = cells.laid_out(dtype)
    sites, inverses = equations.sites, tuple(np.linalg.pinv(factor).T for factor in factors)
    residual = equations.targets
    if sites.weights is not None:
        fitted = cells.layout.expand(Factorization(factors), dtype)
        fitted *= sites.weights
        residual = cells.layout.tensor(np.subtract(sites.targets, fitted, out=fitted), dtype)
    excess = equations.project(residual, inverses)
    excess[(np.arange(rank),) * order] -= sites.background
    with np.errstate(over="ignore"):
        consistency = float(100 * (1 - np.vdot(excess, excess) / rank))
    return consistency if math.isfinite(consistency) else None
