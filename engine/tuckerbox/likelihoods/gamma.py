"""Positive values with mean mu = exp(eta) and variance phi mu^2."""

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Mask, Numbers
from tuckerbox.likelihoods.family import LARGEST_LOG_MEAN, Expected, LogLink
from tuckerbox.likelihoods.profile import Profile


class Gamma(LogLink):
    support = "greater than 0"
    dispersed = True

    def suits(self, profile: Profile) -> bool:
        return profile.skewed and profile.many_levels and profile.positive and not profile.counts

    def outside(self, y: Floats) -> Mask:
        return y <= 0

    def standardise(self, values: Floats) -> tuple[float, float]:
        return 0.0, float(np.exp(np.log(values).mean()))

    def start(self, y: Floats, offset: float, phi: Numbers) -> tuple[Floats, Floats]:
        return np.log(y), np.ones_like(y) / phi

    def expected(self, y: Floats, m: Floats, v: Numbers, phi: Numbers) -> Expected:
        shape, log_y = 1 / phi, np.log(y)
        ratio = np.exp(np.minimum(log_y - m + v / 2, LARGEST_LOG_MEAN))  # E[y / mu]
        log_density = shape * (log_y - m - ratio + np.log(shape)) - log_y - special.gammaln(shape)
        return Expected(log_density, shape * (ratio - 1), shape * ratio)

    def damped(self, slope: Floats, curvature: Floats) -> Floats:
        return np.asarray(np.maximum(curvature, np.abs(slope)))

    def variance(self, m: Floats, v: Floats, phi: Numbers) -> Floats:
        return np.asarray(self.widened(v, phi) * self.mean(m, v, phi) ** 2)

    def tails(self, y: Floats, m: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats]:
        shape = 1 / self.widened(v, phi)
        x = shape * np.maximum(y, 0) / self.mean(m, v, phi)
        return special.gammainc(shape, x), special.gammaincc(shape, x)

    def quantile(self, p: Numbers, m: Floats, v: Floats, phi: Numbers) -> Floats:
        shape = 1 / self.widened(v, phi)
        return np.asarray(special.gammaincinv(shape, p) / shape * self.mean(m, v, phi))


FAMILY = Gamma()
