"""An array with an entry for each row of a table, which comes a piece at a time."""

from collections.abc import Iterator

import numpy as np

from tuckerbox import spill


def whole_rows(table: np.ndarray) -> Iterator[slice]:
    """Spans of rows that hold about as many cells as one of `spill.pieces`, however wide the table is."""
    step = spill.PIECE // table.shape[1] + 1
    return (slice(start, start + step) for start in range(0, len(table), step))


class RowPieces:
    """The pieces wait in memory until they are given an array, which may lie in a file."""

    def __init__(self) -> None:
        self.count = 0
        self._waiting: list[np.ndarray] = []
        self._array: np.ndarray | None = None

    def append(self, piece: np.ndarray) -> None:
        if self._array is None:
            self._waiting.append(piece)
        else:
            self._array[self.count : self.count + len(piece)] = piece
        self.count += len(piece)

    def write_to(self, array: np.ndarray) -> None:
        """The pieces so far, and those to come."""
        if self._waiting:
            np.concatenate(self._waiting, out=array[: self.count])
        self._array, self._waiting = array, []

    def joined(self) -> np.ndarray:
        return np.concatenate(self._waiting) if self._array is None else self._array
