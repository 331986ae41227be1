"""One mode column of a table, from its pieces to a mode and a row of the index."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox import spill
from tuckerbox.arrays import Ints, Mask
from tuckerbox.data.modes import Bucket, Mode
from tuckerbox.data.piecewise import places_of
from tuckerbox.data.sorting import blocks
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import shown
from tuckerbox.readers.table import label_types
from tuckerbox.readers.table.buckets import CYCLES, bucketed, every_period
from tuckerbox.readers.table.column_kinds import Column
from tuckerbox.readers.table.column_roles import ModeColumn
from tuckerbox.readers.table.dates import DateReader
from tuckerbox.readers.table.label_codes import LabelCoder, coded
from tuckerbox.readers.upload import Rows, Upload

NO_LABEL = "(blank)"


class ModeReader:
    def __init__(self, column: ModeColumn, heading: str, rows: Rows, upload: Upload) -> None:
        self.column, self.heading, self.rows, self.upload = column, heading, rows, upload
        self._coder = LabelCoder(heading, upload.limits)
        self.codes = self._coder.codes
        self._dates = DateReader(upload.options, heading)

    def where(self, place: int) -> str:
        return self.rows.where(place, self.heading)

    def add(self, piece: pa.Table, start: int) -> None:
        entries = piece.column(self.column.place)
        self._coder.add(self._bucket(entries, self.column.bucket, start) if self.column.bucket else entries)

    def close(self) -> None:
        """After the last piece."""
        self._coder.flush()
        self._entries = self._tidy(self._coder.distinct)

    def lacking(self) -> Mask | None:
        """Which rows lack a label, if any may."""
        blank = label_types.blank(self._entries)
        return spill.computed(blank.take, self.codes.joined()) if blank.any() else None

    @property
    def may_name_blanks(self) -> bool:
        """Dates would turn into text."""
        entries = Column(0, self.heading, pa.table([self._entries], ["entries"]), self.upload.options)
        return not (self.column.bucket or entries.dated)

    def name_blanks(self) -> None:
        """The column then holds text."""
        blank = label_types.blank(self._entries)
        self._entries = pc.if_else(blank, NO_LABEL, self._entries.cast(pa.string()))

    def finish(self, codes: Ints, kept: Mask | None, decimal: str | None) -> Mode:
        """Turn `codes` into positions in the mode. `kept` says which of the file's rows they are."""
        used = np.zeros(len(self._entries), bool)
        for block in blocks(len(codes)):
            used[codes[block].astype(np.intp)] = True
            if block.start % (1 << 20) == 0 and used.all():
                break
        places = np.flatnonzero(used)

        def where(label: int) -> str:
            block = next(block for block in blocks(len(codes)) if places[label] in codes[block])
            place = block.start + int(np.argmax(codes[block] == places[label]))
            return self.where(place if kept is None else int(places_of(kept)[place]))

        labels = self._entries.take(places)
        if not self.column.bucket:
            labels = self._dates.as_labels(labels, where)
            labels = labels if self.rows.typed else label_types.inferred(labels, decimal)
        labels = self._with_empty_periods(label_types.storable(labels, where))
        self.upload.limits.check("labels", len(labels), f"labels in column {shown(self.heading)}")
        mode, positions = label_types.sorted_mode(self.column.name, labels, self._spelling())
        if not np.array_equal(positions[: len(places)], places):
            position_of_code = np.zeros(len(used), np.int32)
            position_of_code[places] = positions[: len(places)]
            for block in blocks(len(codes)):
                codes[block] = position_of_code.take(codes[block])
        unit = self.column.bucket
        return replace(mode, bucket=Bucket(unit, self.upload.options.timezone)) if unit else mode

    def _spelling(self) -> str | None:
        if self._dates.format:
            self.upload.provenance.read_as["date_format"] = self._dates.format
        return None if self.column.bucket else self._dates.format

    def _tidy(self, entries: pa.Array) -> pa.Array:
        if self.rows.typed:
            return label_types.unified(entries)
        return label_types.tidied(entries, self.upload.provenance.format)

    def _bucket(self, entries: pa.ChunkedArray, unit: str, start: int) -> pa.ChunkedArray:
        distinct, codes = coded(entries, self.heading, self.upload.limits)
        distinct = self._tidy(distinct)
        is_time = ~label_types.blank(distinct)
        places = np.flatnonzero(is_time)
        if not len(places):
            return pa.chunked_array([pa.nulls(len(entries))])
        try:
            times = self._dates.as_times(
                distinct.take(places),
                lambda label: self.where(start + int(np.argmax(codes == places[label]))),
            )
            buckets = bucketed(times, unit, self.upload.options.timezone)
        except pa.ArrowException as error:
            raise InvalidInput(
                f"bucket: column {shown(self.heading)} does not hold times: {error}"
            ) from error
        return pa.chunked_array(
            [buckets.take(pa.array((np.cumsum(is_time) - 1)[codes], mask=~is_time[codes]))]
        )

    def _with_empty_periods(self, labels: pa.Array) -> pa.Array:
        """Where no row means zero, an hour without events is an hour of zeros, not a hole in time."""
        options, unit = self.upload.options, self.column.bucket
        if not unit or unit in CYCLES or options.absent_or_default() != "zero":
            return labels
        return pa.concat_arrays([labels, every_period(labels, unit, self.heading)])
