"""Gaussian expectations of softplus and its derivatives, which Bernoulli and negative binomial share."""

import math

import numpy as np

from tuckerbox import parallel
from tuckerbox.algebra.simd import LANES, by_sign, kernel, load, splat, total
from tuckerbox.arrays import Floats, Numbers


def _rules(sizes: tuple[int, ...]) -> tuple[Floats, Floats, Floats]:
    """Gauss-Hermite rules end to end, then a wide trapezoid rule, each a whole number of vectors long."""
    even = np.linspace(-6.0, 6.0, 16 * LANES)
    rules = [*map(np.polynomial.hermite_e.hermegauss, sizes), (even, np.exp(-(even**2) / 2))]
    starts = np.cumsum([0, *(len(nodes) for nodes, _ in rules)])
    return starts, np.concatenate([n for n, _ in rules]), np.concatenate([w / w.sum() for _, w in rules])


# The integrands turn within about one unit of x, so a wider Gaussian needs more points.
_UP_TO_VARIANCE = np.array([5.0, 11.0, 22.0, np.inf])
_STARTS, _NODES, _WEIGHTS = _rules((LANES, 2 * LANES, 4 * LANES))
_EXP = 1 / np.array([float(math.factorial(power)) for power in range(10, -1, -1)])
_ATANH = 2 / np.arange(21.0, 0.0, -2.0)  # log(1 + s) = 2 atanh(s / (2 + s))


def expectations(m: Floats, v: Numbers) -> Floats:
    """(4, n): E softplus(x), E sigmoid(x), E sigmoid(-x) and E sigmoid'(x) for x ~ N(m, v)."""
    m, variance = np.array(m, np.float64), np.full(len(m), v, np.float64)
    out = np.empty((len(m), 4))
    parallel.each(
        lambda span: _integrate(_NODES, _WEIGHTS, m[span], variance[span], out[span]),
        parallel.spans(len(m), 400),
    )
    return out.T


@kernel
def _integrate(nodes: Floats, weights: Floats, m: Floats, v: Floats, out: Floats) -> None:
    """One node to a lane. There is no vector exp or log, so both are short series, good to about 1e-10."""
    zero, one, limit = splat(m, 0.0), splat(m, 1.0), splat(m, 128.0)
    for n in range(len(m)):
        rule = 0
        while v[n] > _UP_TO_VARIANCE[rule]:
            rule += 1
        centre, sd = splat(m, m[n]), splat(m, math.sqrt(max(v[n], 0.0)))
        softplus = up = down = slope = zero
        for k in range(_STARTS[rule], _STARTS[rule + 1], LANES):
            x, weight = centre + sd * load(nodes, k), load(weights, k)
            size = by_sign(x, x, zero - x)
            part, small = by_sign(size - limit, limit, size) * splat(m, -1 / 256), splat(m, _EXP[0])
            for term in range(1, len(_EXP)):
                small = small * part + splat(m, _EXP[term])
            for _ in range(8):
                small = small * small  # exp(-|x|) = exp(-|x| / 256)^256
            shared = one / ((one + small) * (one + one + small))
            high, ratio, series = shared * (one + one + small), shared * (one + small) * small, zero
            for term in range(len(_ATANH)):
                series = series * (ratio * ratio) + splat(m, _ATANH[term])
            low = small * high
            softplus = softplus + weight * (by_sign(x, x, zero) + ratio * series)
            up, down = up + weight * by_sign(x, high, low), down + weight * by_sign(x, low, high)
            slope = slope + weight * (high * low)
        out[n, 0], out[n, 1], out[n, 2], out[n, 3] = total(softplus), total(up), total(down), total(slope)
