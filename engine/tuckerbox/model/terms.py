"""The linear predictor is a sum of terms: the low-rank factorization, and whatever is fitted to its residual.

A new term is a dataclass with `stored` fields, a `kind` and the methods of `Term`, named in `FurtherTerm`.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from tuckerbox.arrays import Floats, Ints, Mask, Places
from tuckerbox.model.calibration import Calibration
from tuckerbox.model.ensemble import ExtraRows
from tuckerbox.model.predictive import Predictive


class Located(NamedTuple):
    """Cells as every term takes them."""

    index: Ints  # type: ignore[assignment]
    """(order, n) positions, which may be UNKNOWN, AVERAGE, or rows of `extra`."""
    rows: Ints
    """(n, order): the rows of the ensemble's table that answer for them."""
    unknown: Mask
    """(n, order): the labels that the prior answers for."""
    extra: ExtraRows | None
    times: Floats | None
    """For the cells whose time is no label, or is after the last one with data. NaN for the others."""


class Moments(NamedTuple):
    mean: Floats
    variance: Floats
    parts: Floats
    """(n, blocks): the variance by the block of unknowns that it comes from, as leave-one-out needs it."""


class Effect(NamedTuple):
    """What a further term does to some cells."""

    moved: Callable[[Places, Predictive], tuple[Floats, Floats]]
    """At some of them, from their distribution without the term: the new m, and the new v + phi."""
    backtested: Mask | None = None
    """The cells whose variance comes from the errors of past forecasts, and needs no more calibration."""
    depths: Floats | None = None
    """How far each lies into a gap: the harmonic mean of the steps to the values on either side."""


class Term(Protocol):
    def effect(self, cells: Located, calibration: Calibration, left_out: bool = False) -> Effect | None:
        """None if it has none on any of them. `left_out` forgets each cell's own value."""

    def is_whole(self, shape: tuple[int, ...], axes: Mapping[str, int]) -> bool:
        """Whether its arrays, read with these lengths of their axes, fit a tensor of this shape."""
