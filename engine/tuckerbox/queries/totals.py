"""The distribution of a sum of series at one time.

Each series keeps its calibrated mean and spread, and the model gives their correlation: that of the low-rank
term, and for the rest of their variance that of the training residuals.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from tuckerbox import supervision
from tuckerbox.algebra import batches
from tuckerbox.arrays import Floats, Ints
from tuckerbox.model import Model
from tuckerbox.model.predictive import Predictive
from tuckerbox.queries.answers import LARGEST
from tuckerbox.queries.impute import described
from tuckerbox.queries.residual_correlation import residual_correlation
from tuckerbox.queries.shared_variance import cell_bytes, excess_variance


@dataclass(frozen=True, eq=False)
class Totals:
    """A row for each time, and within a time for each total."""

    model: Model
    series: Ints
    """(order, n) positions, one total's after another's."""
    labels: Ints
    """Like `series`, but they tell unknown labels apart."""
    sizes: Ints
    """How many series each total has."""
    times: Floats
    level: float
    quantiles: Sequence[float]

    def numbers_at(self, span: slice) -> Floats:
        """(fields, rows): the mean, the sd, the interval's ends and the quantiles."""
        steps, totals = np.divmod(np.arange(span.start, span.stop), len(self.sizes))
        runs = batches.cut(self.sizes[totals] * cell_bytes(self.model.predictor.ensemble))
        return np.hstack([self._numbers(steps[run], totals[run]) for run in runs]).clip(-LARGEST, LARGEST)

    def _numbers(self, steps: Ints, totals: Ints) -> Floats:
        supervision.check()
        predictor, sizes = self.model.predictor, self.sizes[totals]
        owners = np.repeat(np.arange(len(totals)), sizes)
        chosen = np.arange(len(owners)) + (self._ends[totals] - np.cumsum(sizes))[owners]
        index, times = self.series[:, chosen], self.times[steps][owners]
        sums, (sds, slopes, variances) = _Sums(len(totals), len(self._scores)), np.empty((3, len(owners)))
        for places, predictive in predictor.predict(index, None, times):
            fields = described(predictive, self.level, self.quantiles)
            sums.add(owners[places], predictive, fields)
            sds[places], slopes[places], variances[places] = fields[1], _slope(predictive), predictive.v

        # From here on, a total's unit is the sum of its series' sds, which is the most that its own can be.
        shares = sds / np.where(sums.sd > 0, sums.sd, 1)[owners]
        cells = predictor.low_rank.locate(index, None, times)
        rest = shares * np.sqrt(np.maximum(1 - slopes**2 * variances, 0))
        # Further terms scale the low-rank term's variance, and so its covariances.
        slopes *= np.sqrt(variances / (predictor.low_rank.moments(cells).variance + 1e-300))
        variance = np.bincount(owners, shares**2)
        variance += excess_variance(
            predictor.low_rank, cells, self.labels[:, chosen], owners, shares * slopes
        )
        pairs = np.bincount(owners, rest) ** 2 - np.bincount(owners, rest**2)
        return sums.described(
            np.sqrt((variance + self._correlations[totals] * pairs).clip(0, 1)), self._scores
        )

    @cached_property
    def _ends(self) -> Ints:
        return np.cumsum(self.sizes)

    @cached_property
    def _correlations(self) -> Floats:
        return residual_correlation(
            self.model, self.series, np.repeat(np.arange(len(self.sizes)), self.sizes)
        )

    @cached_property
    def _scores(self) -> Floats:
        """The normal scores of the interval's ends and of the quantiles."""
        lower = special.ndtri((1 - self.level) / 2)
        return np.array([lower, -lower, *special.ndtri(self.quantiles)])


class _Sums:
    """Of the series' own answers, by total."""

    def __init__(self, count: int, quantiles: int) -> None:
        self._fields = np.zeros((2 + quantiles, count))
        self.mean, self.sd, self.quantiles = self._fields[0], self._fields[1], self._fields[2:]
        self.low, self.high, self.discrete = np.zeros(count), np.zeros(count), np.ones(count, bool)

    def add(self, owners: Ints, predictive: Predictive, fields: Sequence[Floats]) -> None:
        for sums, field in zip(self._fields, fields, strict=True):
            np.add.at(sums, owners, field)
        low, high = predictive.slice.bounded(np.array([-np.inf, np.inf]))
        np.add.at(self.low, owners, low)
        np.add.at(self.high, owners, high)
        self.discrete[owners] &= predictive.slice.family.discrete

    def described(self, kept: Floats, scores: Floats) -> Floats:
        """Given the share `kept` of the summed sds that is the total's sd.

        Quantiles add up if series move as one. Of n independent ones, a sum keeps 1 / sqrt(n) of their sds,
        and just as much of their skew. So its shape is theirs by that share, and otherwise normal.
        """
        sd, normal = kept * self.sd, scores[:, None] * self.sd
        quantiles = self.mean + kept * (kept * (self.quantiles - self.mean) + (1 - kept) * normal)
        counts = self.discrete & (self.quantiles == np.rint(self.quantiles)).all(axis=0)
        quantiles = np.where(counts, np.rint(quantiles), quantiles).clip(self.low, self.high)
        return np.vstack([self.mean, sd, quantiles])


def _slope(predictive: Predictive) -> Floats:
    """By how many of its sds a new observation moves for each unit of the linear predictor."""
    family, m, v, phi = predictive.slice.family, predictive.m, predictive.v, predictive.phi
    reach = np.sqrt(v)
    moved = (family.mean(m + reach, v, phi) - family.mean(m - reach, v, phi)) / 2
    spread = np.maximum(np.sqrt(family.variance(m, v, phi)), moved) * reach
    return np.asarray(np.divide(moved, spread, out=np.zeros(len(m)), where=spread > 0))
