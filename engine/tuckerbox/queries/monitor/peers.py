"""What the other series of its step say of each cell: factor analysis, fitted by EM.

    z[s, t] = loadings[s] . f[t] + N(0, noise[s]),    f[t] ~ N(0, I)

z is standardised by series. With few series that is a regression of each on all the others, and it takes any
pattern of gaps.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from tuckerbox.arrays import Floats, Mask
from tuckerbox.queries.monitor.panel import Panel

MOST_RANK = 8
CELLS_A_FACTOR = 25  # of a usual series
FIRST_STEPS, FURTHER_STEPS = 15, 8
LEAST_NOISE = 1e-5
PRIOR_NOISE = 0.02  # in a series' sum of squared errors
DENSE_SHARE = 0.2
BATCH = 2048  # cells, each with a covariance, that stay in the cache


def rank_for(panel: Panel) -> int:
    return int(min(MOST_RANK, len(panel.lengths) - 1, max(np.median(panel.lengths) // CELLS_A_FACTOR, 1)))


@dataclass(frozen=True, eq=False)
class Peers:
    panel: Panel
    centres: Floats
    units: Floats
    loadings: Floats  # (series, rank)
    noise: Floats
    scores: Floats  # (times, rank): the mean of f
    covariances: Floats  # (times, rank, rank)

    @classmethod
    def fit(cls, panel: Panel, numbers: Floats, healthy: Mask, start: Self | None) -> Self:
        """Only `healthy` cells count, as data and as peers."""
        low, high = panel.quantiles(np.where(healthy, numbers, np.nan), 0.02, 0.98)[:, panel.series]
        tamed = numbers.clip(2 * low - high, 2 * high - low)
        centres = panel.means(tamed, healthy)
        tamed = tamed - centres[panel.series]
        units = np.sqrt(panel.means(tamed**2, healthy))
        healthy, units = healthy & (units > 0)[panel.series], np.where(units > 0, units, 1.0)
        present, z = _matrix(panel, healthy * 1.0), _matrix(panel, healthy * tamed / units[panel.series])
        if start:
            loadings, noise = start.loadings, start.noise
        else:
            loadings, noise = _leading(z, rank_for(panel)), np.full(len(units), 0.1)
        counts = np.maximum(panel.sums(healthy), 1)
        for _ in range(FURTHER_STEPS if start else FIRST_STEPS):
            loadings, noise = _maximised(present, z, counts, *_posterior(present, z, loadings, noise))
        z = _matrix(panel, healthy * (numbers - centres[panel.series]) / units[panel.series])
        return cls(panel, centres, units, loadings, noise, *_posterior(present, z, loadings, noise))

    def left_out(self, numbers: Floats, healthy: Mask) -> tuple[Floats, Floats]:
        """Each cell's error given its healthy peers, and the variance of that."""
        errors, variances = np.empty((2, len(numbers)))
        for span in (slice(first, first + BATCH) for first in range(0, len(numbers), BATCH)):
            series, columns = self.panel.series[span], self.panel.columns[span]
            rows, noise, units = self.loadings[series], self.noise[series], self.units[series]
            doubt = np.einsum("nr,nr->n", np.einsum("nrq,nq->nr", self.covariances[columns], rows), rows)
            fitted = np.einsum("nr,nr->n", rows, self.scores[columns])
            kept = np.maximum(1 - healthy[span] * doubt / noise, 1e-9)  # 1 less the leverage
            errors[span] = (numbers[span] - self.centres[series] - units * fitted) / kept
            variances[span] = units**2 * (noise + doubt / kept)
        return errors, variances

    def pull(self, cells: slice, excess: Floats) -> Floats:
        """(cells, rank): how far an excess in some healthy cells of one series has moved the scores."""
        series = self.panel.series[cells.start]
        weighted = self.loadings[series] / (self.noise[series] * self.units[series])
        return np.asarray(self.covariances[self.panel.columns[cells]] @ weighted * excess[:, None])

    def pulled(self, cells: slice, variances: Floats, pulls: Floats) -> Floats:
        """What such pulls add to the errors of another series' cells, which have these variances."""
        series = self.panel.series[cells.start]
        moved = pulls @ self.loadings[series]
        return np.asarray(-moved * variances / (self.noise[series] * self.units[series]))


def _matrix(panel: Panel, numbers: Floats) -> Any:
    """(series, times), dense where that is faster."""
    shape = len(panel.lengths), len(panel.times)
    matrix = sparse.csr_array((numbers, panel.columns, panel.starts), shape)
    return matrix.toarray() if len(numbers) > DENSE_SHARE * shape[0] * shape[1] else matrix


def _leading(z: Any, rank: int) -> Floats:
    """Loadings along the leading singular vectors, by subspace iteration."""
    basis = np.random.default_rng(0).standard_normal((z.shape[0], rank))
    for _ in range(4):
        basis = np.linalg.qr(z @ (z.T @ basis))[0]
    return np.asarray(basis * np.sqrt(((z.T @ basis) ** 2).mean(axis=0)))


def _posterior(present: Any, z: Any, loadings: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """The mean and the covariance of each time's f."""
    weighted, rank = loadings / noise[:, None], loadings.shape[1]
    outer = (weighted[:, :, None] * loadings[:, None]).reshape(len(noise), -1)
    covariances = np.linalg.inv(np.eye(rank) + (present.T @ outer).reshape(-1, rank, rank))
    return np.einsum("trq,tq->tr", covariances, z.T @ weighted), covariances


def _maximised(
    present: Any, z: Any, counts: Floats, scores: Floats, covariances: Floats
) -> tuple[Floats, Floats]:
    """The loadings and the noise. Whitening f (parameter expansion) speeds EM up."""
    moments, rank = covariances + scores[:, :, None] * scores[:, None], scores.shape[1]
    grams, rights = (present @ moments.reshape(len(scores), -1)).reshape(-1, rank, rank), z @ scores
    loadings = np.linalg.solve(grams + PRIOR_NOISE * np.eye(rank), rights[:, :, None])[:, :, 0]
    noise = 1 + PRIOR_NOISE / counts - (loadings * rights).sum(axis=1) / counts
    return loadings @ np.linalg.cholesky(moments.mean(axis=0)), np.maximum(noise, LEAST_NOISE)
