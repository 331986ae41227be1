"""sqrt(value) ~ N(eta, phi): noise that grows with the mean, as a count's does, without exp's wild reach."""

import math

import numpy as np

from tuckerbox.arrays import Floats, Mask
from tuckerbox.likelihoods.family import Transform
from tuckerbox.likelihoods.gaussian import Gaussian
from tuckerbox.likelihoods.profile import Profile


def moments_of_square(mean: Floats, sd: Floats) -> tuple[Floats, Floats]:
    mean = np.maximum(mean, 0)
    return mean**2 + sd**2, sd * np.hypot(2 * mean, math.sqrt(2) * sd)


def _moments_of_root(mean: Floats, sd: Floats) -> tuple[Floats, Floats]:
    variation = np.divide(sd, mean, out=np.zeros(len(sd)), where=mean > 0) ** 2 / 2
    share = np.minimum(variation, 1) / (1 + np.sqrt(np.maximum(1 - variation, 0)))  # the root's variance's
    return np.sqrt(np.maximum(mean, 0) * (1 - share)), np.sqrt(np.maximum(mean, 0) * share)


class SqrtGaussian(Gaussian):
    support = "0 or more"
    transform = Transform(
        lambda x: np.sqrt(np.maximum(x, 0)),
        lambda y: np.maximum(y, 0) ** 2,
        moments_of_square,
        _moments_of_root,
    )

    def suits(self, profile: Profile) -> bool:
        return profile.many_levels and (profile.mostly_positive if profile.zero_heavy else profile.skewed)

    def outside(self, y: Floats) -> Mask:
        return np.asarray(y < 0)

    def standardise(self, values: Floats) -> tuple[float, float]:
        return super().standardise(np.sqrt(values))


FAMILY = SqrtGaussian()
