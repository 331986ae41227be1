"""Whether suspect values bear each other out: those of one label, or those in a run or a rhythm in one fibre.

Each distinct value after the first accounts for a tenfold excess. Copies, as of a code for "no reading",
account only for their number. So two or three values show a jump within the data's range, and it takes four
distinct ones, or hundreds of copies, to show a 9999 among values around 10.
"""

from dataclasses import dataclass

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.observations import Observations, fibres

LEAST_SHARE = 0.25  # of a label's cells
OFF_BEAT = 0.11  # of a rhythm's usual interval, and of its intervals: months differ in length
STEP = 10.0


@dataclass(frozen=True, eq=False)
class Suspects:
    cells: Observations
    places: Ints
    """Among the cells, ascending."""
    excess: Floats
    """How many times too far out each one is, at least 1."""

    def uncorroborated(self, *scopes: Mask) -> Mask:
        """Over all the cells. A label's share of suspects is taken among them all, and within each scope."""
        wild = spill.zeros(len(self.cells.values), bool)
        if not len(self.places):
            return wild
        values, cleared = self.cells.values[self.places], np.zeros(len(self.places), bool)
        for mode in range(len(self.cells.modes)):
            numbers, fibre = np.unique(
                fibres(self.cells.index[:, self.places], self.cells.shape, mode), return_inverse=True
            )
            of_labels = (self._labels(mode, scope) for scope in (None, *scopes))
            for groups in (self._runs(mode, numbers, fibre), *of_labels):
                cleared |= self._borne_out(groups, values)
            # A rhythm is no accident, so there copies count as distinct values.
            cleared |= self._borne_out(self._rhythms(mode, numbers, fibre), self.places)
        wild[self.places] = ~cleared
        return wild

    def _labels(self, mode: int, scope: Mask | None) -> Ints:
        """Each suspect's label, or -1 if most of that label's cells are ordinary."""
        labels, size = self.cells.index[mode], self.cells.shape[mode]
        label = labels[self.places]
        if scope is None:
            counted, counts = np.ones(len(label), bool), self.cells.counts[mode]
        else:
            counted, counts = scope[self.places], spill.totals(labels, size, lambda piece: scope[piece])
        share = max(LEAST_SHARE, 2 * len(label) / len(labels))  # a scattered code fills all labels alike
        many = np.bincount(label, counted, size) >= share * counts
        return np.where(counted & many[label], label, -1)

    def _runs(self, mode: int, numbers: Ints, fibre: Ints) -> Ints:
        """Each suspect's run: suspects with no ordinary cell between them in their fibre, numbers[fibre]."""
        order, runs = np.argsort(fibre, kind="stable"), np.empty(len(fibre), np.intp)
        follows = (np.diff(fibre[order]) == 0) & (np.diff(self._ranks(mode, numbers, fibre)[order]) == 1)
        runs[order] = np.cumsum(np.r_[True, ~follows])
        return runs

    def _ranks(self, mode: int, numbers: Ints, fibre: Ints) -> Ints:
        """How many cells come before each suspect in its fibre."""
        passed, ranks = np.zeros(len(numbers), np.int64), np.empty(len(fibre), np.int64)
        for piece in spill.pieces(len(self.cells.values)):
            theirs = fibres(self.cells.index[:, piece], self.cells.shape, mode)
            near = np.flatnonzero(np.isin(theirs, numbers))
            which = np.searchsorted(numbers, theirs[near])
            here = slice(*np.searchsorted(self.places, [piece.start, piece.stop]))
            keys, firsts = np.sort(which * len(theirs) + near), fibre[here] * len(theirs)
            own = np.searchsorted(keys, firsts + self.places[here] - piece.start)
            ranks[here] = passed[fibre[here]] + own - np.searchsorted(keys, firsts)
            np.add.at(passed, which, 1)
        return ranks

    def _rhythms(self, mode: int, numbers: Ints, fibre: Ints) -> Ints:
        """Each suspect's fibre if its suspects come at even intervals, as the rent does. Else -1."""
        order = np.argsort(fibre, kind="stable")
        same = np.diff(fibre[order]) == 0
        intervals, owners = np.diff(self.cells.index[mode, self.places[order]])[same], fibre[order][1:][same]
        usual = medians(owners, intervals, len(numbers), least=2)
        off = np.bincount(owners, np.abs(intervals - usual[owners]) > OFF_BEAT * usual[owners], len(numbers))
        even = (usual > 1) & (off <= OFF_BEAT * np.bincount(owners, minlength=len(numbers)))
        return np.where(even[fibre], fibre, -1)

    def _borne_out(self, groups: Ints, values: Floats) -> Mask:
        numbers, group, counts = np.unique(groups, return_inverse=True, return_counts=True)
        distinct = np.bincount(np.unique(np.c_[group, values], axis=0)[:, 0].astype(np.intp))
        usual = medians(group, self.excess, len(numbers), least=2)
        enough = (distinct - 1) * np.log(STEP) + np.log(counts / distinct) >= np.log(usual)
        return np.asarray((enough & (numbers >= 0))[group] & (self.excess / STEP <= usual[group]))


def medians(groups: Ints, values: Floats, size: int, least: int) -> Floats:
    """Each group's lower median, or NaN if it has fewer values than `least`."""
    counts, found = np.bincount(groups, minlength=size), np.full(size, np.nan)
    if (enough := counts >= least).any():
        middles = np.cumsum(counts) - counts // 2 - 1
        order = np.argsort(values)  # two plain sorts take a fifth of the time of one `lexsort`
        keys = np.sort(groups[order].astype(np.int64) * len(order) + np.arange(len(order)))
        found[enough] = values[order[keys[middles[enough]] % len(order)]]
    return found
