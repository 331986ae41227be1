"""The distribution of a new observation, given its linear predictor's mean and variance."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Mask, Numbers, Places
from tuckerbox.likelihoods import FAMILIES
from tuckerbox.likelihoods.family import Family
from tuckerbox.likelihoods.slices import Slice
from tuckerbox.likelihoods.student_t import BULK_VARIANCE
from tuckerbox.model.calibration import Curve


@dataclass(eq=False, slots=True)
class Predictive:
    """Cells of one slice, with eta ~ N(m, v) and dispersion phi. Values are on the data's scale."""

    number: int
    """Of the slice, among its predictor's."""
    slice: Slice
    curve: Curve
    m: Floats
    v: Floats
    phi: Numbers
    widening: Numbers = 1.0
    """A further factor on the curve's scale, for forecasts and long gaps."""
    depth: Numbers = 0.0
    """Into a gap of its series."""

    def of(self, cells: Mask) -> "Predictive":
        by_cell = {name: getattr(self, name) for name in ("m", "v", "phi", "widening", "depth")}
        return replace(self, **{name: part[cells] for name, part in by_cell.items() if np.ndim(part)})

    def mean(self) -> Floats:
        if self.slice.family.transform:
            return self.slice.bounded(self._moments(self.curve.scale(self.m))[0])
        return self.slice.in_units(self.slice.family.mean(self.m, self.v, self.phi))

    def sd(self) -> Floats:
        return self._moments(self.curve.scale(self.m) * self.widening)[1]

    def summary(self, level: float) -> "Summary":
        (family, moments), scale = self._shape(), self.curve.scale(self.m) * self.widening
        lower, upper = map(self.slice.in_units, family.interval(scale * self.curve.reach(level), *moments))
        return Summary(self.mean(), self._moments(scale)[1], lower, upper)

    def quantile(self, p: float) -> Floats:
        """An end of the central interval that leaves out this tail."""
        (family, moments), scale = self._shape(), self.curve.scale(self.m) * self.widening
        level = min(abs(2 * p - 1), math.nextafter(1, 0))
        return self.slice.in_units(family.interval(scale * self.curve.reach(level), *moments)[p > 0.5])

    def normal_scores(self, values: Floats) -> tuple[Floats, Floats]:
        """The normal scores of P(Y < value) and P(Y <= value)."""
        (family, moments), y = self._shape(), self.slice.standard(values)
        upper = family.normal_score(y, *moments)
        return family.normal_score(family.previous(y), *moments) if family.discrete else upper, upper

    def calibration_scores(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Standard normal if the model is right. A count's is spread at random over its step."""
        # Cut at the support, most scores near its ends would be 0, and the others would look like outliers.
        low, high = replace(self, slice=replace(self.slice, low=None, high=None)).normal_scores(values)
        if self.slice.family.discrete:
            sign, share = np.where(low + high > 0, -1.0, 1.0), rng.random(len(values))
            p = share * special.ndtr(sign * low) + (1 - share) * special.ndtr(sign * high)
            high = np.clip(sign * special.ndtri(p), low, high)
        return np.asarray(high / self.curve.width(self.m))

    def residual(self, values: Floats) -> Floats:
        """The calibrated score of the tail that holds the value: 0 if it straddles the median."""
        scale = self.curve.scale(self.m) * self.widening
        return np.asarray(np.clip(0.0, *self.normal_scores(values)) / scale)

    def _moments(self, scale: Numbers) -> tuple[Floats, Floats]:
        """The linear predictor and the calibrated standard deviation, both taken to the data's scale."""
        (family, moments), unit = self._shape(), self.slice.scale
        sd = np.sqrt(family.variance(*moments)) * (scale * self.curve.spread) * unit
        transform = self.slice.family.transform
        return transform.moments(unit * self.m, sd) if transform else (self.m, sd)

    def _shape(self) -> tuple[Family, tuple[Floats, Floats, Numbers]]:
        """The family whose normal scores are calibrated, and its arguments."""
        m = self.slice.within_support(self.m)
        if self.curve.of_residual:
            return FAMILIES["gaussian"], (m, self.v, BULK_VARIANCE * self.phi)
        return self.slice.family, (m, self.v, self.phi)


class Summary(NamedTuple):
    """Of a new observation. The interval is central."""

    mean: Floats
    sd: Floats
    lower: Floats
    upper: Floats


Predictives: TypeAlias = Iterable[tuple[Places, Predictive]]
"""Some cells in groups, each with its places among them."""


def means_of(predictives: Predictives, count: int) -> Floats:
    means = np.empty(count)
    for places, predictive in predictives:
        means[places] = predictive.mean()
    return means
