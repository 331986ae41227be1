"""Many small positive definite systems at once, one in each lane of a vector, in float64."""

import numpy as np

from tuckerbox.algebra.simd import LANES, by_sign, inlined, kernel, load, splat, sqrt, store
from tuckerbox.arrays import Floats

NOTHING = np.empty((0, 0))


def inverse(covariances: Floats) -> Floats:
    """Of stored (..., R, R) covariances, made positive definite by a lift of rounding size."""
    rank = covariances.shape[-1]
    rounding = rank * np.finfo(covariances.dtype).eps
    lift = rounding * covariances * np.eye(rank) + 1e-12 * np.eye(rank)
    return np.linalg.inv(covariances.astype(np.float64) + lift)


@kernel
def solve(
    shared: Floats, gain: float, grams: Floats, right: Floats, noise: Floats, mean: Floats, covariance: Floats
) -> float:
    """With A_i = shared + gain * grams[i] = L L', set mean[i] = L'^-1 (L^-1 right[i] + noise[i]).

    shared (P,), grams (I, P), right, noise and mean (I, R), covariance (I, P). Without noise that is
    A_i^-1 right[i]; with standard normal noise, a draw from N(A_i^-1 right[i], A_i^-1). `grams`, `noise`
    and `covariance` may be empty. If `covariance` is not, it gets A_i^-1, and the result is the sum of
    their log determinants.
    """
    count, rank = right.shape
    matrix = np.zeros((len(shared), LANES))
    vector = np.zeros((rank, LANES))
    inverse = np.zeros((len(shared), LANES))
    rounding = 8.0 * np.finfo(grams.dtype).eps
    log_determinant = 0.0
    for start in range(0, count, LANES):
        stop = min(start + LANES, count)
        if len(grams) or start == 0:
            _to_lanes(grams[start:stop], matrix)
            for p in range(len(shared)):
                entry = splat(matrix, gain) * load(matrix, p * LANES) + splat(matrix, shared[p])
                store(matrix, p * LANES, entry)
            _factorize(matrix, rank, rounding)
            if len(covariance):
                _invert(matrix, rank, inverse)
        _to_lanes(right[start:stop], vector)
        _forward(matrix, vector)
        for lane in range(stop - start if len(noise) else 0):
            for r in range(rank):
                vector[r, lane] += noise[start + lane, r]
        _backward(matrix, vector)
        _from_lanes(vector, mean[start:stop])
        if len(covariance):
            _from_lanes(inverse, covariance[start:stop])
            for r in range(rank):
                for lane in range(stop - start):
                    log_determinant += 2.0 * np.log(matrix[r * (r + 3) // 2, lane])
    return log_determinant


@inlined
def _at(row: int, column: int) -> int:
    return (row * (row + 1) // 2 + column) * LANES


@kernel
def _to_lanes(rows: Floats, lanes: Floats) -> None:
    if len(rows) < LANES:
        lanes.fill(0.0)
    for p in range(rows.shape[1]):
        for lane in range(len(rows)):
            lanes[p, lane] = rows[lane, p]


@kernel
def _from_lanes(lanes: Floats, rows: Floats) -> None:
    for p in range(rows.shape[1]):
        for lane in range(len(rows)):
            rows[lane, p] = lanes[p, lane]


@kernel
def _factorize(matrix: Floats, rank: int, rounding: float) -> None:
    """In place A = L L', keeping 1 / L_jj on the diagonal. A is lifted by the rounding error of its sums."""
    for j in range(rank):
        row_j = _at(j, 0)
        pivot = load(matrix, _at(j, j))
        floor = pivot * splat(matrix, rounding) + splat(matrix, 1e-100)
        for k in range(j):
            entry = load(matrix, row_j + k * LANES)
            pivot = pivot - entry * entry
        reciprocal = splat(matrix, 1.0) / sqrt(by_sign(pivot, pivot, splat(matrix, 0.0) - pivot) + floor)
        store(matrix, _at(j, j), reciprocal)
        for i in range(j + 1, rank, 2):  # two rows at a time hide the latency of the sums
            row_a, row_b = _at(i, 0), _at(min(i + 1, rank - 1), 0)
            a, b = load(matrix, row_a + j * LANES), load(matrix, row_b + j * LANES)
            for k in range(j):
                entry = load(matrix, row_j + k * LANES)
                a = a - entry * load(matrix, row_a + k * LANES)
                b = b - entry * load(matrix, row_b + k * LANES)
            store(matrix, row_a + j * LANES, a * reciprocal)
            store(matrix, row_b + j * LANES, b * reciprocal)


@kernel
def _forward(factor: Floats, vector: Floats) -> None:
    for i in range(len(vector)):
        value = load(vector, i * LANES)
        for k in range(i):
            value = value - load(factor, _at(i, k)) * load(vector, k * LANES)
        store(vector, i * LANES, value * load(factor, _at(i, i)))


@kernel
def _backward(factor: Floats, vector: Floats) -> None:
    for i in range(len(vector) - 1, -1, -1):
        value = load(vector, i * LANES) * load(factor, _at(i, i))
        store(vector, i * LANES, value)
        for k in range(i):
            store(vector, k * LANES, load(vector, k * LANES) - load(factor, _at(i, k)) * value)


@kernel
def _invert(factor: Floats, rank: int, inverse: Floats) -> None:
    """S = (L L')^-1, from the last column back: S_ij = (delta_ij / L_jj - sum_(k > j) S_ik L_kj) / L_jj."""
    column = np.empty((rank, LANES))
    for j in range(rank - 1, -1, -1):
        for k in range(j + 1, rank):
            store(column, k * LANES, load(factor, _at(k, j)))
        reciprocal = load(factor, _at(j, j))
        for i in range(rank - 1, j - 1, -1):
            value = reciprocal if i == j else splat(factor, 0.0)
            for k in range(j + 1, rank):
                value = value - load(inverse, _at(max(i, k), min(i, k))) * load(column, k * LANES)
            store(inverse, _at(i, j), value * reciprocal)
