"""Which scores a calibration must not be fitted to. Left in, they would make outliers look usual."""

from functools import cache

import numpy as np
from scipy import optimize, special

from tuckerbox.arrays import Floats, Mask

HEAVIEST = 2.5  # degrees of freedom of Student's t
ENOUGH = 50
MOST_SHARE = 0.125
EDGES = np.r_[0.0, np.arange(1.0, 12.5, 0.5), np.inf]  # of |z|, in the bulk's standard deviations
SPREADS = np.geomspace(0.5, 30, 18)
CLUSTERS = [(centre, width) for centre in np.arange(4.0, 11.5, 0.5) for width in (1.0, 1.6)]
SCORING_STEPS = 6
LEAST_GAIN = 3.0  # in log likelihood, which chance seldom gives
LEAST_GAIN_A_SCORE = 0.05  # for each one in the cluster, which a mere shoulder among many scores does not


def gross(z: Floats) -> Mask:
    size = np.abs(z)
    if len(z) < ENOUGH or not (quartile := np.quantile(size, 0.75)):
        return np.zeros(len(z), bool)
    normal, heavy = quartile / special.ndtri(0.875), quartile / special.stdtrit(HEAVIEST, 0.875)
    return np.asarray((size / heavy >= _unexplained(size / heavy)) | _clustered(size / normal))


def _unexplained(size: Floats) -> float:
    """Where the discoveries start, were the tail the heaviest that a calibration can have."""
    largest = np.sort(size)[::-1][: int(MOST_SHARE * len(size))]
    discovered = 2 * special.stdtr(HEAVIEST, -largest) <= 0.2 * np.arange(1, len(largest) + 1) / len(size)
    return float(largest[discovered].min(initial=np.inf))


def _clustered(size: Floats) -> Mask:
    """The scores that belong to a cluster of outliers, if there is one.

    Noise of varying spread is a mixture of centred Gaussians, however heavy its tail. So that mixture is
    fitted to the histogram alone, and beside each of CLUSTERS.
    """
    counts, (centred, clusters) = np.histogram(size, EDGES)[0], _bin_chances()
    none = np.zeros(len(size), bool)
    if counts[EDGES[:-1] >= 3.5].sum() < 3:
        return none
    plain = _mixture(centred, counts, counts + 0.5).sum(axis=1)
    options = (np.c_[centred, cluster] for cluster in clusters)
    best = min(options, key=lambda shapes: _weighted(shapes, counts, plain)[1])
    parts = _mixture(best, counts, plain)
    tail, cluster = parts[:, :-1].sum(axis=1) + 1e-9, parts[:, -1]
    gain = counts @ np.log((tail + cluster) / (plain + 1e-9)) - (tail + cluster - plain).sum()
    if cluster.sum() > MOST_SHARE * len(size) or gain < LEAST_GAIN + LEAST_GAIN_A_SCORE * cluster.sum():
        return none
    # Where the two overlap, scores are set aside by the cluster's odds, and all once it is the likelier.
    odds = np.maximum.accumulate(cluster / tail)
    return np.asarray(np.random.default_rng(0).random(len(size)) < odds[np.digitize(size, EDGES[1:-1])])


def _mixture(shapes: Floats, counts: Floats, expected: Floats) -> Floats:
    """(bins, shapes): the counts that each shape most likely accounts for, by Fisher scoring."""
    for _ in range(SCORING_STEPS):
        weights = _weighted(shapes, counts, expected)[0]
        expected = (expected + 3 * shapes @ weights) / 4
    return np.asarray(shapes * weights)


def _weighted(shapes: Floats, counts: Floats, expected: Floats) -> tuple[Floats, float]:
    errors = np.sqrt(expected + 0.01)
    weights, misfit = optimize.nnls(shapes / errors[:, None], counts / errors, maxiter=1000)
    return weights, misfit


@cache
def _bin_chances() -> tuple[Floats, Floats]:
    """(bins, SPREADS) and (CLUSTERS, bins)."""
    centres, widths = np.array(CLUSTERS).T[:, :, None]
    centred = -2 * np.diff(special.ndtr(-EDGES / SPREADS[:, None]))
    return centred.T, np.diff(special.ndtr((EDGES - centres) / widths))
