"""Conjugate gradients for the rows of a CP factor, where one matrix S holds most of every row's system.

Row i solves (S + sum_n w_n a_n a_n') u = sum_n h_n a_n over its listed cells. With S as the preconditioner a
row of n cells is exact after n + 1 steps, and a step costs R^2 + n R against Cholesky's R^3 + n R^2.
"""

import numpy as np

from tuckerbox.algebra.simd import LANES, inlined, kernel, load, splat, store, total
from tuckerbox.arrays import Floats, Ints

FEW_CELLS = 8  # a row with no more takes one step, and the others two


@kernel
def descend(
    table: Floats,
    cells: Ints,
    starts: Ints,
    weights: Floats,
    targets: Floats,
    shared: Floats,
    inverse: Floats,
    rows: Floats,
) -> float:
    """Improve rows (I, R) in place, and give sum_n w_n f_n^2 - 2 h_n f_n at the new ones.

    `shared` is S and `inverse` its inverse, both (R, width of the table). The rest are as in `cell_kernels`.
    """
    rank, width = shared.shape
    row, residual, guided, direction, image, product, design = [
        np.zeros(width, table.dtype) for _ in range(7)
    ]
    misfit = 0.0
    for i in range(len(rows)):
        for r in range(rank):
            row[r] = rows[i, r]
        _multiply(shared, row, -1.0, residual)
        for n in range(starts[i], starts[i + 1]):
            _add(targets[n] - weights[n] * _gather(table, cells, n, row, design), design, 1.0, residual)
        size = np.inf
        # The other modes move too, so an exact solve would be wasted.
        for _ in range(1 if starts[i + 1] - starts[i] <= FEW_CELLS else 2):
            _multiply(inverse, residual, 1.0, guided)
            last, size = size, _dot(guided, residual)
            if not size > 1e-30:
                break
            _add(1.0, guided, size / last, direction)
            _add(1.0, residual, size / last, image)  # S direction, without a product
            _add(1.0, image, 0.0, product)
            for n in range(starts[i], starts[i + 1]):
                _add(weights[n] * _gather(table, cells, n, direction, design), design, 1.0, product)
            curvature = _dot(direction, product)
            if not curvature > 0:
                break
            _add(size / curvature, direction, 1.0, row)
            _add(-size / curvature, product, 1.0, residual)
        for n in range(starts[i], starts[i + 1]):
            f = np.float64(_gather(table, cells, n, row, design))
            misfit += (weights[n] * f - 2.0 * targets[n]) * f
        for r in range(rank):
            rows[i, r] = row[r]
    return misfit


@inlined
def _gather(table: Floats, cells: Ints, n: int, vector: Floats, design: Floats) -> float:
    """Set `design` to a_n, and give a_n' vector."""
    width, sums = table.shape[1], splat(table, 0.0)
    for r in range(0, width, LANES):
        product = load(table, cells[n, 0] * width + r)
        for m in range(1, cells.shape[1]):
            product = product * load(table, cells[n, m] * width + r)
        store(design, r, product)
        sums = sums + product * load(vector, r)
    return total(sums)  # type: ignore[no-any-return]


@inlined
def _multiply(matrix: Floats, vector: Floats, sign: float, out: Floats) -> None:
    """out = sign * vector' matrix. Four sums at a time hide their latency."""
    rank, width = matrix.shape
    for first in range(0, width, 4 * LANES):
        second, third = min(first + LANES, width - LANES), min(first + 2 * LANES, width - LANES)
        fourth = min(first + 3 * LANES, width - LANES)
        a = b = c = d = splat(out, 0.0)
        for r in range(rank):
            entry = splat(out, vector[r])
            a = a + entry * load(matrix, r * width + first)
            b = b + entry * load(matrix, r * width + second)
            c = c + entry * load(matrix, r * width + third)
            d = d + entry * load(matrix, r * width + fourth)
        for position, sums in ((first, a), (second, b), (third, c), (fourth, d)):
            store(out, position, sums * splat(out, sign))


@inlined
def _add(times: float, vector: Floats, kept: float, out: Floats) -> None:
    """out = times * vector + kept * out."""
    for r in range(0, len(out), LANES):
        store(out, r, splat(out, times) * load(vector, r) + splat(out, kept) * load(out, r))


@inlined
def _dot(left: Floats, right: Floats) -> float:
    sums = splat(left, 0.0)
    for r in range(0, len(left), LANES):
        sums = sums + load(left, r) * load(right, r)
    return total(sums)  # type: ignore[no-any-return]
