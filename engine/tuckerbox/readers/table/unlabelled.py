"""The rows that lack a label or a time: refused, left out, or given a label."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import Floats, Mask
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import listing
from tuckerbox.readers.table.column_roles import UnclearColumns
from tuckerbox.readers.table.mode_column import NO_LABEL, ModeReader
from tuckerbox.readers.table.row_pieces import whole_rows
from tuckerbox.readers.table.time_column import TimeReader
from tuckerbox.readers.upload import Rows, Upload

_KEEP = f"set `unlabelled=keep` to call it {NO_LABEL!r}, "


def labelled_rows(
    columns: Sequence[ModeReader | TimeReader], values: Floats | None, rows: Rows, upload: Upload
) -> Mask | None:
    """Which rows have all their labels, or None if every row has. A log has no `values`."""
    masks = [column.lacking() for column in columns]
    if all(mask is None for mask in masks):
        return None
    kinds = _Kinds(masks, values)
    nameless = kinds.lacking.all(axis=0)
    empty = nameless if values is None else kinds.valueless
    for column, lacks in zip(columns, kinds.lacking, strict=True):
        if upload.options.unlabelled == "keep" and (lacks & ~empty).any() and _may_name_blanks(column):
            column.name_blanks()
            lacks &= empty  # rows that hold nothing else are still blank
    if not (unlabelled := np.logical_or.reduce(kinds.lacking)).any():
        return None
    if (lost := unlabelled & ~empty).any() and upload.options.unlabelled != "skip":
        column = columns[int(kinds.lacking[:, lost.argmax()].argmax())]
        what = "time" if isinstance(column, TimeReader) else "label"
        keep = _KEEP if _may_name_blanks(column) else ""
        raise UnclearColumns(
            f"{column.where(kinds.first(lost))} has no {what}; fill it in, {keep}or set `unlabelled=skip` to "
            f"leave out the {kinds.count(lost):,} such rows, and lose their values"
        )
    timeless = kinds.lacking[-1] & isinstance(columns[-1], TimeReader)
    reasons = {
        "blank": empty & nameless,
        "no label and no value": unlabelled & empty & ~nameless,
        "no label": lost & ~timeless,
        "no time": lost & timeless,
    }
    for reason, chosen in reasons.items():
        upload.provenance.skip(reason, kinds.count(chosen), rows.row_number(kinds.first(chosen)))
    if unlabelled.all():
        raise InvalidInput(f"no row has a label in each of {listing([c.heading for c in columns])}")
    return kinds.rows(~unlabelled)


def _may_name_blanks(column: ModeReader | TimeReader) -> TypeGuard[ModeReader]:
    return isinstance(column, ModeReader) and column.may_name_blanks


class _Kinds:
    """Rows are of one kind if they lack the same, so a few kinds stand for any number of rows.

    The kinds are in the order of their first rows. `lacking` has a row for each column.
    """

    def __init__(self, masks: Sequence[Mask | None], values: Floats | None) -> None:
        given = {bit: mask for bit, mask in enumerate(masks, 1) if mask is not None}
        count = max(map(len, given.values()))
        self._of_row = spill.zeros(count, np.min_scalar_type(1 << len(masks)))
        if values is not None:
            for span in whole_rows(values):
                self._of_row[span] = np.isnan(values[span]).all(axis=1)
        firsts, counts = dict[int, int](), Counter[int]()
        for piece in spill.pieces(count):
            kinds = self._of_row[piece]
            for bit, mask in given.items():
                kinds |= mask[piece].astype(kinds.dtype) << bit
            for kind, first, rows in zip(
                *np.unique(kinds, return_index=True, return_counts=True), strict=True
            ):
                firsts.setdefault(kind, piece.start + int(first))
                counts[kind] += int(rows)
        found = sorted(firsts, key=firsts.__getitem__)
        self._found = np.array(found)
        self._firsts = [firsts[kind] for kind in found]
        self._counts = np.array([counts[kind] for kind in found])
        bits = np.array([self._found >> bit & 1 for bit in range(len(masks) + 1)], bool)
        self.valueless, self.lacking = bits[0], bits[1:]

    def first(self, chosen: Mask) -> int:
        return self._firsts[int(chosen.argmax())]

    def count(self, chosen: Mask) -> int:
        return int(self._counts[chosen].sum())

    def rows(self, chosen: Mask) -> Mask:
        return spill.computed(lambda piece: np.isin(piece, self._found[chosen]), self._of_row)
