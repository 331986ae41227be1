"""Sorting cells by their index, without a flat index that the product of the mode sizes could overflow.

NumPy sorts 64-bit words several times faster than it finds a sorting permutation. So the leading modes go
into a word's high bits and the cell's number into the low bits, and only cells that tie need more work.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask

_BLOCK = 1 << 17  # cells whose temporaries stay in the cache


def sort_cells(
    index: Ints, values: Floats, shape: Sequence[int], *, by_value: bool, reuse_index: bool = False
) -> tuple[Ints, Floats]:
    """Cells by index. Repeats are ordered by value with NaN last, or else stay as they came.

    `reuse_index` lets the result overwrite `index`: fresh memory can cost as much as the sorting does.
    """
    if _ascending(index):
        return index, values
    widths = [(size - 1).bit_length() for size in shape]
    leading = _word_groups(widths, len(values))[0]
    words = _sorted_words(index, widths, leading)
    firsts = _firsts(words)
    sorted_index = index if reuse_index and len(leading) == len(index) else spill.empty(index.shape, np.int32)
    sorted_values = _unpack(words, index, values, widths, leading, sorted_index)

    def break_ties(span: slice) -> None:
        tied = span.start + np.flatnonzero(~(firsts[span] & firsts[1:][span]))
        if len(tied):
            keys = sorted_index.take(tied, axis=1)
            order = tied[_full_order(keys, sorted_values[tied] if by_value else None, widths)]
            for row in (*sorted_index[leading.stop :], sorted_values):
                row[tied] = row[order]

    _each(break_ties, whole_runs(firsts[:-1]))
    return sorted_index, sorted_values


def searched(index: Ints, cells: Ints, side: Literal["left", "right"]) -> Ints:
    """`np.searchsorted` of these cells in a sorted index, all bisecting at once."""
    leading = cells[0].astype(index.dtype, copy=False)  # or NumPy would convert the index
    low, high = np.searchsorted(index[0], leading, "left"), np.searchsorted(index[0], leading, "right")
    for _ in range(int((high - low).max(initial=0)).bit_length()):
        middle, below = (low + high) // 2, np.full(len(low), side == "right")
        for theirs, ours in zip(index[:0:-1], cells[:0:-1], strict=True):
            there = theirs.take(middle, mode="clip")
            below = (there < ours) | ((there == ours) & below)
        low, high = np.where(below & (low < high), middle + 1, low), np.where(below, high, middle)
    return np.asarray(low)


def places_in(index: Ints, cells: Ints) -> Ints:
    """Each cell's first place in a sorted index, or UNKNOWN."""
    if not index.shape[1]:
        return np.full(cells.shape[1], UNKNOWN)
    places = searched(index, cells, "left")
    return np.where((index.take(places, axis=1, mode="clip") == cells).all(axis=0), places, UNKNOWN)


def matches(index: Ints, cells: Ints) -> tuple[Ints, Ints]:
    """The places in a sorted index that hold one of these cells, and which one each holds."""
    starts = searched(index, cells, "left")
    counts = searched(index, cells, "right") - starts
    which = np.repeat(np.arange(len(counts)), counts)
    return np.arange(len(which)) + (starts - np.cumsum(counts) + counts)[which], which


def _each(task: Callable[[Any], None], pieces: list[Any]) -> None:
    if len(pieces) == 1:
        task(pieces[0])
    else:
        from tuckerbox import parallel  # loads BLAS, which those who only name these types can do without

        parallel.each(task, pieces)


def blocks(count: int) -> list[slice]:
    return [slice(start, min(start + _BLOCK, count)) for start in range(0, count, _BLOCK)]


def _ascending(index: Ints) -> bool:
    """Whether each cell comes strictly after the one before it."""
    for block in blocks(index.shape[1] - 1):
        after = np.zeros(block.stop - block.start, bool)
        for this, following in zip(index[::-1, block], index[::-1, 1:][:, block], strict=True):
            after = (following > this) | ((following == this) & after)
        if not after.all():
            return False
    return True


def _word_groups(widths: list[int], count: int) -> list[range]:
    """Runs of modes that fit in one word beside a cell's number."""
    groups = [range(0)]
    for mode in range(len(widths)):
        start = groups[-1].start
        if sum(widths[start : mode + 1]) + count.bit_length() <= 64:
            groups[-1] = range(start, mode + 1)
        else:
            groups.append(range(mode, mode + 1))
    return groups


def _sorted_words(index: Ints, widths: list[int], group: range) -> Ints:
    words = spill.zeros(index.shape[1], np.uint64)

    def pack(block: slice) -> None:
        word = words[block]
        for mode in group:
            word <<= widths[mode]
            word |= index[mode, block].view(np.uint32)
        word <<= len(words).bit_length()
        word |= np.arange(block.start, block.stop, dtype=np.uint64)

    _each(pack, blocks(len(words)))
    if len(words) > _BLOCK:
        words.partition(len(words) // 2)
        _each(np.ndarray.sort, np.split(words, [len(words) // 2]))
    else:
        words.sort()
    return words


def _low_bits(words: Ints, width: int) -> Ints:
    return (words & ((1 << width) - 1)).view(np.int64)


def _unpack(words: Ints, index: Ints, values: Floats, widths: list[int], group: range, out: Ints) -> Floats:
    """Write the sorted index to `out`. The sorted values take the place of the words."""
    sorted_values = words.view(np.float64)

    def unpack(block: slice) -> None:
        numbers = _low_bits(words[block], len(words).bit_length())
        word = words[block] >> len(words).bit_length()
        values.take(numbers, out=sorted_values[block], mode="clip")  # "raise" would copy
        for mode in range(group.stop, len(index)):
            out[mode, block] = index[mode].take(numbers)
        for mode in reversed(group):
            out[mode, block] = _low_bits(word, widths[mode])
            word >>= widths[mode]

    _each(unpack, blocks(len(words)))
    return sorted_values


def _firsts(words: Ints) -> Mask:
    """Which cells differ in their leading modes from the cell before, and a last True."""
    firsts = spill.empty(len(words) + 1, bool)
    firsts[[0, -1]] = True
    for block in blocks(len(words) - 1):
        firsts[1:][block] = (words[block] ^ words[1:][block]) >= (1 << len(words).bit_length())
    return firsts


def whole_runs(firsts: Mask) -> list[slice]:
    """Spans of about a block that cut through no run, given which cells start one."""
    edges = [0]
    while (start := edges[-1] + _BLOCK) < len(firsts) and firsts[
        edge := start + int(firsts[start:].argmax())
    ]:
        edges.append(edge)
    return [slice(start, stop) for start, stop in pairwise([*edges, len(firsts)])]


def _full_order(index: Ints, values: Floats | None, widths: list[int]) -> Ints:
    """A radix sort: stable passes from the least significant key to the most."""
    count = index.shape[1]
    order = np.arange(count) if values is None else np.argsort(values)
    for group in reversed(_word_groups(widths, count)):
        words = _sorted_words(index.take(order, axis=1), widths, group)
        order = order[_low_bits(words, count.bit_length())]
    return order
