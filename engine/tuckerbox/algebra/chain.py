"""Gaussian chains: filter forward, then smooth or sample back.

Node n has the site exp(b_n' x - x' G_n x / 2). If links[n] > 0 it follows the node before it, as
x_n ~ N(decays[n] x_(n-1), drift / links[n]); if links[n] is 0 it starts a chain, with its prior in its site.
The joint precision is block tridiagonal, and the forward pass is its block Cholesky factorization.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tuckerbox import parallel
from tuckerbox.algebra.simd import inlined, kernel
from tuckerbox.arrays import Floats


@dataclass(frozen=True, eq=False)
class Smoothed:
    mean: Floats
    """(n, R): the posterior mean, or a draw."""
    covariance: Floats
    """(n, R, R), if asked for."""
    innovations: Floats
    """(R, R): the sum of links[n] Cov(x_n - decays[n] x_(n-1)), if covariances were asked for."""
    log_determinant: float
    """Of the joint covariance."""


def smooth(
    grams: Floats,
    rights: Floats,
    links: Floats,
    decays: Floats,
    drift: Floats,
    *,
    covariances: bool = False,
    rng: np.random.Generator | None = None,
) -> Smoothed:
    """grams (n, R, R), rights (n, R), drift (R, R). With `rng`, the mean is replaced by a joint draw."""
    count, rank = rights.shape
    root = np.linalg.cholesky(drift)  # in units of the drift, a link is a multiple of the identity
    matrices, vectors = congruent(root.T, grams), rights @ root
    noise = rng.standard_normal((count, rank)) if rng else np.zeros((count, rank))
    starts = np.append(np.flatnonzero(links == 0), count)
    cuts = [span.start for span in parallel.spans(count, 4 * rank**3 + 2000)]
    edges = np.unique(starts[np.searchsorted(starts, [*cuts, count])])

    def solve(span: slice) -> tuple[float, Floats]:
        log_determinant = _filter(matrices[span], vectors[span], links[span], decays[span], noise[span])
        return log_determinant, _backward(
            matrices[span], vectors[span], links[span], decays[span], noise[span], covariances
        )

    log_determinants, innovations = zip(
        *parallel.each(solve, [slice(a, b) for a, b in pairwise(edges)]), strict=True
    )
    return Smoothed(
        vectors @ root.T,
        congruent(root, matrices) if covariances else matrices[:0],
        root @ sum(innovations) @ root.T,
        sum(log_determinants) + 2 * count * float(np.log(root.diagonal()).sum()),
    )


def congruent(left: Floats, matrices: Floats) -> Floats:
    """left M left' for each symmetric M."""
    if not np.tril(left, -1).any() and not np.triu(left, 1).any():
        return np.asarray(matrices * np.outer(left.diagonal(), left.diagonal()))
    half = parallel.matmul(matrices.reshape(-1, len(left)), left.T).reshape(matrices.shape)
    return parallel.matmul(half.transpose(0, 2, 1).reshape(-1, len(left)), left.T).reshape(matrices.shape)


@kernel
def _filter(matrices: Floats, vectors: Floats, links: Floats, decays: Floats, noise: Floats) -> float:
    """In place: the covariance S_n and mean of x_n given x_(n+1) = 0, and `noise` shaped to N(0, S_n)."""
    count, rank = vectors.shape
    inverse_root, spare, log_determinant = np.empty((rank, rank)), np.empty(rank), 0.0
    for n in range(count):
        matrix, pull = matrices[n], links[n] * decays[n]
        ahead = links[n + 1] * decays[n + 1] ** 2 if n + 1 < count else 0.0
        for r in range(rank):
            matrix[r, r] += links[n] + ahead
            if pull:
                vectors[n, r] += pull * vectors[n - 1, r]
                _add(matrix[r], -pull * pull, matrices[n - 1, r], rank)
        log_determinant += _invert(matrix, inverse_root)
        _transform(matrix, vectors[n], spare)
        _transform(inverse_root, noise[n], spare)
    return log_determinant


@kernel
def _backward(
    matrices: Floats, vectors: Floats, links: Floats, decays: Floats, noise: Floats, covariances: bool
) -> Floats:
    count, rank = vectors.shape
    innovations, cross, spread = np.zeros((rank, rank)), np.empty((rank, rank)), np.empty((rank, rank))
    for n in range(count - 1, -1, -1):
        _add(vectors[n], 1.0, noise[n], rank)
        pull = links[n + 1] * decays[n + 1] if n + 1 < count else 0.0
        if n + 1 == count or links[n + 1] == 0:
            continue
        for r in range(rank):
            _add(vectors[n], pull * vectors[n + 1, r], matrices[n, r], rank)
        if covariances:
            _product(pull, matrices[n], matrices[n + 1], cross)  # Cov(x_n, x_(n+1))
            _product(pull, cross, matrices[n], spread)
            for r in range(rank):
                for s in range(rank):
                    matrices[n, r, s] += (spread[r, s] + spread[s, r]) / 2
                    both = matrices[n + 1, r, s] + decays[n + 1] ** 2 * matrices[n, r, s]
                    innovations[r, s] += links[n + 1] * (both - decays[n + 1] * (cross[r, s] + cross[s, r]))
    return innovations


@kernel
def _invert(matrix: Floats, inverse_root: Floats) -> float:
    """With matrix = L L': inverse_root = L^-1 and matrix = L'^-1 L^-1, symmetric by construction."""
    rank, log_determinant = len(matrix), 0.0
    inverse_root.fill(0.0)
    for j in range(rank):
        reciprocal = 1 / np.sqrt(abs(matrix[j, j]) + 1e-14)
        log_determinant += 2 * np.log(reciprocal)
        inverse_root[j, j] = 1.0
        for s in range(j + 1):
            inverse_root[j, s] *= reciprocal
        for i in range(j + 1, rank):
            entry = matrix[j, i] * reciprocal
            _add(matrix[i, i:], -entry * reciprocal, matrix[j, i:], rank - i)
            _add(inverse_root[i], -entry, inverse_root[j], j + 1)
    for r in range(rank):
        matrix[r, : r + 1] = 0.0
        for k in range(r, rank):
            _add(matrix[r], inverse_root[k, r], inverse_root[k], r + 1)
        for s in range(r):
            matrix[s, r] = matrix[r, s]
    return log_determinant


@inlined
def _add(target: Floats, factor: float, source: Floats, count: int) -> None:
    for k in range(count):
        target[k] += factor * source[k]


@inlined
def _transform(matrix: Floats, vector: Floats, spare: Floats) -> None:
    """vector = matrix' vector."""
    for r in range(len(vector)):
        spare[r], vector[r] = vector[r], 0.0
    for r in range(len(vector)):
        _add(vector, spare[r], matrix[r], len(vector))


@inlined
def _product(factor: float, left: Floats, right: Floats, out: Floats) -> None:
    out.fill(0.0)
    for r in range(len(left)):
        for k in range(len(left)):
            _add(out[r], factor * left[r, k], right[k], len(left))
