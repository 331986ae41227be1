"""The dynamic model's nodes, and their translation into what queries read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tuckerbox.algebra.products import others
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.timeline import TimeAxis
from tuckerbox.inference.blocks import Blocks, Rows
from tuckerbox.inference.member import Member, Run
from tuckerbox.inference.priors.normal import NormalPrior
from tuckerbox.inference.priors.random_walk import WalkPrior
from tuckerbox.model.ensemble import first_rows
from tuckerbox.model.time_rows import WalkRows


@dataclass(frozen=True, eq=False)
class Paths:
    """Where the nodes are. Lists run over the walking modes, which are all but time."""

    time: TimeAxis
    shape: tuple[int, ...]
    modes: list[int]
    labels: list[Ints]
    ticks: list[Ints]
    """Each node's position in the time mode."""
    index: Ints
    """(walking modes, n): each cell's nodes."""

    @classmethod
    def of(cls, index: Ints, shape: tuple[int, ...], time: TimeAxis) -> "Paths":
        modes, count = others(time.mode, len(shape)), shape[time.mode]
        pairs = (index[mode].astype(np.int64) * count + index[time.mode] for mode in modes)
        keys, nodes = zip(*(np.unique(pair, return_inverse=True) for pair in pairs), strict=True)
        labels, ticks = [key // count for key in keys], [key % count for key in keys]
        return cls(time, shape, modes, labels, ticks, np.array(nodes, np.int32))

    def by_label(self, run: Run) -> tuple[Run, WalkRows]:
        """A run on the nodes, as queries read it."""
        [member] = run.members
        drifts = [prior.drift for prior in member.priors if isinstance(prior, WalkPrior)]
        return replace(run, members=[self._latest(member)]), self._walk_rows(member.blocks.rows, drifts)

    def _walk_rows(self, rows: Sequence[Rows], drifts: list[Floats]) -> WalkRows:
        firsts = first_rows(self.shape)
        nodes = zip(self.modes, self.labels, self.ticks, strict=True)
        keys = [(firsts[mode] + labels) * len(self.time.times) + ticks for mode, labels, ticks in nodes]
        return WalkRows(
            self.time.mode,
            self.time.calendar,
            self.time.times,
            np.concatenate(keys),
            np.vstack([walk.mean for walk in rows]),
            np.vstack([walk.covariance for walk in rows if walk.covariance is not None]),
            np.insert(np.array(drifts), self.time.mode, 0.0, axis=0),
        )

    def _latest(self, member: Member) -> Member:
        """As a static CP model: each label's last row, and ones for every time."""
        rows = member.blocks.rows
        rank, last = rows[0].mean.shape[1], []
        for mode, labels, walk in zip(self.modes, self.labels, rows, strict=True):
            assert walk.covariance is not None
            nodes = np.searchsorted(labels, np.arange(self.shape[mode]), "right") - 1
            last.append(Rows(walk.mean[nodes], walk.covariance[nodes]))
        last.insert(self.time.mode, Rows(np.ones((self.shape[self.time.mode], rank))))
        blocks = Blocks(tuple(last), None, member.blocks.shifts)
        priors = (NormalPrior(np.zeros(rank), np.eye(rank)),) * len(last)
        return replace(member, blocks=blocks, priors=priors)
