"""The prior of the dynamic model: each label's row is a random walk, with a drift for each component.

A label has a node only at the times when it has cells, so quiet spells and late starts cost nothing.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tuckerbox import parallel
from tuckerbox.algebra import kalman, packed
from tuckerbox.arrays import Floats, Ints
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.normal_equations import RowSystems
from tuckerbox.inference.priors.normal import LearnedPrior
from tuckerbox.inference.solve import Solver

LEAST_DRIFT = 1e-12


@dataclass(frozen=True, eq=False)
class Nodes:
    """The distinct (label, time) pairs of a mode, by label and then by time."""

    labels: Ints
    times: Floats

    @cached_property
    def links(self) -> Floats:
        """1 / the gap since the label's last node, and 0 at its first."""
        follows = np.diff(self.labels, prepend=-1) == 0
        return np.divide(1, np.diff(self.times, prepend=0.0), where=follows, out=np.zeros(len(follows)))


@dataclass(frozen=True, eq=False)
class WalkPosterior(Rows):
    step_variance: Floats | None = None
    """(R,): the posterior variance of the steps between nodes, each over its gap, summed."""


@dataclass(frozen=True, eq=False)
class WalkPrior:
    nodes: Nodes
    drift: Floats
    first: LearnedPrior
    """Of a label's row when it first appears."""

    def update(self, systems: RowSystems, update: Solver, old: Floats) -> tuple[Self, Rows, float]:
        moments, mean = update.treatment == "moments", np.empty(old.shape)
        first_gram, first_right = packed.pack(self.first.precision), self.first.precision @ self.first.mean
        dtype = systems.of(slice(0, 1))[0].dtype
        covariance = np.empty((len(mean) * moments, len(first_gram)), dtype)

        def smooth(span: slice) -> tuple[float, Floats]:
            grams, rights = (np.multiply(part, update.gain, dtype=float) for part in systems.of(span))
            firsts = np.flatnonzero((links := self.nodes.links[span]) == 0)
            grams[firsts] += first_gram
            rights[firsts] += first_right
            path = kalman.smooth(grams, rights, links, np.ones(len(links)), self.drift, covariances=moments)
            mean[span], covariance[span] = path.mean, path.covariance
            return path.log_determinant, path.innovations.diagonal()

        spans = kalman.whole_chains(self.nodes.links, len(self.drift))
        log_determinants, steps = zip(*parallel.each(smooth, spans), strict=True)
        entropy = (sum(log_determinants) + mean.size) / 2
        rows = WalkPosterior(mean, covariance if moments else None, entropy, np.sum(steps, axis=0))
        return self, rows, np.nan

    def penalty(self, rows: Rows) -> float:
        count = np.count_nonzero(self.nodes.links)
        steps = self._squared_steps(rows) / self.drift + count * np.log(self.drift)
        return float(self.first.penalty(self._firsts(rows)) + steps.sum() / 2 - rows.entropy)

    def learned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        """EM crawls when most of a step's size is variance, so the drift takes MacKay's fixed-point step."""
        count, drift = np.count_nonzero(self.nodes.links), self.drift
        if count and isinstance(rows, WalkPosterior) and rows.step_variance is not None:
            moved = self._squared_steps(rows) - rows.step_variance
            determined = np.maximum(count - rows.step_variance / drift, 1e-9 * count)
            drift = np.maximum(np.clip(moved / determined, drift / 2, drift * 2), LEAST_DRIFT)
        return replace(self, drift=drift, first=self.first.learned(self._firsts(rows), None))

    def _firsts(self, rows: Rows) -> Rows:
        first = self.nodes.links == 0
        return Rows(rows.mean[first], None if rows.covariance is None else rows.covariance[first])

    def _squared_steps(self, rows: Rows) -> Floats:
        known = rows.step_variance if isinstance(rows, WalkPosterior) else None
        variance = 0.0 if known is None else known
        return np.asarray(self.nodes.links[1:] @ np.diff(rows.mean, axis=0) ** 2 + variance)
