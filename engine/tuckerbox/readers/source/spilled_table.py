"""The steps of `table/to_cells`, for rows that lie in files."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Headings
from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.readers.finish import reading_of
from tuckerbox.readers.messages import listing
from tuckerbox.readers.options import ReadOptions
from tuckerbox.readers.source.blanks import Blanks
from tuckerbox.readers.source.ordering import in_order
from tuckerbox.readers.source.spilled_columns import SpilledClock, SpilledMode
from tuckerbox.readers.source.spilled_totals import without_totals
from tuckerbox.readers.source.witnesses import witnesses
from tuckerbox.readers.summary import Reading
from tuckerbox.readers.table import offers, sanity_checks, to_cells
from tuckerbox.readers.table.column_roles import Header, Roles, UnclearColumns, assign_roles
from tuckerbox.readers.upload import Entries, Rows, Times, Upload

LONGEST_ARRAY = 2**31 - 1  # in a dataset's file


def spilled_cells(
    rows: Rows, count: int, most_rows: int, upload: Upload, report: Callable[[float], None]
) -> Reading:
    header, (first, pieces) = Header(rows.names), rows.opened(upload.limits)
    untouched, options = upload.provenance.model_copy(deep=True), upload.options

    def trial(options: ReadOptions) -> Reading:
        tried = replace(upload, options=options, provenance=untouched.model_copy(deep=True))
        return to_cells._read(rows, header, first[: offers.trial_rows(first)], iter(()), tried)

    try:
        roles = assign_roles(header, first, options)
        _check_size(roles, count, most_rows, header, upload)
        used = {roles.time, *roles.values, *(mode.place for mode in roles.modes)}
        unused = tuple(name for place, name in enumerate(header.names) if place not in used)
        upload.provenance.ignored_columns += unused
        upload = to_cells._with_roles(upload, roles, header)
        with ThreadPoolExecutor(min(pa.cpu_count(), 4)) as pool:
            table = _SpilledTable(rows, header, roles, upload, pool, count)
            entries = table.entries(chain([first], pieces))
        told = upload.provenance.read_as
        headings = Headings(told.get("value"), told.get("timestamp"), unused, roles.value_guessed)
        entries = without_totals(replace(entries, left_out=table.left_out, headings=headings), upload)
        del table  # with its files
        return reading_of(entries, upload, partial(in_order, report=report))
    except UnclearColumns as error:
        raise InvalidInput(f"{error}{offers.advice(header, first, options, trial)}") from None


def _check_size(roles: Roles, count: int, most_rows: int, header: Header, upload: Upload) -> None:
    order, cells = len(roles.modes) + roles.wide, count * max(len(roles.values), 1)
    if not order == len(roles.modes) == len(roles.values) == 1:  # which may be a single series
        to_cells._check_order(order, header, upload)
    what = f"source: it has {cells:,} {'cells' if roles.wide else 'rows'}"
    if cells > most_rows:
        raise TooLarge(f"{what}, and the limit is {most_rows:,} (TUCKERBOX_MAX_SOURCE_ROWS)")
    if cells * max(order, 2) > LONGEST_ARRAY:
        raise TooLarge(f"{what}, and a dataset of {order} modes holds {LONGEST_ARRAY // max(order, 2):,}")


class _SpilledTable(to_cells._Table):
    def __init__(
        self, rows: Rows, header: Header, roles: Roles, upload: Upload, pool: Executor, count: int
    ) -> None:
        super().__init__(rows, header, roles, upload, pool)
        self._index = spill.empty((len(roles.modes), count), np.int32)
        self._numbers = spill.empty((count, max(len(roles.values), 1)))
        self._modes = [SpilledMode(reader.column, reader.heading, rows, upload) for reader in self.readers]
        self._clock = (
            None if (time := roles.time) is None else SpilledClock(time, header.names[time], rows, upload)
        )
        for reader, codes in zip(self._modes, self._index, strict=True):
            reader.spill_to(codes)
        if self._clock:
            self._clock.spill_to(spill.empty(count))
        self.readers, self.columns = [*self._modes], [*self._modes, *filter(None, [self._clock])]

    def entries(self, pieces: Iterator[pa.Table]) -> Entries:
        self._scan(pieces)
        index, values = self._index, self._numbers
        if not self.roles.values:
            values.fill(1)
        kept = self._kept()
        pa.default_memory_pool().release_unused()
        if kept is not None:
            index, values = spill.compress(kept, index), spill.compress(kept, values.T).T
        modes = list(
            self.pool.map(lambda r, codes: r.finish(codes, kept, self.numbers.mark), self.readers, index)
        )
        times = self._clock.finish(kept) if self._clock else None
        if not self.upload.options.modes:
            staying, _ = self._without_repeats(modes, witnesses(modes, index), values.size)
            if len(staying) < len(modes):
                numbers = [modes.index(mode) for mode in staying]
                modes, index = staying, spill.computed(lambda piece: piece[numbers], index)
        if self.roles.wide and self.roles.value_guessed:
            first = self.header.names[self.roles.values[0]]
            sanity_checks.check_found_wide(modes, values, first, self.header)
        if self.roles.wide or (len(modes) == 1 and self._is_time(modes[0])):
            return self._melted(modes, index, values, times)
        to_cells._check_order(len(modes), self.header, self.upload)
        if not self.upload.options.modes:
            sanity_checks.check_default_modes(modes, index, self.roles, self.header)
            if self.roles.value_guessed:
                sanity_checks.check_found_ids(modes, witnesses(modes, index))
        return Entries(tuple(modes), index, values.ravel(), times=times)

    def _add_values(self, piece: pa.Table, start: int) -> None:
        super()._add_values(piece, start)
        self._numbers[start : start + len(piece)] = self.value_pieces.pop()

    def _kept(self) -> Mask | None:
        """Which rows have all their labels, or None if every row has."""

        def lacks_label(blank: Mask, codes: Ints, piece: slice) -> Mask:
            return np.asarray(blank[codes[piece]])

        pairs = zip(self._modes, self._index, strict=True)
        lacks: list[Callable[[slice], Mask]] = [
            partial(lacks_label, r.blank_codes(), codes) for r, codes in pairs
        ]
        if clock := self._clock:
            lacks.append(lambda piece: np.isnan(clock.times[piece]))
        blanks = Blanks(lacks, self._numbers)
        values = self._numbers[blanks.firsts]
        if self.upload.options.unlabelled == "keep":
            self._name_blanks(blanks.lacking, values)
        if not (unlabelled := np.logical_or.reduce(blanks.lacking)).any():
            return None
        self._skip(blanks, unlabelled, values)
        if unlabelled.all():
            raise InvalidInput(f"no row has a label in each of {listing([r.heading for r in self.columns])}")
        return blanks.rows(~unlabelled)

    def _skip(self, blanks: Blanks, unlabelled: Mask, values: Floats) -> None:
        nameless = np.logical_and.reduce(blanks.lacking)
        empty = unlabelled & (np.isnan(values).all(axis=1) if self.roles.values else nameless)
        if (lost := unlabelled & ~empty).any() and self.upload.options.unlabelled != "skip":
            kind = lost.argmax()
            reader = next(r for r, lacks in zip(self.columns, blanks.lacking, strict=True) if lacks[kind])
            keep = to_cells._KEEP if isinstance(reader, SpilledMode) and reader.may_name_blanks else ""
            raise UnclearColumns(
                f"{reader.where(blanks.firsts[kind])} has no {'time' if reader is self._clock else 'label'}; "
                f"fill it in, {keep}or set `unlabelled=skip` to leave out the {blanks.counts[lost].sum():,} "
                "such rows, and lose their values"
            )
        reasons = {"blank": empty & nameless, "no label and no value": empty & ~nameless, "no label": lost}
        if self._clock:
            reasons |= {"no label": lost & ~blanks.lacking[-1], "no time": lost & blanks.lacking[-1]}
        for reason, kinds in reasons.items():
            first = self.rows.row_number(int(blanks.firsts[kinds.argmax()]))
            self.upload.provenance.skip(reason, int(blanks.counts[kinds].sum()), first)

    def _melted(self, modes: list[Mode], index: Ints, values: Floats, times: Times | None) -> Entries:
        width, step = values.shape[1], spill.PIECE // values.shape[1] + 1
        cells, numbers = spill.empty((len(modes) + 1, values.size), np.int32), spill.empty(values.size)
        for start in range(0, len(values), step):
            piece = super()._melted(modes, index[:, start : start + step], values[start : start + step], None)
            span = slice(start * width, (start + step) * width)
            cells[:, span], numbers[span] = piece.index, piece.values
        if times:
            seconds = spill.empty(values.shape)
            seconds[:] = times.seconds[:, None]
            times = replace(times, seconds=seconds.ravel())
        return Entries(piece.modes, cells, numbers, times=times)
