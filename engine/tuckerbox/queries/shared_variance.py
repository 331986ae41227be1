"""The variance of weighted sums of the low-rank term, whose cells share their members and their rows."""

import numpy as np
from scipy import sparse

from tuckerbox.algebra import batches, packed
from tuckerbox.arrays import Floats, Ints
from tuckerbox.model.ensemble import Ensemble
from tuckerbox.model.low_rank import LowRank
from tuckerbox.model.terms import Located


def cell_bytes(ensemble: Ensemble) -> int:
    """About what one cell takes here: a few arrays the size of its row."""
    return 8 * int(ensemble.table[0].size) * (len(ensemble.sizes) + 2)


def excess_variance(low_rank: LowRank, cells: Located, labels: Ints, totals: Ints, weights: Floats) -> Floats:
    """For each total, the variance of its weighted sum, less what that would be if cells were independent.

    A total's cells have one time, and `labels` (order, n) are equal where they have a row in common.
    A core's own variance is small beside the rows', and counts as independent.
    """
    count, members = totals.max() + 1, low_rank.ensemble.members
    by_member, apart = np.zeros((count, members)), np.zeros(len(totals))
    modes = [_SharedRows(mode, totals, own) for mode, own in enumerate(labels)]
    for batch in low_rank.batches(cells, cell_bytes(low_rank.ensemble)):
        ensemble, rows = low_rank.placed(cells, batch)
        designs = ensemble.designs(rows, 0)
        values = np.einsum(
            "nsr,nsr->ns", designs, ensemble.rows(rows[:, 0])[:, :, : designs.shape[2]], dtype=float
        )
        by_member += _summed(values, totals[batch], weights[batch], count)
        apart[batch] = values.var(axis=1, ddof=members > 1) + ensemble.moments(rows)[1][:, :-1].sum(axis=1)
        for shared in modes:
            shared.add(ensemble, rows, shared.groups[batch], weights[batch])
    together = by_member.var(axis=1, ddof=members > 1)
    together += sum(np.bincount(shared.totals, shared.variances, count) for shared in modes)
    return np.asarray(together - np.bincount(totals, weights**2 * apart, count))


class _SharedRows:
    """One mode's part: a' Sigma a for each row of each total, a being the sum of its weighted designs."""

    def __init__(self, mode: int, totals: Ints, labels: Ints) -> None:
        width = int(labels.max()) + 2
        distinct, self.groups = np.unique(totals * width + labels + 1, return_inverse=True)
        self.mode, self.totals, self.variances = mode, distinct // width, np.zeros(len(distinct))
        self._sums: Floats | None = None  # a draw's rows have no covariance, and most modes then need none

    def add(self, ensemble: Ensemble, rows: Ints, groups: Ints, weights: Floats) -> None:
        """A batch of cells. A group may go on in the next."""
        slots, rank = ensemble.slots[rows[:, self.mode]], ensemble.ranks[self.mode]
        if not (uncertain := slots >= 0).any():
            return
        if self._sums is None:
            self._sums = np.zeros((len(self.totals), ensemble.members, rank))
        present, firsts, owners = np.unique(groups[uncertain], return_index=True, return_inverse=True)
        designs = ensemble.designs(rows[uncertain], self.mode)[:, :, :rank]
        self._sums[present] += _summed(designs, owners, weights[uncertain], len(present))
        slots = slots[uncertain][firsts]
        for run in batches.cut(np.full(len(present), 16 * ensemble.members * rank**2)):
            sums = self._sums[present[run]]
            covariances = packed.unpack(ensemble.covariances[slots[run], :, : packed.width(rank)])
            quadratics = np.einsum("nsr,nsrq,nsq->n", sums, covariances, sums)
            self.variances[present[run]] = quadratics / ensemble.members


def _summed(terms: Floats, owners: Ints, weights: Floats, count: int) -> Floats:
    summing = sparse.csr_array((weights, (owners, np.arange(len(terms)))), (count, len(terms)))
    return np.asarray(summing @ terms.reshape(len(terms), -1)).reshape(count, *terms.shape[1:])
