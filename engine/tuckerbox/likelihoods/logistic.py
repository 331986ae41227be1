"""Gaussian expectations of softplus and its derivatives, which Bernoulli and negative binomial share."""

import math

import numpy as np

from tuckerbox import parallel
from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Floats
from tuckerbox.likelihoods.family import Numbers


def _rules(sizes: tuple[int, ...]) -> tuple[Floats, Floats, Floats]:
    """Gauss-Hermite rules end to end, without the nodes that weigh nothing."""
    rules = [np.polynomial.hermite_e.hermegauss(size) for size in sizes]
    kept = [(nodes[weights > 1e-9], weights[weights > 1e-9]) for nodes, weights in rules]
    starts = np.cumsum([0, *(len(nodes) for nodes, _ in kept)])
    return starts, np.concatenate([n for n, _ in kept]), np.concatenate([w / w.sum() for _, w in kept])


# The integrands turn within about one unit of x, so a wider Gaussian needs more points.
_UP_TO_VARIANCE = np.array([0.0, 0.1, 0.6, 2.0, 6.0, 20.0, np.inf])
_STARTS, _NODES, _WEIGHTS = _rules((1, 3, 5, 9, 17, 45, 150))


def expectations(m: Floats, v: Numbers) -> Floats:
    """(4, n): E softplus(x), E sigmoid(x), E sigmoid(-x) and E sigmoid'(x) for x ~ N(m, v)."""
    m, variance = np.array(m, np.float64), np.full(len(m), v, np.float64)
    out = np.empty((len(m), 4))
    parallel.each(lambda span: _integrate(m[span], variance[span], out[span]), parallel.spans(len(m), 500))
    return out.T


@kernel
def _integrate(m: Floats, v: Floats, out: Floats) -> None:
    for n in range(len(m)):
        rule = 0
        while v[n] > _UP_TO_VARIANCE[rule]:
            rule += 1
        sd = math.sqrt(max(v[n], 0.0))
        softplus = up = down = slope = 0.0
        for k in range(_STARTS[rule], _STARTS[rule + 1]):
            x, weight = m[n] + sd * _NODES[k], _WEIGHTS[k]
            small = math.exp(-abs(x))
            high = 1 / (1 + small)
            low = small * high
            softplus += weight * (
                max(x, 0.0) + (math.log(1 + small) if small > 1e-4 else 2 * small / (2 + small))
            )
            up += weight * (high if x > 0 else low)
            down += weight * (low if x > 0 else high)
            slope += weight * high * low
        out[n, 0], out[n, 1], out[n, 2], out[n, 3] = softplus, up, down, slope
