"""The readers of a mode's column and of the times, with each piece's result moved out of memory."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.table import label_types
from tuckerbox.readers.table.mode_column import ModeReader
from tuckerbox.readers.table.time_column import TimeReader
from tuckerbox.readers.upload import Times

_SAMPLE_ROWS = 1 << 16


class SpilledMode(ModeReader):
    def spill_to(self, codes: Ints) -> None:
        self._unfilled = codes

    def add(self, piece: pa.Table, start: int) -> None:
        super().add(piece, start)
        self._move_codes()

    def blank_codes(self) -> Mask:
        """After the last piece: which codes stand for no label."""
        self._coder.flush()
        self._move_codes()
        self._entries = self._tidy(self._coder.distinct)
        return label_types.blank(self._entries)

    def _move_codes(self) -> None:
        for codes in self._coder.codes:
            self._unfilled[: len(codes)] = codes
            self._unfilled = self._unfilled[len(codes) :]
        self._coder.codes.clear()


class SpilledClock(TimeReader):
    _places: Ints | None = None
    """The rows that `finish` is looking at."""

    def spill_to(self, times: Floats) -> None:
        self.times = times

    def where(self, place: int) -> str:
        return super().where(place if self._places is None else int(self._places[place]))

    def add(self, piece: pa.Table, start: int) -> None:
        super().add(piece, start)
        self.times[start : start + len(piece)] = self._pieces.pop()

    def finish(self, kept: Mask | None) -> Times:
        """Numbers tell their unit only together, so a sample tells it. It has the first and last times."""
        sample = self._sample(kept)
        found = self._finished(sample, None if kept is None else kept[sample])
        if self._are_numbers and found.date_format:
            stated = self.upload.options.model_copy(update={"date_format": found.date_format})
            self.upload = replace(self.upload, options=stated)
            for piece in spill.pieces(len(self.times)):
                if not np.isnan(self.times[piece]).all():
                    self.times[piece] = self._in_seconds(piece, found.date_format)
        return replace(found, seconds=self.times if kept is None else spill.compress(kept, self.times))

    def _sample(self, kept: Mask | None) -> Ints:
        places, step = [], len(self.times) // _SAMPLE_ROWS + 1
        for piece in spill.pieces(len(self.times)):
            timed = piece.start + np.flatnonzero(~np.isnan(self.times[piece]))
            places.append(timed[::step].copy())
            for rows in filter(len, [timed] if kept is None else [timed, timed[kept[timed]]]):
                places.append(rows[[self.times[rows].argmin(), self.times[rows].argmax()]])
        return np.unique(np.concatenate(places))

    def _in_seconds(self, piece: slice, date_format: str) -> Floats:
        found = self._finished(np.arange(piece.start, piece.stop), None)
        if found.date_format != date_format:
            raise InvalidInput(
                f"{self.where(0)} or a row below it is no date of the form {date_format}, as the others are; "
                "correct it"
            )
        return found.seconds

    def _finished(self, places: Ints, kept: Mask | None) -> Times:
        self._places, self._pieces = places, [self.times[places]]
        return super().finish(kept)
