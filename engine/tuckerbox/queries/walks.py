"""Fold-in for the dynamic model, where a label's row is a random walk.

A long walk is smoothed a stretch at a time, and each stretch starts at the last node of the one before. A
pass forward finds what the earlier stretches say of that node, and a pass back what the later ones do.
"""

from collections.abc import Iterable

import numpy as np

from tuckerbox import supervision
from tuckerbox.algebra import batches, kalman, packed
from tuckerbox.arrays import Floats, Places
from tuckerbox.model.time_rows import WalkRows

Message = tuple[Floats, Floats]
"""About one node: a precision (R, R), and that times the mean."""


class Walk:
    """One label's nodes: the times of its cells, and the times that are asked about, which come in order."""

    def __init__(self, time_rows: WalkRows, mode: int, times: Floats, asked: Floats) -> None:
        distinct, nodes = np.unique(np.r_[times, asked], return_inverse=True)
        self.of_cells, self.asked = nodes[: len(times)], nodes[len(times) :]
        self.links, self.drift = np.r_[0.0, 1 / np.diff(distinct)], time_rows.drifts[mode].astype(np.float64)
        self._dtype = time_rows.covariances.dtype
        self._stretches = batches.cut(np.full(len(distinct), 48 * len(self.drift) ** 2))  # as `smooth` copies

    def solve(
        self,
        designs: Iterable[tuple[Places, Floats]],
        weights: Floats,
        targets: Floats,
        precision: Floats,
        pull: Floats,
    ) -> tuple[Floats, Floats]:
        """As `fold_in.solve_members` for one member: each node's mean, and the asked ones' covariances."""
        rank = len(self.drift)
        supervision.reserve("walk", 8 * rank * 4 * (len(weights) + len(self.links)))
        design = np.empty((len(weights), rank))
        for cells, batch in designs:
            design[cells] = batch[0, :, :rank]

        def smooth(stretch: slice, before: Message, after: Message) -> kalman.Smoothed:
            supervision.check()
            first = max(stretch.start - 1, 0)
            grams, rights = self._sites(stretch, first, design, weights, targets)
            for node, message in (0, before), (-1, after):
                grams[node] += message[0]
                rights[node] += message[1]
            links = np.r_[0.0, self.links[first + 1 : stretch.stop]]
            sites, decays = packed.pack(grams), np.ones(len(links))
            return kalman.smooth(sites, rights, links, decays, self.drift, covariances=True)

        befores, after = [(packed.unpack(precision[0]), pull[0])], (np.zeros((rank, rank)), np.zeros(rank))
        for stretch in self._stretches[:-1]:
            befores.append(_message(smooth(stretch, befores[-1], after), -1))
        means = np.empty((len(self.links), rank))
        covariances = np.empty((len(self.asked), packed.width(rank)), self._dtype)
        for stretch, before in zip(self._stretches[::-1], befores[::-1], strict=True):
            path = smooth(stretch, before, after)  # its nodes are found from its end
            asked = slice(*self.asked.searchsorted([stretch.start, stretch.stop]))
            means[stretch] = path.mean[stretch.start - stretch.stop :]
            covariances[asked] = path.covariance[self.asked[asked] - stretch.stop]
            if stretch.start:
                whole = _message(path, 0)
                after = whole[0] - before[0], whole[1] - before[1]
        return means, covariances

    def _sites(
        self, stretch: slice, first: int, design: Floats, weights: Floats, targets: Floats
    ) -> tuple[Floats, Floats]:
        """What the stretch's own cells say of the nodes from `first` to its end."""
        inside = (stretch.start <= self.of_cells) & (self.of_cells < stretch.stop)
        nodes, design, weights = self.of_cells[inside] - first, design[inside], weights[inside]
        count, rank = stretch.stop - first, len(self.drift)
        grams, rights = np.zeros((count, rank, rank)), np.zeros((count, rank))
        for r in range(rank):
            np.add.at(grams[:, r], nodes, (weights * design[:, r])[:, None] * design)
        np.add.at(rights, nodes, targets[inside, None] * design)
        return grams, rights


def _message(path: kalman.Smoothed, node: int) -> Message:
    precision = np.linalg.inv(packed.unpack(path.covariance[node]))
    return precision, precision @ path.mean[node]
