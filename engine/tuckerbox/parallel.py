"""Threads for the kernels, which all release the GIL.

Work is cut into pieces by its size alone, never by the number of threads, so every machine adds the same
numbers in the same order.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TypeVar

import numpy as np
import pyarrow as pa
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is pinned too)
from threadpoolctl import ThreadpoolController

from tuckerbox import supervision
from tuckerbox.arrays import Floats
from tuckerbox.machine import usable_cores

T = TypeVar("T")
R = TypeVar("R")

CORES = usable_cores()
PIECE_OF_WORK = 4_000_000  # multiply-adds that outweigh the cost of handing a piece to a thread

pa.set_cpu_count(min(pa.cpu_count(), CORES))  # Arrow's own pool knows no CPU quota

_threads: ContextVar[int] = ContextVar("threads", default=CORES)


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    """Use `count` threads. BLAS gets one, since its own would spin against them."""
    token = _threads.set(count or CORES)
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _threads.reset(token)


def each(task: Callable[[T], R], pieces: Sequence[T]) -> list[R]:
    """`[task(piece) for piece in pieces]`, shared between the calling thread and the pool."""

    def run(piece: T) -> R:
        supervision.check()
        return task(piece)

    helpers = min(_threads.get(), len(pieces)) - 1
    if helpers < 1:
        return [run(piece) for piece in pieces]
    waiting = enumerate(pieces)
    results: dict[int, R] = {}

    def work() -> None:
        token = _threads.set(1)
        try:
            for number, piece in waiting:
                results[number] = run(piece)
        finally:
            _threads.reset(token)

    futures = [_pool().submit(copy_context().run, work) for _ in range(helpers)]
    work()
    for future in futures:
        if not future.cancel():
            future.result()
    return [results[number] for number in range(len(pieces))]


def spans(length: int, cost: float, shortest: int = 16) -> list[slice]:
    """Cut range(length) into an even number of spans, given the multiply-adds that one item costs."""
    count = int(min(length * cost / PIECE_OF_WORK, length / shortest))
    step = -(-length // max(count - count % 2, 1))
    return [slice(start, min(start + step, length)) for start in range(0, length, max(step, 1))]


def matmul(left: Floats, right: Floats) -> Floats:
    """`left @ right`, split along the longer side of the result."""
    (rows, inner), columns = left.shape, right.shape[1]
    out = np.empty((rows, columns), left.dtype)
    if rows >= columns:
        pieces = spans(rows, inner * columns / 16, shortest=96)
        each(lambda span: np.matmul(left[span], right, out=out[span]), pieces)
    else:
        pieces = spans(columns, inner * rows / 16, shortest=256)
        each(lambda span: np.matmul(left, right[:, span], out=out[:, span]), pieces)
    return out


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORES, "tuckerbox")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
