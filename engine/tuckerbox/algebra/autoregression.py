"""The Kalman filter and smoother (de Jong 1989) for many scalar series, which `kalman` would pad to vectors.

Series s has the nodes starts[s]:starts[s + 1], in order of time. Node n sees the state as values[n], with
the variance noise[n]. The state is stationary, and a row (slow, fast, w) of `shapes` gives its covariance:

    Cov(d_t, d_(t+g)) = w slow^g + (1 - w) fast^g

That is one AR(1) if w is 1, the sum of two below it, and a smooth AR(2) above it. The filter tracks the part
S of the state's covariance that the nodes explain, so it never needs the whole (Foreman-Mackey et al. 2017).
"""

import numpy as np

from tuckerbox.algebra.simd import inlined, kernel
from tuckerbox.arrays import Floats, Ints

USUAL_GAPS = 8  # whole numbers of steps up to this, whose decays are worked out only once
STRIDE = 16  # nodes between the beliefs that are kept. A query works out those around it again.

Belief = tuple[float, float, float, float, float]
"""A vector (slow, fast), and the upper triangle of a matrix: the mean and S, or going back, r and N."""


@kernel
def innovations(
    starts: Ints, times: Floats, values: Floats, noise: Floats, shapes: Floats, shares: Floats
) -> tuple[Floats, Floats]:
    """(S, G) each: the sums of e^2 / F and of log F over the one-step errors e and their variances F.

    At grid point g the state has shapes[g], and the noise is multiplied by shares[g].
    """
    count = len(shares)
    squares, logs = np.zeros((len(starts) - 1, count)), np.zeros((len(starts) - 1, count))
    slow, fast, w = shapes[:, 0].copy(), shapes[:, 1].copy(), shapes[:, 2].copy()
    kept, gaps, product = np.empty((USUAL_GAPS + 1, 2, count)), np.full(USUAL_GAPS + 1, -1.0), np.ones(count)
    for s in range(len(squares)):
        a, b, aa, ab, bb = np.zeros(count), np.zeros(count), np.zeros(count), np.zeros(count), np.zeros(count)
        square, taken_out = np.zeros(count), 0.0
        for n in range(starts[s], starts[s + 1]):
            gap = times[n] - times[n - 1] if n > starts[s] else 1.0
            row = int(gap) if gap <= USUAL_GAPS and gap == int(gap) else 0
            slow_kept, fast_kept = kept[row, 0], kept[row, 1]
            if gaps[row] != gap:
                gaps[row] = gap
                for g in range(count):
                    same = g > 0 and slow[g] == slow[g - 1] and fast[g] == fast[g - 1]
                    slow_kept[g] = slow_kept[g - 1] if same else _power(slow[g], gap)
                    fast_kept[g] = fast_kept[g - 1] if same else _power(fast[g], gap)
            value, level = values[n], noise[n]
            unit = 1 / (1 + level)  # or the product could overflow
            taken_out -= np.log(unit)
            for g in range(count):
                prior = _carried((a[g], b[g], aa[g], ab[g], bb[g]), slow_kept[g], fast_kept[g])
                (a[g], b[g], aa[g], ab[g], bb[g]), error, total = _seen(prior, w[g], value, shares[g] * level)
                square[g] += error**2 / total
                product[g] *= total * unit
            if (starts[s + 1] - n) % 16 == 1:  # a logarithm costs more than all the rest
                logs[s] += np.log(product)
                product[:] = 1
        squares[s] = square
        logs[s] += taken_out
    return squares, logs


@kernel
def checkpoints(starts: Ints, times: Floats, values: Floats, noise: Floats, shapes: Floats) -> Floats:
    """(blocks, 2, 5): at each block's first node, the forward belief before it and the backward one."""
    kept, found = np.zeros((len(times) // STRIDE + 1, 2, 5)), np.zeros((np.diff(starts).max() + 2, 2, 5))
    for s in range(len(shapes)):
        first, stop = starts[s], starts[s + 1]
        found[stop - first + 1] = 0
        _smooth(times, values, noise, shapes[s], first, stop, found)
        for n in range(first + -first % STRIDE, stop, STRIDE):
            kept[n // STRIDE, 0], kept[n // STRIDE, 1] = found[n - first, 0], found[n - first + 1, 1]
    return kept


@kernel
def posterior(
    starts: Ints,
    times: Floats,
    values: Floats,
    noise: Floats,
    shapes: Floats,
    kept: Floats,
    series: Ints,
    at: Floats,
    left_out: bool,
) -> Floats:
    """(5, q): the state's mean and variance at these times, and the steps to the nodes on either side.

    The last row is the squared difference between those nodes, over its expectation.
    """
    moments, found, smoothed = np.empty((5, len(at))), np.empty((STRIDE + 2, 2, 5)), -1
    for k, s in enumerate(series):
        (slow, fast, w), begin, end = shapes[s], starts[s], starts[s + 1]
        later = begin + np.searchsorted(times[begin:end], at[k], "right")
        block = min(later, end - 1) // STRIDE
        first, stop = max(block * STRIDE, begin), min((block + 1) * STRIDE, end)
        if first != smoothed:
            found[:] = 0
            if first > begin:
                found[0, 0] = kept[block, 0]
            if stop < end:
                found[stop - first + 1, 1] = kept[block + 1, 1]
            _smooth(times, values, noise, shapes[s], first, stop, found)
            smoothed = first
        earlier = later - 1
        since = at[k] - times[earlier] if earlier >= begin else np.inf
        until = times[later] - at[k] if later < end else np.inf
        before = _belief(found[later - first, 0], slow, fast, since)
        (p, q), (a, b, aa, ab, bb) = (
            _links(before, w),
            _belief(found[later - first + 1, 1], slow, fast, until),
        )
        mean, variance = (
            before[0] + before[1] + p * a + q * b,
            p + q - p * p * aa - 2 * p * q * ab - q * q * bb,
        )
        if left_out and since == 0:
            freed = noise[earlier] / (noise[earlier] - variance)
            mean, variance = values[earlier] + (mean - values[earlier]) * freed, variance * freed
            earlier -= 1
            since = at[k] - times[earlier] if earlier >= begin else np.inf
        jump = 1.0
        if since > 0 and since + until < np.inf:
            kept_share = w * _power(slow, since + until) + (1 - w) * _power(fast, since + until)
            jump = (values[later] - values[earlier]) ** 2 / (
                2 - 2 * kept_share + noise[earlier] + noise[later]
            )
        moments[:, k] = mean, max(variance, 0.0), since, until, jump
    return moments


@kernel
def _smooth(
    times: Floats, values: Floats, noise: Floats, shape: Floats, first: int, stop: int, found: Floats
) -> None:
    """found[1 + k] gets both beliefs at node first + k. The rows around them hold the neighbours'."""
    slow, fast, w = shape
    for n in range(first, stop):
        prior = _belief(found[n - first, 0], slow, fast, abs(times[n] - times[n - 1]))
        found[n - first + 1, 0], error, total = _seen(prior, w, float(values[n]), float(noise[n]))
        p, q = _links(prior, w)
        found[n - first + 1, 1] = p, q, error, total, 0.0
    for n in range(stop - 1, first - 1, -1):
        p, q, error, total, _ = found[n - first + 1, 1]
        a, b, aa, ab, bb = _belief(
            found[n - first + 2, 1], slow, fast, abs(times[(n + 1) % len(times)] - times[n])
        )
        x, y = (aa * p + ab * q) / total, (ab * p + bb * q) / total
        pull, precision = (error - p * a - q * b) / total, (1 + p * x + q * y) / total
        found[n - first + 1, 1] = (
            a + pull,
            b + pull,
            aa - 2 * x + precision,
            ab - x - y + precision,
            bb - 2 * y + precision,
        )


@inlined
def _belief(row: Floats, slow: float, fast: float, gap: float) -> Belief:
    return _carried((row[0], row[1], row[2], row[3], row[4]), _power(slow, gap), _power(fast, gap))


@inlined
def _power(decay: float, gap: float) -> float:
    return decay if gap == 1 else decay**gap


@inlined
def _carried(belief: Belief, slow: float, fast: float) -> Belief:
    a, b, aa, ab, bb = belief
    return slow * a, fast * b, slow * slow * aa, slow * fast * ab, fast * fast * bb


@inlined
def _links(belief: Belief, w: float) -> tuple[float, float]:
    """The covariances of the two parts with their sum."""
    return w - belief[2] - belief[3], 1 - w - belief[3] - belief[4]


@inlined
def _seen(prior: Belief, w: float, value: float, noise: float) -> tuple[Belief, float, float]:
    """Also gives the error and its variance."""
    (a, b, aa, ab, bb), (p, q) = prior, _links(prior, w)
    error, total = value - a - b, p + q + noise
    x, y = p / total, q / total
    return (a + x * error, b + y * error, aa + x * p, ab + x * q, bb + y * q), error, total
