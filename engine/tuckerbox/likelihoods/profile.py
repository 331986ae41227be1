"""What a slice's values look like, from which each family tells whether `auto` should try it."""

from typing import NamedTuple, Self

import numpy as np

from tuckerbox.arrays import Floats, Mask

MOST_LEVELS = 20  # of a rating scale, which has no room for outliers
FAR_OUT = 8.0  # robust standard deviations, beyond which a value hints at outliers
PILED = 0.005  # the share of values at one end of their range that marks it as the end of the scale


class Profile(NamedTuple):
    counts: bool
    positive: bool
    mostly_positive: bool
    zero_heavy: bool
    """Counts that pile up at zero and are skewed."""
    skewed: bool
    """Other amounts, whose large ones are several times their small ones."""
    large: bool
    many_levels: bool
    far_out: bool
    closed: bool
    """Values pile up on both their least and their greatest, as on the ends of a scale."""

    @classmethod
    def of(cls, values: Floats, zero_heavy: bool, with_zeros: bool) -> Self:
        """`with_zeros`: absent cells are zeros too."""
        least, low, middle, high, most = np.quantile(values, [0, 0.1, 0.5, 0.9, 1]).tolist()
        return cls(
            counts=not are_no_counts(values).any(),
            positive=least > 0,
            mostly_positive=middle > 0,
            zero_heavy=zero_heavy,
            skewed=least >= 0
            and high > 4 * low
            and values.mean() > middle
            and not (with_zeros or zero_heavy),
            large=most > 10,
            many_levels=len(np.unique(values[:10_000])) > MOST_LEVELS,
            far_out=max(most - middle, middle - least) > FAR_OUT * (high - low) / 2.56,
            closed=pile_up(values, least) and pile_up(values, most) and not with_zeros,
        )


def are_no_counts(values: Floats) -> Mask:
    return np.asarray((values < 0) | (values != np.floor(values)) | (values > 2.0**53))


def pile_up(values: Floats, end: float) -> bool:
    return bool((values == end).sum() >= max(10, PILED * len(values)))
