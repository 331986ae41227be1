"""From sites to the normal equations of each block.

With the other blocks fixed, f_n = a_n' u for the block u, and the sites give it
G = sum_n w_n E[a_n a_n'] and b = sum_n h_n E[a_n]. b contracts h with the means, and G is the same
contraction of w with the packed second moments, so the design matrix is never built.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox import parallel
from tuckerbox.algebra import packed
from tuckerbox.algebra.dense import DenseLayout
from tuckerbox.algebra.layout import Layout, Tensor
from tuckerbox.algebra.products import Factorization, Rowwise, mode_products, others, unfold
from tuckerbox.algebra.sparse import SparseLayout, SparseTensor
from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Blocks

LEAST_DESCENT_RANK = 24  # below it an exact solve costs little more

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Sites:
    """The likelihood as exp(sum_n h_n f_n - w_n f_n^2 / 2), over the layout's cells.

    Every cell of the whole tensor also has the weight `background`, which `weights` adds to.
    """

    targets: Floats
    weights: Floats | None
    background: float = 0.0
    by_label: tuple[Floats, ...] = ()
    """Where each weight is a product of one factor per label: those factors, by mode."""


@dataclass(frozen=True, eq=False)
class RowSystems:
    """G_i = shared + grams[i] and b_i, where `of(span)` gives (grams, b), with grams empty if all zero."""

    spans: list[slice]
    shared: Floats
    of: Callable[[slice], tuple[Floats, Floats]]
    descent: Callable[[Floats], Callable[[slice, Floats, Floats], float]] | None = None
    """Where `shared` is most of each G: given it with the prior added, a cheaper way to better rows."""

    @property
    def can_descend(self) -> bool:
        return self.descent is not None

    def each(self, task: Callable[..., T], *by_row: Floats) -> list[T]:
        """`task(systems, *arrays)` for each run of rows, where its cells are. An empty array stays empty."""
        return [task(self, *by_row)]

    def whole(self) -> tuple[Floats, Floats]:
        grams, right = zip(*parallel.each(self.of, self.spans), strict=True)
        return np.concatenate(grams), np.concatenate(right)

    def given(self, grams: Floats, right: Floats) -> "RowSystems":
        return RowSystems(self.spans, self.shared, lambda span: (grams[span], right[span]))


class OffsetSums(NamedTuple):
    coupling: Floats
    """(I, R): sum_n w_n E[a_n] for each row."""
    target: Floats
    weight: Floats


@dataclass(frozen=True, eq=False)
class Equations:
    layout: Layout
    sites: Sites
    dtype: DTypeLike

    @cached_property
    def targets(self) -> Tensor:
        return self.layout.tensor(self.sites.targets, self.dtype)

    @cached_property
    def weights(self) -> Tensor | None:
        return None if self.sites.weights is None else self.layout.tensor(self.sites.weights, self.dtype)

    def rows(self, blocks: Blocks, mode: int, *, only_grams: bool = False) -> RowSystems:
        """With `only_grams`, the right sides may be zeros."""
        means, rank = blocks.means, blocks.rows[mode].mean.shape[1]
        width = packed.width(rank)
        shared = self.shared(blocks, mode)
        solving = _solving_cost(rank)
        certain = blocks.certain(but=mode)
        if certain and isinstance(self.targets, SparseTensor) and isinstance(self.weights, SparseTensor):
            cost = 2 * width + (0 if means.core is None else means.core.size + 500)
            of = self.weights.systems(self.targets, means, mode)
            if self.descends(blocks, mode):
                descent = partial(self.weights.descent, self.targets, means.factors, mode)
                return RowSystems(self.layout.spans(mode, 30 * rank, 6 * width), shared, of, descent)
            return RowSystems(self.layout.spans(mode, cost, solving), shared, of)
        zeros = np.broadcast_to(np.zeros(1, self.dtype), means.factors[mode].shape)
        right = zeros.__getitem__ if only_grams else gradient(self.targets, means, mode)
        if certain and blocks.core is None and self._gaps:
            return self._less_gaps(*self._gaps, means, mode, right)
        if self.weights is None:
            nothing = np.empty((0, width), self.dtype)
            spans = self.layout.spans(mode, _cell_cost(means, mode), _row_cost(means) + 20 * width)
            return RowSystems(spans, shared, lambda span: (nothing, right(span)))
        seconds = tuple(rows.second for rows in blocks.rows)
        squares = Factorization(seconds, blocks.core.second if blocks.core else None)
        grams = _packed_gradient(self.weights, squares, mode)
        spans = self.layout.spans(mode, _cell_cost(squares, mode), _row_cost(squares) + solving)
        return RowSystems(spans, shared, lambda span: (np.ascontiguousarray(grams(span)), right(span)))

    def shared(self, blocks: Blocks, mode: int) -> Floats:
        """(P,): the part of each row's G that the background gives."""
        background, width = self.sites.background, packed.width(blocks.rows[mode].mean.shape[1])
        return background * whole_gram(blocks, mode) if background else np.zeros(width)

    def descends(self, blocks: Blocks, mode: int) -> bool:
        """Whether listed cells' `rows` come with a `descent`."""
        sites, rank = self.sites, blocks.rows[mode].mean.shape[1]
        plain = blocks.core is None and blocks.certain(but=mode) and sites.weights is not None
        return bool(plain and sites.background and rank >= LEAST_DESCENT_RANK)

    @cached_property
    def _gaps(self) -> tuple[SparseLayout, SparseTensor] | None:
        """The missing cells, with the weights that they would have had."""
        if not (self.sites.by_label and isinstance(self.layout, DenseLayout) and (gaps := self.layout.gaps)):
            return None
        pairs = zip(self.sites.by_label, gaps.index, strict=True)
        uneven = (factors.take(labels) for factors, labels in pairs if (factors != 1).any())
        weights = reduce(np.multiply, uneven, np.broadcast_to(1.0, gaps.index.shape[1]))
        return gaps, gaps.tensor(weights, self.dtype)

    def _less_gaps(
        self, layout: SparseLayout, gaps: SparseTensor, means: Factorization, mode: int, right: Rowwise
    ) -> RowSystems:
        """G for the whole tensor is a product of Gram matrices, so only the missing cells need visiting."""
        factors, by_label, rank = means.factors, self.sites.by_label, means.factors[mode].shape[1]
        grams = [(factors[m].T * by_label[m]) @ factors[m] for m in others(mode, len(factors))]
        whole, missing = packed.pack(np.prod(grams, axis=0)), gaps.systems(gaps, means, mode)

        def of(span: slice) -> tuple[Floats, Floats]:
            lost = missing(span)[0]
            complete = np.outer(by_label[mode][span].astype(lost.dtype), whole.astype(lost.dtype))
            return np.subtract(complete, lost, out=lost), right(span)

        return RowSystems(layout.spans(mode, 2 * len(whole), _solving_cost(rank)), np.zeros(len(whole)), of)

    @cached_property
    def total_weight(self) -> float:
        listed = 0.0 if self.sites.weights is None else self.sites.weights.sum()
        return float(self.sites.background * math.prod(self.layout.shape) + listed)

    def offset_sums(self, blocks: Blocks, mode: int) -> OffsetSums:
        """For one offset, or for one by label of `mode`."""
        assert self.weights
        assert self.sites.weights is not None
        means, sites = blocks.means, (self.sites.targets, self.sites.weights)
        spans = self.layout.spans(mode, _cell_cost(means, mode), _row_cost(means))
        coupling = np.concatenate(parallel.each(gradient(self.weights, means, mode), spans), dtype=np.float64)
        if len(blocks.shifts) == 1:
            return OffsetSums(coupling, *(values.sum(keepdims=True, dtype=float) for values in sites))
        labels = self.layout.index[mode]
        return OffsetSums(coupling, *(np.bincount(labels, values, len(coupling)) for values in sites))

    def core_right(self, blocks: Blocks) -> Floats:
        return self.project(self.targets, blocks.means.factors)

    def core_precision(self, blocks: Blocks) -> Floats:
        """(K, K)."""
        ranks = tuple(rows.mean.shape[1] for rows in blocks.rows)
        folded = np.zeros([packed.width(rank) for rank in ranks])
        if self.weights:
            folded += self.project(self.weights, tuple(rows.second for rows in blocks.rows))
        if self.sites.background:
            grams = np.ix_(*(packed.pack(rows.gram) for rows in blocks.rows))
            folded += math.prod(grams, start=self.sites.background)
        return packed.unfold_core(folded, ranks)

    def core_product(self, blocks: Blocks, core: Floats) -> Floats:
        """The core's precision times `core`, for point rows, without forming the precision."""
        factors = blocks.means.factors
        product = self.sites.background * mode_products(core, dict(enumerate(r.gram for r in blocks.rows)))
        if self.sites.weights is not None:
            weighted = self.sites.weights * self.layout.expand(Factorization(factors, core), self.dtype)
            product += self.project(self.layout.tensor(weighted, self.dtype), factors)
        return product

    def project(self, tensor: Tensor, factors: tuple[Floats, ...]) -> Floats:
        """The tensor contracted with a factor on every mode."""
        ranks = [factor.shape[1] for factor in factors]
        chain, size = tensor.chain(factors, 0), math.prod(ranks)
        parts = parallel.each(
            lambda span: factors[0][span].T.astype(self.dtype) @ chain(span),
            self.layout.spans(0, size / ranks[0] + 500, size / 8),
        )
        return np.asarray(np.sum(parts, axis=0, dtype=np.float64).reshape(ranks))


def gradient(tensor: Tensor, factorization: Factorization, mode: int) -> Rowwise:
    """The derivative of <tensor, factorization> by the factor of `mode`."""
    if factorization.core is None:
        return tensor.mttkrp(factorization.factors, mode)
    chain, core = tensor.chain(factorization.factors, mode), unfold(factorization.core, mode).T

    def rows(span: slice) -> Floats:
        contracted = chain(span)
        return np.asarray(contracted @ core.astype(contracted.dtype, copy=False))

    return rows


def _packed_gradient(weights: Tensor, squares: Factorization, mode: int) -> Rowwise:
    rows = gradient(weights, squares, mode)
    if squares.core is None:
        return rows
    folded_twice = packed.multiplicity(packed.rank_of(squares.factors[mode]))
    return lambda span: rows(span) / folded_twice


def whole_gram(blocks: Blocks, mode: int) -> Floats:
    """(P,): a row's G if every cell of the whole tensor has weight 1."""
    grams = {m: blocks.rows[m].gram for m in others(mode, len(blocks.rows))}
    if blocks.core is None:
        return packed.pack(np.prod(list(grams.values()), axis=0))
    core = blocks.core.mean
    if blocks.core.covariance is None:
        return packed.pack(unfold(mode_products(core, grams), mode) @ unfold(core, mode).T)
    columns = {m: packed.pack(gram)[:, None] for m, gram in grams.items()}
    folded = mode_products(blocks.core.second, columns).ravel()
    return np.asarray(folded / packed.multiplicity(core.shape[mode]))


def _solving_cost(rank: int) -> float:
    return packed.width(rank) * (rank + 200) / 3


def _cell_cost(factorization: Factorization, mode: int) -> float:
    width = int(factorization.factors[mode].shape[1])
    return 8 * width + 100 if factorization.core is None else factorization.core.size / width + 500


def _row_cost(factorization: Factorization) -> float:
    return 100 if factorization.core is None else factorization.core.size / 4
