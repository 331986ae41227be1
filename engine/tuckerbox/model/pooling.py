"""Implicit feedback fitted without some of its modes, as if the table did not have those columns.

A pooled mode is taken to be independent of the rest: score = the other modes' score * the label's share
of the likes. So it changes the order of no other mode's labels, and the model is still a CP of all modes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tuckerbox import spill
from tuckerbox.algebra import packed
from tuckerbox.algebra.sparse import aligned_zeros, table_width
from tuckerbox.arrays import UNKNOWN, Floats, Mask
from tuckerbox.data.duplicates import settled
from tuckerbox.data.external_sort import batches
from tuckerbox.data.modes import mode_number
from tuckerbox.data.observations import Observations
from tuckerbox.data.roles import users_and_items
from tuckerbox.data.sorting import places_in
from tuckerbox.data.timeline import Timeline
from tuckerbox.likelihoods.slices import Slice
from tuckerbox.model.ensemble import SPECIAL_ROWS, Ensemble, covariance_width, slots_for
from tuckerbox.model.label_priors import LabelPriors
from tuckerbox.model.low_rank import LowRank
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.time_rows import TimeRows, TrendRows
from tuckerbox.spec import AnySpec, CpSpec


def summed_onto(observations: Observations, modes: Sequence[int]) -> Observations:
    """The cells of these modes alone. A like under any label of the others is a like."""
    kept, count = tuple(observations.modes[mode] for mode in modes), 0
    index, values = (
        spill.empty((len(kept), len(observations.values)), np.int32),
        spill.empty(len(observations.values)),
    )
    for *labels, listed in batches([observations.index[mode] for mode in modes], observations.values):
        batch = settled(kept, np.array(labels), np.maximum(listed, 0), "implicit", "sum")
        at = slice(count, count := count + len(batch.values))
        index[:, at], values[at] = batch.index, batch.values
    index = spill.computed(np.ascontiguousarray, index[:, :count])
    gaps = observations.gaps[list(modes)]
    gaps = Observations.from_cells(kept, gaps, np.full(gaps.shape[1], np.nan), "implicit").gaps
    unlisted = places_in(index, gaps) == UNKNOWN
    return Observations(kept, index, values[:count], "implicit", gaps.compress(unlisted, axis=1), "sum")


class _Block(NamedTuple):
    """One mode's part of a predictor. Of the rows of implicit feedback, only the prior's has a covariance."""

    rows: Floats
    covariance: Floats
    informed: Mask
    priors: LabelPriors | None = None


@dataclass(frozen=True, eq=False)
class Pooling:
    """Goes between the model of all the modes and that of the `kept` ones."""

    observations: Observations
    spec: CpSpec
    kept: list[int]
    popular: bool
    """No two modes are left to interact. `kept` are then the users and items, and nothing is fitted."""

    @classmethod
    def of(cls, observations: Observations, spec: AnySpec) -> Self | None:
        if not (isinstance(spec, CpSpec) and spec.pooled):
            return None
        kept = [number for number, mode in enumerate(observations.modes) if mode.name not in spec.pooled]
        popular = len(kept) < 2
        return cls(observations, spec, users_and_items(observations, spec) if popular else kept, popular)

    def fits(self, mode: int) -> bool:
        return mode in self.kept and not self.popular

    @cached_property
    def cells(self) -> Observations:
        return summed_onto(self.observations, self.kept)

    @property
    def kept_spec(self) -> CpSpec:
        spec, names = self.spec, [self.observations.modes[mode].name for mode in self.kept]
        damping = {name: power for name, power in (spec.damping or {}).items() if name in names}
        time = spec.time if spec.time and spec.time.mode in names else None
        return spec.model_copy(update={"pooled": None, "damping": damping, "time": time})

    def popularity(self) -> Predictor:
        """Of the kept modes: the likes that a cell would expect if all users had the same taste."""
        rank, likes = self.spec.rank, int(np.count_nonzero(self.cells.values)) or 1
        assert isinstance(rank, int)
        blocks = [_shares(self.cells, mode, rank) for mode in range(len(self.kept))]
        low_rank = _stacked(blocks, rank, np.dtype(np.float64))
        part = Slice("gaussian", 0.0, likes / rank, 1.0)
        return Predictor(low_rank, (part,), np.ones(len(low_rank.informed)))

    def widened(self, narrow: Predictor) -> Predictor:
        rank, fitted = narrow.ensemble.ranks[0], dict(zip(self.kept, _blocks(narrow), strict=True))
        order = len(self.observations.modes)
        blocks = [fitted.get(mode) or _shares(self.observations, mode, rank) for mode in range(order)]
        time_rows = narrow.time_rows and replace(narrow.time_rows, mode=self.kept[narrow.time_rows.mode])
        if self.spec.time and not time_rows:
            mode = mode_number(self.observations.modes, self.spec.time.mode, "spec.time.mode")
            line = Timeline.of(self.observations.modes[mode], self.spec.time)
            time_rows = _still_rows(mode, line, blocks[mode], rank)
        return _with_blocks(narrow, blocks, time_rows)

    def narrowed(self, wide: Predictor) -> Predictor:
        blocks, time_rows = _blocks(wide), wide.time_rows
        fitted = time_rows and self.fits(time_rows.mode)
        time_rows = replace(time_rows, mode=self.kept.index(time_rows.mode)) if time_rows and fitted else None
        return _with_blocks(wide, [blocks[mode] for mode in self.kept], time_rows)


def _shares(observations: Observations, mode: int, rank: int) -> _Block:
    labels, values = observations.index[mode], observations.values
    likes = spill.totals(labels, observations.shape[mode], lambda piece: values[piece] > 0)
    informed = observations.counts[mode] > 0
    shares = (likes + 0.5) / (likes + 0.5)[informed].sum()  # a share of 0 would leave all else unordered
    average = shares[informed].mean()
    column = np.r_[np.full(SPECIAL_ROWS, average), np.where(informed, shares, average)]
    rows, covariance = np.zeros((len(column), table_width((rank,)))), np.zeros(covariance_width((rank,)))
    rows[:, :rank], covariance[: packed.width(rank)] = column[:, None], shares[informed].var()
    return _Block(rows, covariance, np.r_[True, False, informed])


def _still_rows(mode: int, line: Timeline, block: _Block, rank: int) -> TrendRows:
    """Any time that is no label gets the average row."""
    level, none = np.zeros((len(line.times), 1, rank)), np.zeros((1, packed.width(rank)))
    return TrendRows(
        mode,
        line.calendar,
        line.times,
        periods=np.empty(0, np.int64),
        level=level,
        seasons=level[:0],
        centre=block.rows[:1, :rank],
        decay=np.ones(1),
        drift=none,
        rest=block.covariance[None, : packed.width(rank)],
        level_covariance=none,
    )


def _blocks(predictor: Predictor) -> list[_Block]:
    ensemble, informed, blocks = predictor.ensemble, predictor.low_rank.informed, []
    for mode, (first, size) in enumerate(zip(ensemble.firsts, ensemble.sizes, strict=True)):
        rows, slot = slice(first - SPECIAL_ROWS, first + size), ensemble.slots[first + UNKNOWN]
        blocks.append(
            _Block(
                ensemble.table[rows, 0],
                ensemble.covariances[slot, 0],
                informed[rows],
                predictor.low_rank.priors_of(mode),
            )
        )
    return blocks


def _stacked(blocks: list[_Block], rank: int, dtype: np.dtype) -> LowRank:
    ranks, sizes = (rank,) * len(blocks), tuple(len(block.rows) - SPECIAL_ROWS for block in blocks)
    informed = np.concatenate([block.informed for block in blocks])
    table = aligned_zeros((len(informed), 1, table_width(ranks)), dtype)
    np.concatenate([block.rows for block in blocks], out=table[:, 0])
    covariances = np.array([block.covariance[None] for block in blocks], dtype)
    slots = slots_for(np.concatenate([np.r_[False, True, np.zeros(size, bool)] for size in sizes]))
    priors = tuple(replace(block.priors, mode=mode) for mode, block in enumerate(blocks) if block.priors)
    return LowRank(Ensemble(ranks, sizes, table, covariances, slots), informed, label_priors=priors)


def _with_blocks(predictor: Predictor, blocks: list[_Block], time_rows: TimeRows | None) -> Predictor:
    low_rank = _stacked(blocks, predictor.ensemble.ranks[0], predictor.ensemble.table.dtype)
    interactions = predictor.low_rank.interaction_variance
    low_rank = replace(low_rank, time_rows=time_rows, interaction_variance=interactions)
    return replace(predictor, low_rank=low_rank, noise=np.ones(len(low_rank.informed)))
