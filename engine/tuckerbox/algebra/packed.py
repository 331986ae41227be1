"""Symmetric R x R matrices stored as their lower triangles, row by row: P = R (R + 1) / 2 numbers."""

import math
from functools import cache, lru_cache

import numpy as np

from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Floats, Ints


def width(rank: int) -> int:
    return rank * (rank + 1) // 2


def rank_of(packed: Floats) -> int:
    return math.isqrt(2 * packed.shape[-1])


def pack(matrices: Floats) -> Floats:
    *leading, rank, _ = matrices.shape
    return matrices.reshape(*leading, rank * rank).take(_lower_entries(rank), axis=-1)


def unpack(packed: Floats) -> Floats:
    return np.take(packed, _positions(rank_of(packed)), axis=-1)


@cache
def multiplicity(rank: int) -> Floats:
    """How often each packed entry stands in the full matrix: <A, B> = sum(multiplicity * a * b)."""
    return pack(2 - np.eye(rank, dtype=np.float32))


@kernel
def add_outer_products(rows: Floats, out: Floats) -> None:
    """out[i] += pack(rows[i] rows[i]'), for rows (I, R) and out (I, P)."""
    for i in range(len(rows)):
        row = rows[i]
        for r in range(len(row)):
            part = out[i, r * (r + 1) // 2 :]
            for s in range(r + 1):
                part[s] += row[r] * row[s]


def fold_core(moments: Floats, ranks: tuple[int, ...]) -> Floats:
    """A core's (K, K) second moments as a (P_1, ..., P_N) tensor: the core of the squared factorization."""
    return np.bincount(_pair_positions(ranks).ravel(), moments.ravel()).reshape([width(r) for r in ranks])


def unfold_core(contraction: Floats, ranks: tuple[int, ...]) -> Floats:
    """The (K, K) matrix sum_n w_n (x)_m E[u u'], from its packed form (P_1, ..., P_N)."""
    return contraction.ravel()[_pair_positions(ranks)]


@cache
def _lower_entries(rank: int) -> Ints:
    return np.flatnonzero(np.tri(rank))


@cache
def _positions(rank: int) -> Ints:
    positions = np.empty((rank, rank), np.intp)
    rows, columns = np.tril_indices(rank)
    positions[rows, columns] = positions[columns, rows] = np.arange(len(rows))
    return positions


@lru_cache(maxsize=1)
def _pair_positions(ranks: tuple[int, ...]) -> Ints:
    """For each pair of core entries, its flat position in the packed tensor."""
    positions = np.zeros((1, 1), np.intp)
    for rank in ranks:
        size = len(positions) * rank
        grown = positions[:, None, :, None] * width(rank) + _positions(rank)[None, :, None, :]
        positions = grown.reshape(size, size)
    return positions
