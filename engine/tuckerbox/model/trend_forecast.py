"""Where a time mode's rows go after its last time, apart from their seasons.

The fit's prior has one decay for all components and no slope, which serves between known times. Beyond them,
growth and a passing disturbance need different rules. So each leading direction of the rows' path is taken as
a series of its own, y_t = slope t + level_t + noise_t, whose level is a damped random walk. Its parameters
are averaged over a grid, weighted by the Kalman filter's likelihood.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from tuckerbox.algebra import packed
from tuckerbox.algebra.random_walk import carried, spread
from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Floats, Numbers
from tuckerbox.formats.stored import stored

LEAST_TIMES = 8
MOST_TIMES = 1000
DIRECTIONS = 8
DECAYS = (0.3, 0.6, 0.8, 0.9, 0.96, 0.99, 1.0)
STEP_SHARES = (0.003, 0.02, 0.1, 0.3, 0.6, 0.99)  # a step's variance, over that plus the noise's
DECAY_PRICE = 2.0  # in log likelihood
SLOPE_PRICE = 2.5


@dataclass(frozen=True, eq=False)
class TrendForecast:
    centre: Annotated[Floats, stored("centre", "members rank")]
    directions: Annotated[Floats, stored("directions", "members directions rank")]
    remainder: Annotated[Floats, stored("remainder", "members packed")]
    """The covariance of what the directions leave."""
    span: Annotated[float, stored("span")]
    last: Annotated[float, stored("last")]
    """The last time that had cells."""
    level: Annotated[Floats, stored("level", "members directions")]
    slope: Annotated[Floats, stored("slope", "members directions")]
    decay: Annotated[Floats, stored("decay", "members directions")]
    level_variance: Annotated[Floats, stored("level_variance", "members directions")]
    slope_variance: Annotated[Floats, stored("slope_variance", "members directions")]
    step_variance: Annotated[Floats, stored("step_variance", "members directions")]
    noise_variance: Annotated[Floats, stored("noise_variance", "members directions")]

    @classmethod
    def of(cls, times: Floats, paths: Floats, metrics: Floats, covariances: Floats) -> Self | None:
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
        fitted = _averaged_over_grid(times, series.transpose(1, 0, 2).reshape(len(times), -1))
        by_member = {name: numbers.reshape(directions.shape[:2]) for name, numbers in fitted.items()}
        remainder = packed.pack(left.mT @ left) / len(times) + covariances
        return cls(centre, directions, remainder, float(times[-1] - times[0]), float(times[-1]), **by_member)

    def rows(self, ahead: Floats) -> tuple[Floats, Floats]:
        """Means (n, members, R) and packed covariances. A slope fades over the span that it was seen for."""
        ahead = (ahead - self.last)[:, None, None]
        kept, reach = carried(self.decay, ahead), -self.span * np.expm1(-ahead / self.span)
        series = kept * self.level + reach * self.slope
        variances = kept**2 * self.level_variance + reach**2 * self.slope_variance + self.noise_variance
        variances += spread(self.decay, ahead) * self.step_variance
        variances += ((ahead - reach) * self.slope) ** 2  # the slope may just as well hold
        means, covariances = series.swapaxes(0, 1) @ self.directions, variances.swapaxes(0, 1) @ self._squares
        return self.centre + means.swapaxes(0, 1), self.remainder + covariances.swapaxes(0, 1)

    def moved_on(self, change: Floats, gaps: Floats, paths: Floats, metrics: Floats) -> Self:
        """Filtered through more rows (n, members, R), once the last one has moved by `change`."""
        weighed = self.directions @ metrics
        onto = np.linalg.pinv(weighed @ self.directions.mT, hermitian=True) @ weighed
        variance, noise = self.level_variance, self.noise_variance
        level = self.level + np.minimum(variance / noise, 1) * np.einsum("sdr,sr->sd", onto, change)
        for gap, values in zip(gaps, np.einsum("sdr,tsr->tsd", onto, paths - self.centre), strict=True):
            kept = carried(self.decay, gap)
            level = kept * level + gap * self.slope
            variance = kept**2 * variance + spread(self.decay, gap) * self.step_variance
            gain = variance / (variance + noise)
            level, variance = level + gain * (values - level), gain * noise
        return replace(self, level=level, level_variance=variance, span=self.span + float(gaps.sum()))

    @cached_property
    def _squares(self) -> Floats:
        return np.array([packed.pack(rows[:, :, None] * rows[:, None, :]) for rows in self.directions])


def _averaged_over_grid(times: Floats, series: Floats) -> dict[str, Floats]:
    """Each of the n series' (T, n) state and parameters, by their names in `TrendForecast`."""
    grid = [(decay, share, 0.0) for decay in DECAYS for share in STEP_SHARES]
    decay, share, sloped = np.array(grid + [(1.0, share, 1.0) for share in STEP_SHARES]).T[..., None]
    span, centred = times[-1] - times[0], times - times.mean()
    # The ends give a walk's slope, and least squares that of a line with noise.
    slope = sloped * ((series[-1] - series[0]) / span + centred @ series / (centred @ centred)) / 2
    gaps, ago = np.diff(times), times - times[-1]
    keeps, steps = carried(decay, gaps), share * spread(decay, gaps)
    likelihood, level, uncertainty, scale = _filtered(
        ago, np.ascontiguousarray(series), slope, keeps, steps, 1 - share[:, 0]
    )
    likelihood -= DECAY_PRICE * (decay < 1) + SLOPE_PRICE * sloped
    weights = np.exp(likelihood - likelihood.max(axis=0))
    weights /= weights.sum(axis=0)

    def mean(values: Numbers) -> Floats:
        return np.asarray((weights * values).sum(axis=0))

    return {
        "level": mean(level),
        "slope": mean(slope),
        "decay": np.minimum(mean(decay), 1.0),
        "level_variance": mean(scale * uncertainty + (level - mean(level)) ** 2),
        "slope_variance": mean(sloped * scale * share / span + (slope - mean(slope)) ** 2),
        "step_variance": mean(scale * share),
        "noise_variance": mean(scale * (1 - share)),
    }


@kernel
def _filtered(
    times: Floats, series: Floats, slope: Floats, keeps: Floats, steps: Floats, noise: Floats
) -> Floats:
    """(4, G, n): the log likelihood, the last level, its variance, and the unit of all the variances.

    At grid point g, the level keeps keeps[g, t] of itself after time t, and gains the variance steps[g, t].
    """
    (points, gaps), count = keeps.shape, series.shape[1]
    found = np.empty((4, points, count))
    for g in range(points):
        level, squares, uncertainty, logs = np.empty(count), np.full(count, 1e-30), noise[g], 0.0
        for n in range(count):
            level[n] = series[0, n] - slope[g, n] * times[0]
        for t in range(gaps):
            kept, time = keeps[g, t], times[t + 1]
            uncertainty = kept**2 * uncertainty + steps[g, t]
            precision = 1 / (uncertainty + noise[g])
            for n in range(count):
                error = series[t + 1, n] - slope[g, n] * time - kept * level[n]
                level[n] = kept * level[n] + uncertainty * precision * error
                squares[n] += error**2 * precision
            uncertainty, logs = uncertainty * noise[g] * precision, logs - np.log(precision)
        for n in range(count):
            found[0, g, n], found[1, g, n] = -(gaps * np.log(squares[n] / gaps) + logs) / 2, level[n]
            found[2, g, n], found[3, g, n] = uncertainty, squares[n] / gaps
    return found
