"""Normal equations that are summed, and solved, on the shards."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.algebra import packed
from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Blocks, Rows
from tuckerbox.inference.normal_equations import Equations, OffsetSums, RowSystems, Sites, whole_gram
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
        background, width = self.sites.background, packed.width(blocks.rows[mode].mean.shape[1])
        shared = background * whole_gram(blocks, mode) if background else np.zeros(width)
        spans = [part.rows for part in self.shards.by_mode[mode]]
        step = _Step(self, blocks, mode, only_grams)
        return _ShardedSystems(spans, shared, lambda span: step.sums([span]), step=step)

    def offset_sums(self, blocks: Blocks, mode: int) -> OffsetSums:
        parts = _Step(self, blocks, mode).on(_offset_sums, self.shards.by_mode[mode], lambda _: ())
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
    only_grams: bool
    tables: dict[Hashable, Floats] = field(default_factory=dict)

    def __sizeof__(self) -> int:
        return sum(rows.mean.nbytes for rows in self.blocks.rows)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"tables": {}}

    def on(self, shard: Shard, held: tuple[Any, ...]) -> tuple[Equations, Blocks]:
        rank = self.blocks.rows[shard.mode].mean.shape[1]
        blocks = self.blocks.with_rows(
            shard.mode, Rows(np.broadcast_to(0.0, (shard.shape[shard.mode], rank)))
        )
        sites = self.sites_of(shard, self.dtype, *held)
        return Equations(ShardLayout(shard, self.tables), sites, self.dtype), blocks

    def systems(self, shard: Shard, held: tuple[Any, ...]) -> RowSystems:
        equations, blocks = self.on(shard, held)
        return equations.rows(blocks, shard.mode, only_grams=self.only_grams)


@dataclass(frozen=True, eq=False)
class _Step:
    equations: ShardedEquations
    blocks: Blocks
    mode: int
    only_grams: bool = False

    def on(
        self, task: Callable[..., T], parts: list[Part], arguments: Callable[[Part], tuple[Any, ...]]
    ) -> list[list[T]]:
        shared = self._others, self.equations.held
        return self.equations.shards.each(task, parts, lambda part: (*shared, *arguments(part)))

    def sums(self, spans: list[slice]) -> tuple[Floats, Floats]:
        """`RowSystems.of` for ascending spans."""

        def within(part: Part) -> list[slice]:
            first, last = part.rows.start, part.rows.stop
            ends = ((max(span.start, first), min(span.stop, last)) for span in spans)
            return [slice(start - first, stop - first) for start, stop in ends if start < stop]

        parts = [part for part in self.equations.shards.by_mode[self.mode] if within(part)]
        found = self.on(_sums, parts, lambda part: (within(part),))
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
        others = _Others(
            replace(blocks, rows=tuple(sent)), equations.sites_of, equations.dtype, self.only_grams
        )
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
        there = self.step.on(_on_systems, whole, lambda part: (task, *(_cut(a, part.rows) for a in by_row)))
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


@dataclass(frozen=True)
class _Repeated:
    """Travels as one row, and arrives as the array."""

    row: Floats
    shape: tuple[int, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return np.broadcast_to, (self.row, self.shape)


def rounded(rows: Rows, dtype: DTypeLike) -> Rows:
    """With no more digits than the contractions use, since they have to travel."""
    return Rows(rows.mean.astype(dtype, copy=False), rows.covariance)


def _cut(array: Floats, rows: slice) -> Floats | _Repeated:
    own = array[rows]
    return _Repeated(own[0], own.shape) if len(own) > 1 and not own.strides[0] else own


def _on_systems(
    shard: Shard, others: _Others, held: tuple[Any, ...], task: Callable[..., T], *by_row: Floats
) -> T:
    return task(others.systems(shard, held), *by_row)


def _sums(shard: Shard, others: _Others, held: tuple[Any, ...], spans: list[slice]) -> tuple[Floats, Floats]:
    return replace(others.systems(shard, held), spans=spans).whole()


def _offset_sums(shard: Shard, others: _Others, held: tuple[Any, ...]) -> OffsetSums:
    equations, blocks = others.on(shard, held)
    return equations.offset_sums(blocks, shard.mode)
