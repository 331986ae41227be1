"""Where a fit starts: each mode's leading singular vectors, as far as the data have any."""

import math

import numpy as np
from scipy import sparse

from tuckerbox.algebra.dense import DenseLayout
from tuckerbox.algebra.layout import Layout
from tuckerbox.algebra.network import others, unfold
from tuckerbox.arrays import Floats, Ints

ENOUGH_CELLS = 2_000_000  # a start needs no more of a sparse tensor than this
POWER_STEPS = 2


def leading_vectors(
    layout: Layout, index: Ints, values: Floats, ranks: tuple[int, ...], rng: np.random.Generator
) -> list[Floats]:
    """A randomised HOSVD of the zero-filled tensor. Columns have mean square 1; the spare ones are random."""
    dense = layout.tensor(values, np.float64).array if isinstance(layout, DenseLayout) else None
    if dense is None and len(values) > ENOUGH_CELLS:
        chosen = np.sort(rng.integers(len(values), size=ENOUGH_CELLS))
        index, values = index[:, chosen], values[chosen]
    factors = []
    for mode, rank in enumerate(ranks):
        matrix = (
            _sparse_unfolding(layout.shape, index, values, mode) if dense is None else unfold(dense, mode)
        )
        factors.append(_range(matrix, rank, rng))
    return factors


def _sparse_unfolding(shape: tuple[int, ...], index: Ints, values: Floats, mode: int) -> sparse.coo_array:
    """Columns are hashed to about as many as there are cells, since their true number may pass 2**63."""
    rest = others(mode, len(shape))
    width = min(math.prod(shape[m] for m in rest), len(values) // 2 * 2 + 101)
    columns = np.zeros(len(values), np.int64)
    for m in rest:
        columns = (columns * shape[m] + index[m]) % width
    return sparse.coo_array((values, (index[mode], columns)), shape=(shape[mode], width))


def _range(matrix: Floats | sparse.coo_array, rank: int, rng: np.random.Generator) -> Floats:
    size = matrix.shape[0]
    factor = rng.standard_normal((size, rank))
    found = min(rank, size, max(1, 40_000_000 // matrix.shape[1]))
    basis = factor[:, :found]
    for _ in range(POWER_STEPS):
        basis = np.linalg.qr(matrix @ (matrix.T @ basis) + 1e-100 * basis)[0]
    # Some noise stays, since singular vectors of very sparse data sit on a few rows, and zeros stay zeros.
    factor[:, :found] = (
        math.sqrt(size) * basis * np.where(basis.sum(axis=0) < 0, -1, 1) + 0.1 * factor[:, :found]
    )
    return factor


def with_main_effects(factors: list[Floats]) -> list[Floats]:
    """Where the rank can spare them, columns for each mode's main effect and for interactions without it."""
    order, rank = len(factors), factors[0].shape[1]
    if rank < 4 * order:
        return factors
    factors = [factor.copy() for factor in factors]
    for mode, factor in enumerate(factors):
        factor[:, [-1 - other for other in others(mode, order)]] = 1.0
        if order > 2:
            factor[:, -1 - order - mode] = 1.0
    return factors
