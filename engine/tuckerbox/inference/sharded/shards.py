"""All the cells, once for each mode, cut by that mode's labels. A row is then solved where its cells are."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from tuckerbox import spill, supervision
from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Ints
from tuckerbox.inference.sharded.cluster import Cluster, Held
from tuckerbox.inference.sharded.shard import Shard

T = TypeVar("T")

MOST_CELLS = 2_500_000  # in a shard, about, so that a task's temporaries can be used again by the next
CELLS_A_ROW = 30  # that cost as much as solving for it


class Part(NamedTuple):
    rows: slice
    shards: list[Held]
    """Several only for a single row with too many cells."""


@dataclass(frozen=True, eq=False)
class Shards:
    cluster: Cluster
    by_mode: list[list[Part]]

    @classmethod
    def of(
        cls, cluster: Cluster, shape: tuple[int, ...], index: Ints, columns: dict[str, np.ndarray]
    ) -> Self:
        return cls(
            cluster, [list(_parts(cluster, mode, shape, index, columns)) for mode in range(len(shape))]
        )

    def each(
        self, task: Callable[..., T], parts: Sequence[Part], arguments: Callable[[Part], tuple[Any, ...]]
    ) -> list[list[T]]:
        """`task(shard, *arguments(part))` for the shards of each part."""
        calls = [(shard, *arguments(part)) for part in parts for shard in part.shards]
        results = iter(self.cluster.each(task, calls))
        return [list(islice(results, len(part.shards))) for part in parts]


def _parts(
    cluster: Cluster, mode: int, shape: tuple[int, ...], index: Ints, columns: dict[str, np.ndarray]
) -> Iterator[Part]:
    counts = spill.totals(index[mode], shape[mode]).astype(np.int64)
    threads = cluster.threads()
    count = threads * math.ceil(index.shape[1] / MOST_CELLS / threads)
    size = math.ceil(index.shape[1] / count)
    edges = _edges(counts, count, size)
    starts = np.r_[0, np.cumsum(counts)][edges]
    part_of = np.repeat(np.arange(len(edges) - 1, dtype=np.int32), np.diff(edges))
    grouped = spill.empty(index.shape, np.int32)
    dealt = {name: spill.empty(len(column), column.dtype) for name, column in columns.items()}
    filled = starts[:-1].copy()
    for piece in spill.pieces(index.shape[1]):
        supervision.check()
        places = _places(part_of.take(index[mode, piece]), filled)
        for source, target in zip((*index, *columns.values()), (*grouped, *dealt.values()), strict=True):
            target[places] = source[piece]

    def stored(rows: slice, cells: slice) -> Held:
        own = {name: column[cells] for name, column in dealt.items()}
        return cluster.store(partial(Shard.write, mode, rows, shape, grouped[:, cells], own), Shard.read)

    for (first, last), (start, stop) in zip(pairwise(edges.tolist()), pairwise(starts.tolist()), strict=True):
        pieces = max(math.ceil((stop - start) / size), 1) if last == first + 1 else 1
        cuts = np.linspace(start, stop, pieces + 1).astype(np.int64).tolist()
        yield Part(slice(first, last), [stored(slice(first, last), slice(*ends)) for ends in pairwise(cuts)])


def _edges(counts: Ints, count: int, size: int) -> Ints:
    """The rows at which parts of about equal work begin, and the end. A row above `size` stands alone."""
    work = np.r_[0, np.cumsum(counts + CELLS_A_ROW)]
    even, heavy = (
        np.searchsorted(work, np.arange(count + 1) * work[-1] // count),
        np.flatnonzero(counts > size),
    )
    return np.unique(np.r_[even, heavy, heavy + 1])


@kernel
def _places(parts: Ints, filled: Ints) -> Ints:
    """The next free place in each cell's part."""
    places = np.empty(len(parts), np.int64)
    for n, part in enumerate(parts):
        places[n] = filled[part]
        filled[part] += 1
    return places
