"""Threads for the kernels, which all release the GIL.

Work is cut into pieces by its size alone, never by the number of threads, so every machine adds the same
numbers in the same order.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is pinned too)
from threadpoolctl import ThreadpoolController

from tuckerbox.arrays import Floats

T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PIECE_OF_WORK = 4_000_000  # multiply-adds that outweigh the cost of handing a piece to a thread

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
    helpers = min(_threads.get(), len(pieces)) - 1
    if helpers < 1:
        return [task(piece) for piece in pieces]
    waiting = enumerate(pieces)
    results: dict[int, R] = {}

    def work() -> None:
        token = _threads.set(1)
        try:
            for number, piece in waiting:
                results[number] = task(piece)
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
