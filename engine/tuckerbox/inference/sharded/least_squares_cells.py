"""Least squares on shards. Its sites never change, so they are what the shards hold."""

from dataclasses import dataclass, field, fields
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.inference.least_squares_cells import LeastSquaresCells
from tuckerbox.inference.normal_equations import Equations, Sites
from tuckerbox.inference.sharded.cluster import Cluster
from tuckerbox.inference.sharded.equations import ShardedEquations
from tuckerbox.inference.sharded.shard import Shard
from tuckerbox.inference.sharded.shards import Shards


@dataclass(frozen=True, eq=False)
class ShardedLeastSquaresCells(LeastSquaresCells):
    shards: Shards = field(kw_only=True)

    @classmethod
    def of(cls, cluster: Cluster, cells: LeastSquaresCells) -> Self:
        targets, weights = cells.sites.targets, cells.sites.weights
        columns = {"targets": targets} | (
            {"weights": weights} if weights is not None and weights.strides[0] else {}
        )
        shards = Shards.of(cluster, cells.shape, cells.layout.index, columns)
        return cls(**{own.name: getattr(cells, own.name) for own in fields(cells)}, shards=shards)

    def equations(self, blocks: object, dtype: DTypeLike, rng: np.random.Generator | None) -> Equations:
        sites = self.sites
        weight = None if sites.weights is None else float(sites.weights[0])
        sites_of = partial(_sites, self.scale, weight, sites.background)
        return ShardedEquations(self.layout, sites, dtype, self.shards, sites_of)


def _sites(scale: float, weight: float | None, background: float, shard: Shard, dtype: DTypeLike) -> Sites:
    """`weight` is that of every cell, unless the shard has their own."""
    columns, count = shard.columns, len(shard)
    targets = shard.keep("targets", np.dtype(dtype), lambda: (columns["targets"] / scale).astype(dtype))
    even = None if weight is None else np.broadcast_to(weight, count)
    return Sites(targets, columns.get("weights", even), background)
