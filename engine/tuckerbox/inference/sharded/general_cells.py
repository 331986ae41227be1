"""Any likelihood on shards. A task makes `GeneralCells` of its shard, and returns their sums.

All that those depend on is sent: the noise, and the blocks that were last seen. A shard that is read anew
gives the same sums. Only running moments start again, as they do from a checkpoint.
"""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count as numbers
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox import spill
from tuckerbox.algebra.sparse import SparseLayout
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.observations import Observations
from tuckerbox.data.piecewise import places_of
from tuckerbox.inference import init_svd
from tuckerbox.inference.blocks import Blocks
from tuckerbox.inference.cell_set import Noise
from tuckerbox.inference.general_cells import GeneralCells, Sample
from tuckerbox.inference.noise import LabelNoise, climbing_cells, label_variances
from tuckerbox.inference.normal_equations import Equations, Sites
from tuckerbox.inference.repeats import Repeats
from tuckerbox.inference.sharded.cluster import Cluster, Held
from tuckerbox.inference.sharded.equations import ShardedEquations, rounded
from tuckerbox.inference.sharded.shard import Shard, ShardLayout
from tuckerbox.inference.sharded.shards import Shards
from tuckerbox.likelihoods.slices import Slice, split
from tuckerbox.planning.plan import Plan

T = TypeVar("T")

POOLED_BYTES = 200_000_000

_tokens = numbers()
_NO_PLACES = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class _Seen:
    """The blocks that the cells' moments are of: one member's, or an ensemble's."""

    members: tuple[Blocks, ...] = ()
    dtype: DTypeLike = np.float64
    earlier: int | None = None
    """The token of those before them, if the moments are running ones."""
    token: int = field(default_factory=lambda: next(_tokens))

    def __sizeof__(self) -> int:
        return sum(rows.mean.nbytes for blocks in self.members for rows in blocks.rows)


@dataclass(frozen=True, eq=False)
class _Setting:
    """The rest of a `GeneralCells` that is not by cell."""

    noise: Noise
    by: int | None
    drawn: bool
    shifts: Floats
    sweeps: int

    def __sizeof__(self) -> int:
        return sum(variances.nbytes for variances in self.noise.by_label)


@dataclass(frozen=True, eq=False)
class ShardedGeneralCells:
    observations: Observations
    """Mapped from a file, and read only for a start."""
    shards: Shards
    repeats: Repeats | None
    probe: GeneralCells
    """The few cells that the noise's shape and the repeats are learned from. It keeps the noise for all."""
    climbing: list[Ints]
    """Those of the former, by slice."""
    seen: _Seen
    held_seen: Held

    gain, whole, has_offsets = 1.0, False, True

    @classmethod
    def of(
        cls, cluster: Cluster, plan: Plan, slices: tuple[Slice, ...], labelled: bool, repeats: Repeats | None
    ) -> Self:
        cells, by = plan.observations, plan.families.by
        climbers = _climbers(cells, by)
        places = np.r_[climbers, repeats.probes if repeats else _NO_PLACES]
        variances = tuple(map(np.ones, cells.shape)) if labelled else ()
        noise = Noise(slices, variances, repeats.correlation if repeats else 0.0)
        probe = _some(
            cells, repeats, places, _Setting(noise, by, plan.recipe.drawn, np.zeros(len(slices)), 0)
        )
        if repeats and probe.repeats:
            probes = np.arange(len(climbers), len(places))
            probe = replace(probe, repeats=replace(probe.repeats, probes=probes, starts=repeats.starts))
        climbing = [np.arange(len(climbers))[at] for at in split(cells.index[:, climbers], by, len(slices))]
        columns = {"values": cells.values}
        if repeats:
            narrow = np.min_scalar_type(repeats.counts.max())
            columns["repeats"] = spill.computed(lambda counts: counts.astype(narrow), repeats.counts)
        shards = Shards.of(cluster, cells.shape, cells.index, columns)
        return cls(cells, shards, repeats, probe, climbing, seen := _Seen(), cluster.share(seen))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.observations.shape

    @property
    def listed(self) -> int:
        return len(self.observations.values)

    @property
    def count(self) -> float:
        return self.listed

    @property
    def noise(self) -> Noise:
        return self.probe.noise

    @property
    def exact(self) -> bool:
        return self.probe.exact

    @property
    def loss(self) -> float:
        return float(self._judged[0]) + (self.probe.labels.penalty if self.probe.labels else 0.0)

    @property
    def sharpness(self) -> float:
        return float(self._judged[1]) / self.listed

    def equations(self, blocks: Blocks, dtype: DTypeLike, rng: np.random.Generator | None) -> Equations:
        sites_of = partial(_sites, blocks.shifts, self._seed(rng), next(_tokens))
        layout, kind = SparseLayout(self.shape, self.observations.index), Sites(np.empty(0), np.empty(0))
        return ShardedEquations(layout, kind, dtype, self.shards, sites_of, self._held)

    def leading_vectors(self, ranks: tuple[int, ...], rng: np.random.Generator) -> list[Floats]:
        places = init_svd.enough_cells(self.listed, rng)
        return _some(self.observations, self.repeats, places, self._setting).leading_vectors(ranks, rng)

    def at(self, blocks: Blocks, misfit: float, dtype: DTypeLike) -> Self:
        sent = replace(blocks, rows=tuple(rounded(rows, dtype) for rows in blocks.rows))
        running = self.probe.sample.drawn and not self.exact
        seen = _Seen((sent,), dtype, self.seen.token if running else None)
        return self._having(seen, self.probe.at(blocks, misfit, dtype))

    def pooled(self, members: Iterable[Self]) -> Self:
        """Of as many as every machine has room for."""
        seen: list[_Seen] = []
        probes = []
        for member in members:
            if len(seen) < 2 or (len(seen) + 1) * sys.getsizeof(member.seen) <= POOLED_BYTES:
                seen.append(member.seen)
                probes.append(member.probe)
        return self._having(
            _Seen(tuple(one.members[0] for one in seen), seen[0].dtype), self.probe.pooled(probes)
        )

    def learned(self, rng: np.random.Generator | None) -> Self:
        cells = replace(self, probe=self.probe.with_relearned_repeats())
        if not any(part.family.dispersed for part in self.probe.slices):
            return cells
        totals = cells._summed(_slice_totals, cells._seed(rng))
        slices = cells.probe.learned_slices(totals, self.climbing, rng)
        cells = replace(cells, probe=replace(cells.probe, slices=slices))
        for mode in range(len(self.noise.by_label)):
            variances = list(cells.noise.by_label)
            counts, sums = np.hstack(cells._by_part(_label_totals, mode, cells._seed(rng)))
            variances[mode] = label_variances(variances[mode], counts, sums, rng)
            cells = cells.with_noise(replace(cells.noise, by_label=tuple(variances)))
        return cells

    def with_noise(self, noise: Noise) -> Self:
        return replace(self, probe=self.probe.with_noise(noise))

    def tempered(self, factor: float) -> Self:
        return replace(self, probe=self.probe.tempered(factor))

    def _having(self, seen: _Seen, probe: GeneralCells) -> Self:
        return replace(self, probe=probe, seen=seen, held_seen=self.shards.cluster.share(seen))

    def _seed(self, rng: np.random.Generator | None) -> int | None:
        """For the weights of a heavy tail, which each shard draws for itself."""
        heavy = any(part.family.heavy_tailed for part in self.probe.slices)
        return int(rng.integers(2**63)) if rng and heavy else None

    def _by_part(self, task: Callable[..., Floats], mode: int, *arguments: Any) -> list[Floats]:
        parts = self.shards.each(task, self.shards.by_mode[mode], lambda _: (*self._held, *arguments))
        return [np.sum(part, axis=0) for part in parts]

    def _summed(self, task: Callable[..., Floats], *arguments: Any) -> Floats:
        return np.asarray(np.sum(self._by_part(task, 0, *arguments), axis=0))

    @cached_property
    def _judged(self) -> Floats:
        return self._summed(_judged)

    @cached_property
    def _setting(self) -> _Setting:
        probe = self.probe
        return _Setting(probe.noise, probe.sample.by, probe.sample.drawn, probe.shifts, probe.sweeps)

    @cached_property
    def _held(self) -> tuple[Held, Held]:
        return self.shards.cluster.share(self._setting), self.held_seen


def _climbers(cells: Observations, by: int | None) -> Ints:
    if by is None:
        return climbing_cells(len(cells.values))
    masks = (spill.computed(partial(np.equal, label), cells.index[by]) for label in range(cells.shape[by]))
    return np.concatenate([places[climbing_cells(len(places))] for places in map(places_of, masks)])


def _general(
    layout: SparseLayout, values: Floats, counts: Ints | None, setting: _Setting, first: int = 0
) -> GeneralCells:
    noise = setting.noise
    sample = Sample.of(layout, values, noise.slices, setting.drawn, setting.by, first)
    labels = LabelNoise(layout.index, noise.by_label) if noise.by_label else None
    repeats = None if counts is None else Repeats(counts, _NO_PLACES, _NO_PLACES, noise.repeat_correlation)
    return GeneralCells(sample, noise.slices, labels, setting.shifts, sweeps=setting.sweeps, repeats=repeats)


def _some(cells: Observations, repeats: Repeats | None, places: Ints, setting: _Setting) -> GeneralCells:
    layout = SparseLayout(cells.shape, cells.index.take(places, axis=1))
    return _general(layout, cells.values[places], repeats.counts[places] if repeats else None, setting)


def _local(shard: Shard, setting: _Setting, seen: _Seen) -> GeneralCells:
    by_label = tuple(
        own[shard.rows] if m == shard.mode else own for m, own in enumerate(setting.noise.by_label)
    )
    setting = replace(setting, noise=replace(setting.noise, by_label=by_label))
    first = shard.first if setting.by == shard.mode else 0
    cells = _general(
        ShardLayout(shard), shard.columns["values"], shard.columns.get("repeats"), setting, first
    )
    if not seen.members:
        return cells

    def moments() -> tuple[Floats | None, Floats | None, Floats]:
        before = replace(cells, sweeps=setting.sweeps - 1)
        if (known := shard.kept.get("moments")) and known[0] == seen.earlier:
            before = replace(before, f=known[1][0], v=known[1][1], shifts=known[1][2])
        members = (before.at(shard.own_part(blocks), np.nan, seen.dtype) for blocks in seen.members)
        after = next(members) if len(seen.members) == 1 else before.pooled(members)
        return after.f, after.v, setting.shifts

    f, v, _ = shard.keep("moments", seen.token, moments)
    return replace(cells, f=f, v=v)


def _rng(shard: Shard, seed: int | None) -> np.random.Generator | None:
    return None if seed is None else np.random.default_rng([seed, shard.mode, shard.first])


def _sites(
    shifts: Floats,
    seed: int | None,
    token: int,
    shard: Shard,
    dtype: DTypeLike,
    setting: _Setting,
    seen: _Seen,
) -> Sites:
    def laid_out() -> Sites:
        sites = _local(shard, setting, seen).sites(shifts, _rng(shard, seed))
        assert sites.weights is not None
        return Sites(sites.targets.astype(dtype, copy=False), sites.weights.astype(dtype, copy=False))

    return shard.keep("sites", token, laid_out)


def _judged(shard: Shard, setting: _Setting, seen: _Seen) -> Floats:
    cells = _local(shard, setting, seen)
    return np.array([cells.cells_loss, cells.sharpness * len(shard) if len(shard) else 0.0])


def _slice_totals(shard: Shard, setting: _Setting, seen: _Seen, seed: int | None) -> Floats:
    cells = _local(shard, setting, seen)
    return cells.slice_totals(cells.excess(_rng(shard, seed)))


def _label_totals(shard: Shard, setting: _Setting, seen: _Seen, seed: int | None) -> Floats:
    cells = _local(shard, setting, seen)
    assert cells.labels
    return np.array(cells.labels.totals(shard.mode, cells.excess(_rng(shard, seed)), cells.shares))
