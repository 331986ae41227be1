"""Fold-in for the dynamic model, where a label's row is a random walk."""

import numpy as np

from tuckerbox.algebra import chain, packed
from tuckerbox.arrays import Floats
from tuckerbox.temporal.clocks import PathClock


class Walk:
    """One label's nodes: the times of its cells, and the times that are asked about."""

    def __init__(self, clock: PathClock, mode: int, times: Floats, asked: Floats) -> None:
        distinct, nodes = np.unique(np.r_[times, asked], return_inverse=True)
        self.of_cells, self.asked = nodes[: len(times)], nodes[len(times) :]
        self.links, self.drift = np.r_[0.0, 1 / np.diff(distinct)], np.diag(clock.drifts[mode])

    def solve(
        self, designs: Floats, weights: Floats, targets: Floats, precision: Floats, pull: Floats
    ) -> tuple[Floats, Floats]:
        """As `fold_in.solve_members` for one member, but a row for each node."""
        count, rank = len(self.links), len(self.drift)
        design, grams, rights = designs[0, :, :rank], np.zeros((count, rank, rank)), np.zeros((count, rank))
        for r in range(rank):
            np.add.at(grams[:, r], self.of_cells, (weights * design[:, r])[:, None] * design)
        np.add.at(rights, self.of_cells, targets[:, None] * design)
        grams[0] += packed.unpack(precision[0])
        rights[0] += pull[0]
        path = chain.smooth(grams, rights, self.links, np.ones(count), self.drift, covariances=True)
        return path.mean, packed.pack(path.covariance)
