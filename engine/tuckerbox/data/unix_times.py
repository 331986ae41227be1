"""Telling the unit of a Unix time by its size."""

import numpy as np

from tuckerbox.arrays import Floats, Mask

PER_SECOND = {"unix": 1, "unix_ms": 1e3, "unix_us": 1e6, "unix_ns": 1e9}
EPOCH_SECONDS = (6e8, 4e9)
"""1989 to 2096: numbers in this range pass for Unix times."""


def units_that_fit(numbers: Floats) -> dict[str, Mask]:
    """By unit, the numbers that pass for Unix times in it."""
    earliest, latest = EPOCH_SECONDS
    return {
        name: np.asarray((earliest * n < numbers) & (numbers < latest * n)) for name, n in PER_SECOND.items()
    }


def in_seconds(time: float) -> float:
    """A number that passes for no Unix time stays as it is."""
    earliest, latest = EPOCH_SECONDS
    return time / next((n for n in PER_SECOND.values() if earliest * n < time < latest * n), 1)
