"""The layout for tensors that are complete or nearly so: every contraction is a matrix product."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox import parallel
from tuckerbox.algebra import thin
from tuckerbox.algebra.products import (
    Factorization,
    Rowwise,
    khatri_rao,
    mode_product,
    mode_products,
    others,
    unfold,
)
from tuckerbox.algebra.sparse import SparseLayout
from tuckerbox.arrays import Floats, Ints

CELL_COST = 100  # gives spans whose temporaries stay in the cache


def balanced_split(shape: Sequence[int]) -> int:
    """How many leading modes make the rows of the squarest unfolding."""
    return min(range(1, len(shape)), key=lambda k: max(math.prod(shape[:k]), math.prod(shape[k:])))


def _flat(shape: tuple[int, ...], index: Ints) -> Ints:
    flat = np.empty(index.shape[1], np.intp)
    for block in parallel.spans(len(flat), CELL_COST):
        places = index[0, block]
        for size, positions in zip(shape[1:], index[1:, block], strict=True):
            places = places * size + positions
        flat[block] = places
    return flat


class DenseLayout:
    def __init__(self, shape: tuple[int, ...], index: Ints, distinct: bool = False) -> None:
        """`distinct` says that the cells are in order, and that none is listed twice."""
        self.shape, self.index, self._distinct = shape, index, distinct
        self._flat = None if distinct and index.shape[1] == math.prod(shape) else _flat(shape, index)

    @cached_property
    def gaps(self) -> SparseLayout | None:
        """The cells that are not listed, if they are the fewer and none is listed twice."""
        if not self._distinct or (self._flat is not None and 2 * len(self._flat) < math.prod(self.shape)):
            return None
        absent = np.full(math.prod(self.shape), self._flat is not None)
        if self._flat is not None:
            absent[self._flat] = False
        flat = np.flatnonzero(absent).astype(np.int32)
        index = np.empty((len(self.shape), len(flat)), np.int32)
        for mode in reversed(range(len(self.shape))):  # several times quicker than `unravel_index`
            rest = flat // self.shape[mode]
            index[mode], flat = flat - rest * self.shape[mode], rest
        return SparseLayout(self.shape, index)

    def tensor(self, values: Floats, dtype: DTypeLike) -> "DenseTensor":
        if self._flat is None:
            array = values
        elif self._distinct:
            array = np.zeros(math.prod(self.shape), dtype)
            for block in parallel.spans(len(values), CELL_COST):
                array[self._flat[block]] = values[block].astype(dtype)
        else:
            array = np.bincount(self._flat, values, math.prod(self.shape))
        return DenseTensor(array.astype(dtype, copy=False).reshape(self.shape))

    def expand(self, factorization: Factorization, dtype: DTypeLike) -> Floats:
        factors = [factor.astype(dtype, copy=False) for factor in factorization.factors]
        if factorization.core is None:
            split = balanced_split(self.shape)
            full = parallel.matmul(khatri_rao(factors[:split]), khatri_rao(factors[split:]).T)
        else:
            full = mode_products(factorization.core.astype(dtype), {m: f.T for m, f in enumerate(factors)})
        return full.ravel() if self._flat is None else full.ravel().take(self._flat)

    def spans(self, mode: int, cell_cost: float, row_cost: float) -> list[slice]:
        return parallel.spans(self.shape[mode], row_cost)


class DenseTensor:
    """Keeps its last large product, which serves the next modes too (a dimension tree).

    Factors are never changed in place, so the product is current as long as they are the same objects.
    """

    def __init__(self, array: Floats) -> None:
        self.array = array
        self._absorbed: dict[int, Floats] = {}
        self._partial = array

    def mttkrp(self, factors: Sequence[Floats], mode: int) -> Rowwise:
        shape, split = self.array.shape, balanced_split(self.array.shape)
        left, right = list(range(split)), list(range(split, len(shape)))
        near, far = (left, right) if mode < split else (right, left)
        cast = [factor.astype(self.array.dtype, copy=False) for factor in factors]
        if not self._reusable(factors, mode):
            matrix = self.array.reshape(math.prod(shape[:split]), -1)
            unfolded = matrix if mode < split else matrix.T
            product = thin.matmul(unfolded, khatri_rao([cast[m] for m in far]))
            self._absorbed, self._partial = {m: factors[m] for m in far}, product
        partial, rank = self._partial, cast[0].shape[1]
        if after := [cast[m] for m in near if m > mode]:
            rows = khatri_rao(after)
            partial = np.einsum("abr,br->ar", partial.reshape(-1, len(rows), rank), rows)
        if before := [cast[m] for m in near if m < mode]:
            rows = khatri_rao(before)
            partial = np.einsum("abr,ar->br", partial.reshape(len(rows), -1, rank), rows)
        return partial.__getitem__

    def chain(self, factors: Sequence[Floats], mode: int) -> Rowwise:
        rest = others(mode, len(factors))
        if not self._reusable(factors, mode):
            # Of the modes that shrink the tensor most, the one just updated stays current for longest.
            first = min(
                rest, key=lambda m: (factors[m].shape[1] / len(factors[m]), (mode - m) % len(factors))
            )
            self._absorbed = {first: factors[first]}
            self._partial = mode_product(self.array, factors[first], first)
        remaining = {m: factors[m] for m in rest if m not in self._absorbed}
        return unfold(mode_products(self._partial, remaining), mode).__getitem__

    def _reusable(self, factors: Sequence[Floats], mode: int) -> bool:
        current = all(factors[m] is factor for m, factor in self._absorbed.items())
        return current and bool(self._absorbed) and mode not in self._absorbed
