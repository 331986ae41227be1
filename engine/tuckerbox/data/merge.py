"""A model's training cells joined with new ones, and with any new labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask
from tuckerbox.cell_rules import Duplicates
from tuckerbox.data.calendar import Calendar
from tuckerbox.data.conforming import conformed
from tuckerbox.data.duplicates import settled
from tuckerbox.data.events import Events
from tuckerbox.data.joining import joined
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations, Tally
from tuckerbox.data.sorting import matches, searched, sort_cells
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
        cells, found = self.observations, np.zeros(len(self.new), bool)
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
    met = np.ones(len(old.values), bool)
    if in_order and rule == old.duplicates and len(new.values) * FEW < len(old.values):
        met[:] = False
        met[matches(old.index, np.hstack([new.index, new.gaps]))[0]] = True
    stays, before = ~met, old.only(met)
    if old.absence.measured:
        stays &= old.values != 0
    part = _settled(before.only(before.values != 0) if old.absence.measured else before, new, rule)
    same = tuple(np.arange(len(mode), dtype=np.int32) for mode in modes)
    cells, inserted = _with_inserted(old if stays.all() else old.only(stays), part)
    inserted[np.flatnonzero(inserted)] = novel(part, same, before)
    if old.averaged and rule == "mean":
        cells = replace(cells, averaged=_retallied(old.averaged, part))
    if old.events and new.events:
        cells = replace(cells, events=old.events.joined(new.events, in_order))
    cells = replace(cells, left_out=old.left_out, headings=old.headings)
    added = new.events or Events(new.index, new.values, np.zeros(len(new.values)))
    return Merged(cells, positions, inserted, before.only(novel(before, same, part)), added)


def _in_modes(
    cells: Observations,
    modes: tuple[Mode, ...],
    places: Sequence[Ints],
    order: list[int] | slice = slice(None),
) -> Observations:
    """Renumbered, which may leave them out of order."""
    if order == slice(None) and cells.shape == tuple(map(len, modes)):  # no label is new, so none has moved
        return replace(cells, modes=modes)
    events = cells.events and replace(cells.events, index=moved(cells.events.index[order], places))
    index, gaps = moved(cells.index[order], places), moved(cells.gaps[order], places)
    return replace(
        cells,
        modes=modes,
        index=index,
        gaps=gaps,
        events=events,
        averaged=moved_tally(cells.averaged, places, order),
    )


def _settled(old: Observations, new: Observations, rule: Duplicates) -> Observations:
    index = np.hstack([old.index, old.gaps, new.index, new.gaps])
    values = np.r_[
        old.values, np.full(old.gaps.shape[1], np.nan), new.values, np.full(new.gaps.shape[1], np.nan)
    ]
    if rule != "mean" or not (old.averaged or new.averaged):
        return settled(old.modes, index, values, old.absent, rule)
    weights = np.r_[
        _counts(old), np.full(old.gaps.shape[1], np.nan), _counts(new), np.full(new.gaps.shape[1], np.nan)
    ]
    sums, counts = (
        settled(old.modes, index.copy(), terms, old.absent, "sum") for terms in (values * weights, weights)
    )
    several = counts.only(counts.values > 1)
    return replace(
        sums,
        values=sums.values / counts.values,
        duplicates=rule,
        averaged=Tally(several.index, several.values),
    )


def _counts(cells: Observations) -> Floats:
    """How many values each one is the mean of."""
    counts = np.ones(len(cells.values))
    if cells.averaged:
        places, which = matches(cells.averaged.index, cells.index)
        counts[which] = cells.averaged.counts[places]
    return counts


def _retallied(old: Tally, part: Observations) -> Tally:
    """With the counts of the cells that have been settled again."""
    kept = np.ones(len(old.counts), bool)
    kept[matches(old.index, part.index)[0]] = False
    index, counts = old.index.compress(kept, axis=1), old.counts[kept]
    if not part.averaged:
        return Tally(index, counts)
    places = searched(index, part.averaged.index, "left")
    return Tally(
        np.insert(index, places, part.averaged.index, axis=1), np.insert(counts, places, part.averaged.counts)
    )


def moved_tally(
    tally: Tally | None, places: Sequence[Ints], order: list[int] | slice = slice(None)
) -> Tally | None:
    if tally is None:
        return None
    index = moved(tally.index[order], places)
    return Tally(
        *sort_cells(index, tally.counts, (index.max(axis=1, initial=0) + 1).tolist(), by_value=False)
    )


def _with_inserted(old: Observations, new: Observations) -> tuple[Observations, Mask]:
    """The new observations with the old cells, none of which they have; and which cells are theirs."""
    places = searched(old.index, new.index, "left") + np.arange(len(new.values))
    inserted = np.zeros(len(old.values) + len(places), bool)
    inserted[places] = True
    index, values = np.empty((len(old.index), len(inserted)), np.int32), np.empty(len(inserted))
    rest = ~inserted
    for row, theirs, ours in zip(
        (*index, values), (*old.index, old.values), (*new.index, new.values), strict=True
    ):
        row[rest], row[places] = theirs, ours
    return replace(new, index=index, values=values), inserted


def novel(cells: Observations, positions: tuple[Ints, ...], old: Observations) -> Mask:
    """Which cells are not among the old ones with the same value. Of repeats, the surplus are."""
    mine = _fingerprints(moved(cells.index, positions), cells.values)
    theirs = np.sort(_fingerprints(old.index, old.values))
    again = np.zeros(len(mine), bool)
    again[1:] = mine[1:] == mine[:-1]
    equals_before = np.arange(len(mine)) - np.maximum.accumulate(np.where(again, 0, np.arange(len(mine))))
    order = np.argsort(mine)  # searching in order is several times quicker
    found = np.empty(len(mine), np.intp)
    found[order] = np.searchsorted(theirs, mine[order])
    found += equals_before
    known = found < len(theirs)
    known[known] = theirs[found[known]] == mine[known]
    return ~known


def _fingerprints(index: Ints, values: Floats) -> Ints:
    """A 64-bit hash of each cell with its value."""
    prints = values.view(np.uint64)
    for positions in index:
        mixed = (prints ^ (prints >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
        prints = mixed + positions.astype(np.uint64)
    return prints


def moved(index: Ints, places: Sequence[Ints]) -> Ints:
    """The cells with each mode's positions replaced by their `places`."""
    found = np.empty(index.shape, np.int32)
    for row, lookup, positions in zip(found, places, index, strict=True):
        unmoved = len(lookup) < len(row) and positions.min() >= 0 and (lookup == np.arange(len(lookup))).all()
        row[:] = positions if unmoved else lookup.take(positions)
    return found
