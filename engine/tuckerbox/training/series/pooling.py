"""Series lend each other strength in choosing their parameters from a grid."""

import numpy as np

from tuckerbox.arrays import Floats

EM_STEPS = 4
PRIOR_SERIES = 2.0  # that are spread evenly over the grid


def pooled_weights(log_likelihoods: Floats) -> Floats:
    """(S, G): each series' posterior, under the prior over the grid that they all show (empirical Bayes)."""
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
    prior = np.ones(likelihoods.shape[1])
    for _ in range(EM_STEPS):
        weights = likelihoods * prior
        weights /= weights.sum(axis=1, keepdims=True)
        prior = weights.sum(axis=0) + PRIOR_SERIES / len(prior)
    return np.asarray(weights)
