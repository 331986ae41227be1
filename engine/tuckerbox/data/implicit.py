"""Implicit feedback: a listed cell says "liked" with some confidence, and an absent one weakly says "not".

This is the weighted least squares of Hu, Koren and Volinsky (2008).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.modes import mode_number
from tuckerbox.data.observations import Observations
from tuckerbox.spec import AnySpec

DEFAULT_CONFIDENCE = 2.0


def usual_ridge(targets: Floats, shape: tuple[int, ...], rank: int, scale: float = 1.0) -> float:
    """The weight of the prior that shrinks away components somewhat weaker than chance alone would give.

    Cells placed at random would have a strongest component of about sd(targets) sum_m sqrt(I_m). A ridge
    on N factors penalises a component's strength s by s^(2 / N), whose threshold is inverted here.
    """
    order, power = len(shape), 2 / len(shape)
    least = 0.75 * math.sqrt(float(targets @ targets) / math.prod(shape)) / scale * np.sqrt(shape).sum()
    if order > 2:
        least = (least * (2 - 2 * power) / (2 - power)) ** (2 - power) / (2 - 2 * power)
    return float(least * power * rank ** (-1 / order))


@dataclass(frozen=True, eq=False)
class Damping:
    """A label's factor on the confidence of its cells. One like among many says less than one among few."""

    power: float
    likes: Floats
    """By label, and last of an unknown one."""

    def of(self, likes: Floats) -> Floats:
        return np.asarray((self._usual / (1 + likes)) ** self.power)

    @cached_property
    def _usual(self) -> float:
        """Such that the factors of the liked cells have a geometric mean of 1."""
        return math.exp(self.likes @ np.log1p(self.likes) / max(self.likes.sum(), 1))


@dataclass(frozen=True, eq=False)
class Confidence:
    """How many absent cells a listed one weighs: 1 + strength if typical, more with falling returns."""

    strength: float
    typical_value: float
    dampings: dict[int, Damping]

    @classmethod
    def of(cls, observations: Observations, spec: AnySpec) -> Self:
        values, dampings = observations.values, {}
        for name, power in (spec.damping or {}).items():
            mode = mode_number(observations.modes, name, "spec.damping")
            likes = spill.totals(
                observations.index[mode], observations.shape[mode] + 1, lambda at: values[at] > 0
            )
            dampings[mode] = Damping(power, likes)
        sample = values[:: len(values) // 1000 + 1]
        typical = float(np.median(sample[sample > 0])) if (sample > 0).any() else 1.0
        return cls(spec.confidence or DEFAULT_CONFIDENCE, typical, dampings)

    def weights(self, index: Ints, values: Floats, subject: int | None = None) -> Floats:
        """With `subject`, these are all the cells of one label of that mode, whose likes are counted anew."""
        extra = self.strength * np.log2(1 + np.maximum(values, 0) / self.typical_value)
        for mode, damping in self.dampings.items():
            extra *= damping.of((values > 0).sum() if mode == subject else damping.likes[index[mode]])
        return np.asarray(1 + extra)
