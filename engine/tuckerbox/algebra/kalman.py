"""Gaussian chains: filter forward, then smooth (Rauch et al. 1965) or sample back (Carter and Kohn 1994).

Node n has the site exp(b_n' x - x' G_n x / 2). If links[n] > 0 it follows the node before it, as
x_n ~ N(decays[n] x_(n-1), drift / links[n]); if links[n] is 0 it starts a chain, with its prior in its site.
The joint precision is block tridiagonal, and the forward pass is its block Cholesky factorization.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tuckerbox import parallel
from tuckerbox.algebra.simd import LANES, inlined, kernel, load, splat, store
from tuckerbox.algebra.sparse import stack, table_width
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
    matrices = np.zeros((count, rank, table_width([rank])))
    matrices[..., :rank], vectors = congruent(root.T, grams), stack([rights @ root], np.float64)
    noise = stack([rng.standard_normal((count, rank)) if rng else np.zeros((count, rank))], np.float64)
    log_determinant = _filter(matrices, vectors, links, decays, noise)
    innovations = _backward(matrices, vectors, links, decays, noise, covariances)
    return Smoothed(
        vectors[:, :rank] @ root.T,
        congruent(root, matrices[: count if covariances else 0, :, :rank]),
        root @ innovations @ root.T,
        log_determinant + 2 * count * float(np.log(root.diagonal()).sum()),
    )


def whole_chains(links: Floats, rank: int) -> list[slice]:
    """Spans of about equal work that cut no chain."""
    starts = np.append(np.flatnonzero(links == 0), len(links))
    cuts = [span.start for span in parallel.spans(len(links), 4 * rank**3 + 2000)]
    edges = np.unique(starts[np.searchsorted(starts, [*cuts, len(links)])])
    return [slice(start, stop) for start, stop in pairwise(edges.tolist())]


def congruent(left: Floats, matrices: Floats) -> Floats:
    """left M left' for each symmetric M."""
    if not np.tril(left, -1).any() and not np.triu(left, 1).any():
        return np.asarray(matrices * np.outer(left.diagonal(), left.diagonal()))
    half = parallel.matmul(matrices.reshape(-1, len(left)), left.T).reshape(matrices.shape)
    return parallel.matmul(half.transpose(0, 2, 1).reshape(-1, len(left)), left.T).reshape(matrices.shape)


@kernel
def _filter(matrices: Floats, vectors: Floats, links: Floats, decays: Floats, noise: Floats) -> float:
    """In place: the covariance S_n and mean of x_n given x_(n+1) = 0, and `noise` shaped to N(0, S_n).

    Here and below, rows are padded with zeros to a whole number of vectors.
    """
    count, rank, width = matrices.shape
    inverse_root, spare, log_determinant = np.empty((rank, width)), np.empty(width), 0.0
    for n in range(count):
        first, pull = n * rank, links[n] * decays[n]
        ahead = links[n + 1] * decays[n + 1] ** 2 if n + 1 < count else 0.0
        if pull:
            _add(vectors, n, pull, vectors, n - 1, 0, rank)
            for row in range(first, first + rank):
                _add(matrices, row, -pull * pull, matrices, row - rank, 0, rank)
        for r in range(rank):
            matrices[n, r, r] += links[n] + ahead
        log_determinant += _invert(matrices, n, inverse_root)
        _combine(vectors, n, matrices, first, rank, spare)
        _set(vectors, n, spare)
        _combine(noise, n, inverse_root, 0, rank, spare)
        _set(noise, n, spare)
    return log_determinant


@kernel
def _backward(
    matrices: Floats, vectors: Floats, links: Floats, decays: Floats, noise: Floats, covariances: bool
) -> Floats:
    count, rank, width = matrices.shape
    innovations, spare = np.zeros((rank, rank)), np.empty(width)
    cross, spread = np.empty((rank, width)), np.empty((rank, width))
    rows = matrices.reshape(count * rank, width)
    for n in range(count - 1, -1, -1):
        _add(vectors, n, 1.0, noise, n, 0, rank)
        if n + 1 == count or links[n + 1] == 0:
            continue
        first, decay = n * rank, decays[n + 1]
        pull = links[n + 1] * decay
        _combine(vectors, n + 1, matrices, first, rank, spare)
        _add(vectors, n, pull, spare, 0, 0, rank)
        if not covariances:
            continue
        for r in range(rank):
            _combine(rows, first + r, matrices, first + rank, rank, spare)
            _set(cross, r, spare)  # Cov(x_n, x_(n+1)) / pull
        for r in range(rank):
            _combine(cross, r, matrices, first, rank, spare)
            _set(spread, r, spare)
        for r in range(rank):
            for s in range(rank):
                matrices[n, r, s] += pull * pull * (spread[r, s] + spread[s, r]) / 2
                both = matrices[n + 1, r, s] + decay * decay * matrices[n, r, s]
                innovations[r, s] += links[n + 1] * (both - decay * pull * (cross[r, s] + cross[s, r]))
    return innovations


@inlined
def _invert(matrices: Floats, n: int, inverse_root: Floats) -> float:
    """With matrices[n] = L L': inverse_root = L^-1 and matrices[n] = L'^-1 L^-1, made exactly symmetric."""
    _, rank, width = matrices.shape
    first, log_determinant = n * rank, 0.0
    inverse_root.fill(0.0)
    for j in range(rank):
        inverse_root[j, j] = 1.0
    for j in range(rank):
        reciprocal = 1 / np.sqrt(abs(matrices[n, j, j]) + 1e-14)
        log_determinant += 2 * np.log(reciprocal)
        for s in range(0, j + 1, LANES):
            store(
                inverse_root, j * width + s, load(inverse_root, j * width + s) * splat(matrices, reciprocal)
            )
        for i in range(j + 1, rank):
            entry = matrices[n, j, i] * reciprocal
            _add(matrices, first + i, -entry * reciprocal, matrices, first + j, i, rank)
            _add(inverse_root, i, -entry, inverse_root, j, 0, j + 1)
    for r in range(rank):
        for s in range(0, r + 1, LANES):
            sums = splat(matrices, 0.0)
            for k in range(r, rank):
                sums = sums + splat(matrices, inverse_root[k, r]) * load(inverse_root, k * width + s)
            store(matrices, (first + r) * width + s, sums)
    for r in range(rank):
        for s in range(r):
            matrices[n, s, r] = matrices[n, r, s]
    return log_determinant


@inlined
def _add(target: Floats, row: int, factor: float, source: Floats, other: int, start: int, stop: int) -> None:
    """target[row] += factor * source[other], over the vectors that hold the columns start:stop."""
    width = target.shape[-1]
    for s in range(start - start % LANES, stop, LANES):
        change = splat(target, factor) * load(source, other * width + s)
        store(target, row * width + s, load(target, row * width + s) + change)


@inlined
def _combine(weights: Floats, row: int, source: Floats, first: int, count: int, out: Floats) -> None:
    """out = sum_k weights[row, k] source[first + k]."""
    for s in range(0, len(out), LANES):
        sums = splat(out, 0.0)
        for k in range(count):
            sums = sums + splat(out, weights[row, k]) * load(source, (first + k) * len(out) + s)
        store(out, s, sums)


@inlined
def _set(target: Floats, row: int, values: Floats) -> None:
    for s in range(0, len(values), LANES):
        store(target, row * len(values) + s, load(values, s))
