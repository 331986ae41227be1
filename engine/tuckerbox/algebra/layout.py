"""Where the cells are, and what can be computed on them. `dense` and `sparse` implement it."""

from collections.abc import Sequence
from typing import Protocol

from numpy.typing import DTypeLike

from tuckerbox.algebra.products import Factorization, Rowwise
from tuckerbox.arrays import Floats, Ints


class Tensor(Protocol):
    """Values on a layout's cells, and zero elsewhere. Repeats of a cell add up."""

    def mttkrp(self, factors: Sequence[Floats], mode: int) -> Rowwise:
        """(I_mode, R): row i is the sum over its cells of the value times the product of the other rows."""

    def chain(self, factors: Sequence[Floats], mode: int) -> Rowwise:
        """(I_mode, product of the other ranks): the same with the Kronecker product of the other rows."""


class Layout(Protocol):
    shape: tuple[int, ...]

    @property
    def index(self) -> Ints: ...

    def tensor(self, values: Floats, dtype: DTypeLike) -> Tensor:
        """Lay out one value per cell. Contractions of the result run in `dtype`."""

    def expand(self, factorization: Factorization, dtype: DTypeLike) -> Floats:
        """The factorization's value at each cell."""

    def spans(self, mode: int, cell_cost: float, row_cost: float) -> list[slice]:
        """Spans of a mode's rows that are about equal work."""
