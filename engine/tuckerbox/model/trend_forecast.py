"""Where a time mode's rows go after its last time, apart from their seasons.

The fit's prior has one decay for all components and no slope, which serves between known times. Beyond them,
growth and a passing disturbance need different rules. So each leading direction of the rows' path is taken as
a series of its own, y_t = slope t + level_t + noise_t, whose level is a damped random walk. Its parameters
are averaged over a grid, weighted by the Kalman filter's likelihood.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from tuckerbox.algebra import packed
from tuckerbox.algebra.random_walk import carried, spread
from tuckerbox.arrays import Floats
from tuckerbox.likelihoods.family import Numbers

LEAST_TIMES = 8
MOST_TIMES = 1000
DIRECTIONS = 8
COURSE_NUMBERS = 9
DECAYS = (0.3, 0.6, 0.8, 0.9, 0.96, 0.99, 1.0)
STEP_SHARES = (0.003, 0.02, 0.1, 0.3, 0.6, 0.99)  # a step's variance, over that plus the noise's
DECAY_PRICE = 2.0  # in log likelihood
SLOPE_PRICE = 2.5


@dataclass(frozen=True, eq=False)
class TrendForecast:
    """Every array starts with the members."""

    centre: Floats
    """(members, R)."""
    directions: Floats
    """(members, K, R)."""
    courses: Floats
    """(members, K, COURSE_NUMBERS): for each direction, the numbers that `rows` names."""
    remainder: Floats
    """(members, P): the packed covariance of what the directions leave."""

    @classmethod
    def of(cls, times: Floats, paths: Floats, metrics: Floats, doubts: Floats) -> Self | None:
        """From rows (members, T, R), the metric (members, R, R) of their slices, and their own covariance.

        `times` are counted from the mode's last, so they end below 0 if that has no cells.
        """
        if len(times) < LEAST_TIMES:
            return None
        centre = paths.mean(axis=1, dtype=np.float64)
        paths = paths - centre[:, None]
        values, vectors = np.linalg.eigh(metrics)
        weighed = paths @ (vectors * np.sqrt(np.maximum(values, 0))[:, None])
        series = np.linalg.svd(weighed, full_matrices=False)[0][:, :, :DIRECTIONS]
        directions = series.mT @ paths
        left = paths - series @ directions
        courses = _courses(times, series.transpose(1, 0, 2).reshape(len(times), -1))
        remainder = packed.pack(left.mT @ left) / len(times) + doubts
        return cls(centre, directions, courses.T.reshape(*directions.shape[:2], -1), remainder)

    @classmethod
    def joined(cls, parts: Sequence["TrendForecast"]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def last(self) -> float:
        """The last time that had cells."""
        return float(self.courses[0, 0, 4])

    def rows(self, ahead: Floats) -> tuple[Floats, Floats]:
        """Means (n, members, R) and packed covariances. A slope fades over the span that it was seen for."""
        courses = self.courses.transpose(2, 0, 1)[..., None]
        level, slope, decay, span, last, level_doubt, slope_doubt, step, noise = courses
        ahead = ahead - last
        kept, reach = carried(decay, ahead), -span * np.expm1(-ahead / span)
        series = kept * level + reach * slope
        variances = kept**2 * level_doubt + reach**2 * slope_doubt + spread(decay, ahead) * step + noise
        variances += ((ahead - reach) * slope) ** 2  # the slope may just as well hold
        means, covariances = series.mT @ self.directions, variances.mT @ self._squares
        return self.centre + means.swapaxes(0, 1), self.remainder + covariances.swapaxes(0, 1)

    @cached_property
    def _squares(self) -> Floats:
        return np.array([packed.pack(own[:, :, None] * own[:, None, :]) for own in self.directions])


def _courses(times: Floats, series: Floats) -> Floats:
    """(COURSE_NUMBERS, n), for the series (T, n)."""
    grid = [(decay, share, 0.0) for decay in DECAYS for share in STEP_SHARES]
    decay, share, sloped = np.array(grid + [(1.0, share, 1.0) for share in STEP_SHARES]).T[..., None]
    span, centred = times[-1] - times[0], times - times.mean()
    # The ends give a walk's slope, and least squares that of a line with noise.
    slope = sloped * ((series[-1] - series[0]) / span + centred @ series / (centred @ centred)) / 2
    likelihood, level, doubt, scale = _filtered(times, series, slope, decay, share)
    likelihood -= DECAY_PRICE * (decay < 1) + SLOPE_PRICE * sloped
    weights = np.exp(likelihood - likelihood.max(axis=0))
    weights /= weights.sum(axis=0)

    def mean(values: Numbers) -> Floats:
        return np.asarray((weights * values).sum(axis=0))

    level_doubt = mean(scale * doubt + (level - mean(level)) ** 2)
    slope_doubt = mean(sloped * scale * share / span + (slope - mean(slope)) ** 2)
    variances = level_doubt, slope_doubt, mean(scale * share), mean(scale * (1 - share))
    extent = np.broadcast_to([[span], [times[-1]]], (2, series.shape[1]))
    return np.array([mean(level), mean(slope), np.minimum(mean(decay), 1.0), *extent, *variances])


def _filtered(
    times: Floats, series: Floats, slope: Floats, decay: Floats, share: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """By grid point and series: the log likelihood, the last level, its variance, and the unit of that."""
    noise, gaps = 1 - share, np.diff(times)
    keeps, steps = carried(decay, gaps).T[..., None], (share * spread(decay, gaps)).T[..., None]
    level, doubt = series[0] - slope * (times[0] - times[-1]), noise
    squares, log_variances = np.full(level.shape, 1e-30), np.zeros(decay.shape)
    for values, before, kept, step in zip(series[1:], times[1:] - times[-1], keeps, steps, strict=True):
        level *= kept
        doubt = kept**2 * doubt + step
        error, variance = values - slope * before - level, doubt + noise
        level += doubt / variance * error
        doubt = doubt * noise / variance
        squares += error**2 / variance
        log_variances += np.log(variance)
    scale = squares / len(gaps)
    return -(len(gaps) * np.log(scale) + log_variances) / 2, level, doubt, scale
