"""A factorization as plain arrays, and the dense products on it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tuckerbox import parallel
from tuckerbox.arrays import Floats

Rowwise: TypeAlias = Callable[[slice], Floats]  # a large result, computed a span of rows at a time


@dataclass(frozen=True, eq=False)
class Factorization:
    """x[i, j, ...] = <core, factors[0][i] (x) factors[1][j] (x) ...>. CP has no core: it is the identity."""

    factors: tuple[Floats, ...]
    core: Floats | None = None


def others(mode: int, order: int) -> list[int]:
    return [m for m in range(order) if m != mode]


def unfold(tensor: Floats, mode: int) -> Floats:
    return np.moveaxis(tensor, mode, 0).reshape(tensor.shape[mode], -1)


def khatri_rao(factors: Sequence[Floats]) -> Floats:
    """(prod I_m, R): row (i, j, ...) is the product of those rows."""
    product = factors[0]
    for factor in factors[1:]:
        product = (product[:, None, :] * factor).reshape(-1, factor.shape[1])
    return product


def mode_product(tensor: Floats, matrix: Floats, mode: int) -> Floats:
    """Replace axis `mode`, of size I, by one of size J through `matrix` (I, J)."""
    before, after = tensor.shape[:mode], tensor.shape[mode + 1 :]
    slabs = tensor.reshape(math.prod(before), len(matrix), math.prod(after))
    matrix = matrix.astype(tensor.dtype, copy=False)
    if slabs.shape[2] == 1:
        result = parallel.matmul(slabs[:, :, 0], matrix)
    elif len(slabs) == 1:
        result = parallel.matmul(matrix.T, slabs[0])
    else:
        result = np.empty((len(slabs), matrix.shape[1], slabs.shape[2]), tensor.dtype)
        pieces = parallel.spans(len(slabs), matrix.size * slabs.shape[2] / 16, shortest=1)
        parallel.each(lambda span: np.matmul(matrix.T, slabs[span], out=result[span]), pieces)
    return result.reshape(*before, matrix.shape[1], *after)


def mode_products(tensor: Floats, matrices: dict[int, Floats]) -> Floats:
    """Several mode products, those that shrink the tensor most going first."""
    for mode in sorted(matrices, key=lambda m: matrices[m].shape[1] / len(matrices[m])):
        tensor = mode_product(tensor, matrices[mode], mode)
    return tensor
