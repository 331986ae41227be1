"""A smoother for each series, from a grid of shapes and noise levels, under a prior that they all share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from tuckerbox import supervision
from tuckerbox.algebra import autoregression
from tuckerbox.arrays import Floats, Ints, Mask, Numbers
from tuckerbox.model.series import Order
from tuckerbox.model.series_process import Smoother
from tuckerbox.training.series.pooling import pooled_weights

SLOW = (1, 2.5, 6, 15, 40, 150, 1000)  # the steps in which a state falls to 1 / e
SMOOTH = (0.6, 2, 6, 20)  # the same, for the slope of a smooth state
FAST = (1.5, 6)  # and for a second state, whose steps are twice as large
NOISE = (0.002, 0.03, 0.2, 0.7, 2, 6, 25, 150, 1500)  # over half the variance of a state's step
PRIOR_NODES = 4  # of a series, at which its expected variance is taken to be right
LEAST_GAIN = (5.0, 0.003)  # in log likelihood: overall, and for each node
FAR_OUT = 4.0  # standard deviations
AT_ONCE = 1000  # series
POOLED_NODES = 200_000


def _grid() -> tuple[Floats, Floats]:
    """The first state does not last, and only serves to tell whether one that does is needed."""
    shapes = [(1e-9, 1e-9, 1.0)]
    for slow in SLOW:
        shapes += [
            (slow, 1, 1),
            *((slow, fast, slow / (slow - fast)) for fast in SMOOTH if 1.5 * fast < slow),
        ]
        shapes += [(slow, fast, slow / (slow + 4 * fast)) for fast in FAST if 4 * fast < slow]
    decays, w = np.exp(-1 / np.array(shapes)[:, :2]), np.array(shapes)[:, 2]
    steps = 1 - w * decays[:, 0] - (1 - w) * decays[:, 1]
    return np.repeat(np.c_[decays, w], len(NOISE), axis=0), np.outer(steps, NOISE).ravel()


_SHAPES, _NOISE = _grid()


@dataclass(frozen=True, eq=False)
class Nodes:
    """Cells by series, and then by step."""

    cells: Ints
    """Their places among those given."""
    keys: Ints
    starts: Ints
    series: Ints
    steps: Floats
    usual: Floats
    """For each series, the variance that the factorization leaves."""
    least: Floats
    """And the part of it that must be noise. A run of zeros would otherwise pass for a state without any."""
    noise: Floats
    """For each node, the same over its series'."""

    @classmethod
    def of(
        cls, order: Order, index: Ints, variances: Floats, sampling: Floats, additive: Mask
    ) -> Self | None:
        """None if most series have a single cell."""
        keys, steps = order.keys(index), order.steps(index)
        cells = np.lexsort((steps, keys))
        keys, series, counts = np.unique(keys[cells], return_inverse=True, return_counts=True)
        if len(cells) < 2 * len(keys):
            return None
        # Additive noise varies along a series just as its state does, so there the nodes weigh alike.
        variances = variances[cells]
        variances = np.where(additive[cells], (np.bincount(series, variances) / counts)[series], variances)
        usual = counts / np.bincount(series, 1 / variances)
        least = usual * np.bincount(series, np.minimum(sampling[cells], 1)) / counts
        starts, noise = np.r_[0, np.cumsum(counts)], variances / usual[series]
        return cls(cells, keys, starts, series, steps[cells], usual, least, noise)

    def means(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.series, values / self.noise) / np.diff(self.starts))


@dataclass(frozen=True, eq=False)
class Pooled:
    nodes: Nodes
    values: Floats
    """Less their series' centre, and over the root of its expected variance."""
    centres: Floats
    expected: Floats
    inflation: Numbers
    """Of a new value's variance, where the centre and the expected variance come from the series itself."""

    @classmethod
    def of(cls, nodes: Nodes, values: Floats, centred: bool) -> Self:
        supervision.check()
        centres = nodes.means(values) * centred
        values = values - centres[nodes.series]
        expected = nodes.means(values**2) + 1e-6 * nodes.usual if centred else nodes.usual
        scores = without_spikes(values / np.sqrt(expected[nodes.series] * nodes.noise), nodes.series)
        counts = np.diff(nodes.starts)
        inflation = (counts + 1) / np.maximum(counts - 3, 1e-30) if centred else 1.0
        return cls(nodes, scores * np.sqrt(nodes.noise), centres, expected, inflation)

    @property
    def gain(self) -> float:
        """In log likelihood for each node, over values that are independent."""
        log_likelihoods, count = self._sample
        return (_evidence(log_likelihoods) - _evidence(log_likelihoods[:, : len(NOISE)])) / count

    @cached_property
    def persists(self) -> bool:
        return self.gain > LEAST_GAIN[0] / self._sample[1] + LEAST_GAIN[1]

    def smoother(self) -> Smoother:
        nodes, count, lasting = self.nodes, len(self.centres), self._sample[0][:, len(NOISE) :]
        prior = np.full(len(_NOISE), -np.inf)
        prior[len(NOISE) :] = np.log(pooled_weights(lasting).sum(axis=0) + 1 / lasting.shape[1])
        chosen, scales = np.empty(count, np.intp), np.empty(count)
        for first in range(0, count, AT_ONCE):
            series = np.arange(first, min(first + AT_ONCE, count))
            log_likelihoods, by_grid, _ = self._whole if len(series) == count else self._on_grid(series)
            chosen[series] = best = (log_likelihoods + prior).argmax(axis=1)
            scales[series] = by_grid[series - first, best]
        values = self.values / np.sqrt(scales)[nodes.series]
        noise = nodes.noise * _NOISE[chosen][nodes.series]
        smoother = Smoother(
            nodes.starts,
            nodes.steps,
            values.astype(np.float32),
            noise.clip(1e-9, 1e30).astype(np.float32),
            _SHAPES[chosen],
            self.centres,
            np.sqrt(scales * self.expected),
            self.inflation * scales * self.expected / nodes.usual,
            _NOISE[chosen],
        )
        return doubting_spikes(smoother, nodes.series)

    @cached_property
    def _sample(self) -> tuple[Floats, int]:
        count = len(self.centres)
        log_likelihoods, _, used = (
            self._whole if count <= AT_ONCE else self._on_grid(np.arange(0, count, count // AT_ONCE))
        )
        return log_likelihoods, used

    @cached_property
    def _whole(self) -> tuple[Floats, Floats, int]:
        return self._on_grid(np.arange(len(self.centres)))

    def _on_grid(self, series: Ints) -> tuple[Floats, Floats, int]:
        """(S, G): the log likelihoods and the state's variances, from the latest nodes; and their number."""
        supervision.check()
        starts, stops = self.nodes.starts[series], self.nodes.starts[series + 1]
        counts = np.minimum(stops - starts, POOLED_NODES // len(series))
        starts = np.r_[0, np.cumsum(counts)]
        at = np.arange(starts[-1]) + np.repeat(stops - starts[1:], counts)
        squares, logs = autoregression.innovations(
            starts, self.nodes.steps[at], self.values[at], self.nodes.noise[at], _SHAPES, _NOISE
        )
        evidence = counts[:, None] + PRIOR_NODES
        squares += PRIOR_NODES / (1 + _NOISE)
        scales = np.maximum(squares / evidence, (self.nodes.least / self.expected)[series, None] / _NOISE)
        deviances = logs + evidence * np.log(scales) + squares / scales + PRIOR_NODES * np.log1p(_NOISE)
        return -deviances / 2, scales, len(at)


def without_spikes(scores: Floats, series: Ints) -> Floats:
    """One wild value does not count until the next bears it out."""
    limits = FAR_OUT + _larger_neighbour(np.abs(scores), series)
    return np.asarray(np.clip(scores, -limits, limits))


def doubting_spikes(smoother: Smoother, series: Ints) -> Smoother:
    """More noise for a value that is far from its neighbours, which it would otherwise drag along."""
    supervision.check()
    left = smoother.at(series, smoother.steps, left_out=True)
    errors = smoother.values - (left.mean - smoother.centres[series]) / smoother.units[series]
    variances = left.share / smoother.shares[series] - smoother.usual_noise[series] + smoother.noise
    peaks = (scores := errors**2 / variances) > _larger_neighbour(scores, series)
    added = peaks * FAR_OUT * np.maximum(errors**2 / FAR_OUT**2 - variances, 0)
    return replace(smoother, noise=(smoother.noise + added).clip(0, 1e30).astype(np.float32))


def _larger_neighbour(sizes: Floats, series: Ints) -> Floats:
    same = np.diff(series) == 0
    return np.asarray(np.maximum(np.r_[0, sizes[:-1] * same], np.r_[sizes[1:] * same, 0]))


def _evidence(log_likelihoods: Floats) -> float:
    return float(special.logsumexp(log_likelihoods, 1, pooled_weights(log_likelihoods).mean(axis=0)).sum())
