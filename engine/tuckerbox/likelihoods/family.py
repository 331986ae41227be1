"""What the engine asks of a likelihood.

Throughout, y is a value in its slice's units, the linear predictor is eta ~ N(m, v), and phi is the
dispersion: a variance, or the squared coefficient of variation of a positive mean.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Mask

Numbers: TypeAlias = Floats | float

LARGEST_LOG_MEAN = 60.0  # keeps exp, and the square of it, finite in float64
LARGEST_SCORE = 37.0  # the normal score beyond which a tail probability underflows


class Expected(NamedTuple):
    """Expectations over eta of the log density l, and of l' and -l''."""

    log_density: Floats
    slope: Floats
    curvature: Floats


class Family(ABC):
    support = "a finite number"
    discrete = False
    additive = False
    """y = eta + noise of variance phi: the sites are Gaussian given a weight, so draws are exact."""
    rooted = False
    """Whether y is the square root of the value."""
    dispersed = False
    """Whether there is a phi to learn."""

    def outside(self, y: Floats) -> Mask:
        """Which values the family cannot take."""
        return np.zeros(len(y), bool)

    @abstractmethod
    def standardise(self, values: Floats) -> tuple[float, float]:
        """(offset, scale): y = value / scale, and eta = offset fits their mean."""

    @abstractmethod
    def start(self, y: Floats, offset: float) -> tuple[Floats, Floats]:
        """A guess at each cell's eta from its own value, and the weight of that guess."""

    @abstractmethod
    def expected(self, y: Floats, m: Floats, v: Numbers, phi: Numbers) -> Expected:
        """The sites' ingredients. With v = 0 they are Newton's."""

    @abstractmethod
    def mean(self, m: Floats, v: Numbers) -> Floats:
        """The mean of a new observation."""

    @abstractmethod
    def variance(self, m: Floats, v: Floats, phi: Numbers) -> Floats:
        """The variance of a new observation."""

    @abstractmethod
    def tails(self, y: Floats, m: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats]:
        """P(Y <= y) and P(Y > y) for a new observation, each accurate when it is small."""

    @abstractmethod
    def quantile(self, p: Numbers, m: Floats, v: Floats, phi: Numbers) -> Floats:
        """The least y with P(Y <= y) >= p."""

    def tamed(self, y: Floats, m: Floats, v: Floats) -> tuple[Floats, Floats]:
        """Moments of draws, pulled in from where a site could not bring them back."""
        return m, v

    def steadied(self, slope: Floats, curvature: Floats) -> Floats:
        """A site's weight: the curvature, raised where Newton's step slope / curvature would overshoot."""
        return curvature

    def normal_score(self, y: Floats, m: Floats, v: Floats, phi: Numbers) -> Floats:
        """The z with Phi(z) = P(Y <= y). Past underflow it still grows with the residual."""
        below, above = self.tails(y, m, v, phi)
        score = np.where(below < above, special.ndtri(below), -special.ndtri(above))
        if (far := np.abs(score) > LARGEST_SCORE).any():
            residual = np.abs(y - self.mean(m, v)) / np.sqrt(self.variance(m, v, phi) + 1e-300)
            score = np.where(far, np.sign(score) * (LARGEST_SCORE + np.log1p(residual)), score)
        return np.asarray(score)

    def interval(self, z: Numbers, m: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats]:
        """The values at the normal scores -z and z."""
        tail = special.ndtr(-np.minimum(z, 7.0))
        return self.quantile(tail, m, v, phi), self.quantile(1 - tail, m, v, phi)


class LogLink(Family):
    """The mean is exp(eta). Doubt about eta widens a prediction as more dispersion would."""

    def mean(self, m: Floats, v: Numbers) -> Floats:
        log_mean = np.maximum(m + _bounded(v) / 2, -LARGEST_LOG_MEAN)
        return np.asarray(np.exp(np.minimum(log_mean, LARGEST_LOG_MEAN)))

    def tamed(self, y: Floats, m: Floats, v: Floats) -> tuple[Floats, Floats]:
        least = np.log(y.min()) - 1 if not self.discrete else -LARGEST_LOG_MEAN
        return np.clip(m, least, np.log(y.max() + self.discrete) + 1), np.asarray(_bounded(v))

    def widened(self, v: Floats, phi: Numbers) -> Floats:
        """The dispersion that gives a new observation its variance: (1 + phi) exp(v) - 1."""
        return np.asarray(np.maximum(np.expm1(_bounded(v) + np.log1p(phi)), 1e-12))


def _bounded(v: Numbers) -> Numbers:
    # A Gaussian is a poor picture of a log mean's far upper tail, and exp(v / 2) would rest on just that.
    return np.minimum(v, 4.0)
