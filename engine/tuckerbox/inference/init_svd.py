"""Where a fit starts: each mode's leading singular vectors, as far as the data have any.

They are found by randomised subspace iteration (Halko et al. 2011).
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg

from tuckerbox import supervision
from tuckerbox.algebra.dense import DenseLayout
from tuckerbox.algebra.layout import Layout
from tuckerbox.algebra.products import others, unfold
from tuckerbox.algebra.simd import LANES, kernel, load, prefetch, splat, store
from tuckerbox.algebra.sparse import aligned_zeros, stack, table_width
from tuckerbox.algebra.thin import matmul
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.sorting import blocks

ENOUGH_CELLS = 2_000_000  # a start needs no more of a sparse tensor than this
POWER_STEPS = 2
MOST_VECTORS = 64
MOST_COLUMNS = 500_000
TINY_SHARE = 0.01
AHEAD = 32  # cells whose rows are on their way from memory


def leading_vectors(
    layout: Layout, values: Floats, ranks: tuple[int, ...], rng: np.random.Generator, *, gaps: bool = True
) -> list[Floats]:
    """A randomised HOSVD of the zero-filled tensor. Columns have mean square 1; the spare ones are random.

    `gaps` says that the cells which are not listed are unknown, and no zeros.
    """
    index = layout.index
    if not isinstance(layout, DenseLayout) and len(values) > ENOUGH_CELLS:
        chosen = enough_cells(len(values), rng)
        index, values = index.take(chosen, axis=1), values.take(chosen)
    largest = max(values.max(initial=0.0), -values.min(initial=0.0)) or 1.0
    values = np.divide(values, largest, out=np.empty(len(values), np.float32))
    dense = layout.tensor(values, np.float32).array if isinstance(layout, DenseLayout) else None
    factors = []
    for mode, (size, rank) in enumerate(zip(layout.shape, ranks, strict=True)):
        factor, found = rng.standard_normal((size, rank)), min(rank, size, MOST_VECTORS)
        if dense is None:
            gram = _sparse_gram(layout.shape, index, values, mode, found, gaps)
        else:
            gram = dense_gram(unfold(dense, mode))
        basis = subspace(gram, factor[:, :found].astype(np.float32))
        # Some noise stays, as singular vectors of very sparse data sit on few rows, and zeros stay zeros.
        factor[:, :found] = (
            math.sqrt(size) * basis * np.where(basis.sum(axis=0) < 0, -1, 1) + 0.1 * factor[:, :found]
        )
        factors.append(factor)
    return factors


def enough_cells(count: int, rng: np.random.Generator) -> Ints:
    """The places of those that a start goes by."""
    return np.sort(rng.integers(count, size=ENOUGH_CELLS)) if count > ENOUGH_CELLS else np.arange(count)


def subspace(gram: Callable[[Floats], Floats], basis: Floats) -> Floats:
    """From a random basis to an orthonormal one near the leading eigenvectors of `gram`."""
    for _ in range(POWER_STEPS):
        basis = linalg.qr(gram(basis) + 1e-20 * basis, mode="economic", check_finite=False)[0]
    return basis


def dense_gram(matrix: Floats) -> Callable[[Floats], Floats]:
    """Multiplies by X X', for an unfolding X."""
    return lambda basis: matmul(matrix, matmul(matrix.T, basis))


def _sparse_gram(
    shape: tuple[int, ...], index: Ints, values: Floats, mode: int, rank: int, gaps: bool
) -> Callable[[Floats], Floats]:
    """The same. Columns are hashed to about as many as there are cells, since their number may pass 2**63.

    If a share p of the cells is seen, the diagonal keeps p of its size and all else p^2. Where p is tiny it
    would drown the structure, and is left out (Montanari and Sun 2018).
    """
    rest = others(mode, len(shape))
    width = min(math.prod(shape[m] for m in rest), min(len(values), MOST_COLUMNS) // 2 * 2 + 101)
    rows, columns = index[mode].copy(), np.empty(len(values), np.int32)
    for block in blocks(len(values)):
        hashed = np.zeros(block.stop - block.start, np.int64)
        for m in rest:
            hashed = hashed * shape[m] + index[m, block]
            hashed -= hashed // width * width  # several times quicker than the remainder
        columns[block] = hashed
    diagonal = np.zeros(shape[mode], np.float32)
    if gaps and len(values) < TINY_SHARE * math.prod(shape):
        np.add.at(diagonal, rows, values**2)
    by_column = aligned_zeros((width, table_width([rank])), np.float32)

    def times(basis: Floats) -> Floats:
        supervision.check()
        table = stack([basis], np.float32)
        _add_rows(table, rows, values, columns, by_column)
        table *= -diagonal[:, None]
        _add_rows(by_column, columns, values, rows, table)
        by_column.fill(0)
        return table[:, :rank]

    return times


@kernel
def _add_rows(table: Floats, sources: Ints, values: Floats, targets: Ints, out: Floats) -> None:
    """out[targets[n]] += values[n] * table[sources[n]]. Grouping the cells first would not repay its cost."""
    width, last = table.shape[1], len(values) - 1
    for n in range(len(values)):
        for r in range(0, width, LANES):
            prefetch(table, sources[min(n + AHEAD, last)] * width + r)
            prefetch(out, targets[min(n + AHEAD, last)] * width + r)
            at = targets[n] * width + r
            store(out, at, load(out, at) + splat(table, values[n]) * load(table, sources[n] * width + r))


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
