"""What the other series of its step say of each cell: factor analysis, fitted by EM.

    z[s, t] = loadings[s] . f[t] + N(0, noise[s]),    f[t] ~ N(0, I)

z is standardised by series. With few series that is a regression of each on all the others, and it takes any
pattern of gaps. The loadings are fitted to changes over a few steps, since series that merely wander always
seem related. The noise and the spread of f then come from the levels.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from tuckerbox.arrays import Floats, Mask
from tuckerbox.queries.monitor.panel import Panel

MOST_RANK = 8
CELLS_A_FACTOR = 25  # of a usual series
CHANGE_STEPS, LEVEL_STEPS = 12, 3
CELLS_A_LAG, LONGEST_LAG = 40, 12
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
    def fit(cls, panel: Panel, numbers: Floats, healthy: Mask, taught: Mask) -> Self:
        """Fitted to the `taught` cells. Only `healthy` ones count as peers."""
        tamed = _tamed(panel, np.where(taught, numbers, np.nan))
        centres = panel.means(tamed, taught)
        units = np.sqrt(panel.means((tamed - panel.by_cell(centres)) ** 2, taught))
        taught, units = taught & panel.by_cell(units > 0), np.where(units > 0, units, 1.0)
        levels = np.where(taught, tamed - panel.by_cell(centres), np.nan) / panel.by_cell(units)
        lag = int(np.clip(np.median(panel.lengths) // CELLS_A_LAG, 1, LONGEST_LAG))
        changes = _Data.of(panel, _tamed(panel, panel.changes(levels, lag)))
        loadings = _leading(changes.z, rank_for(panel))
        noise = 0.1 * changes.squares / changes.counts + LEAST_NOISE
        for _ in range(CHANGE_STEPS):
            loadings, noise = _improved(changes, loadings, noise, learn_loadings=True)
        data = _Data.of(panel, levels)
        for _ in range(LEVEL_STEPS):
            loadings, noise = _improved(data, loadings, noise, learn_loadings=False)
        z = (numbers - panel.by_cell(centres)) / panel.by_cell(units)
        present, z = _matrix(panel, healthy * 1.0), _matrix(panel, healthy * z)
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


class _Data(NamedTuple):
    present: Any
    z: Any
    """Both (series, times)."""
    counts: Floats
    squares: Floats

    @classmethod
    def of(cls, panel: Panel, numbers: Floats) -> Self:
        """NaN is a gap."""
        present, z = 1.0 - np.isnan(numbers), np.nan_to_num(numbers)
        return cls(
            _matrix(panel, present), _matrix(panel, z), np.maximum(panel.sums(present), 1), panel.sums(z**2)
        )


def _tamed(panel: Panel, numbers: Floats) -> Floats:
    low, high = panel.quantiles(numbers, 0.02, 0.98)
    return np.asarray(numbers.clip(panel.by_cell(2 * low - high), panel.by_cell(2 * high - low)))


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


def _improved(data: _Data, loadings: Floats, noise: Floats, learn_loadings: bool) -> tuple[Floats, Floats]:
    """A step of EM. It also learns the covariance of f, and folds that into the loadings."""
    scores, covariances = _posterior(data.present, data.z, loadings, noise)
    moments, rank = covariances + scores[:, :, None] * scores[:, None], scores.shape[1]
    grams, rights = (data.present @ moments.reshape(len(scores), -1)).reshape(-1, rank, rank), data.z @ scores
    if learn_loadings:
        loadings = np.linalg.solve(grams + PRIOR_NOISE * np.eye(rank), rights[:, :, None])[:, :, 0]
    misfit = data.squares + (loadings * (np.einsum("srq,sq->sr", grams, loadings) - 2 * rights)).sum(axis=1)
    noise = (misfit + PRIOR_NOISE * data.squares / data.counts) / data.counts
    return loadings @ np.linalg.cholesky(moments.mean(axis=0)), np.where(
        data.squares > 0, noise + LEAST_NOISE, 1.0
    )
