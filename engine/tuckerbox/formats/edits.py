"""The difference between two arrays, as the rows that were dropped from one and placed in the other."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tuckerbox import spill
from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Ints
from tuckerbox.data.piecewise import places_of

_WINDOW = 32  # the words from a row's start that must match before two arrays count as in step again
_TABLE_BITS = 16


class Edit(NamedTuple):
    """new = insert(delete(old, dropped), at `placed`). Both are ascending int64."""

    dropped: Ints
    """Places in the old array."""
    placed: Ints
    """Places in the new one."""

    def forward(self, kept: Ints) -> Ints:
        """The new places of old rows that were not dropped."""
        return _nth_other(self.placed, kept - np.searchsorted(self.dropped, kept))

    def then(self, later: "Edit") -> tuple["Edit", Ints]:
        """Both in one, and which of the two edits' placed rows, counted on, each of its own is."""
        undone = np.isin(later.dropped, self.placed, assume_unique=True)
        lasting = np.flatnonzero(~np.isin(self.placed, later.dropped[undone], assume_unique=True))
        dropped = np.r_[self.dropped, Edit(self.placed, self.dropped).forward(later.dropped[~undone])]
        placed = np.r_[later.forward(self.placed[lasting]), later.placed]
        order = np.argsort(placed, kind="stable")
        sources = np.r_[lasting, len(self.placed) + np.arange(len(later.placed))]
        return Edit(np.sort(dropped, kind="stable"), placed[order]), sources[order]

    def runs(self, length: int) -> Iterator[tuple[slice, slice]]:
        """The stretches that an old array of this length keeps: where each was, and where it goes."""
        breaks = [places - np.arange(len(places)) for places in self]
        ranks = np.unique(np.concatenate([[0, length - len(self.dropped)], *breaks]))
        for piece in spill.pieces(len(ranks) - 1):
            old, new = (_nth_other(places, ranks[piece]).tolist() for places in self)
            for was, goes, size in zip(old, new, (ranks[1:][piece] - ranks[piece]).tolist(), strict=True):
                yield slice(was, was + size), slice(goes, goes + size)


NO_EDIT = Edit(np.empty(0, np.int64), np.empty(0, np.int64))


def between(old: np.ndarray, new: np.ndarray) -> Edit:
    """Always a right edit, and a short one if the rows that both have stand in the same order."""
    if not (old.size and new.size):
        return Edit(np.arange(len(old)), np.arange(len(new)))
    words = [_as_words(array) for array in (old, new)]
    if len(old) == len(new) and words[0].ctypes.data == words[1].ctypes.data:
        return NO_EDIT
    dropped, placed = spill.zeros(len(old), bool), spill.zeros(len(new), bool)
    _align(words[0], words[1], len(words[0]) // len(old), dropped, placed)
    return Edit(places_of(dropped), places_of(placed))


def _nth_other(places: Ints, ranks: Ints) -> Ints:
    """The numbers of these ranks among those that are not in `places`."""
    return ranks + np.searchsorted(places - np.arange(len(places)), ranks, "right")


def _as_words(array: np.ndarray) -> Ints:
    wide = array[:1].nbytes % 4 == 0
    words = np.ascontiguousarray(array, None if wide else np.uint32).reshape(-1).view(np.uint32)
    words.flags.writeable = False  # so that one compiled kernel serves
    return words


@kernel
def _align(old: Ints, new: Ints, width: int, dropped: Ints, placed: Ints) -> None:
    """Skip what is equal. At a difference, look on in both until one shows what the other has shown."""
    seen = np.full((2, 1 << _TABLE_BITS), -1, np.int64)
    i = j = 0
    while True:
        same = _common(old[i * width :], new[j * width :]) // width
        i, j = i + same, j + same
        a, b = _next_match(old, new, width, i, j, seen)
        dropped[i:a] = True
        placed[j:b] = True
        if a == len(dropped):
            return
        i, j = a, b


@kernel
def _next_match(old: Ints, new: Ints, width: int, i: int, j: int, seen: Ints) -> tuple[int, int]:
    """Rows from i and from j on that are equal, or else the two ends. `seen` has earlier rows by hash."""
    ends, size = (len(old) // width, len(new) // width), max(width, _WINDOW)
    if i == ends[0] or j == ends[1]:
        return ends
    for step in range(max(ends[0] - i, ends[1] - j)):
        a, b = min(i + step, ends[0] - 1), min(j + step, ends[1] - 1)
        first, second = _hash(old[a * width :]), _hash(new[b * width :])
        if seen[0, first] < i:
            seen[0, first] = a
        if seen[1, second] < j:
            seen[1, second] = b
        for was, now in ((seen[0, second], b), (a, seen[1, first]), (a, b)):
            if was >= i and now >= j:
                these, those = old[was * width :][:size], new[now * width :][:size]
                if _common(these, those) == len(these) == len(those):
                    return was, now
    return ends


@kernel
def _common(old: Ints, new: Ints) -> int:
    """The number of leading words that are equal."""
    length, at = min(len(old), len(new)), 0
    while at + 256 <= length and old[at] == new[at]:
        these, those, differ = old[at : at + 256], new[at : at + 256], np.uint32(0)
        for k in range(256):  # no branch, so that it is vectorised
            differ |= these[k] ^ those[k]
        if differ:
            break
        at += 256
    while at < length and old[at] == new[at]:
        at += 1
    return at


@kernel
def _hash(words: Ints) -> int:
    mixed = np.uint64(0)
    for k in range(min(len(words), _WINDOW)):
        mixed = (mixed + np.uint64(words[k]) + (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mixed >> np.uint64(64 - _TABLE_BITS))  # type: ignore[return-value]
