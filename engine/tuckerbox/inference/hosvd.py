"""Least squares on a whole tensor, by singular vectors: HOSVD and HOOI (De Lathauwer et al. 2000)."""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg, sparse
from scipy.sparse.linalg import svds

from tuckerbox import parallel
from tuckerbox.algebra.dense import DenseLayout
from tuckerbox.algebra.layout import Layout
from tuckerbox.algebra.products import others, unfold
from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Core, Rows
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.optimise import needed
from tuckerbox.inference.sweep import State

SMALL_UNFOLDING = 4_000_000


def spectrum(layout: Layout, values: Floats, mode: int, wanted: int) -> tuple[Floats, Floats]:
    """The left singular vectors and values of an unfolding: all, or if it is large and sparse, `wanted`."""
    if isinstance(layout, DenseLayout):
        return _singular(unfold(layout.tensor(values, np.float64).array, mode))
    index = layout.index
    _, columns = np.unique(index[others(mode, len(index))], axis=1, return_inverse=True)
    shape = (layout.shape[mode], columns.max(initial=0) + 1)
    matrix = sparse.csr_array((values, (index[mode], columns)), shape=shape)
    if shape[0] * shape[1] <= SMALL_UNFOLDING or min(shape) <= 2 * wanted or not values.any():
        return _singular(matrix[:, : None if values.any() else 1].toarray())
    vectors, singular, _ = svds(matrix, wanted, rng=0)
    return vectors[:, ::-1], singular[::-1]


def completed_basis(vectors: Floats, rank: int) -> Floats:
    """The first `rank` columns, with more orthonormal ones if there are too few."""
    if vectors.shape[1] >= rank:
        return np.ascontiguousarray(vectors[:, :rank])
    spare = np.random.default_rng(0).standard_normal((len(vectors), rank - vectors.shape[1]))
    return np.asarray(np.linalg.qr(np.hstack([vectors, spare]))[0])


def project(state: State, factors: list[Floats], dtype: DTypeLike) -> State:
    """The best core for orthonormal factors is the projection, and it leaves an error of |X|^2 - |core|^2."""
    equations = state.cell_set.equations(state.blocks, dtype, None)
    core = equations.project(equations.targets, tuple(factors))
    blocks = replace(state.blocks, rows=tuple(map(Rows, factors)), core=Core(core))
    return state.moved(blocks, -float(np.vdot(core, core)), dtype).learned(None)


def iterate(
    state: State, dtype: DTypeLike, max_sweeps: int, tolerance: float, monitor: Monitor
) -> tuple[State, bool]:
    """HOOI: each factor becomes the leading singular vectors of the tensor projected on the other factors."""
    factors = [np.linalg.qr(rows.mean)[0] for rows in state.blocks.rows]
    objective = np.inf
    while True:
        equations = state.cell_set.equations(state.blocks, dtype, None)
        for mode, factor in enumerate(factors):
            spans = equations.layout.spans(mode, 1000, 1000)
            projected = np.concatenate(parallel.each(equations.targets.chain(factors, mode), spans))
            factors[mode] = _leading(projected.astype(np.float64), factor)
        state = project(state, factors, dtype)
        gained, objective = objective - state.cell_set.loss, state.cell_set.loss
        monitor.record(objective, max_sweeps)
        stalled = gained < tolerance * state.cell_set.count
        if (stalled and dtype is np.float64) or len(monitor.trace) >= max_sweeps or monitor.out_of_time:
            return state, stalled
        monitor.on_state(state, [])
        if dtype is not np.float64 and (stalled or needed(dtype, state) is np.float64):
            dtype, objective = np.float64, np.inf


def _leading(matrix: Floats, old: Floats) -> Floats:
    """Subspace iteration from the old basis: it never loses fit, and costs far less than an SVD."""
    basis = old
    for _ in range(2):
        basis = linalg.qr(matrix @ (matrix.T @ basis), mode="economic", check_finite=False)[0]
    return np.ascontiguousarray(basis)


def _singular(matrix: Floats) -> tuple[Floats, Floats]:
    if matrix.shape[1] > matrix.shape[0]:  # QR first, to skip the long right singular vectors
        matrix = linalg.qr(matrix.T, mode="raw", check_finite=False)[1].T
    vectors, singular, _ = linalg.svd(matrix, full_matrices=False, check_finite=False)
    return vectors, singular
