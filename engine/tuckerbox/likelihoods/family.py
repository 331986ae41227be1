"""What the engine asks of a likelihood.

Throughout, y is a value in its slice's units, the linear predictor is eta ~ N(m, v), and phi is the
dispersion: a variance, or the squared coefficient of variation of a positive mean.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Mask, Numbers
from tuckerbox.likelihoods.profile import Profile, pile_up
from tuckerbox.spec import Support

LARGEST_LOG_MEAN = 60.0  # keeps exp, and the square of it, finite in float64
FAR_ABOVE = 20.0  # times the largest value: an exponential link extrapolates wildly, and is stopped there
# A Gaussian is a poor picture of a log mean's far upper tail, and exp(v / 2) would rest on just that.
LARGEST_LINK_VARIANCE = 4.0
LARGEST_SCORE = 37.0  # the normal score beyond which a tail probability underflows


class Expected(NamedTuple):
    """Expectations over eta of the log density l, and of l' and -l''."""

    log_density: Floats
    slope: Floats
    curvature: Floats


class Transform(NamedTuple):
    """For a family that describes a function of the values, and not the values themselves."""

    forward: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    moments: Callable[[Floats, Floats], tuple[Floats, Floats]]
    """The values' mean and standard deviation, from those of the function."""
    inverse_moments: Callable[[Floats, Floats], tuple[Floats, Floats]]


class Family(ABC):
    support = "a finite number"
    discrete = False
    additive = False
    """y = eta + noise of variance phi: the sites are Gaussian given a weight, so draws are exact."""
    latent_noise = False
    """phi is the variance of noise that is added to eta, and each label may have a factor on it."""
    fits_frequencies = False
    """It learns how common each value is, so that its densities do not compare with other families'."""
    fixed_sites = False
    """The weights are 1 / phi, whatever the factors."""
    binary = False
    """Its mean is its whole distribution: there is no spread to calibrate, and log loss is its error."""
    transform: Transform | None = None
    dispersed = False
    """Whether there is a phi to learn."""

    @property
    def linear(self) -> bool:
        """Whether the mean is eta itself, and so needs no variance."""
        return self.additive and not self.transform

    @property
    def heavy_tailed(self) -> bool:
        return self.additive and not self.fixed_sites

    def suits(self, profile: Profile) -> bool:
        """Whether `auto` tries it beside the likeliest family."""
        return False

    def first_parameters(self, values: Floats) -> tuple[float, ...]:
        """Those that it has beside phi, such as cut-points, for a fit of these values to start from."""
        return ()

    def takes(self, parameters: tuple[float, ...]) -> bool:
        """Whether a fit could have given it these."""
        return not parameters

    def given(self, parameters: tuple[float, ...]) -> Self:
        return self

    def covers(self, values: Floats) -> bool:
        """Whether the parameters that it was `given` can serve for these values too."""
        return True

    def learned_parameters(self, y: Floats, m: Floats, v: Numbers, phi: Numbers) -> tuple[float, ...]:
        """A step from those that it was `given`, up the expected log density."""
        return ()

    def bounds(self, values: Floats, asked: Support | None, piles: bool) -> Support:
        """For predictions. Values of one sign keep it. With `piles`, an end that they pile up on is one."""
        if asked:
            return asked
        least, most = float(values.min()), float(values.max())
        low, high = 0.0 if least >= 0 and most > 0 else None, 0.0 if most < 0 else None
        if not (piles and self.additive and least < most):
            return low, high
        return least if pile_up(values, least) else low, most if pile_up(values, most) else high

    def outside(self, y: Floats) -> Mask:
        """Which values the family cannot take."""
        return np.zeros(len(y), bool)

    @abstractmethod
    def standardise(self, values: Floats) -> tuple[float, float]:
        """(offset, scale): y = value / scale, and eta = offset fits their mean."""

    @abstractmethod
    def start(self, y: Floats, offset: float, phi: Numbers) -> tuple[Floats, Floats]:
        """A guess at each cell's eta from its own value, and the weight of that guess."""

    @abstractmethod
    def expected(self, y: Floats, m: Floats, v: Numbers, phi: Numbers) -> Expected:
        """The sites' ingredients. With v = 0 they are Newton's."""

    @abstractmethod
    def mean(self, m: Floats, v: Numbers, phi: Numbers) -> Floats:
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

    def squared_noise(
        self, y: Floats, m: Floats, v: Numbers, phi: Numbers, rng: np.random.Generator | None
    ) -> Floats:
        """With `latent_noise`: each cell's, over phi. Its mean, or with `rng` perhaps a draw."""
        raise NotImplementedError

    def matching(self, mean: Floats, sd: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats] | None:
        """The m, and the factor on both v and phi, that give a new observation about these moments."""
        return None

    def previous(self, y: Floats) -> Floats:
        """For a discrete family, the value just below y."""
        return y - 1

    def clipped(self, y: Floats, m: Floats, v: Floats) -> tuple[Floats, Floats]:
        """Moments of draws, pulled in from where a site could not bring them back."""
        return m, v

    def damped(self, slope: Floats, curvature: Floats) -> Floats:
        """A site's weight: the curvature, raised where Newton's step slope / curvature would overshoot."""
        return curvature

    def normal_score(self, y: Floats, m: Floats, v: Floats, phi: Numbers) -> Floats:
        """The z with Phi(z) = P(Y <= y). Past underflow it still grows with the residual."""
        below, above = self.tails(y, m, v, phi)
        score = np.where(below < above, special.ndtri(below), -special.ndtri(above))
        if (far := np.abs(score) > LARGEST_SCORE).any():
            residual = np.abs(y - self.mean(m, v, phi)) / np.sqrt(self.variance(m, v, phi) + 1e-300)
            score = np.where(far, np.sign(score) * (LARGEST_SCORE + np.log1p(residual)), score)
        return np.asarray(score)

    def interval(self, z: Numbers, m: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats]:
        """The values at the normal scores -z and z."""
        tail = special.ndtr(-np.minimum(z, 7.0))
        return self.quantile(tail, m, v, phi), self.quantile(1 - tail, m, v, phi)


class LogLink(Family):
    """The mean is exp(eta). The variance of eta widens a prediction as more dispersion would."""

    def bounds(self, values: Floats, asked: Support | None, piles: bool) -> Support:
        low, high = super().bounds(values, asked, piles)
        return low, FAR_ABOVE * (float(values.max()) + self.discrete) if high is None else high

    def mean(self, m: Floats, v: Numbers, phi: Numbers) -> Floats:
        log_mean = np.maximum(m + np.minimum(v, LARGEST_LINK_VARIANCE) / 2, -LARGEST_LOG_MEAN)
        return np.asarray(np.exp(np.minimum(log_mean, LARGEST_LOG_MEAN)))

    def matching(self, mean: Floats, sd: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats]:
        mean = np.maximum(mean, sd / FAR_ABOVE + 1e-9)
        excess = np.maximum(sd**2 - mean * self.discrete, sd**2 / FAR_ABOVE) / mean**2
        factor = np.log1p(excess) / (v + phi + 1e-12)
        return np.log(mean) - np.minimum(factor * v, LARGEST_LINK_VARIANCE) / 2, factor

    def clipped(self, y: Floats, m: Floats, v: Floats) -> tuple[Floats, Floats]:
        least = np.log(y.min()) - 1 if not self.discrete else -LARGEST_LOG_MEAN
        return np.clip(m, least, np.log(y.max() + self.discrete) + 1), np.minimum(v, LARGEST_LINK_VARIANCE)

    def widened(self, v: Floats, phi: Numbers) -> Floats:
        """The dispersion that gives a new observation its variance: (1 + phi) exp(v) - 1."""
        return np.asarray(np.maximum(np.expm1(np.minimum(v, LARGEST_LINK_VARIANCE) + np.log1p(phi)), 1e-12))
