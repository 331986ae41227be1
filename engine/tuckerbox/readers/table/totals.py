"""Rows and columns of totals, known by their labels and by adding up."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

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
    kept = np.ones(len(entries.values), bool)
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
        dropped = totals[positions]
        kept &= ~dropped
        upload.provenance.notes.append(
            f"{dropped.sum():,} totals are left out: {listing(labels)} in {shown(mode.name)}"
        )
    if kept.all():
        return entries
    rebuilt = [_rebuilt(*pair, kept, upload) for pair in zip(entries.modes, entries.index, strict=True)]
    modes, index = zip(*rebuilt, strict=True)
    times = entries.times and replace(entries.times, seconds=entries.times.seconds[kept])
    return replace(entries, modes=modes, index=np.stack(index), values=entries.values[kept], times=times)


def _totals(mode: Mode, positions: Ints, values: Floats) -> Mask | None:
    """Which labels are totals, with any average that stands beside them."""
    if not is_text(mode.labels) or not (named := np.asarray(matches(mode.labels, _TOTAL))).any():
        return None
    sums = np.bincount(positions, np.nan_to_num(values), len(mode))
    derived = named | np.asarray(matches(mode.labels, _AVERAGE))
    # An ordinary label may sound like a total, as a film called Total Recall does.
    for totals, parts in ((named, ~derived), (largest := _largest(sums, named), ~largest)):
        total, whole = float(sums[totals].sum()), float(sums[parts].sum())
        if parts.sum() > 1 and any(abs(total - n * whole) < _ROUNDING * abs(whole) for n in _LEVELS):
            return np.asarray(~parts)
    return None


def _largest(sums: Floats, among: Mask) -> Mask:
    return np.asarray(np.arange(len(sums)) == np.where(among, abs(sums), -1).argmax())


def _rebuilt(mode: Mode, positions: Ints, kept: Mask, upload: Upload) -> tuple[Mode, Ints]:
    """Without the labels that only totals had. The word among years or dates had made them all text."""
    stays = np.ones(len(mode), bool)
    stays[positions], stays[positions[kept]] = False, True
    if stays.all():
        return mode, positions[kept]
    dates = DateReader(upload.options, mode.name)
    labels: pa.Array = dates.as_labels(mode.labels.filter(stays), lambda _: f"mode {shown(mode.name)}")
    if upload.provenance.format in ("csv", "xlsx") or mode.name == WIDE_MODE:
        labels = label_types.inferred(labels, upload.provenance.read_as.get("decimal"))
    smaller, places = label_types.sorted_mode(mode.name, labels, dates.format or mode.date_format)
    return replace(smaller, bucket=mode.bucket), places[(np.cumsum(stays) - 1)[positions[kept]]]
