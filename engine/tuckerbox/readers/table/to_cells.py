"""Tables of any format as cells: long ones, wide ones and event logs.

All that has an entry for each row comes from `spill`, and is worked on by pieces, since a source's rows may
outgrow the memory.
"""

from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.conforming import WIDE_MODE
from tuckerbox.data.labels import is_text
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Headings, LeftOut
from tuckerbox.data.timeline import is_dated
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.finish import Ordering, assemble, in_memory
from tuckerbox.readers.messages import listing, shown
from tuckerbox.readers.options import ReadOptions, split
from tuckerbox.readers.summary import Reading
from tuckerbox.readers.table import label_types, offers, sanity_checks
from tuckerbox.readers.table.column_kinds import word_of
from tuckerbox.readers.table.column_roles import Header, Roles, UnclearColumns, assign_roles, free_columns
from tuckerbox.readers.table.dates import DateReader
from tuckerbox.readers.table.later_file import with_known_roles
from tuckerbox.readers.table.mode_column import ModeReader
from tuckerbox.readers.table.numbers import NumberReader
from tuckerbox.readers.table.repeats import note_on, repeats
from tuckerbox.readers.table.row_pieces import RowPieces, whole_rows
from tuckerbox.readers.table.time_column import TimeReader
from tuckerbox.readers.table.unlabelled import labelled_rows
from tuckerbox.readers.upload import Entries, Rows, Times, Upload


def table_cells(rows: Rows, upload: Upload, in_order: Ordering = in_memory) -> Reading:
    header, (first, pieces) = Header(rows.names), rows.opened(upload.limits)
    if upload.known:
        free = free_columns(header, first, upload.options)
        upload = replace(upload, options=with_known_roles(upload.options, upload.known, header, free))
    untouched = upload.provenance.model_copy(deep=True)

    def trial(options: ReadOptions) -> Reading:
        tried = replace(upload, options=options, provenance=untouched.model_copy(deep=True))
        some = first[: offers.trial_rows(first)]
        return assemble(*_read(replace(rows, count=len(some)), header, some, iter(()), tried))

    try:
        return assemble(*_read(rows, header, first, pieces, upload), in_order)
    except UnclearColumns as error:
        raise InvalidInput(f"{error}{offers.advice(header, first, upload.options, trial)}") from None


def _read(
    rows: Rows, header: Header, first: pa.Table, pieces: Iterator[pa.Table], upload: Upload
) -> tuple[Entries, Upload]:
    """The cells, and the upload with the roles that were found."""
    roles = assign_roles(header, first, upload.options)
    order = len(roles.modes) + roles.wide
    if not order == len(roles.modes) == len(roles.values) == 1:  # which may be a single series
        _check_order(order, header, upload)
    used = {roles.time, *roles.values, *(mode.place for mode in roles.modes)}
    rows.check_columns(used, roles.values)
    unused = tuple(name for place, name in enumerate(header.names) if place not in used)
    upload.provenance.ignored_columns += unused
    upload = _with_roles(upload, roles, header)
    with ThreadPoolExecutor(min(pa.cpu_count(), 4)) as pool:
        table = _Table(rows, header, roles, upload, pool)
        entries = table.entries(chain([first], pieces))
    told = upload.provenance.read_as
    headings = Headings(told.get("value"), told.get("timestamp"), unused, roles.value_guessed)
    return replace(entries, left_out=table.left_out, headings=headings), upload


def _with_roles(upload: Upload, roles: Roles, header: Header) -> Upload:
    """As if the options had said what was found, which the reply then tells."""
    told = {"value": header.names[roles.values[0]]} if roles.values else {"count": "true"}
    told = {"values": offers.listed(header, roles.values, runs=True)} if roles.wide else told
    time = None if roles.time is None else header.names[roles.time]
    upload.provenance.read_as |= told | ({"timestamp": time} if time else {})
    options = upload.options.model_copy(update={"count": not roles.values, "timestamp": time})
    return replace(upload, options=options)


def _check_order(order: int, header: Header, upload: Upload) -> None:
    if not 2 <= order <= upload.limits.order:
        raise UnclearColumns(
            f"modes: a tensor has 2 to {upload.limits.order} modes, or one of times, but this would have "
            f"{order}; set `modes` to some of {listing(header.names)} "
            "(or `values` for a wide table, or `delimiter`)"
        )


class _Table:
    def __init__(self, rows: Rows, header: Header, roles: Roles, upload: Upload, pool: Executor) -> None:
        self.rows, self.header, self.roles, self.upload, self.pool = rows, header, roles, upload, pool
        self.readers = [ModeReader(mode, header.names[mode.place], rows, upload) for mode in roles.modes]
        time = roles.time
        self.clock = None if time is None else TimeReader(time, header.names[time], rows, upload)
        self.columns: list[ModeReader | TimeReader] = [*self.readers, *filter(None, [self.clock])]
        self.numbers = NumberReader(upload)
        self.value_pieces, self.width = RowPieces(), max(len(roles.values), 1)
        self.left_out: tuple[LeftOut, ...] = ()

    def entries(self, pieces: Iterator[pa.Table]) -> Entries:
        if self.rows.count is None:
            index, values = self._arrays(self._scan(pieces))
        else:
            index, values = self._arrays(self.rows.count)
            self._scan(pieces)
        list(self.pool.map(ModeReader.close, self.readers))
        kept = labelled_rows(self.columns, values if self.roles.values else None, self.rows, self.upload)
        pa.default_memory_pool().release_unused()
        if kept is not None:
            index, values = spill.compress(kept, index), spill.compress(kept, values.T).T
        modes = list(
            self.pool.map(lambda r, codes: r.finish(codes, kept, self.numbers.mark), self.readers, index)
        )
        times = self.clock.finish(kept) if self.clock else None
        if not self.rows.typed:
            sanity_checks.check_header(modes, self.upload.options)
        if not self.upload.options.modes:
            modes, index = self._without_repeats(modes, index, values.size)
        if self.roles.wide and self.roles.value_guessed:
            sanity_checks.check_found_wide(
                modes, values, self.header.names[self.roles.values[0]], self.header
            )
        if self.roles.wide or (len(modes) == 1 and self._is_time(modes[0])):
            return self._melted(modes, index, values, times)
        _check_order(len(modes), self.header, self.upload)
        if not self.upload.options.modes:
            sanity_checks.check_default_modes(modes, index, self.roles, self.header)
            if self.roles.value_guessed:
                sanity_checks.check_found_ids(modes, index)
        return Entries(tuple(modes), index, values.ravel(), times=times)

    def _without_repeats(self, modes: list[Mode], index: Ints, cells: int) -> tuple[list[Mode], Ints]:
        """`names` for all the columns asks for them all."""
        if len(split(self.upload.options.names)) < len(modes) + self.roles.wide:
            self.left_out = repeats(modes, index, cells, 2 - self.roles.wide)
        if not self.left_out:
            return modes, index
        self.upload.provenance.ignored_columns += (gone := [column.name for column in self.left_out])
        self.upload.provenance.notes += map(note_on, self.left_out)
        kept = [number for number, mode in enumerate(modes) if mode.name not in gone]
        return [modes[number] for number in kept], spill.computed(lambda some: some[kept], index)

    def _arrays(self, count: int) -> tuple[Ints, Floats]:
        """The index and the values, which the columns' pieces fill."""
        self.rows.check_size(count, self.width, self.upload.limits)
        index, values = spill.empty((len(self.readers), count), np.int32), spill.empty((count, self.width))
        if not self.roles.values:
            values.fill(1)
        pieces, arrays = [self.value_pieces, *(reader.codes for reader in self.readers)], [values, *index]
        list(self.pool.map(RowPieces.write_to, pieces, arrays))
        if self.clock:
            self.clock.times.write_to(spill.empty(count))
        return index, values

    def _scan(self, pieces: Iterator[pa.Table]) -> int:
        """Convert each piece's columns side by side, while the next piece is parsed."""
        count = 0
        running: list[Future[Any]] = []
        for piece in pieces:
            for task in running:
                task.result()
            self.rows.check_size(count + len(piece), self.width, self.upload.limits)
            running = [self.pool.submit(reader.add, piece, count) for reader in self.columns]
            running += [self.pool.submit(self._add_values, piece, count)] if self.roles.values else []
            count += len(piece)
        for task in running:
            task.result()
        self.upload.provenance.rows_read += count
        return count

    def _add_values(self, piece: pa.Table, start: int) -> None:
        """Text columns are read as one, so that any of them may settle the decimal mark for all."""
        places = self.roles.values
        texts = [p for p in places if is_text(piece.column(p))]
        found: dict[int, Floats] = {}
        for group in filter(None, [texts, *([p] for p in set(places) - set(texts))]):
            found.update(zip(group, self._read_together(piece, group, start), strict=True))
        columns = [found[place] for place in places]
        self.value_pieces.append(np.stack(columns, axis=1) if len(columns) > 1 else columns[0][:, None])

    def _read_together(self, piece: pa.Table, places: list[int], start: int) -> Floats:
        """A row of numbers for each of these columns."""

        def where(place: int) -> str:
            column, row = divmod(place, len(piece))
            return self.rows.where(start + row, self.header.names[places[column]])

        columns = (c.cast(pa.string()) if is_text(c) else c for c in map(piece.column, places))
        joined = pa.chunked_array([chunk for column in columns for chunk in column.chunks])
        return self.numbers.read(joined, where).reshape(len(places), -1)

    def _is_time(self, mode: Mode) -> bool:
        """Plain numbers may as well be ids, unless the caller has named their column, or its name tells."""
        kind = mode.labels.type
        numbers = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        return is_dated(mode) or (numbers and bool(self.upload.options.modes or word_of(mode.name) == "time"))

    def _melted(self, modes: list[Mode], index: Ints, values: Floats, times: Times | None) -> Entries:
        """A wide table's cells, with its value columns as the last mode."""
        headings = pa.array([self.header.names[place] for place in self.roles.values])
        dates = DateReader(self.upload.options, "the header")
        labels = dates.as_labels(
            label_types.tidied(headings, self.upload.provenance.format), lambda _: "the header"
        )
        labels = label_types.inferred(labels, self.numbers.mark)
        last, positions = label_types.sorted_mode(WIDE_MODE, labels, dates.format)
        if len(last) < len(headings):
            twice = headings[int(np.argmax(np.bincount(positions)[positions] > 1))].as_py()
            raise InvalidInput(f"values: several columns are called {shown(twice)}; rename all but one")
        melted = spill.empty((len(modes) + 1, *values.shape), np.int32)
        melted[:-1], melted[-1] = index[:, :, None], np.arange(len(last))
        ordered, order = spill.empty(values.shape), np.argsort(positions)
        for span in whole_rows(values):
            values[span].take(order, 1, ordered[span], "clip")  # "raise" would copy
        if times:
            seconds = spill.empty(values.shape)
            seconds[:] = times.seconds[:, None]
            times = replace(times, seconds=seconds.ravel())
        return Entries((*modes, last), melted.reshape(len(melted), -1), ordered.ravel(), times=times)
