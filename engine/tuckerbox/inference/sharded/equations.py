"""Normal equations that are summed, and solved, on the shards."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Blocks, Rows
from tuckerbox.inference.normal_equations import Equations, OffsetSums, RowSystems, Sites
from tuckerbox.inference.sharded.cluster import Held
from tuckerbox.inference.sharded.shard import Shard, ShardLayout
from tuckerbox.inference.sharded.shards import Part, Shards

T = TypeVar("T")


class SitesOf(Protocol):
    def __call__(self, shard: Shard, dtype: DTypeLike, *held: Any) -> Sites: ...


@dataclass(frozen=True, eq=False)
class ShardedEquations(Equations):
    """Its own `sites` give only their kind: the background, and whether there are weights."""

    shards: Shards
    sites_of: SitesOf
    held: tuple[Held, ...] = ()
    """The further arguments of `sites_of`."""

    def rows(self, blocks: Blocks, mode: int, *, only_grams: bool = False) -> RowSystems:
        spans = [part.rows for part in self.shards.by_mode[mode]]
        step = _Step(self, blocks, mode, only_grams)
        return _ShardedSystems(spans, self.shared(blocks, mode), lambda span: step.sums([span]), step=step)

    def offset_sums(self, blocks: Blocks, mode: int) -> OffsetSums:
        parts = _Step(self, blocks, mode).on(Equations.offset_sums, self.shards.by_mode[mode], lambda _: ())
        by_row = zip(*(map(sum, zip(*part, strict=True)) for part in parts), strict=True)
        coupling, *totals = map(np.concatenate, by_row)
        single = len(blocks.shifts) == 1
        return OffsetSums(coupling, *(total.sum(keepdims=True) if single else total for total in totals))


@dataclass(frozen=True, eq=False)
class _Others:
    """What all the shards of a mode need for one step."""

    blocks: Blocks
    """Without that mode's rows."""
    sites_of: SitesOf
    dtype: DTypeLike
    tables: dict[Hashable, Floats] = field(default_factory=dict)

    def __sizeof__(self) -> int:
        return sum(rows.mean.nbytes for rows in self.blocks.rows)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"tables": {}}


@dataclass(frozen=True, eq=False)
class _Step:
    equations: ShardedEquations
    blocks: Blocks
    mode: int
    only_grams: bool = False

    def on(
        self, task: Callable[..., T], parts: list[Part], arguments: Callable[[Part], tuple[Any, ...]]
    ) -> list[list[T]]:
        """`task(equations, blocks, mode, *arguments(part))` on each shard of the parts."""
        shared = self._others, *self.equations.held
        return self.equations.shards.each(_on_shard, parts, lambda part: (task, arguments(part), *shared))

    def sums(self, spans: list[slice]) -> tuple[Floats, Floats]:
        """`RowSystems.of` for ascending spans."""

        def within(part: Part) -> list[slice]:
            first, last = part.rows.start, part.rows.stop
            ends = ((max(span.start, first), min(span.stop, last)) for span in spans)
            return [slice(start - first, stop - first) for start, stop in ends if start < stop]

        parts = [part for part in self.equations.shards.by_mode[self.mode] if within(part)]
        found = self.on(_sums, parts, lambda part: (self.only_grams, within(part)))
        grams, right = zip(*(map(sum, zip(*part, strict=True)) for part in found), strict=True)
        return np.concatenate(grams), np.concatenate(right)

    @cached_property
    def _others(self) -> Held:
        equations, blocks = self.equations, self.blocks
        sent = [rounded(rows, equations.dtype) for rows in blocks.rows]
        sent[self.mode] = Rows(sent[self.mode].mean[:0])
        if equations.sites.background:
            for copy, rows in zip(sent, blocks.rows, strict=True):
                vars(copy)["gram"] = rows.gram
        others = _Others(replace(blocks, rows=tuple(sent)), equations.sites_of, equations.dtype)
        return equations.shards.cluster.share(others)


@dataclass(frozen=True, eq=False)
class _ShardedSystems(RowSystems):
    step: _Step = field(kw_only=True)

    @property
    def can_descend(self) -> bool:
        return self.step.equations.descends(self.step.blocks, self.step.mode)

    def each(self, task: Callable[..., T], *by_row: Floats) -> list[T]:
        """A row whose cells lie in several shards is summed there, and solved here."""
        parts = self.step.equations.shards.by_mode[self.step.mode]
        whole, split = (
            [part for part in parts if (len(part.shards) > 1) == several] for several in (False, True)
        )
        there = self.step.on(
            _on_systems,
            whole,
            lambda part: (self.step.only_grams, task, *(_cut(a, part.rows) for a in by_row)),
        )
        results = {part.rows.start: result for part, (result,) in zip(whole, there, strict=True)}
        if split:
            grams, right = self.step.sums([part.rows for part in split])
            for number, part in enumerate(split):
                one = RowSystems([slice(0, 1)], self.shared, self.of)
                one = one.given(grams[number : number + 1], right[number : number + 1])
                results[part.rows.start] = task(one, *(array[part.rows] for array in by_row))
        return [results[part.rows.start] for part in parts]

    def whole(self) -> tuple[Floats, Floats]:
        return self.step.sums(self.spans)


def rounded(rows: Rows, dtype: DTypeLike) -> Rows:
    """With no more digits than the contractions use, since they have to travel."""
    return Rows(rows.mean.astype(dtype, copy=False), rows.covariance)


def _cut(array: Floats, rows: slice) -> Floats:
    """A row that all share travels once."""
    return array[rows] if array.strides[0] else array[:1]


def _on_shard(
    shard: Shard, task: Callable[..., T], arguments: tuple[Any, ...], others: _Others, *held: Any
) -> T:
    rank = others.blocks.rows[shard.mode].mean.shape[1]
    blocks = others.blocks.with_rows(shard.mode, Rows(np.broadcast_to(0.0, (shard.shape[shard.mode], rank))))
    sites = others.sites_of(shard, others.dtype, *held)
    return task(
        Equations(ShardLayout(shard, others.tables), sites, others.dtype), blocks, shard.mode, *arguments
    )


def _on_systems(
    equations: Equations, blocks: Blocks, mode: int, only_grams: bool, task: Callable[..., T], *by_row: Floats
) -> T:
    shape = blocks.rows[mode].mean.shape
    arrays = (np.broadcast_to(array, shape) if len(array) == 1 else array for array in by_row)
    return task(equations.rows(blocks, mode, only_grams=only_grams), *arrays)


def _sums(
    equations: Equations, blocks: Blocks, mode: int, only_grams: bool, spans: list[slice]
) -> tuple[Floats, Floats]:
    return replace(equations.rows(blocks, mode, only_grams=only_grams), spans=spans).whole()
