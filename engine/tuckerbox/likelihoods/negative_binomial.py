"""Counts with mean mu = exp(eta) and variance mu + phi mu^2."""

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Numbers
from tuckerbox.likelihoods import logistic
from tuckerbox.likelihoods.family import Expected
from tuckerbox.likelihoods.poisson import Poisson, log_gamma
from tuckerbox.likelihoods.profile import Profile


class NegativeBinomial(Poisson):
    dispersed = True

    def suits(self, profile: Profile) -> bool:
        return profile.skewed and profile.counts and profile.large

    def start(self, y: Floats, offset: float, phi: Numbers) -> tuple[Floats, Floats]:
        guess, weight = super().start(y, offset, phi)
        return guess, weight / (1 + 0.1 * weight)

    def expected(self, y: Floats, m: Floats, v: Numbers, phi: Numbers) -> Expected:
        """With r = 1 / phi and x = eta + log phi, l = y x - (y + r) softplus(x) + log C(y + r - 1, y)."""
        size, x = 1 / phi, m + np.log(phi)
        softplus, up, down, curvature = logistic.expectations(x, v)
        choices = log_gamma(y, size) - special.gammaln(size) - log_gamma(y, 1.0)
        return Expected(y * x - (y + size) * softplus + choices, y * down - size * up, (y + size) * curvature)


FAMILY = NegativeBinomial()
