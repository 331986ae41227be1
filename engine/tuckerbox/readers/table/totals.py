"""Rows and columns of totals, known by their labels and by adding up."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.conforming import WIDE_MODE
from tuckerbox.data.labels import is_text, matches
from tuckerbox.data.modes import Mode
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import listing, shown
from tuckerbox.readers.options import split
from tuckerbox.readers.table import label_types
from tuckerbox.readers.table.dates import DateReader
from tuckerbox.readers.upload import Entries, Upload

_TOTAL = (
    r"(?i:(.*[ _])?(sub-?)?totals?([ :_].*)?|\(?all\)?|all .*|overall|sum:?|summe|(ins)?gesamt|totale|totaal"
    r"|totalt|合计|总计|合計|итого|всего)"
)
_AVERAGE = r"(?i:average|avg|mean)"
_ROUNDING = 0.002
_LEVELS = (1, 2, 3)  # subtotals and a grand total each count every value once more


def without_totals(entries: Entries, upload: Upload) -> Entries:
    """Totals would count every value twice, so they are refused unless `totals` says what to do."""
    options = upload.options
    if options.count or options.keeps_totals:
        return entries
    kept: Mask | None = None
    for mode, positions in zip(entries.modes, entries.index, strict=True):
        if (totals := _totals(mode, positions, entries.values)) is None:
            continue
        labels = mode.labels.filter(totals).to_pylist()
        finding = f"the values of {listing(labels)} in {shown(mode.name)} add up the others"
        if options.totals == "error" and set(labels) <= set(split(options.values)):
            upload.provenance.notes.append(f"{finding}; `totals=skip` leaves them out")
            continue
        if options.totals != "skip":
            raise InvalidInput(f"totals: {finding}; set `totals=skip` to leave them out, or `totals=keep`")
        others = spill.computed((~totals).take, positions)
        kept = others if kept is None else spill.computed(np.logical_and, kept, others)
        upload.provenance.notes.append(
            f"{len(others) - np.count_nonzero(others):,} totals are left out: "
            f"{listing(labels)} in {shown(mode.name)}"
        )
    return entries if kept is None else _only(entries, kept, upload)


def _only(entries: Entries, kept: Mask, upload: Upload) -> Entries:
    index, values = spill.compress(kept, entries.index), spill.compress(kept, entries.values)
    modes = tuple(_rebuilt(*each, upload) for each in zip(entries.modes, entries.index, index, strict=True))
    times = entries.times and replace(entries.times, seconds=spill.compress(kept, entries.times.seconds))
    return replace(entries, modes=modes, index=index, values=values, times=times)


def _totals(mode: Mode, positions: Ints, values: Floats) -> Mask | None:
    """Which labels are totals, with any average that stands beside them."""
    if not is_text(mode.labels) or not (named := np.asarray(matches(mode.labels, _TOTAL))).any():
        return None
    sums = spill.totals(positions, len(mode), lambda piece: np.nan_to_num(values[piece]))
    derived = named | np.asarray(matches(mode.labels, _AVERAGE))
    # An ordinary label may sound like a total, as a film called Total Recall does.
    for totals, parts in ((named, ~derived), (largest := _largest(sums, named), ~largest)):
        total, whole = float(sums[totals].sum()), float(sums[parts].sum())
        if parts.sum() > 1 and any(abs(total - n * whole) < _ROUNDING * abs(whole) for n in _LEVELS):
            return np.asarray(~parts)
    return None


def _largest(sums: Floats, among: Mask) -> Mask:
    return np.asarray(np.arange(len(sums)) == np.where(among, abs(sums), -1).argmax())


def _rebuilt(mode: Mode, before: Ints, after: Ints, upload: Upload) -> Mode:
    """Without the labels that only totals had. The word among years or dates had made them all text.

    `after` holds the positions of the cells that stay, and is renumbered.
    """
    stays = (spill.totals(before, len(mode)) == 0) | (spill.totals(after, len(mode)) > 0)
    if stays.all():
        return mode
    dates = DateReader(upload.options, mode.name)
    labels: pa.Array = dates.as_labels(mode.labels.filter(stays), lambda _: f"mode {shown(mode.name)}")
    if upload.provenance.format in ("csv", "xlsx") or mode.name == WIDE_MODE:
        labels = label_types.inferred(labels, upload.provenance.read_as.get("decimal"))
    smaller, places = label_types.sorted_mode(mode.name, labels, dates.format or mode.date_format)
    renumbered = places[np.cumsum(stays) - 1]
    for piece in spill.pieces(len(after)):
        after[piece] = renumbered[after[piece]]
    return replace(smaller, bucket=mode.bucket)
