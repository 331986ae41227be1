"""A model's training cells joined with new ones, and with any new labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask
from tuckerbox.cell_rules import Duplicates
from tuckerbox.data.calendar import Calendar
from tuckerbox.data.conforming import conformed
from tuckerbox.data.duplicates import settled, tally_of, with_gaps
from tuckerbox.data.events import Events
from tuckerbox.data.joining import joined
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations, Tally
from tuckerbox.data.piecewise import interleaved
from tuckerbox.data.sorting import matches, places_in, searched, sort_cells
from tuckerbox.data.timeline import Timeline
from tuckerbox.errors import InvalidInput

FEW = 20  # old cells for each new one, from which searching for their places is quicker than sorting all


@dataclass(frozen=True, eq=False)
class Merged:
    observations: Observations
    positions: tuple[Ints, ...]
    """By mode, each label's position among the old ones, or UNKNOWN."""
    new: Mask
    """Which cells are not among the old ones with the same value."""
    replaced: Observations
    """The old values that others have taken the place of. Like `added`, in the merged modes."""
    added: Events
    """The new rows before their repeats were settled, at time 0 if they had no `timestamp`."""
    _lines: dict[int, Timeline] = field(default_factory=dict)

    def places(self, mode: int) -> Ints:
        """Where each of that mode's old labels now stands."""
        known = np.flatnonzero(self.positions[mode] != UNKNOWN)
        return known[np.argsort(self.positions[mode][known])].astype(np.int32)

    def holding(self, old: Observations, chosen: Ints) -> Mask:
        """Where these of the old cells now stand, if they have kept their values."""
        cells, found = self.observations, spill.zeros(len(self.new), bool)
        if len(chosen):
            index = moved(old.index[:, chosen], [self.places(mode) for mode in range(len(old.modes))])
            places, which = matches(cells.index, index)
            found[places[cells.values[places] == old.values[chosen][which]]] = True
        return found

    def line(self, mode: int, calendar: Calendar) -> Timeline:
        """Kept, since it works through all the labels. A mode has one calendar."""
        if mode not in self._lines:
            self._lines[mode] = Timeline.on(self.observations.modes[mode], calendar)
        return self._lines[mode]

    def times(self, mode: int, calendar: Calendar) -> Floats:
        """Of that mode's labels, counted as the old ones were."""
        times = self.line(mode, calendar).times
        first = times[(self.positions[mode] == 0).argmax()]
        return np.asarray(times - (np.rint(first) if calendar.regular else first))


def merge(old: Observations, new: Observations) -> Merged:
    """The modes may come in any order. Under absent=zero, listed zeros are dropped: they are absent again.

    Only the old cells that the new ones meet are settled and sorted again.
    """
    new = conformed(new, old)
    names, given = [mode.name for mode in old.modes], [mode.name for mode in new.modes]
    if sorted(names) != sorted(given):
        raise InvalidInput(
            f"update: the model has the modes {names} and the dataset has {given}; they must be the same"
        )
    if new.absent != old.absent:
        raise InvalidInput(
            f"update: the model has absent={old.absent}; upload the dataset with that, not {new.absent}"
        )
    if bool(new.events) != bool(old.events):
        how = "with" if old.events else "without"
        raise InvalidInput(
            f"update: the model's cells were uploaded {how} `timestamp`; upload these {how} it"
        )
    order = [given.index(name) for name in names]
    modes, from_old, from_new = zip(
        *(joined(mode, new.modes[m]) for mode, m in zip(old.modes, order, strict=True)), strict=True
    )
    positions = tuple(np.full(len(mode), UNKNOWN, np.int32) for mode in modes)
    for lookup, places in zip(positions, from_old, strict=True):
        lookup[places] = np.arange(len(places))
    old, new = _in_modes(old, modes, from_old), _in_modes(new, modes, from_new, order)
    rule = old.duplicates if new.duplicates == "keep" else new.duplicates
    in_order = all((np.diff(places) > 0).all() for places in from_old)  # numbers that become text are not
    if in_order and rule == old.duplicates and len(new.values) * FEW < len(old.values):
        met = _among(old.index, new.index, new.gaps)
        before, stays = old.only(met), np.logical_not(met, out=met)
    else:
        before, stays = old, spill.zeros(len(old.values), bool)
    listed = before
    if old.absence.measured:
        np.logical_and(stays, old.values, out=stays)
        listed = before.only(spill.computed(lambda values: values != 0, before.values))
    part = _settled(listed, new, rule)
    same = tuple(np.arange(len(mode), dtype=np.int32) for mode in modes)
    cells, inserted = _with_inserted(old if stays.all() else old.only(stays), part)
    as_before = np.broadcast_to(False, len(inserted) - len(part.values))
    news = interleaved(inserted, novel(part, same, before), as_before)
    if old.averaged and rule == "mean":
        cells = replace(cells, averaged=_retallied(old.averaged, part))
    if old.events and new.events:
        cells = replace(cells, events=old.events.joined(new.events, in_order))
    cells = replace(cells, left_out=old.left_out, headings=old.headings)
    added = new.events or Events(new.index, new.values, spill.zeros(len(new.values)))
    return Merged(cells, positions, news, before.only(novel(before, same, part)), added)


def _in_modes(
    cells: Observations, modes: tuple[Mode, ...], places: Sequence[Ints], order: list[int] | None = None
) -> Observations:
    """Renumbered, which may leave them out of order."""
    if order is None and all(map(_unmoved, places)):
        return replace(cells, modes=modes)
    return replace(
        cells,
        modes=modes,
        index=moved(cells.index, places, order),
        gaps=moved(cells.gaps, places, order),
        events=cells.events and replace(cells.events, index=moved(cells.events.index, places, order)),
        averaged=moved_tally(cells.averaged, places, order),
    )


def _among(index: Ints, *others: Ints) -> Mask:
    """Which cells of a sorted index are in one of the others too."""
    found = spill.zeros(index.shape[1], bool)
    for cells in others:
        for piece in spill.pieces(cells.shape[1]):
            found[matches(index, cells[:, piece])[0]] = True
    return found


def _settled(old: Observations, new: Observations, rule: Duplicates) -> Observations:
    def together(of_old: Floats, of_new: Floats, rule: Duplicates) -> Observations:
        index, values = with_gaps((old.index, of_old, old.gaps), (new.index, of_new, new.gaps))
        return settled(old.modes, index, values, old.absent, rule)

    if rule != "mean" or not (old.averaged or new.averaged):
        return together(old.values, new.values, rule)
    theirs, ours = _counts(old), _counts(new)
    weighted = spill.computed(np.multiply, old.values, theirs), spill.computed(np.multiply, new.values, ours)
    sums, counts = together(*weighted, "sum"), together(theirs, ours, "sum")
    means = spill.computed(np.divide, sums.values, counts.values)
    return replace(sums, values=means, duplicates=rule, averaged=tally_of(counts.index, counts.values))


def _counts(cells: Observations) -> Floats:
    """How many values each one is the mean of."""

    def of(index: Ints) -> Floats:
        counts = np.ones(index.shape[1])
        if tally := cells.averaged:
            places = places_in(tally.index, index)
            counts[places != UNKNOWN] = tally.counts[places[places != UNKNOWN]]
        return counts

    return spill.computed(of, cells.index)


def _retallied(old: Tally, part: Observations) -> Tally:
    """With the counts of the cells that have been settled again."""
    kept = spill.computed(np.logical_not, _among(old.index, part.index))
    old = Tally(spill.compress(kept, old.index), spill.compress(kept, old.counts))
    if not (new := part.averaged):
        return old
    inserted = _inserted(old.index, new.index)
    return Tally(interleaved(inserted, new.index, old.index), interleaved(inserted, new.counts, old.counts))


def moved_tally(tally: Tally | None, places: Sequence[Ints], order: list[int] | None = None) -> Tally | None:
    if tally is None:
        return None
    index = moved(tally.index, places, order)
    return Tally(
        *sort_cells(index, tally.counts, (index.max(axis=1, initial=0) + 1).tolist(), by_value=False)
    )


def _with_inserted(old: Observations, new: Observations) -> tuple[Observations, Mask]:
    """The new observations with the old cells, none of which they have; and which cells are theirs."""
    if not len(old.values):
        return new, np.broadcast_to(True, len(new.values))
    inserted = _inserted(old.index, new.index)
    index, values = interleaved(inserted, new.index, old.index), interleaved(inserted, new.values, old.values)
    return replace(new, index=index, values=values), inserted


def _inserted(old: Ints, new: Ints) -> Mask:
    """Of the cells of two sorted indexes in one order, which are the new one's."""
    inserted = spill.zeros(old.shape[1] + new.shape[1], bool)
    for piece in spill.pieces(new.shape[1]):
        inserted[searched(old, new[:, piece], "left") + np.arange(piece.start, piece.stop)] = True
    return inserted


def novel(cells: Observations, positions: tuple[Ints, ...], old: Observations) -> Mask:
    """Which cells are not among the old ones with the same value. Of repeats, the surplus are."""
    theirs = spill.computed(_fingerprints, old.index, old.values)
    theirs.sort()
    new, last, equals = spill.empty(len(cells.values), bool), None, 0
    for piece in spill.pieces(len(new)):
        mine = _fingerprints(moved(cells.index[:, piece], positions), cells.values[piece])
        # A run of equals may have begun in an earlier piece.
        numbers, again = np.arange(len(mine)), np.r_[mine[0] == last, mine[1:] == mine[:-1]]
        equals_before = numbers - np.maximum.accumulate(np.where(again, -equals, numbers))
        last, equals = mine[-1], equals_before[-1] + 1
        order = np.argsort(mine)  # searching in order is several times quicker
        found = np.empty(len(mine), np.intp)
        found[order] = np.searchsorted(theirs, mine[order])
        found += equals_before
        known = found < len(theirs)
        known[known] = theirs[found[known]] == mine[known]
        new[piece] = ~known
    return new


def _fingerprints(index: Ints, values: Floats) -> Ints:
    """A 64-bit hash of each cell with its value."""
    prints = values.view(np.uint64)
    for positions in index:
        mixed = (prints ^ (prints >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
        prints = mixed + positions.astype(np.uint64)
    return prints


def moved(index: Ints, places: Sequence[Ints], order: list[int] | None = None) -> Ints:
    """The cells with each mode's positions replaced by their `places`, once the modes are in that `order`."""
    found = spill.empty(index.shape, np.int32)
    for row, lookup, mode in zip(found, places, order or range(len(index)), strict=True):
        if len(lookup) < len(row) and index[mode].min() >= 0 and _unmoved(lookup):
            row[:] = index[mode]
        else:
            for piece in spill.pieces(len(row)):
                row[piece] = lookup.take(index[mode, piece])
    return found


def _unmoved(places: Ints) -> bool:
    return bool((places == np.arange(len(places))).all())
