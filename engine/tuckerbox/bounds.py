"""The range that a slice's predictions are kept within."""

from dataclasses import replace

from tuckerbox.arrays import Floats
from tuckerbox.families import ENOUGH_TO_TELL
from tuckerbox.likelihoods.family import LogLink
from tuckerbox.observations import Observations
from tuckerbox.predictor import Predictor
from tuckerbox.slices import Slice

FAR_ABOVE = 20.0  # times the largest value: an exponential link extrapolates wildly, and is stopped there
PILED = 0.005  # the share of values at one end of their range that marks it as the end of the scale


def with_bounds(predictor: Predictor, observations: Observations, piles: bool) -> Predictor:
    """`piles` allows ends that values pile up on to bound an additive family, as those of a rating scale.

    Values that look like counts then stay at 0 or above too.
    """
    slices = list(predictor.slices)
    for number, cells in predictor.slices_of(observations.index):
        if len(values := observations.values[cells]):
            slices[number] = _bounded(slices[number], values, piles)
    return replace(predictor, slices=tuple(slices))


def _bounded(part: Slice, values: Floats, piles: bool) -> Slice:
    ends = float(values.min()), float(values.max())
    if isinstance(part.family, LogLink):
        return replace(part, high=FAR_ABOVE * (ends[1] + part.family.discrete))
    if not (piles and part.family.additive and ends[0] < ends[1]):
        return part
    low, high = (end if (values == end).sum() >= max(10, PILED * len(values)) else None for end in ends)
    counts = len(values) >= ENOUGH_TO_TELL and ends[0] >= 0 and (values == values.round()).all()
    return replace(part, low=0.0 if low is None and counts else low, high=high)
