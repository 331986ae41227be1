"""The cells of a run of one mode's rows, as a machine of the cluster holds them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.algebra.products import others
from tuckerbox.algebra.sparse import ByRow, SparseLayout
from tuckerbox.arrays import Floats, Ints
from tuckerbox.formats import container
from tuckerbox.inference.blocks import Blocks, Rows

T = TypeVar("T")

KEPT_BYTES = 4  # a cell, at least, in `Shard.kept`


@dataclass(frozen=True, eq=False)
class Shard:
    mode: int
    first: int
    """The row of the whole factor that is its row 0."""
    shape: tuple[int, ...]
    """With its own rows for `mode`."""
    by_row: ByRow
    columns: dict[str, np.ndarray]
    """Numbers for each cell."""
    kept: dict[str, tuple[Hashable, Any]] = field(default_factory=dict)
    """What one task leaves for the next. A shard that is read anew does without."""

    @staticmethod
    def write(
        mode: int, rows: slice, shape: Sequence[int], index: Ints, columns: dict[str, np.ndarray], path: Path
    ) -> None:
        own = [rows.stop - rows.start if m == mode else size for m, size in enumerate(shape)]
        tree = {"mode": mode, "first": rows.start, "shape": own, "index": index, "columns": columns}
        container.write(path, "shard", tree)

    @classmethod
    def read(cls, path: Path) -> Self:
        tree = container.read(path, "shard")
        mode, shape, index = tree["mode"], tuple(tree["shape"]), tree["index"].copy()
        index[mode] -= tree["first"]
        grouped = SparseLayout(shape, index).by_row(mode)
        order = np.arange(index.shape[1]) if grouped.order is None else grouped.order
        columns = {name: column.take(order) for name, column in tree["columns"].items()}
        return cls(mode, tree["first"], shape, replace(grouped, order=None), columns)

    def __len__(self) -> int:
        return len(self.by_row.cells)

    def __sizeof__(self) -> int:
        """By which the cluster knows when to move a task and not its shard, and when memory is short."""
        arrays = (self.by_row.starts, self.by_row.cells, *self.columns.values())
        return sum(array.nbytes for array in arrays) + KEPT_BYTES * len(self)

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + self.shape[self.mode])

    def keep(self, name: str, key: Hashable, make: Callable[[], T]) -> T:
        if (known := self.kept.get(name)) is None or known[0] != key:
            known = self.kept[name] = key, make()
        return cast(T, known[1])

    def own_part(self, blocks: Blocks) -> Blocks:
        """With only its own rows of its mode."""
        rows = blocks.rows[self.mode]
        covariance = None if rows.covariance is None else rows.covariance[self.rows]
        return blocks.with_rows(self.mode, Rows(rows.mean[self.rows], covariance))


class ShardLayout(SparseLayout):
    """Lasts for one task, so that a shard holds its cells just once."""

    def __init__(self, shard: Shard, tables: dict[Hashable, Floats] | None = None) -> None:
        """The shards of a mode all stack the same rows of the others, and may share those `tables`."""
        self.shape, self._grouped, self._spans = shard.shape, {shard.mode: shard.by_row}, {}
        self._mode, self._tables = shard.mode, {} if tables is None else tables

    @cached_property
    def index(self) -> Ints:  # type: ignore[override]
        grouped, offset = self._grouped[self._mode], 0
        index = np.empty((len(self.shape), len(grouped.cells)), np.int32)
        index[self._mode] = np.repeat(
            np.arange(self.shape[self._mode], dtype=np.int32), np.diff(grouped.starts)
        )
        for column, mode in enumerate(others(self._mode, len(self.shape))):
            np.subtract(grouped.cells[:, column], offset, out=index[mode])
            offset += self.shape[mode]
        return index

    def table(self, factors: Sequence[Floats], mode: int, dtype: DTypeLike) -> Floats:
        if (key := tuple(id(factors[m]) for m in others(mode, len(factors)))) not in self._tables:
            self._tables[key] = super().table(factors, mode, dtype)
        return self._tables[key]
