"""Where a fit starts: each mode's leading singular vectors, as far as the data have any.

They are found by randomised subspace iteration (Halko et al. 2011).
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg

from tuckerbox.algebra.dense import DenseLayout
from tuckerbox.algebra.layout import Layout
from tuckerbox.algebra.products import others, unfold
from tuckerbox.algebra.sparse import SparseLayout
from tuckerbox.arrays import Floats, Ints
from tuckerbox.parallel import each, matmul

ENOUGH_CELLS = 2_000_000  # a start needs no more of a sparse tensor than this
POWER_STEPS = 2
MOST_VECTORS = 64
MOST_COLUMNS = 500_000


def leading_vectors(
    layout: Layout, values: Floats, ranks: tuple[int, ...], rng: np.random.Generator
) -> list[Floats]:
    """A randomised HOSVD of the zero-filled tensor. Columns have mean square 1; the spare ones are random."""
    index, values = layout.index, values / (np.abs(values).max(initial=0.0) or 1.0)
    dense = layout.tensor(values, np.float32).array if isinstance(layout, DenseLayout) else None
    if dense is None and len(values) > ENOUGH_CELLS:
        chosen = np.sort(rng.integers(len(values), size=ENOUGH_CELLS))
        index, values = index[:, chosen], values[chosen]
    factors = []
    for mode, (size, rank) in enumerate(zip(layout.shape, ranks, strict=True)):
        gram = _sparse_gram(layout.shape, index, values, mode) if dense is None else _dense_gram(dense, mode)
        factor, found = rng.standard_normal((size, rank)), min(rank, size, MOST_VECTORS)
        basis = factor[:, :found].astype(np.float32)
        for _ in range(POWER_STEPS):
            basis = linalg.qr(gram(basis) + 1e-20 * basis, mode="economic", check_finite=False)[0]
        # Some noise stays, as singular vectors of very sparse data sit on few rows, and zeros stay zeros.
        factor[:, :found] = (
            math.sqrt(size) * basis * np.where(basis.sum(axis=0) < 0, -1, 1) + 0.1 * factor[:, :found]
        )
        factors.append(factor)
    return factors


def _dense_gram(tensor: Floats, mode: int) -> Callable[[Floats], Floats]:
    """Multiplies by X X', for the unfolding X."""
    matrix = unfold(tensor, mode)
    return lambda basis: matmul(matrix, matmul(matrix.T, basis))


def _sparse_gram(
    shape: tuple[int, ...], index: Ints, values: Floats, mode: int
) -> Callable[[Floats], Floats]:
    """The same. Columns are hashed to about as many as there are cells, since their number may pass 2**63."""
    rest = others(mode, len(shape))
    width = min(math.prod(shape[m] for m in rest), min(len(values), MOST_COLUMNS) // 2 * 2 + 101)
    columns = np.zeros(len(values), np.int64)
    for m in rest:
        columns = (columns * shape[m] + index[m]) % width
    layout = SparseLayout((shape[mode], width), np.array([index[mode], columns], np.int32))
    matrix = layout.tensor(values, np.float32)

    def times(factor: Floats, side: int) -> Floats:
        return np.concatenate(each(matrix.mttkrp([factor, factor], side), layout.spans(side, 200, 100)))

    return lambda basis: times(times(basis, 1), 0)


def with_main_effects(factors: list[Floats]) -> list[Floats]:
    """Where the rank can spare them, columns for each mode's main effect and for interactions without it."""
    order, rank = len(factors), factors[0].shape[1]
    if rank < 4 * order:
        return factors
    factors = [factor.copy() for factor in factors]
    for mode, factor in enumerate(factors):
        if order > 2:  # a small mode has no direction left for its spare columns, so it stands aside
            factor[:, len(factor) :] = 1 + 0.3 * factor[:, len(factor) :]
        factor[:, [-1 - other for other in others(mode, order)]] = 1.0
        if order > 2:
            factor[:, -1 - order - mode] = 1.0
    return factors
