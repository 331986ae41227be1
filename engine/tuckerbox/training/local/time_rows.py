"""A time mode's prior for the rows that a small update solves, and its trend moved on over the new times.

u_t = centre + level_t + seasons_t + e_t, so given the rows, the level is a Kalman filter's state.
"""

from dataclasses import replace

import numpy as np

from tuckerbox.algebra import cholesky, packed
from tuckerbox.algebra.random_walk import carried, spread
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.timeline import Timeline
from tuckerbox.model.time_rows import TrendRows


def time_prior(trend: TrendRows, times: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """Means (n, members, R) and precisions (n, members, R, R) of these labels' rows, past or to come."""
    old, later = labels[labels < len(trend.times)], labels[labels >= len(trend.times)]
    means = trend.centre + trend.level[old] + trend.seasons_at(times[old])
    # The level there may have rested on few cells, so the row gets a step's room to leave it.
    covariances = np.repeat((trend.rest + trend.drift)[None], len(old), axis=0)
    if len(later):
        means, covariances = map(
            np.concatenate, zip((means, covariances), trend.rows_at(times[later]), strict=True)
        )
    return means, cholesky.inverse(packed.unpack(covariances))


def moved_on(trend: TrendRows, line: Timeline, before: Floats, rows: Floats, metrics: Floats) -> TrendRows:
    """`rows` (1 + new times, members, R) start with that of the last old time, which was `before`."""
    count, times = len(trend.times), line.times
    closed = None if trend.closed is None else line.closed
    rest, drift, covariance = map(packed.unpack, (trend.rest, trend.drift, trend.level_covariance))
    change, paths = rows[0] - before, rows[1:] - trend.seasons_at(times[count:])
    levels = [trend.level[-1] + _times(covariance @ cholesky.inverse(rest), change)]
    gaps = np.diff((times if closed is None else times + closed)[count - 1 :])
    for gap, path in zip(gaps, paths, strict=True):
        kept, gained = carried(trend.decay, gap)[:, None], spread(trend.decay, gap)[:, None, None]
        covariance = kept[:, None] ** 2 * covariance + gained * drift
        gain = covariance @ cholesky.inverse(covariance + rest)
        levels.append(kept * levels[-1] + _times(gain, path - trend.centre - kept * levels[-1]))
        covariance = (gain @ rest + rest @ gain.mT) / 2
    return replace(
        trend,
        times=times,
        closed=closed,
        level=np.concatenate([trend.level[:-1], np.array(levels, trend.level.dtype)]),
        level_covariance=packed.pack(covariance),
        forecast=trend.forecast
        and trend.forecast.moved_on(change, np.diff(times[count - 1 :]), paths, metrics),
    )


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("srq,sq->sr", matrices, vectors))
