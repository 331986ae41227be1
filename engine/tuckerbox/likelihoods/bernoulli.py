"""P(y = 1) = sigmoid(eta)."""

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Mask, Numbers
from tuckerbox.likelihoods import logistic
from tuckerbox.likelihoods.family import Expected, Family


class Bernoulli(Family):
    support = "0 or 1"
    discrete = binary = True

    def outside(self, y: Floats) -> Mask:
        return np.asarray((y != 0) & (y != 1))

    def standardise(self, values: Floats) -> tuple[float, float]:
        return float(special.logit((values.sum() + 0.5) / (len(values) + 1))), 1.0

    def start(self, y: Floats, offset: float, phi: Numbers) -> tuple[Floats, Floats]:
        guess = 0.8 * y + 0.2 * special.expit(offset)
        return special.logit(guess), np.full_like(y, 0.15)

    def expected(self, y: Floats, m: Floats, v: Numbers, phi: Numbers) -> Expected:
        softplus, one, zero, curvature = logistic.expectations(m, v)
        return Expected(y * m - softplus, np.where(y == 1, zero, -one), curvature)

    def mean(self, m: Floats, v: Numbers, phi: Numbers) -> Floats:
        return np.asarray(logistic.expectations(m, v)[1])

    def variance(self, m: Floats, v: Floats, phi: Numbers) -> Floats:
        _, one, zero, _ = logistic.expectations(m, v)
        return np.asarray(one * zero)

    def tails(self, y: Floats, m: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats]:
        _, one, zero, _ = logistic.expectations(m, v)
        return np.where(y == 0, zero, y > 0), np.where(y == 0, one, y < 0)

    def quantile(self, p: Numbers, m: Floats, v: Floats, phi: Numbers) -> Floats:
        return np.asarray(logistic.expectations(m, v)[2] < p, np.float64)


FAMILY = Bernoulli()
