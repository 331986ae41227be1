"""Totals among more rows than the memory holds. Each label's sum tells as much as its rows would."""

from dataclasses import replace

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.labels import is_text
from tuckerbox.readers.messages import listing, shown
from tuckerbox.readers.table import totals
from tuckerbox.readers.upload import Entries, Upload


def without_totals(entries: Entries, upload: Upload) -> Entries:
    if upload.options.count or upload.options.keeps_totals:
        return entries
    kept: Mask | None = None
    for mode, positions in zip(entries.modes, entries.index, strict=True):
        if not is_text(mode.labels):
            continue
        places, sums = np.arange(len(mode)), _sums(positions, entries.values, len(mode))
        if upload.options.totals != "skip":
            totals.without_totals(Entries((mode,), places[None], sums), upload)  # refuses them, or notes them
        elif (found := totals._totals(mode, places, sums)) is not None:
            others = spill.computed((~found).take, positions)
            kept = others if kept is None else spill.computed(np.logical_and, kept, others)
            upload.provenance.notes.append(
                f"{len(others) - np.count_nonzero(others):,} totals are left out: "
                f"{listing(mode.labels.filter(found).to_pylist())} in {shown(mode.name)}"
            )
    return entries if kept is None else _only(entries, kept, upload)


def _sums(positions: Ints, values: Floats, size: int) -> Floats:
    return spill.totals(positions, size, lambda piece: np.nan_to_num(values[piece]))


def _only(entries: Entries, kept: Mask, upload: Upload) -> Entries:
    index, modes = spill.compress(kept, entries.index), []
    for mode, before, after in zip(entries.modes, entries.index, index, strict=True):
        used = np.flatnonzero(spill.totals(before, len(mode)))
        stays = spill.totals(after, len(mode))[used] > 0
        smaller, places = totals._rebuilt(mode, used, stays, upload)
        renumbered = np.zeros(len(mode), np.int32)
        renumbered[used[stays]] = places
        for piece in spill.pieces(len(after)):
            after[piece] = renumbered[after[piece]]
        modes.append(smaller)
    times = entries.times and replace(entries.times, seconds=spill.compress(kept, entries.times.seconds))
    return replace(
        entries, modes=tuple(modes), index=index, values=spill.compress(kept, entries.values), times=times
    )
