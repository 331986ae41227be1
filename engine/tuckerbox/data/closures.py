"""Finding the ticks that are closed: nights, weekends, or months of the year."""

import math

import numpy as np

from tuckerbox.arrays import Ints, Mask

RARE = 0.25  # of the usual rate of labels: one Saturday's stocktaking does not open the Saturdays
LEAST_PASSES = 2  # once is an outage
EVIDENCE = 4.0  # in log likelihood, beyond the price of saying which ticks are closed
LONGEST_CYCLE = 604_800  # a week of seconds


def open_ticks(ticks: Ints, cycles: list[int]) -> Mask:
    """For each tick of the shortest cycle that serves. `ticks` have labels; each cycle divides the next."""
    opened = np.ones(1, bool)
    if not cycles or cycles[-1] > LONGEST_CYCLE or ticks[-1] - ticks[0] < max(len(ticks), cycles[0]):
        return opened
    phases = np.arange(longest := cycles[-1])
    labels = np.bincount(ticks % longest, minlength=longest)
    passes = (ticks[-1] - phases) // longest - (ticks[0] - 1 - phases) // longest
    rare = labels <= RARE * passes * np.average(labels / np.maximum(passes, 1), weights=labels)
    lately = np.bincount(ticks[ticks > ticks[-1] - LEAST_PASSES * longest] % longest, minlength=longest)
    rare &= lately < LEAST_PASSES  # the hours have been extended
    for cycle in cycles:
        had, passed = (counts.reshape(-1, cycle).sum(axis=0) for counts in (labels, passes))
        before = np.resize(opened, cycle)
        closed = before & rare.reshape(-1, cycle).all(axis=0) & (passed >= LEAST_PASSES)
        left = before & ~closed
        apart, together = (
            sum(_log_likelihood(had[part].sum(), passed[part].sum()) for part in parts)
            for parts in ((left, closed), (before,))
        )
        price = _log_factorial(before.sum()) - _log_factorial(left.sum()) - _log_factorial(closed.sum())
        opened = left if apart - together > price + EVIDENCE else opened
    return opened


def _log_likelihood(labels: int, passes: int) -> float:
    """If each pass brings a label with the same chance."""
    return sum(count * math.log(count / passes) for count in (labels, passes - labels) if count)


def _log_factorial(count: int) -> float:
    return math.lgamma(count + 1)
