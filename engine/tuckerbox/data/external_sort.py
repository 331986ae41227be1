"""Sorting more cells than the memory holds: they are dealt into ranges of their keys, each of which fits.

This is a sample sort. It reads and writes its arrays in order, which suits those that lie in files.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from tuckerbox import spill, supervision
from tuckerbox.arrays import Ints
from tuckerbox.data.sorting import searched

BATCH_PIECES = 8
OVERSAMPLING = 256  # keys drawn for each batch, which evens their sizes to about a tenth


def batches(keys: Sequence[np.ndarray], *columns: np.ndarray) -> Iterator[list[np.ndarray]]:
    """The keys and the columns, for ascending ranges of the keys. Within one, the cells keep their order.

    Equal keys are never parted. The arrays may be views of those given.
    """
    arrays, count = [*keys, *columns], len(keys[0])
    starts = np.array([0, count])
    if (wanted := math.ceil(count / (BATCH_PIECES * spill.PIECE))) > 1:
        arrays, starts = _dealt(arrays, _batch_numbers(keys, wanted), wanted)
    for start, stop in pairwise(starts):
        supervision.check()
        yield [array[start:stop] for array in arrays]


def _splitters(keys: Sequence[np.ndarray], wanted: int) -> np.ndarray:
    """The keys at which the batches after the first begin."""
    drawn = np.random.default_rng(0).integers(len(keys[0]), size=wanted * OVERSAMPLING)
    sample = np.array([key[drawn] for key in keys])
    return sample[:, np.lexsort(sample[::-1])[OVERSAMPLING::OVERSAMPLING]]


def _batch_numbers(keys: Sequence[np.ndarray], wanted: int) -> Ints:
    splitters = _splitters(keys, wanted)

    def numbers(*piece: np.ndarray) -> Ints:
        supervision.check()
        return searched(splitters, np.array(piece), "right").astype(np.min_scalar_type(wanted))

    return spill.computed(numbers, *keys)


def _dealt(arrays: list[np.ndarray], numbers: Ints, wanted: int) -> tuple[list[np.ndarray], Ints]:
    """A counting sort by `numbers`, and where each of those starts."""
    starts = np.zeros(wanted + 1, np.int64)
    np.add.at(starts[1:], numbers, 1)
    starts = starts.cumsum()
    dealt, filled = [spill.empty(len(array), array.dtype) for array in arrays], starts[:-1].copy()
    for piece in spill.pieces(len(numbers)):
        supervision.check()
        order, counts = np.argsort(numbers[piece], kind="stable"), np.bincount(numbers[piece], None, wanted)
        filled += counts
        places = np.repeat(filled - counts.cumsum(), counts) + np.arange(len(order))
        for out, array in zip(dealt, arrays, strict=True):
            out[places] = array[piece][order]
    return dealt, starts
