"""The best few of many scores."""

import numpy as np

from tuckerbox.arrays import Floats, Ints


def best(scores: Floats, k: int) -> Ints:
    """The positions of the k highest scores above -inf, highest first, and the earlier first among equals."""
    chosen = np.arange(len(scores)) if len(scores) <= 4 * k else _at_least_kth(scores, k)
    chosen = chosen[scores[chosen] > -np.inf]
    return chosen[np.argsort(-scores[chosen], kind="stable")[:k]]


def _at_least_kth(scores: Floats, k: int) -> Ints:
    # The kth best of an even sample is a bar that few pass, and far cheaper to find than the true kth.
    sample = scores[:: max(1, int((len(scores) / k) ** 0.5) // 2)]
    near = np.flatnonzero(scores >= np.partition(sample, -k)[-k])
    return near if len(near) <= 4 * k else near[scores[near] >= np.partition(scores[near], -k)[-k]]
