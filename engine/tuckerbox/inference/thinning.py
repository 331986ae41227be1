"""Leaving out most of the cells that say almost nothing, such as the sure zeros among rare flags."""

import numpy as np

from tuckerbox.algebra.sparse import SparseLayout
from tuckerbox.arrays import Floats
from tuckerbox.inference.normal_equations import Equations, Sites

SLIGHT = 0.015  # a site's weight, on the link's scale. Thinning adds about this share to a draw's variance.
MOST_KEPT = 0.5  # or laying the cells out anew would cost what it saves


def thinned(equations: Equations, f: Floats, rng: np.random.Generator) -> Equations:
    """A site stays with chance p = (w + slope^2) / SLIGHT and counts 1 / p times, so sums are unbiased."""
    layout, weights, targets = equations.layout, equations.sites.weights, equations.sites.targets
    assert weights is not None
    chances = np.minimum((weights + (targets - weights * f) ** 2) / SLIGHT, 1)
    if not chances.mean() < MOST_KEPT:
        return equations
    kept = np.flatnonzero(rng.random(len(chances), np.float32) < chances)
    sites = Sites(targets[kept] / chances[kept], weights[kept] / chances[kept])
    return Equations(SparseLayout(layout.shape, layout.index.take(kept, axis=1)), sites, equations.dtype)
