"""The best few of many scores."""

from collections.abc import Callable, Iterable

import numpy as np

from tuckerbox.arrays import Floats, Ints


def best(scores: Floats, k: int) -> Ints:
    """The positions of the k highest scores above -inf, highest first, and the earlier first among equals."""
    chosen = np.arange(len(scores)) if len(scores) <= 4 * k else _at_least_kth(scores, k)
    chosen = chosen[scores[chosen] > -np.inf]
    return chosen[np.argsort(-scores[chosen], kind="stable")[:k]]


def best_of(pieces: Iterable[Ints], scores_at: Callable[[Ints], Floats], k: int) -> Ints:
    """The same among positions that come in pieces, the earlier first."""
    positions, scores = np.empty(0, np.intp), np.empty(0)
    for piece in pieces:
        positions, scores = np.concatenate([positions, piece]), np.concatenate([scores, scores_at(piece)])
        top = best(scores, k)
        positions, scores = positions[top], scores[top]
    return positions


def _at_least_kth(scores: Floats, k: int) -> Ints:
    # The kth best of an even sample is a bar that few pass, and far cheaper to find than the true kth.
    sample = scores[:: max(1, int((len(scores) / k) ** 0.5) // 2)]
    near = np.flatnonzero(scores >= np.partition(sample, -k)[-k])
    return near if len(near) <= 4 * k else near[scores[near] >= np.partition(scores[near], -k)[-k]]
