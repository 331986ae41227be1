"""A series' own course, and the Kalman filter that follows it but not its faults.

    error[t] = level[t] + swing[t] + N(0, noise + extra[t])
    level[t] = level[t - 1] + N(0, drift),    swing[t] = decay swing[t - 1] + N(0, (1 - decay^2) spread)

At each cell the filter compares the mean of the next 1, 2, 4, ... cells with its forecast. Where one is too
far off, it coasts until the series is back, or until it has waited long enough to take the new level.
"""

import itertools
from typing import NamedTuple

import numpy as np

from tuckerbox.algebra import autoregression
from tuckerbox.algebra.simd import inlined, kernel
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.queries.monitor.panel import Panel, starts_of

WINDOWS = 2 ** np.arange(6)
# Drift and noise are over the variance of a swing's step.
GRID = np.array(
    [*itertools.product((1e-7, 1e-3, 1e-2, 0.1, 3.0), (0.4, 0.75, 0.93), (0.02, 1.0, 5.0, 100.0))]
)
SLOW = 0.9995  # a decay that stands for a random walk
BLOCK = 512  # cells whose windows are averaged at a time
FIRST_CELLS = 5  # whose median is the level at the start
BACK = 1.5  # standard deviations of the coasting forecast, within which a series is back
UNDECIDED, DECIDED = 2.0, 7.0  # log odds that a fault is over

Belief = tuple[float, float, float, float, float]
"""The level, the swing, and the upper triangle of their covariance."""


class Courses(NamedTuple):
    shapes: Floats
    """(series, 5): drift, decay, spread, noise, and the bend of its transform."""
    windows: Floats
    """(series, WINDOWS, 2): the swing's mean decay over each, and the variance that arises within it."""


def fit_courses(panel: Panel, errors: Floats, chosen: Mask, least_noise: Floats, bends: Floats) -> Courses:
    """Each series' likeliest point of GRID, on the chosen cells."""
    low, centre, high = panel.quantiles(np.where(chosen, errors, np.nan), 0.02, 0.5, 0.98)
    ends = (panel.by_cell(1.5 * (end - centre)) for end in (low, high))
    values = (errors - panel.by_cell(centre)).clip(*ends)[chosen]
    drift, decay, noise = GRID.T
    level, spread = drift / (1 - SLOW**2), 1 / (1 - decay**2)
    starts, total = starts_of(panel.series[chosen], len(panel.lengths)), level + spread
    shapes = np.c_[np.full(len(GRID), SLOW), decay, level / total]
    squares, logs = autoregression.innovations(
        starts, panel.steps[chosen], values, np.ones(len(values)), shapes, noise / total
    )
    counts = np.maximum(np.diff(starts), 1)
    best = (counts[:, None] * np.log(squares + 1e-300) + logs).argmin(axis=1)
    unit = squares[np.arange(len(best)), best] / counts / total[best]
    drift, decay, spread = unit * drift[best], decay[best], unit * spread[best]
    noise = np.maximum(unit * noise[best], least_noise)
    windows = np.empty((len(best), len(WINDOWS), 2))
    for w, length in enumerate(WINDOWS):
        reach = np.cumsum(decay[:, None] ** np.arange(length), axis=1) / length  # of a step, on the mean
        walked = ((np.arange(1, length) / length) ** 2).sum()
        swung = (1 - decay**2) * (reach[:, :-1] ** 2).sum(axis=1)
        windows[:, w] = np.c_[reach[:, -1], noise / length + drift * walked + spread * swung]
    return Courses(np.c_[drift, decay, spread, noise, bends], windows)


class Followed(NamedTuple):
    """By cell."""

    excess: Floats
    """Its error less the filter's forecast."""
    variances: Floats
    scores: Floats
    """(WINDOWS, cells): the standardised excess of the window that starts here. NaN if there is none."""
    onsets: Ints
    """At a fault's first cell, how many it has. Else 0."""
    jumps: Floats
    """At the last cell of a fault that became the new normal, the change of level. Else 0."""


def follow(
    panel: Panel,
    courses: Courses,
    errors: Floats,
    extra: Floats,
    skipped: Mask,
    limits: Floats,
    patience: int,
) -> Followed:
    """`limits` (series, WINDOWS) are the scores at which a fault starts. `skipped` cells teach nothing."""
    count = len(errors)
    excess, variances, jumps = np.zeros((3, count))
    found = Followed(excess, variances, np.empty((len(WINDOWS), count)), np.zeros(count, np.int64), jumps)
    early = errors[panel.starts[:-1, None] + np.arange(FIRST_CELLS)]
    levels, cells = np.median(early, axis=1), np.array([panel.steps, errors, extra, skipped])
    limits = np.ascontiguousarray(limits)  # another layout would compile the kernel again
    _follow(panel.starts, cells, levels, *courses, limits, patience, *found)
    return found


STEP, ERROR, EXTRA, SKIPPED = range(4)  # the rows of `cells`


@kernel
def _follow(
    starts: Ints,
    cells: Floats,
    levels: Floats,
    shapes: Floats,
    windows: Floats,
    limits: Floats,
    patience: int,
    excess: Floats,
    variances: Floats,
    scores: Floats,
    onsets: Ints,
    jumps: Floats,
) -> None:
    spare, means = np.empty(len(WINDOWS)), np.empty((2, len(WINDOWS), BLOCK + 2 * WINDOWS[-1]))
    for s in range(len(levels)):
        first, stop, shape = starts[s], starts[s + 1], shapes[s]
        own_windows, own_limits = windows[s], limits[s]
        belief, faulty_until, jump = (levels[s], 0.0, shape[2] + shape[3], 0.0, shape[2]), first, 0.0
        for n in range(first, stop):
            at = (n - first) % BLOCK
            if at == 0:
                _window_means(cells, n, stop, means)
            excess[n] = cells[ERROR, n] - belief[0] - belief[1]
            variances[n] = belief[2] + 2 * belief[3] + belief[4] + shape[3] + cells[EXTRA, n]
            length, size = _scored(cells, n, means, at, belief, shape, own_windows, own_limits, spare)
            for w in range(len(WINDOWS)):
                scores[w, n] = spare[w]
            if length and n >= faulty_until and not cells[SKIPPED, n]:
                # A window that only reaches into a fault is too far off as well.
                later, before = belief, 0.0
                for m in range(n + 1, n + length):
                    before += cells[ERROR, m - 1] - belief[0] - belief[1]
                    later = _next(cells, m - 1, later, shape, False)
                    rest = _scored(cells, m, means, at + m - n, later, shape, own_windows, own_limits, spare)[
                        1
                    ]
                    if rest * before / (m - n) < rest**2 / 2:
                        length = 0
                if length and size * excess[n] > 0:
                    most = min(patience, max(n - first, FIRST_CELLS))
                    onsets[n], jump = _lasting(cells, n, size, stop, most, belief, shape)
                    faulty_until = n + onsets[n]
            if n + 1 == faulty_until and jump:
                jumps[n] = jump
                belief = (belief[0] + jump, 0.0, shape[2] + shape[3], 0.0, shape[2])
            if n + 1 < stop:
                belief = _next(cells, n, belief, shape, n >= faulty_until)


@kernel
def _window_means(cells: Floats, first: int, stop: int, means: Floats) -> None:
    """(2, WINDOWS, cells from `first`): of ERROR and of EXTRA, each from the means of its two halves.

    NaN for a window of several cells that holds a skipped one, or passes `stop`.
    """
    count = means.shape[2]
    for part, row in enumerate((ERROR, EXTRA)):
        for n in range(count):
            usable = first + n < stop and not cells[SKIPPED, first + n]
            means[part, 0, n] = cells[row, first + n] if usable else np.nan
        for w in range(1, len(WINDOWS)):
            firsts, seconds, both = means[part, w - 1], means[part, w - 1, WINDOWS[w - 1] :], means[part, w]
            for n in range(count + 1 - WINDOWS[w]):
                both[n] = (firsts[n] + seconds[n]) / 2
        for n in range(min(count, stop - first)):
            means[part, 0, n] = cells[row, first + n]


@kernel
def _scored(
    cells: Floats,
    n: int,
    means: Floats,
    at: int,
    belief: Belief,
    shape: Floats,
    windows: Floats,
    limits: Floats,
    scores: Floats,
) -> tuple[int, float]:
    """Scores the windows from n. Gives the length and the excess of the shortest that passes its limit."""
    level, swing, ll, ls, ss = belief
    length, found = 0, 0.0
    for w in range(len(WINDOWS)):
        size, kept, mean, extra = WINDOWS[w], windows[w, 0], means[0, w, at], means[1, w, at]
        scores[w] = np.nan
        if not np.isnan(mean):
            missed = max(cells[STEP, n + size - 1] - cells[STEP, n] + 1 - size, 0.0)
            # What absent peers would have told does not average out.
            variance = ll + 2 * kept * ls + kept**2 * ss + windows[w, 1] + extra + missed * shape[0]
            excess = mean - level - kept * swing
            # A rise is measured as in the values' own units. A logarithm makes even a tenfold one look mild.
            bent = np.expm1(min(shape[4] * excess, 100.0)) / shape[4] if shape[4] * excess > 0 else excess
            scores[w] = bent / np.sqrt(variance)
            if not length and abs(scores[w]) > limits[w]:
                length, found = size, excess
    return length, found


@kernel
def _next(cells: Floats, n: int, belief: Belief, shape: Floats, learns: bool) -> Belief:
    """The forecast for the cell after n, from that for n."""
    level, swing, ll, ls, ss = belief
    if learns and not cells[SKIPPED, n]:
        on_level, on_swing = ll + ls, ls + ss
        weight = 1 / (on_level + on_swing + shape[3] + cells[EXTRA, n])
        error = (cells[ERROR, n] - level - swing) * weight
        level, swing = level + on_level * error, swing + on_swing * error
        ll, ls, ss = ll - on_level**2 * weight, ls - on_level * on_swing * weight, ss - on_swing**2 * weight
    gap = cells[STEP, n + 1] - cells[STEP, n]
    kept = shape[1] if gap == 1 else shape[1] ** gap
    return level, kept * swing, ll + gap * shape[0], kept * ls, kept**2 * ss + (1 - kept**2) * shape[2]


@inlined
def _lasting(
    cells: Floats, n: int, size: float, stop: int, most: int, belief: Belief, shape: Floats
) -> tuple[int, float]:
    """The cells of the fault that starts at n, and the change of level if they reach `most`.

    It ends at the peak of a CUSUM: of how much nearer each excess is to `size` than 0.
    """
    sign, size, noise = np.sign(size), abs(size), shape[3] + shape[2] * (1 - shape[1] ** 2) + shape[0]
    reach, tolerance = max(size / 2, 2 * np.sqrt(noise)), max(1.5 * size, DECIDED * noise / size)
    total, peak, length, ahead = 0.0, -np.inf, 1, belief
    for m in range(n, min(stop, n + most)):
        if cells[SKIPPED, m] or total < peak - tolerance:
            return length, 0.0
        ahead = _next(cells, m - 1, ahead, shape, False) if m > n else ahead
        least = max(size / 2, BACK * np.sqrt(max(ahead[2] + 2 * ahead[3] + ahead[4], 0.0)))
        total += min(max(sign * (cells[ERROR, m] - ahead[0] - ahead[1]) - least, -reach), reach)
        if total > peak:
            peak, length = total, m + 1 - n
    if n + most >= stop:  # it goes on, unless the last cells clearly say otherwise
        return stop - n if (peak - total) * size < UNDECIDED * noise else length, 0.0
    if length < most - FIRST_CELLS // 2:
        return length, 0.0
    jump = 0.0
    for m in range(n + length // 2, n + length):
        jump += (cells[ERROR, m] - belief[0]) / (length - length // 2)
    return length, jump
