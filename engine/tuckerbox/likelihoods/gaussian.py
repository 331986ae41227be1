"""y ~ N(eta, phi)."""

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Numbers
from tuckerbox.likelihoods.family import Expected, Family
from tuckerbox.likelihoods.profile import Profile

LABEL_SHAPE = 10.0  # of the prior on a label's noise, which twice this many cells outweigh


class Gaussian(Family):
    additive = dispersed = latent_noise = fixed_sites = True

    def suits(self, profile: Profile) -> bool:
        return True

    def standardise(self, values: Floats) -> tuple[float, float]:
        size = float(np.abs(values).max()) or 1.0  # dividing first keeps the squares finite
        mean, spread = float(np.mean(values / size)), float(np.std(values / size))
        spread = spread if spread > 1e-14 else 1e-3  # a constant has no scale but its own size
        return mean / spread, spread * size

    def start(self, y: Floats, offset: float, phi: Numbers) -> tuple[Floats, Floats]:
        return y, np.ones_like(y) / phi

    def expected(self, y: Floats, m: Floats, v: Numbers, phi: Numbers) -> Expected:
        residual = y - m
        log_density = -0.5 * ((residual**2 + v) / phi + np.log(2 * np.pi * phi))
        return Expected(log_density, residual / phi, np.broadcast_to(1 / phi, y.shape))

    def precision_factor(
        self, squared_residual: Floats, phi: Numbers, rng: np.random.Generator | None
    ) -> Numbers:
        """The factor on each cell's precision: its mean, or with `rng` a draw."""
        return 1.0

    def squared_noise(
        self, y: Floats, m: Floats, v: Numbers, phi: Numbers, rng: np.random.Generator | None
    ) -> Floats:
        squared = (y - m) ** 2 + v
        return np.asarray(squared * (self.precision_factor(squared, phi, rng) / phi))

    def matching(self, mean: Floats, sd: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats]:
        return mean, sd**2 / self.variance(mean, v, phi)

    def mean(self, m: Floats, v: Numbers, phi: Numbers) -> Floats:
        return m

    def variance(self, m: Floats, v: Floats, phi: Numbers) -> Floats:
        return v + phi

    def tails(self, y: Floats, m: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats]:
        score = self.normal_score(y, m, v, phi)
        return special.ndtr(score), special.ndtr(-score)

    def quantile(self, p: Numbers, m: Floats, v: Floats, phi: Numbers) -> Floats:
        return np.asarray(m + special.ndtri(p) * np.sqrt(v + phi))

    def normal_score(self, y: Floats, m: Floats, v: Floats, phi: Numbers) -> Floats:
        return np.asarray((y - m) / np.sqrt(self.variance(m, v, phi)))

    def interval(self, z: Numbers, m: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats]:
        reach = z * np.sqrt(v + phi)
        return m - reach, m + reach


FAMILY = Gaussian()
