"""What may be asked of a stored field."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tuckerbox.algebra import batches, packed
from tuckerbox.arrays import Floats

ROUNDING = 1e-3  # of a covariance's largest variance: how far float32 may take it below zero


def require(holds: Any, fault: str) -> None:
    """`holds` is a truth value, or an array of them."""
    if not np.all(holds):
        raise ValueError(fault)


class Rule(NamedTuple):
    wants: str
    holds: Callable[[Any], Any]
    """Takes the field as an array."""


def between(low: float, high: float) -> Rule:
    return Rule(f"from {low:g} to {high:g}", lambda x: not x.size or low <= x.min() <= x.max() <= high)


def _are_covariances(entries: Floats) -> bool:
    """Packed along the last axis. Any padding is zero, and is no harm to the test."""
    rank = packed.rank_of(entries)
    rank -= packed.width(rank) > entries.shape[-1]
    entries = entries.reshape(-1, entries.shape[-1])[:, : packed.width(rank)]
    for batch in batches.cut(np.full(len(entries), 24 * rank * rank)):
        matrices = packed.unpack(entries[batch]).astype(np.float64)
        largest = np.abs(matrices).max(axis=(1, 2), keepdims=True)
        try:
            np.linalg.cholesky(matrices / np.where(largest > 0, largest, 1) + ROUNDING * np.eye(rank))
        except np.linalg.LinAlgError:
            return False
    return True


FINITE = Rule("finite", lambda x: not x.size or np.isfinite([x.min(), x.max()]))
POSITIVE = Rule("above 0", lambda x: not x.size or x.min() > 0)
ASCENDING = Rule("ascending", lambda x: x[1:] > x[:-1])
COVARIANCES = Rule("covariances", _are_covariances)
NOT_NEGATIVE = between(0, np.inf)
SHARE = between(0, 1)
