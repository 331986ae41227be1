"""y ~ Poisson(exp(eta)). Where eta has a variance, a new observation is negative binomial."""

import math

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Mask, Numbers
from tuckerbox.likelihoods.family import LARGEST_LOG_MEAN, Expected, LogLink
from tuckerbox.likelihoods.profile import are_no_counts


def log_gamma(counts: Floats, plus: Numbers) -> Floats:
    """log Gamma(counts + plus), from a table where the counts repeat."""
    if np.ndim(plus) or counts.max(initial=0) >= len(counts):
        return np.asarray(special.gammaln(counts + plus))
    return np.asarray(special.gammaln(np.arange(counts.max() + 1) + plus).take(counts.astype(np.intp)))


class Poisson(LogLink):
    support = "a whole number, 0 or more"
    discrete = True

    def outside(self, y: Floats) -> Mask:
        return are_no_counts(y)

    def standardise(self, values: Floats) -> tuple[float, float]:
        return math.log((values.sum() + 0.5) / len(values)), 1.0

    def start(self, y: Floats, offset: float, phi: Numbers) -> tuple[Floats, Floats]:
        guess = y + min(0.5, math.exp(offset) / 2)
        return np.log(guess), np.maximum(guess, min(1.0, math.exp(offset)))

    def expected(self, y: Floats, m: Floats, v: Numbers, phi: Numbers) -> Expected:
        rate = np.exp(np.minimum(m + v / 2, LARGEST_LOG_MEAN))
        return Expected(y * m - rate - log_gamma(y, 1.0), y - rate, rate)

    def damped(self, slope: Floats, curvature: Floats) -> Floats:
        # A rare count's long step is right on average over its zeros, so small slopes are left alone.
        return np.asarray(np.maximum(curvature, (np.abs(slope) - 3) / 2))

    def variance(self, m: Floats, v: Floats, phi: Numbers) -> Floats:
        mean = self.mean(m, v, phi)
        return np.asarray(mean + self.widened(v, phi) * mean**2)

    def tails(self, y: Floats, m: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats]:
        size, failure = self._negative_binomial(m, v, phi)
        count = np.floor(np.maximum(y, 0)) + 1
        above = special.betainc(count, size, failure)
        below = 1 - above
        far = below < 1e-5  # only there does the difference lose digits, and betaincc is ten times slower
        below[far] = special.betaincc(count[far], size[far], failure[far])
        return np.where(y < 0, 0.0, below), np.where(y < 0, 1.0, above)

    def quantile(self, p: Numbers, m: Floats, v: Floats, phi: Numbers) -> Floats:
        """From the gamma distribution of the same moments, search outwards and then by halves."""
        size, failure = self._negative_binomial(m, v, phi)
        level = np.broadcast_to(p, m.shape)
        guess = np.floor(special.gammaincinv(size * failure, level) / (1 - failure))
        low, high = np.full(len(m), -1.0), np.full(len(m), np.inf)  # P(Y <= low) < p <= P(Y <= high)
        probe, open_, step = np.nan_to_num(guess), np.arange(len(m)), 1.0
        while len(open_):
            enough = special.betainc(probe + 1, size[open_], failure[open_]) <= 1 - level[open_]
            high[open_[enough]], low[open_[~enough]] = probe[enough], probe[~enough]
            still = (high[open_] - low[open_] > 1 + 1e-12 * low[open_]) & (step < 1e30)
            open_, enough = open_[still], enough[still]
            middle = np.floor((low[open_] + high[open_]) / 2)
            probe = np.where(
                enough, np.maximum(high[open_] - step, middle), np.minimum(low[open_] + step, middle)
            )
            step *= 2
        return np.where(np.isfinite(high), high, low)

    def _negative_binomial(self, m: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats]:
        dispersion = self.widened(v, phi)
        odds = np.minimum(dispersion * self.mean(m, v, phi), 1e15)
        return 1 / dispersion, odds / (1 + odds)


FAMILY = Poisson()
