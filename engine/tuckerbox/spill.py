"""Arrays with an entry for each cell, kept in files where the cells may outgrow the memory.

They are mapped like a dataset's own, so the system holds in memory only what it has room for. Work on them
goes by `pieces`, since NumPy's temporaries would be as long as the arrays.
"""

import math
import mmap
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.arrays import Floats, Ints, Mask

PIECE = 1 << 19  # cells
LEAST_BYTES = 4 << 20

folder: ContextVar[Path | None] = ContextVar("spill", default=None)


@contextmanager
def into(place: Path | None) -> Iterator[None]:
    """Within this, large arrays from this module lie in nameless files of that folder."""
    token = folder.set(place)
    try:
        yield
    finally:
        folder.reset(token)


def pieces(count: int) -> Iterator[slice]:
    return (slice(start, min(start + PIECE, count)) for start in range(0, count, PIECE))


def empty(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    return _in_file(shape, dtype) if _spills(shape, dtype) else np.empty(shape, dtype)


def zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    return _in_file(shape, dtype) if _spills(shape, dtype) else np.zeros(shape, dtype)


def computed(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)`, for one that treats each cell by itself. Cells lie along the last axis."""
    count = arrays[0].shape[-1]
    if count <= PIECE:
        return function(*arrays)
    like = function(*(array[..., :1] for array in arrays))
    out = empty((*like.shape[:-1], count), like.dtype)
    for piece in pieces(count):
        out[..., piece] = function(*(array[..., piece] for array in arrays))
    return out


def compress(chosen: Mask, array: np.ndarray) -> np.ndarray:
    """The chosen cells, along the last axis."""
    out, start = empty((*array.shape[:-1], int(np.count_nonzero(chosen))), array.dtype), 0
    for piece in pieces(len(chosen)):
        places = np.flatnonzero(chosen[piece])
        for source, target in zip(np.atleast_2d(array), np.atleast_2d(out), strict=True):
            source[piece].take(places, out=target[start : start + len(places)], mode="clip")  # no copy
        start += len(places)
    return out


def totals(labels: Ints, size: int, weigh: Callable[[slice], np.ndarray] | None = None) -> Floats:
    """`np.bincount`, with the weights that `weigh` gives for each piece of the cells."""
    sums = np.zeros(size)
    for piece in pieces(len(labels)):
        np.add.at(sums, labels[piece], weigh(piece).astype(float, copy=False) if weigh else 1.0)
    return sums


def concatenated(*arrays: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    shape = (*arrays[0].shape[:-1], sum(array.shape[-1] for array in arrays))
    return np.concatenate(arrays, axis=-1, out=empty(shape, np.result_type(*arrays)))


def _bytes(shape: int | tuple[int, ...], dtype: DTypeLike) -> int:
    return (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize


def _spills(shape: int | tuple[int, ...], dtype: DTypeLike) -> bool:
    return folder.get() is not None and _bytes(shape, dtype) >= LEAST_BYTES


def _in_file(shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    with tempfile.TemporaryFile(dir=folder.get()) as file:
        # A full disk is then an error here, and not a signal at some later write.
        os.posix_fallocate(file.fileno(), 0, size := _bytes(shape, dtype))
        return np.frombuffer(mmap.mmap(file.fileno(), size), dtype).reshape(shape)
