"""NumPy's ways to join, pick from and scan arrays by cell, a piece at a time and into `spill`'s arrays.

Cells lie along the last axis.
"""

from collections.abc import Iterator

import numpy as np

from tuckerbox import spill, supervision
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.observations import Observations


def interleaved(chosen: Mask, these: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`these` at the chosen places, and `others` at the rest."""
    out, done = spill.empty((*these.shape[:-1], len(chosen)), these.dtype), 0
    for piece in spill.pieces(len(chosen)):
        places, rest = np.flatnonzero(chosen[piece]), ~chosen[piece]
        ours, theirs = (
            slice(done, done + len(places)),
            slice(piece.start - done, piece.stop - done - len(places)),
        )
        for row in np.ndindex(these.shape[:-1]):  # a mask is several times quicker on one row
            part = out[row][piece]
            part[places], part[rest] = these[row][ours], others[row][theirs]
        done = ours.stop
    return out


def places_of(chosen: Mask) -> Ints:
    places, done = spill.empty(int(np.count_nonzero(chosen)), np.int64), 0
    for piece in spill.pieces(len(chosen)):
        found = piece.start + np.flatnonzero(chosen[piece])
        places[done : done + len(found)] = found
        done += len(found)
    return places


def in_pieces(cells: Observations, without: Ints | None = None) -> Iterator[tuple[Ints, Floats]]:
    """The index and the values, less those at the ascending places `without`. No piece is empty."""
    without = np.empty(0, np.int64) if without is None else without
    for piece in spill.pieces(len(cells.values)):
        supervision.check()
        index, values = cells.index[:, piece], cells.values[piece]
        gone = without[slice(*np.searchsorted(without, [piece.start, piece.stop]))] - piece.start
        if not len(gone):
            yield index, values
        elif len(gone) < len(values):
            kept = np.ones(len(values), bool)
            kept[gone] = False
            yield np.array([labels[kept] for labels in index]), values[kept]


def extremes(cells: Observations, by: int | None, without: Ints | None = None) -> tuple[Floats, Floats]:
    """The least and the most value of each slice along `by`, and of a last, empty one: inf and -inf."""
    count = 1 if by is None else cells.shape[by]
    least, most = np.full(count + 1, np.inf), np.full(count + 1, -np.inf)
    for index, values in in_pieces(cells, without):
        if by is None:
            least[0], most[0] = values.min(initial=least[0]), values.max(initial=most[0])
        else:
            np.minimum.at(least, index[by], values)
            np.maximum.at(most, index[by], values)
    return least, most
