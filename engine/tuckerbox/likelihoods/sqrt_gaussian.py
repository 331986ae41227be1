"""sqrt(value) ~ N(eta, phi): noise that grows with the mean, as a count's does, without exp's wild reach.

Its slice takes the root of each value and squares each prediction, so the family itself is Gaussian.
"""

import numpy as np

from tuckerbox.arrays import Floats, Mask
from tuckerbox.likelihoods.gaussian import Gaussian


class SqrtGaussian(Gaussian):
    support = "0 or more"
    rooted = True

    def outside(self, y: Floats) -> Mask:
        return np.asarray(y < 0)

    def standardise(self, values: Floats) -> tuple[float, float]:
        return super().standardise(np.sqrt(values))
