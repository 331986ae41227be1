"""Each kernel's speed as a share of what this machine can do."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
from numpy.typing import DTypeLike

from benchmarks.suite import Line, Options, Table
from benchmarks.sweeps import COMPLETE, SPARSE
from benchmarks.timing import median_seconds
from tuckerbox import parallel
from tuckerbox.algebra import cholesky, packed
from tuckerbox.algebra.dense import DenseTensor
from tuckerbox.algebra.products import Factorization
from tuckerbox.algebra.sparse import SparseLayout, SparseTensor
from tuckerbox.arrays import Floats

Work = tuple[Callable[[], object], float, float]
"""What to time, its multiply-adds, and the bytes that it reads."""

ROWS = 4000


def _seconds(run: Callable[[], object]) -> float:
    with parallel.threads(1):
        run()
        return median_seconds(run, 5).wall


@cache
def gemm_rate(dtype: DTypeLike) -> float:
    square = np.ones((1500, 1500), dtype)
    return len(square) ** 3 / _seconds(lambda: square @ square)


@cache
def bandwidth() -> float:
    long = np.ones(100_000_000, np.float32)
    return long.nbytes / _seconds(lambda: long @ long)


@cache
def _cells(scale: float) -> tuple[SparseLayout, SparseTensor]:
    cells = SPARSE.scaled(scale).observations()
    layout = SparseLayout(cells.shape, cells.index)
    return layout, layout.tensor(cells.values, np.float32)


def _factors(shape: tuple[int, ...], rank: int) -> tuple[Floats, ...]:
    return tuple(np.random.default_rng(0).standard_normal((size, rank)) for size in shape)


def sparse(name: str, rank: int, scale: float) -> Work:
    layout, tensor = _cells(scale)
    factors, count, spans = _factors(layout.shape, rank), layout.index.shape[1], layout.spans(0, 1000, 0)
    if name == "expand":
        return (
            partial(layout.expand, Factorization(factors), np.float32),
            2 * count * rank,
            count * 12 * (1 + rank),
        )
    rows, per_cell = {
        "mttkrp": (tensor.mttkrp(factors, 0), 2 * rank),
        "chain": (tensor.chain(factors, 0), rank + rank**2),
        "systems": (tensor.systems(tensor, Factorization(factors), 0), 3 * rank + packed.width(rank)),
    }[name]
    return lambda: [rows(span) for span in spans], count * per_cell, count * (12 + 8 * rank)


def dense_mttkrp(rank: int, scale: float) -> Work:
    shape = COMPLETE.scaled(scale).shape
    array, factors = np.ones(shape, np.float32), _factors(shape, rank)
    return lambda: DenseTensor(array).mttkrp(factors, 2), array.size * rank, array.nbytes


def solve(rank: int, _: float) -> Work:
    shared, right, none = packed.pack(np.eye(rank)), np.ones((ROWS, rank)), cholesky.NOTHING
    own = np.tile(packed.pack(np.ones((rank, rank), np.float32)), (ROWS, 1))
    run = partial(cholesky.solve, shared, 1.0, own, right, none, right.copy(), none.astype(np.float32))
    return run, ROWS * (rank**3 / 6 + rank**2), own.nbytes


def row(
    work: Callable[[int, float], Work], ranks: list[int], dtype: DTypeLike, options: Options
) -> Iterator[Line]:
    for rank in ranks:
        run, multiply_adds, read = work(rank, options.scale)
        seconds = _seconds(run)
        shares = multiply_adds / seconds / gemm_rate(dtype), read / seconds / bandwidth()
        yield [rank, 1000 * seconds, 2 * multiply_adds / seconds / 1e9, *(f"{share:.0%}" for share in shares)]


def machine(_: Options) -> Iterator[Line]:
    for dtype in np.float32, np.float64:
        yield [dtype.__name__, "", 2 * gemm_rate(dtype) / 1e9, "100%", f"{bandwidth() / 1e9:.0f} GB/s"]


TABLES = [
    Table(
        "kernels",
        "One thread, on the inputs of `sweeps`. The shares are of the BLAS's matrix product in the same "
        "precision, and of reading one long array. Gathered rows count as read, though many are in a cache.",
        ["rank", "ms", "GFLOP/s", "of GEMM", "of bandwidth"],
        {
            "the machine": machine,
            "sparse normal equations": partial(row, partial(sparse, "systems"), [16, 64], np.float32),
            "sparse MTTKRP": partial(row, partial(sparse, "mttkrp"), [16], np.float32),
            "sparse TTM chain": partial(row, partial(sparse, "chain"), [16], np.float32),
            "sparse expansion": partial(row, partial(sparse, "expand"), [16], np.float32),
            "dense MTTKRP": partial(row, dense_mttkrp, [16], np.float32),
            "Cholesky solves": partial(row, solve, [16, 64], np.float64),
        },
    )
]
