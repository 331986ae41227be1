"""The layout for listed cells: time and memory follow the cells, never the product of the mode sizes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox import parallel
from tuckerbox.algebra import cell_kernels, conjugate_gradient, packed
from tuckerbox.algebra.cholesky import NOTHING
from tuckerbox.algebra.products import Factorization, Rowwise, others
from tuckerbox.algebra.simd import LANES, inlined, kernel
from tuckerbox.arrays import Floats, Ints

MOST_KEPT = 20_000_000  # up to this many cells, values are kept in each mode's order: memory buys time


@dataclass(frozen=True)
class ByRow:
    """The cells grouped by one mode's label: row i owns order[starts[i]:starts[i + 1]]."""

    order: Ints | None  # None if they stand in that order already
    starts: Ints
    cells: Ints  # (n, order - 1) rows of the other modes' table


class SparseLayout:
    def __init__(self, shape: tuple[int, ...], index: Ints) -> None:
        self.shape = shape
        self.index = index
        self._grouped: dict[int, ByRow] = {}
        self._spans: dict[tuple[int, float, float], list[slice]] = {}

    def tensor(self, values: Floats, dtype: DTypeLike) -> "SparseTensor":
        if values.strides[0] == 0:  # one value for all cells, which stays one number
            return SparseTensor(self, np.broadcast_to(values[:1].astype(dtype), len(values)))
        return SparseTensor(self, values.astype(dtype, copy=False))

    def expand(self, factorization: Factorization, dtype: DTypeLike) -> Floats:
        table, cells = stack(factorization.factors, dtype), self._cells
        out = np.empty(len(cells), dtype)
        if factorization.core is None:
            pieces = parallel.spans(len(out), 4 * table.shape[1] * len(self.shape))
            parallel.each(lambda span: cell_kernels.cp_expand(table, cells[span], out[span]), pieces)
            return out
        ranks, core = np.array(factorization.core.shape), factorization.core.astype(dtype).ravel()
        parallel.each(
            lambda span: cell_kernels.tucker_contract(table, cells[span], ranks, core, out[span, None]),
            parallel.spans(len(out), len(core) / ranks[0] + 1000),
        )
        return out

    def spans(self, mode: int, cell_cost: float, row_cost: float) -> list[slice]:
        if (key := (mode, cell_cost, row_cost)) not in self._spans:
            self._spans[key] = self._cut(*key)
        return self._spans[key]

    def table(self, factors: Sequence[Floats], mode: int, dtype: DTypeLike) -> Floats:
        """The other modes' rows, as `by_row` numbers them."""
        return stack([factors[m] for m in others(mode, len(factors))], dtype)

    def _cut(self, mode: int, cell_cost: float, row_cost: float) -> list[slice]:
        starts = self.by_row(mode).starts
        work = starts * float(cell_cost) + np.arange(len(starts)) * float(row_cost)
        # Rows are solved LANES at a time, so a span must be long enough to hide its last, part-filled vector.
        count = int(work[-1] / max(4 * parallel.PIECE_OF_WORK, 20 * LANES * row_cost)) + 1
        count = max(count - count % 2, 1)
        edges = np.unique(np.searchsorted(work, np.linspace(0, work[-1], count + 1)))
        return [slice(start, stop) for start, stop in pairwise(edges.tolist())]

    def by_row(self, mode: int) -> ByRow:
        if mode not in self._grouped:
            rest, count = np.array(others(mode, len(self.shape))), self.index.shape[1]
            sizes, index = np.array(self.shape)[rest], np.ascontiguousarray(self.index).view()
            index.flags.writeable = False  # as when mapped from a file, so that one compiled kernel serves
            starts = np.zeros(self.shape[mode] + 2, np.int64)
            order, cells = np.empty(count, np.int32), np.empty((count, len(rest)), np.int32)
            _deal(index, mode, rest, np.cumsum(sizes) - sizes, starts, order, cells)
            in_order = mode == 0 and (order[1:] > order[:-1]).all()
            self._grouped[mode] = ByRow(None if in_order else order, starts[:-1], cells)
        return self._grouped[mode]

    @cached_property
    def _cells(self) -> Ints:
        cells, offset = np.empty(self.index.shape[::-1], np.int32), 0
        for mode, size in enumerate(self.shape):
            np.add(self.index[mode], offset, out=cells[:, mode])
            offset += size
        return cells


class SparseTensor:
    def __init__(self, layout: SparseLayout, values: Floats) -> None:
        self._layout, self._values = layout, values
        self._gathered: dict[tuple[int, int, int], Floats] = {}

    def mttkrp(self, factors: Sequence[Floats], mode: int) -> Rowwise:
        table = self._table(factors, mode)

        def rows(span: slice) -> Floats:
            out = np.zeros((span.stop - span.start, table.shape[1]), table.dtype)
            cell_kernels.cp_gradient(table, *self._piece(mode, span), out)
            return out[:, : factors[mode].shape[1]]

        return rows

    def chain(self, factors: Sequence[Floats], mode: int) -> Rowwise:
        table = self._table(factors, mode)
        ranks = np.array([factors[m].shape[1] for m in others(mode, len(factors))])

        def rows(span: slice) -> Floats:
            out = np.zeros((span.stop - span.start, ranks[0], math.prod(ranks[1:])), table.dtype)
            cells, starts, values = self._piece(mode, span)
            cell_kernels.tucker_chain(table, cells, ranks, starts, values, out)
            return out.reshape(len(out), -1)

        return rows

    def systems(
        self, targets: "SparseTensor", factorization: Factorization, mode: int
    ) -> Callable[[slice], tuple[Floats, Floats]]:
        """(G, b) of each row in one pass, with these as the weights, if the other blocks are points."""
        table, rank = self._table(factorization.factors, mode), factorization.factors[mode].shape[1]
        design = None if factorization.core is None else TuckerDesign(factorization.core, mode, table.dtype)

        def rows(span: slice) -> tuple[Floats, Floats]:
            cells, starts, weights = self._piece(mode, span)
            source = table
            if design:
                source, cells = design(table, cells), np.arange(len(cells), dtype=np.int32)[:, None]
            grams = np.empty((len(starts) - 1, packed.width(rank)), table.dtype)
            rights = np.empty((len(grams), rank), table.dtype)
            linear = targets._piece(mode, span)[2]
            cell_kernels.cp_systems(source, cells, starts, weights, linear, grams, rights)
            return grams, rights

        return rows

    def descent(
        self, targets: "SparseTensor", factors: Sequence[Floats], mode: int, shared: Floats
    ) -> Callable[..., float]:
        """Improves a span's CP rows in place, with these as the weights. See `descent.descend`."""
        table = self._table(factors, mode)
        matrix, inverse = (stack([square], table.dtype) for square in (shared, np.linalg.inv(shared)))

        def improve(span: slice, rows: Floats, pull: Floats = NOTHING) -> float:
            cells, starts, weights = self._piece(mode, span)
            linear = targets._piece(mode, span)[2]
            return conjugate_gradient.descend(
                table, cells, starts, weights, linear, matrix, inverse, rows, pull
            )

        return improve

    def _table(self, factors: Sequence[Floats], mode: int) -> Floats:
        return self._layout.table(factors, mode, self._values.dtype)

    def _piece(self, mode: int, span: slice) -> tuple[Ints, Ints, Floats]:
        """The cells of a span of rows, where each row's cells start, and their values."""
        grouped = self._layout.by_row(mode)
        starts = grouped.starts[span.start : span.stop + 1]
        key, cells = (mode, span.start, span.stop), slice(starts[0], starts[-1])
        values = self._gathered.get(key)
        if not self._values.strides[0]:
            values = self._values[cells].copy()  # all the same, so in any order
        elif grouped.order is None:
            values = np.ascontiguousarray(self._values[cells])
        elif values is None:
            values = np.empty(cells.stop - cells.start, self._values.dtype)
            _take(self._values, grouped.order[cells], values)
            if len(self._values) <= MOST_KEPT:
                self._gathered[key] = values
        return grouped.cells[cells], starts - starts[0], values


class TuckerDesign:
    """a_n, the vector that a mode's row multiplies in cell n: the core contracted with the other rows."""

    def __init__(self, core: Floats, mode: int, dtype: DTypeLike) -> None:
        last = np.moveaxis(core, mode, -1)
        self._ranks = np.array(last.shape[:-1])
        self._core = stack([last.reshape(-1, last.shape[-1])], dtype)

    def __call__(self, table: Floats, other_rows: Ints) -> Floats:
        out = np.empty((len(other_rows), self._core.shape[1]), table.dtype)
        cell_kernels.tucker_contract(table, other_rows, self._ranks, self._core.ravel(), out)
        return out


def table_width(ranks: Sequence[int]) -> int:
    """The least whole number of vectors that holds a row of any of these ranks."""
    return -(-max(ranks) // LANES) * LANES


def stack(factors: Sequence[Floats], dtype: DTypeLike) -> Floats:
    """The factors one below another, zero-padded to a whole number of vectors."""
    width = table_width([factor.shape[-1] for factor in factors])
    table = aligned_zeros((sum(map(len, factors)), *factors[0].shape[1:-1], width), dtype)
    start = 0
    for factor in factors:
        table[start : start + len(factor), ..., : factor.shape[-1]] = factor
        start += len(factor)
    return table


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Floats:
    """Zeros that start on a cache line, so that gathering a short row touches one line and not two."""
    size = math.prod(shape)
    spare = np.zeros(size + 64, dtype)
    skip = -spare.ctypes.data % 64 // spare.itemsize
    return spare[skip : skip + size].reshape(shape)


@kernel
def group(labels: Ints, size: int) -> tuple[Ints, Ints]:
    """A counting sort: positions order[starts[i]:starts[i + 1]] hold label i, in their first order."""
    starts, order = np.zeros(size + 2, np.int64), np.empty(len(labels), np.int32)
    _count(labels, starts)
    for position, label in enumerate(labels):
        order[starts[label + 1]] = position
        starts[label + 1] += 1
    return order, starts[:-1]


@kernel
def _deal(index: Ints, mode: int, rest: Ints, offsets: Ints, starts: Ints, order: Ints, cells: Ints) -> None:
    """`group`, which also places each cell's rows of the `rest`. Gathering them would miss the cache."""
    _count(index[mode], starts)
    for position, label in enumerate(index[mode]):
        place = np.uint64(starts[np.uint32(label + 1)])
        starts[np.uint32(label + 1)] += 1
        order[place] = position
        for column in range(len(rest)):
            cells[place, column] = index[np.uint32(rest[column]), position] + offsets[column]


@kernel
def _take(values: Floats, places: Ints, out: Floats) -> None:
    """Twice as quick as NumPy's, which first copies the places to 64 bits."""
    for n, place in enumerate(places):
        out[n] = values[np.uint32(place)]


@inlined
def _count(labels: Ints, starts: Ints) -> None:
    """starts[i + 1] = the number of labels below i."""
    for label in labels:
        starts[np.uint32(label + 2)] += 1
    for label in range(2, len(starts)):
        starts[label] += starts[label - 1]
