"""Gaussian chains: filter forward, then smooth (Rauch et al. 1965) or sample back (Carter and Kohn 1994).

Node n has the site exp(b_n' x - x' G_n x / 2). If links[n] > 0 it follows the node before it, as
x_n ~ N(decays[n] x_(n-1), diag(drift) / links[n]); if links[n] is 0 it starts a chain, with its prior in its
site. The joint precision is block tridiagonal, and the forward pass is its block Cholesky factorization.

The kernels work in units of the drift, where a link is a multiple of the identity. Their rows are padded with
zeros to a whole number of vectors.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tuckerbox import parallel
from tuckerbox.algebra.simd import LANES, inlined, kernel, load, padded, splat, store
from tuckerbox.arrays import Floats


class Smoothed(NamedTuple):
    mean: Floats
    """(n, R): the posterior mean, or a draw."""
    covariance: Floats
    """(n, P), if asked for."""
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
    """grams (n, P) packed, rights (n, R), drift (R,). With `rng`, the mean is replaced by a joint draw."""
    noise = rng.standard_normal(rights.shape) if rng else rights[:0]
    return Smoothed(*_smooth(grams, rights, links, decays, np.sqrt(drift), noise, covariances))


def whole_chains(links: Floats, rank: int) -> list[slice]:
    """Spans of about equal work that cut no chain."""
    starts = np.append(np.flatnonzero(links == 0), len(links))
    cuts = [span.start for span in parallel.spans(len(links), 4 * rank**3 + 2000)]
    edges = np.unique(starts[np.searchsorted(starts, [*cuts, len(links)])])
    return [slice(start, stop) for start, stop in pairwise(edges.tolist())]


def congruent(left: Floats, matrices: Floats) -> Floats:
    """left M left' for each packed M (n, P), in float64."""
    left, out = np.ascontiguousarray(left), np.empty(matrices.shape)
    spans = parallel.spans(len(out), len(left) ** 3)
    parallel.each(lambda span: _congruent(left, matrices[span], out[span]), spans)
    return out


@kernel
def applied(matrices: Floats, vectors: Floats) -> Floats:
    """M v for each packed M (n, P) and its v (n, R)."""
    out = np.zeros(vectors.shape)
    for n in range(len(out)):
        at = np.uint64(0)
        for r in range(np.uint64(vectors.shape[1])):
            total, weight = matrices[n, at + r] * vectors[n, r], vectors[n, r]
            for s in range(r):
                total += matrices[n, at + s] * vectors[n, s]
                out[n, s] += matrices[n, at + s] * weight
            out[n, r], at = total, at + r + np.uint64(1)
    return out


@kernel
def _congruent(left: Floats, matrices: Floats, out: Floats) -> None:
    rank, ones = len(left), np.ones(len(left))
    work = _aligned_zeros(4, rank)
    for r in range(rank):
        for s in range(rank):
            work[0, r, s] = left[s, r]
    for n in range(len(matrices)):
        _unpack(matrices, n, ones, work, 1)
        _product(work, 1, work, 0, work, 2)
        _product(work, 0, work, 2, work, 3)
        _pack(work, 3, ones, out, n)


@kernel
def _smooth(
    grams: Floats, rights: Floats, links: Floats, decays: Floats, units: Floats, noise: Floats, moments: bool
) -> tuple[Floats, Floats, Floats, float]:
    count, rank = rights.shape
    matrices, vectors = _aligned_zeros(count, rank), np.zeros((count, padded(rank)))
    for n in range(count):
        _unpack(grams, n, units, matrices, n)
        for r in range(rank):
            vectors[n, r] = rights[n, r] * units[r]
    shaped = np.zeros((len(noise), padded(rank)))
    log_determinant = _filter(matrices, vectors, links, decays, noise, shaped)
    innovations = _backward(matrices, vectors, links, decays, shaped, moments)
    mean, covariance = np.empty((count, rank)), np.empty((count * moments, grams.shape[1]))
    for n in range(count):
        for r in range(rank):
            mean[n, r] = vectors[n, r] * units[r]
        if moments:
            _pack(matrices, n, units, covariance, n)
    for r in range(rank):
        log_determinant += 2 * count * np.log(units[r])
        for s in range(rank):
            innovations[r, s] *= units[r] * units[s]
    return mean, covariance, innovations, log_determinant


@inlined
def _filter(
    matrices: Floats, vectors: Floats, links: Floats, decays: Floats, noise: Floats, shaped: Floats
) -> float:
    """In place: the covariance S_n and mean of x_n given x_(n+1) = 0; `shaped` is `noise` as N(0, S_n)."""
    count, rank, width = matrices.shape
    size, spare, log_determinant = rank * width, np.empty(width), 0.0
    identity, root = _aligned_zeros(1, rank), _aligned_zeros(1, rank)
    for r in range(rank):
        identity[0, r, r] = 1.0
    for n in range(count):
        pull = links[n] * decays[n]
        ahead = links[n + 1] * decays[n + 1] ** 2 if n + 1 < count else 0.0
        _add(matrices, n * size, links[n] + ahead, identity, 0, size)
        if pull:
            _add(vectors, n * width, pull, vectors, (n - 1) * width, width)
            _add(matrices, n * size, -pull * pull, matrices, (n - 1) * size, size)
        log_determinant += _invert(matrices, n, identity, root)
        _combine(vectors, n, matrices, n, spare)
        for s in range(0, width, LANES):
            store(vectors, n * width + s, load(spare, s))
        if len(noise):
            for r in range(rank):
                for s in range(r + 1):
                    shaped[n, s] -= noise[n, r] * root[0, r, s]
    return log_determinant


@inlined
def _backward(
    matrices: Floats, vectors: Floats, links: Floats, decays: Floats, shaped: Floats, moments: bool
) -> Floats:
    count, rank, width = matrices.shape
    size, spare, work = rank * width, np.empty(width), _aligned_zeros(3, rank)
    for n in range(count - 1, -1, -1):
        if len(shaped):
            _add(vectors, n * width, 1.0, shaped, n * width, width)
        if n + 1 == count or links[n + 1] == 0:
            continue
        link, decay = links[n + 1], decays[n + 1]
        pull = link * decay
        _combine(vectors, n + 1, matrices, n, spare)
        _add(vectors, n * width, pull, spare, 0, width)
        if moments:
            _product(matrices, n + 1, matrices, n, work, 0)  # Cov(x_(n+1), x_n) / pull
            _product(matrices, n, work, 0, work, 1)
            _add(matrices, n * size, pull * pull, work, size, size)
            _add(work, 2 * size, -2 * pull * pull, work, 0, size)
            _add(work, 2 * size, link, matrices, (n + 1) * size, size)
            _add(work, 2 * size, pull * decay, matrices, n * size, size)
    innovations = np.empty((rank, rank))
    for r in range(rank):
        for s in range(rank):
            innovations[r, s] = (work[2, r, s] + work[2, s, r]) / 2
    return innovations


@inlined
def _invert(matrices: Floats, n: int, identity: Floats, root: Floats) -> float:
    """Inverts matrices[n] = L L' by the sweep operator, and gives the inverse's log determinant.

    Each pivot takes off one outer product, so the result is exactly symmetric and positive definite. Vectors
    wholly above the diagonal are left out until the end. The lower triangle of `root` gets -L^-1.
    """
    _, rank, width = matrices.shape
    first, zero, one = n * rank * width, splat(root, 0.0), splat(root, 1.0)
    log_determinant, product, pivot = 0.0, 1.0, abs(matrices[n, 0, 0]) + 1e-14
    for j in range(rank):
        reciprocal = 1 / np.sqrt(pivot)
        if j + 1 < rank:  # now, so that its root is taken while the rows are updated
            pivot = abs(matrices[n, j + 1, j + 1] - matrices[n, j + 1, j] ** 2 / pivot) + 1e-14
        for s in range(0, j + 1, LANES):
            unit, row = load(identity, j * width + s), load(matrices, first + j * width + s)
            store(root, j * width + s, (row * (one - unit) - unit) * splat(root, reciprocal))
            store(matrices, first + j * width + s, zero)
        for i in range(padded(j + 1), rank):
            root[0, j, i] = matrices[n, i, j] * reciprocal
        for s in range(0, width, LANES):
            kept, column = one - load(identity, j * width + s), load(root, j * width + s)
            for i in range(s, rank):
                at = first + i * width + s
                store(
                    matrices,
                    at,
                    load(matrices, at) * kept - splat(root, _entry(root, j * width + i)) * column,
                )
        product *= reciprocal
        if j % 8 == 7 or j + 1 == rank:  # a logarithm costs as much as a pivot
            log_determinant, product = log_determinant + 2 * np.log(product), 1.0
    for s in range(0, width, LANES):
        for i in range(s, rank):
            store(matrices, first + i * width + s, zero - load(matrices, first + i * width + s))
    for i in range(LANES, rank):
        for s in range(i - i % LANES):
            matrices[n, s, i] = matrices[n, i, s]
    return log_determinant


@inlined
def _entry(array: Floats, position: int) -> float:
    entry: float = array.flat[np.uint64(position)]
    return entry


@inlined
def _aligned_zeros(count: int, rank: int) -> Floats:
    """(count, R, padded R), starting on a cache line."""
    size = count * rank * padded(rank)
    spare = np.zeros(size + 8)
    skip = -np.int64(spare.ctypes.data) % 64 // 8
    return spare[skip : skip + size].reshape(count, rank, padded(rank))


@inlined
def _unpack(source: Floats, row: int, units: Floats, matrices: Floats, n: int) -> None:
    at = np.uint64(0)
    for r in range(np.uint64(len(units))):
        for s in range(r + np.uint64(1)):
            matrices[n, r, s] = matrices[n, s, r] = source[row, at] * (units[r] * units[s])
            at += np.uint64(1)


@inlined
def _pack(matrices: Floats, n: int, units: Floats, target: Floats, row: int) -> None:
    at = np.uint64(0)
    for r in range(np.uint64(len(units))):
        for s in range(r + np.uint64(1)):
            target[row, at] = matrices[n, r, s] * (units[r] * units[s])
            at += np.uint64(1)


@inlined
def _add(target: Floats, start: int, factor: float, source: Floats, other: int, count: int) -> None:
    """target += factor * source, for `count` numbers from these flat positions."""
    for s in range(0, count, LANES):
        store(target, start + s, load(target, start + s) + splat(target, factor) * load(source, other + s))


@inlined
def _combine(weights: Floats, row: int, matrices: Floats, n: int, out: Floats) -> None:
    """out = weights[row] matrices[n]."""
    _, rank, width = matrices.shape
    for s in range(0, width, LANES):
        sums = splat(out, 0.0)
        for k in range(rank):
            sums = sums + splat(out, weights[row, k]) * load(matrices, (n * rank + k) * width + s)
        store(out, s, sums)


@inlined
def _product(lefts: Floats, i: int, rights: Floats, j: int, outs: Floats, n: int) -> None:
    """outs[n] = lefts[i]' rights[j], four rows at a time so that they share the loads."""
    _, rank, width = outs.shape
    for s in range(0, width, LANES):
        for r in range(0, rank, 4):
            a = b = c = d = splat(outs, 0.0)
            for k in range(rank):
                row, at = load(rights, (j * rank + k) * width + s), (i * rank + k) * width + r
                a = a + splat(outs, _entry(lefts, at)) * row
                b = b + splat(outs, _entry(lefts, at + 1)) * row
                c = c + splat(outs, _entry(lefts, at + 2)) * row
                d = d + splat(outs, _entry(lefts, at + 3)) * row
            for k, sums in enumerate((a, b, c, d)):
                if r + k < rank:
                    store(outs, (n * rank + r + k) * width + s, sums)
