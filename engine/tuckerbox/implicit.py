"""Implicit feedback: a listed cell says "liked" with some confidence, and an absent one weakly says "not"."""

import math

import numpy as np

from tuckerbox.arrays import Floats
from tuckerbox.observations import Observations
from tuckerbox.spec import AnySpec

DEFAULT_CONFIDENCE = 2.0


def fitted_values(observations: Observations) -> Floats:
    """What a model predicts of these cells: their values or, if implicit, whether they are liked."""
    return (observations.values > 0) * 1.0 if observations.absent == "implicit" else observations.values


def usual_ridge(targets: Floats, shape: tuple[int, ...], rank: int) -> float:
    """The weight of the prior that shrinks away components somewhat weaker than chance alone would give.

    Cells placed at random would have a strongest component of about sd(targets) sum_m sqrt(I_m). A ridge
    on N factors penalises a component's strength s by s^(2 / N), whose threshold is inverted here.
    """
    order, power = len(shape), 2 / len(shape)
    least = 0.75 * math.sqrt(float(targets @ targets) / math.prod(shape)) * np.sqrt(shape).sum()
    if order > 2:
        least = (least * (2 - 2 * power) / (2 - power)) ** (2 - power) / (2 - 2 * power)
    return float(least * power * rank ** (-1 / order))


def confidence(values: Floats, spec: AnySpec, observations: Observations) -> Floats:
    """How many absent cells each value weighs: 1 + confidence if typical, more with falling returns."""
    sample = observations.values[:: len(observations.values) // 1000 + 1]
    typical = np.median(sample[sample > 0]) if (sample > 0).any() else 1.0
    return np.asarray(
        1 + (spec.confidence or DEFAULT_CONFIDENCE) * np.log2(1 + np.maximum(values, 0) / typical)
    )
