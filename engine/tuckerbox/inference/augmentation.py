"""Data augmentation (Tanner and Wong 1987): a chain draws the gaps' values too, and so sees a whole tensor.

A row's G is then a product of Gram matrices, so a gap costs R in a sweep where it would cost R^2.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from tuckerbox.algebra.dense import DenseLayout
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.inference.blocks import Blocks
from tuckerbox.inference.normal_equations import Equations
from tuckerbox.model.kinds import SPARE_RANK

LEAST_LISTED = 0.4  # of a label's cells
LEAST_OF_USUAL = 0.7  # of the tensor's share of listed cells: a fibre with less has had an outage


def pays(rank: int) -> bool:
    return rank > SPARE_RANK


@dataclass(frozen=True, eq=False)
class Augmentation:
    layout: DenseLayout
    """Of the listed cells and the drawn gaps."""
    listed: Mask
    drawn: Ints
    """Which of those are which."""

    @classmethod
    def of(cls, equations: Equations, blocks: Blocks) -> Self | None:
        """Drawn gaps hold a row where it is. So those that the listed cells leave open stay gaps."""
        layout, rank = equations.layout, blocks.rows[0].mean.shape[1]
        if blocks.core or not (pays(rank) and equations.sites.by_label):
            return None
        if not (isinstance(layout, DenseLayout) and layout.gaps):
            return None
        gaps, is_listed = layout.gaps.index, np.ones(layout.shape, bool)
        is_drawn = np.ones(gaps.shape[1], bool)
        is_listed[tuple(gaps)] = False
        least = LEAST_OF_USUAL * is_listed.mean()
        for mode, (labels, size) in enumerate(zip(gaps, layout.shape, strict=True)):
            cells = is_listed.size // size
            listed = cells - np.bincount(labels, minlength=size)
            is_drawn &= (listed >= max(LEAST_LISTED * cells, 2 * rank))[labels]
            in_fibre = is_listed.sum(axis=mode)[tuple(np.delete(gaps, mode, axis=0))]
            is_drawn &= in_fibre + 2 >= least * size  # a short fibre lacks a few by chance
        if not is_drawn.any():
            return None
        is_kept = is_listed.copy()
        is_kept[tuple(gaps)] = is_drawn
        both = DenseLayout(layout.shape, np.array(is_kept.nonzero(), np.int32), distinct=True)
        is_listed = is_listed[is_kept]
        return cls(both, is_listed, np.flatnonzero(~is_listed))

    def widened(self, equations: Equations) -> Equations:
        """With the drawn gaps among its cells, at the weights that their labels give them."""
        sites, gaps = equations.sites, self.layout.index.take(self.drawn, axis=1)
        assert sites.weights is not None

        def joined(of_listed: Floats, of_drawn: Floats | float) -> Floats:
            values = np.empty(self.layout.index.shape[1], equations.dtype)
            values[self.listed], values[self.drawn] = of_listed, of_drawn
            return values

        weights = joined(sites.weights, reduce(np.multiply, map(np.take, sites.by_label, gaps)))
        sites = replace(sites, targets=joined(sites.targets, 0.0), weights=weights)
        return Equations(self.layout, sites, equations.dtype)

    def redrawn(self, widened: Equations, blocks: Blocks, rng: np.random.Generator) -> Equations:
        """Each gap's value is N(f, 1 / w), so its target is N(w f, w)."""
        assert widened.sites.weights is not None
        f = self.layout.expand(blocks.means, widened.dtype).take(self.drawn)
        weights, targets = widened.sites.weights.take(self.drawn), widened.sites.targets.copy()
        targets[self.drawn] = weights * f + np.sqrt(weights) * rng.standard_normal(len(f), np.float32)
        return replace(widened, sites=replace(widened.sites, targets=targets))
