"""How a damped random walk moves over a gap, and what it is between and beyond its known times."""

from typing import NamedTuple

import numpy as np

from tuckerbox.arrays import Floats, Numbers


def carried(decay: Numbers, gaps: Floats) -> Floats:
    """The share of its value that the walk keeps."""
    return np.asarray(np.power(decay, gaps))


def spread(decay: Numbers, gaps: Floats) -> Floats:
    """The variance that it gains, in units of one step's: the gap itself if it is not damped."""
    rate = 2 * np.log(np.minimum(decay, 1 - 1e-13))
    return np.asarray(np.expm1(rate * gaps) / np.expm1(rate))


class Bridge(NamedTuple):
    """x = before x_earlier + after x_later + noise of `variance` steps."""

    before: Floats
    after: Floats
    variance: Floats


def bridge(decay: Numbers, since: Floats, until: Floats) -> Bridge:
    """The walk `since` steps after one known value and `until` before the next. Infinite if there is none."""
    no_earlier, no_later = np.isinf(since), np.isinf(until)
    since, until = np.where(no_earlier, 0.0, since), np.where(no_later, 0.0, until)
    kept, gained = carried(decay, since), spread(decay, since)
    onward, further = carried(decay, until), spread(decay, until)
    gain = np.where(no_later, 0.0, gained * onward / (gained * onward**2 + further + 1e-300))
    return Bridge(
        np.where(no_earlier, 0.0, kept * (1 - gain * onward)),
        np.where(no_earlier, onward, gain),
        np.where(no_earlier, further, gained * (1 - gain * onward)),
    )
