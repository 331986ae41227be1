"""Whether suspect values bear each other out: those of one label, or those that follow each other in a fibre.

Each distinct value after the first accounts for a tenfold excess. Copies, as of a code for "no reading",
account only for their number. So two or three values show a jump within the data's range, and it takes four
distinct ones, or hundreds of copies, to show a 9999 among values around 10.
"""

from dataclasses import dataclass

import numpy as np

from tuckerbox.algebra.network import others
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.observations import Observations

LEAST_SHARE = 0.25  # of a label's cells
STEP = 10.0


@dataclass(frozen=True, eq=False)
class Suspects:
    cells: Observations
    places: Ints
    """Among the cells, ascending."""
    excess: Floats
    """How many times too far out each one is, at least 1."""

    def without_witnesses(self, recent: Mask) -> Mask:
        """Over all the cells. Only the `recent` ones count as a label's."""
        wild = np.zeros(len(self.cells.values), bool)
        if len(self.places):
            groupings = (
                groups
                for mode in range(len(self.cells.modes))
                for groups in (self._labels(mode, recent), self._runs(mode))
            )
            wild[self.places] = ~np.any([self._borne_out(groups) for groups in groupings], axis=0)
        return wild

    def _labels(self, mode: int, recent: Mask) -> Ints:
        """Each suspect's label, or -1 if most of that label's cells are ordinary."""
        labels, size = self.cells.index[mode], self.cells.shape[mode]
        own, counted = labels[self.places], recent[self.places]
        many = np.bincount(own, counted, size) >= LEAST_SHARE * np.bincount(labels[recent], minlength=size)
        return np.where(counted & many[own], own, -1)

    def _runs(self, mode: int) -> Ints:
        """Each suspect's run: suspects with no ordinary cell between them, along this mode."""
        fibres = np.zeros(len(self.cells.values), np.int64)
        for other in others(mode, len(self.cells.modes)):
            fibres = fibres * (self.cells.shape[other] | 1) + self.cells.index[other]  # a hash, if it wraps
        near = np.flatnonzero(np.isin(fibres, fibres[self.places]))
        near = near[np.argsort(fibres[near], kind="stable")]
        suspect = np.isin(near, self.places)
        follows = np.r_[False, suspect[:-1] & (fibres[near[1:]] == fibres[near[:-1]])]
        return np.asarray(np.cumsum(~follows)[suspect][np.argsort(near[suspect])])

    def _borne_out(self, groups: Ints) -> Mask:
        numbers, own, counts = np.unique(groups, return_inverse=True, return_counts=True)
        pairs = np.unique(np.c_[own, self.cells.values[self.places]], axis=0)
        distinct = np.bincount(pairs[:, 0].astype(np.intp))
        usual = medians(own, self.excess, len(numbers), least=2)
        enough = (distinct - 1) * np.log(STEP) + np.log(counts / distinct) >= np.log(usual)
        return np.asarray((enough & (numbers >= 0))[own] & (self.excess / STEP <= usual[own]))


def medians(groups: Ints, values: Floats, size: int, least: int) -> Floats:
    """Each group's lower median, or NaN if it has fewer values than `least`."""
    counts, found = np.bincount(groups, minlength=size), np.full(size, np.nan)
    if (enough := counts >= least).any():
        middles = np.cumsum(counts) - counts // 2 - 1
        found[enough] = values[np.lexsort((values, groups))[middles[enough]]]
    return found
