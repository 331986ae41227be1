"""The parts of a tensor that have a likelihood, an offset and a scale of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tuckerbox.algebra.sparse import group
from tuckerbox.arrays import Floats, Ints
from tuckerbox.likelihoods import FAMILIES
from tuckerbox.likelihoods.family import Family
from tuckerbox.spec import FamilyName

Selection = Ints | slice

FIXED_SITES = {"gaussian", "sqrt_gaussian"}


@dataclass(frozen=True)
class Slice:
    """`standard` of a value follows the family, with eta = offset + the factorization."""

    name: FamilyName
    offset: float
    scale: float
    dispersion: float
    low: float | None = None
    high: float | None = None
    """Predictions stay between these, such as the ends of a rating scale."""

    @property
    def family(self) -> Family:
        return FAMILIES[self.name]

    def standard(self, values: Floats) -> Floats:
        """As the family takes them."""
        return (np.sqrt(np.maximum(values, 0)) if self.family.rooted else values) / self.scale

    def within_support(self, m: Floats) -> Floats:
        """An additive family's linear predictor, cut at the bounds, or a value on one could seem far."""
        low, high = self._standard_ends
        m = m if low is None else np.maximum(m, low)
        return m if high is None else np.minimum(m, high)

    @cached_property
    def _standard_ends(self) -> list[float | None]:
        ends = (self.low, self.high) if self.family.additive else (None, None)
        return [None if end is None else float(self.standard(np.array(end))) for end in ends]

    def in_units(self, y: Floats) -> Floats:
        """On the data's scale, and within the bounds."""
        values = np.maximum(self.scale * y, 0) ** 2 if self.family.rooted else self.scale * y
        values = values if self.low is None else np.maximum(values, self.low)
        return values if self.high is None else np.minimum(values, self.high)


def split(index: Ints, by: int | None, count: int) -> Sequence[Selection]:
    """The cells of each of the `count` slices along mode `by`."""
    if by is None:
        return [slice(None)]
    order, starts = group(index[by].copy(), count)
    return [order[starts[s] : starts[s + 1]] for s in range(count)]


def all_gaussian(slices: Sequence[Slice]) -> bool:
    """Then no site depends on the factors."""
    return all(part.name in FIXED_SITES for part in slices)


def averaged(versions: Sequence[Sequence[Slice]]) -> tuple[Slice, ...]:
    """Each slice with the mean offset and dispersion of its versions, such as the members' own."""
    return tuple(
        replace(
            parts[0],
            offset=float(np.mean([part.offset for part in parts])),
            dispersion=float(np.mean([part.dispersion for part in parts])),
        )
        for parts in zip(*versions, strict=True)
    )


def standardised(name: FamilyName, values: Floats) -> Slice:
    offset, scale = FAMILIES[name].standardise(values)
    return Slice(name, offset, scale, dispersion=0.0)
