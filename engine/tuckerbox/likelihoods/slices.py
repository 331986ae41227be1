"""The parts of a tensor that have a likelihood, an offset and a scale of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np

from tuckerbox.algebra.sparse import group
from tuckerbox.arrays import Floats, Ints, Numbers, Places
from tuckerbox.formats.stored import stored
from tuckerbox.likelihoods import FAMILIES
from tuckerbox.likelihoods.family import Family
from tuckerbox.spec import FamilyName


class Site(NamedTuple):
    """A cell's likelihood as exp(target f - weight f^2 / 2), in the terms' sum f. The slope is at E[f]."""

    log_density: Floats
    slope: Floats
    weight: Floats
    target: Floats


@dataclass(frozen=True)
class Slice:
    """`standard` of a value follows the family, with eta = offset + the sum of the terms."""

    name: Annotated[FamilyName, stored("name")]
    offset: Annotated[float, stored("offset")]
    scale: Annotated[float, stored("scale")]
    dispersion: Annotated[float, stored("dispersion")]
    low: Annotated[float | None, stored("low")] = None
    high: Annotated[float | None, stored("high")] = None
    """Predictions stay between these, such as the ends of a rating scale."""
    parameters: Annotated[tuple[float, ...], stored("parameters")] = ()

    @classmethod
    def of(cls, name: FamilyName, values: Floats) -> Self:
        family = FAMILIES[name]
        return cls(name, *family.standardise(values), 0.0, parameters=family.first_parameters(values))

    @cached_property
    def family(self) -> Family:
        return FAMILIES[self.name].given(self.parameters)

    def site(self, y: Floats, m: Floats | None, v: Numbers, phi: Numbers, share: Numbers = 1.0) -> Site:
        """With eta ~ N(m, v): weight = E[-l''] and target = weight (m - offset) + E[l'], each times `share`.

        Without m, each cell starts from its own value. Fits, fold-in and leave-one-out all come here.
        """
        if m is None:
            m, weight = self.family.start(y, self.offset, phi)
            log_density, slope = np.array(-np.inf), np.zeros(1)
        else:
            log_density, slope, curvature = self.family.expected(y, m, v, phi)
            weight = self.family.damped(slope, curvature)
        if isinstance(share, np.ndarray):
            log_density, slope, weight = share * log_density, share * slope, share * weight
        return Site(log_density, slope, weight, weight * (m - self.offset) + slope)

    def matching(self, mean: Floats, sd: Floats, v: Floats, phi: Numbers) -> tuple[Floats, Floats] | None:
        """`Family.matching`, for moments on the data's scale."""
        mean, sd = self.family.transform.inverse_moments(mean, sd) if self.family.transform else (mean, sd)
        return self.family.matching(mean / self.scale, sd / self.scale, v, phi)

    def standard(self, values: Floats) -> Floats:
        """As the family takes them."""
        return (self.family.transform.forward(values) if self.family.transform else values) / self.scale

    def in_units(self, y: Floats) -> Floats:
        """On the data's scale, and within the bounds."""
        transform = self.family.transform
        return self.bounded(transform.inverse(self.scale * y) if transform else self.scale * y)

    def bounded(self, values: Floats) -> Floats:
        return _between(values, self.low, self.high)

    def within_support(self, m: Floats) -> Floats:
        """An additive family's linear predictor, cut at the bounds, or a value on one could seem far."""
        return _between(m, *self._standard_ends)

    @cached_property
    def _standard_ends(self) -> list[float | None]:
        ends = (self.low, self.high) if self.family.additive else (None, None)
        return [None if end is None else float(self.standard(np.array(end))) for end in ends]


def _between(values: Floats, low: float | None, high: float | None) -> Floats:
    values = values if low is None else np.maximum(values, low)
    return values if high is None else np.minimum(values, high)


def split(index: Ints, by: int | None, count: int) -> Sequence[Places]:
    """The cells of each of the `count` slices along mode `by`."""
    if by is None:
        return [slice(None)]
    order, starts = group(index[by].copy(), count)
    return [order[starts[s] : starts[s + 1]] for s in range(count)]


def have_fixed_sites(slices: Sequence[Slice]) -> bool:
    return all(part.family.fixed_sites for part in slices)


def are_flags(slices: Sequence[Slice]) -> bool:
    return all(part.family.binary for part in slices)


def shifted(slices: Sequence[Slice], shifts: Floats) -> tuple[Slice, ...]:
    pairs = zip(slices, shifts.tolist(), strict=True)
    return tuple(replace(part, offset=part.offset + shift) if shift else part for part, shift in pairs)


def averaged(versions: Sequence[Slice]) -> Slice:
    """With the mean offset, dispersion and parameters of its versions, such as the members'."""
    numbers = np.array([(part.offset, part.dispersion, *part.parameters) for part in versions])
    offset, dispersion, *rest = (numbers[0] + (numbers - numbers[0]).mean(axis=0)).tolist()  # exact if equal
    return replace(versions[0], offset=offset, dispersion=dispersion, parameters=tuple(rest))


def repeat_shares(counts: Ints, correlation: float) -> Floats:
    """The weight of each of a cell's values, if their errors have this correlation (Kish's design effect)."""
    return np.asarray(1 / (1 + (counts - 1) * correlation))
