"""The dynamic model's nodes, and their translation into what queries read."""

from dataclasses import dataclass, replace

import numpy as np

from tuckerbox.algebra.products import others
from tuckerbox.arrays import Floats, Ints
from tuckerbox.inference.blocks import Blocks, Rows
from tuckerbox.inference.priors.normal import NormalPrior
from tuckerbox.inference.run import Run, TimeAxis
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

    def time_rows(self, rows: list[Rows], drifts: list[Floats]) -> WalkRows:
        firsts = first_rows(self.shape)
        nodes = zip(self.modes, self.labels, self.ticks, strict=True)
        keys = [(firsts[mode] + labels) * len(self.time.times) + ticks for mode, labels, ticks in nodes]
        return WalkRows(
            self.time.mode,
            self.time.step,
            self.time.times,
            np.concatenate(keys),
            np.vstack([own.mean for own in rows]),
            np.vstack([own.covariance for own in rows if own.covariance is not None]),
            np.insert(np.array(drifts), self.time.mode, 0.0, axis=0),
        )

    def latest(self, run: Run, rows: list[Rows]) -> Run:
        """The run as a static CP model: each label's last row, and ones for every time."""
        rank, last = rows[0].mean.shape[1], []
        for mode, labels, own in zip(self.modes, self.labels, rows, strict=True):
            assert own.covariance is not None
            nodes = np.searchsorted(labels, np.arange(self.shape[mode]), "right") - 1
            last.append(Rows(own.mean[nodes], own.covariance[nodes]))
        last.insert(self.time.mode, Rows(np.ones((self.shape[self.time.mode], rank))))
        member = run.members[0]
        blocks = Blocks(tuple(last), None, member.blocks.shifts)
        priors = (NormalPrior(np.zeros(rank), np.eye(rank)),) * len(last)
        return replace(run, members=[replace(member, blocks=blocks, priors=priors)])
