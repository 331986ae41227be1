"""y = eta + sqrt(phi) t, as a scale mixture: y ~ N(eta, phi / u) with u ~ Gamma(nu / 2, nu / 2)."""

import math

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Numbers
from tuckerbox.likelihoods.family import LARGEST_SCORE, Expected
from tuckerbox.likelihoods.gaussian import Gaussian
from tuckerbox.likelihoods.profile import Profile

NU = 4.0
LOG_NORMALISER = math.lgamma((NU + 1) / 2) - math.lgamma(NU / 2) - math.log(NU * math.pi) / 2
BULK_VARIANCE = 1.5  # of a Gaussian about as wide, in units of phi
MAD_TO_SD = 1.4826


class StudentT(Gaussian):
    fixed_sites = False

    def suits(self, profile: Profile) -> bool:
        if profile.zero_heavy:
            return profile.far_out and profile.mostly_positive
        long_tail_explained = profile.skewed and (profile.counts or profile.positive)  # by a log link
        return profile.far_out or (profile.many_levels and not long_tail_explained)

    def standardise(self, values: Floats) -> tuple[float, float]:
        """The Gaussian's, once gross outliers are pulled in."""
        centre = np.median(values)
        reach = 10 * MAD_TO_SD * np.median(np.abs(values - centre)) or np.inf
        return super().standardise(np.clip(values, centre - reach, centre + reach))

    def start(self, y: Floats, offset: float, phi: Numbers) -> tuple[Floats, Floats]:
        return y, (NU + 1) / (NU + (y - offset) ** 2) / phi

    def expected(self, y: Floats, m: Floats, v: Numbers, phi: Numbers) -> Expected:
        """The density is not log-concave, so this is the mixture's bound, which is tight at v = 0."""
        squared = (y - m) ** 2 + v
        log_density = LOG_NORMALISER - np.log(phi) / 2 - (NU + 1) / 2 * np.log1p(squared / (NU * phi))
        weight = np.asarray(self.precision_factor(squared, phi, None) / phi)
        return Expected(log_density, weight * (y - m), weight)

    def precision_factor(
        self, squared_residual: Floats, phi: Numbers, rng: np.random.Generator | None
    ) -> Numbers:
        shape, rate = (NU + 1) / 2, (NU + squared_residual / phi) / 2
        return (rng.standard_gamma(shape, len(squared_residual)) if rng else shape) / rate

    def variance(self, m: Floats, v: Floats, phi: Numbers) -> Floats:
        return v + phi * NU / (NU - 2)

    def tails(self, y: Floats, m: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats]:
        t = (y - m) / self._scale(m, v, phi)
        return special.stdtr(NU, t), special.stdtr(NU, -t)

    def quantile(self, p: Numbers, m: Floats, v: Floats, phi: Numbers) -> Floats:
        return np.asarray(m + special.stdtrit(NU, p) * self._scale(m, v, phi))

    def normal_score(self, y: Floats, m: Floats, v: Floats, phi: Numbers) -> Floats:
        return super(Gaussian, self).normal_score(y, m, v, phi)

    def interval(self, z: Numbers, m: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats]:
        reach = special.stdtrit(NU, special.ndtr(-np.minimum(z, LARGEST_SCORE))) * self._scale(m, v, phi)
        return m + reach, m - reach

    def _scale(self, m: Floats, v: Floats, phi: Numbers) -> Floats:
        return np.asarray(np.sqrt(v * ((NU - 2) / NU) + phi))


FAMILY = StudentT()
