"""A tensor as a list of cells: what every reader yields and every fit takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.cell_rules import ABSENCES, Absence, Absent, Duplicates
from tuckerbox.data.events import Events
from tuckerbox.data.modes import Label, Mode
from tuckerbox.data.sorting import blocks, searched, sort_cells


class Tally(NamedTuple):
    """The cells, in order, whose value is the mean of several."""

    index: Ints  # type: ignore[assignment]
    counts: Floats


@dataclass(frozen=True, eq=False)
class LeftOut:
    """A column that is no mode, since it held one `label`, or repeated the mode `twin`."""

    name: str
    label: Label | None = None
    twin: str | None = None
    pairs: tuple[pa.Array, pa.Array] | None = None
    """The twin's labels, and its own beside them. A dataset's file keeps them, and a model's does not."""

    @property
    def finding(self) -> str:
        return f"repeated {self.twin!r}" if self.twin else f"held only {self.label!r}"


class Headings(NamedTuple):
    """Of the table's columns that are no modes, by which its later rows are understood."""

    value: str | None = None
    timestamp: str | None = None
    unused: tuple[str, ...] = ()
    value_guessed: bool = False


@dataclass(frozen=True, eq=False)
class Observations:
    """Cells in one canonical order (by index, then value), so that row order never changes a fit.

    index:  (order, n) int32 positions in `modes`. A cell may repeat.
    values: (n,) finite float64.
    gaps:   (order, g) distinct cells, none of them in `index`, that are missing although `absent` is
            "zero" or "implicit". Empty when `absent` is "missing".
    """

    modes: tuple[Mode, ...]
    index: Ints
    values: Floats
    absent: Absent
    gaps: Ints
    duplicates: Duplicates = "keep"
    """The rule that repeats were settled by, which updates go on following."""
    events: Events | None = None
    """The rows that the cells came from, if they had a `timestamp`."""
    averaged: Tally | None = None
    """Under the rule `mean`, so that a later value weighs no more than each earlier one."""
    left_out: tuple[LeftOut, ...] = ()
    """So that two files of one table can be joined, whichever of its columns each did without."""
    headings: Headings = Headings()  # noqa: RUF009

    @classmethod
    def from_cells(
        cls,
        modes: tuple[Mode, ...],
        index: Ints,
        values: Floats,
        absent: Absent = "missing",
        *,
        reuse_index: bool = False,
    ) -> Self:
        """Put cells in canonical order. A NaN value marks a missing cell.

        Arrays that are in order already are shared, not copied. `reuse_index` lets `index` be overwritten.
        """
        index = np.ascontiguousarray(index, np.int32)
        values = np.ascontiguousarray(values, np.float64)
        shape = [len(mode) for mode in modes]
        index, values = sort_cells(index, values, shape, by_value=True, reuse_index=reuse_index)
        missing = spill.computed(np.isnan, values)
        gaps = np.empty((len(modes), 0), np.int32)
        if missing.any():
            if absent != "missing":
                gaps = spill.compress(
                    spill.computed(np.logical_and, missing, first_of_each_cell(index)), index
                )
            present = spill.computed(np.logical_not, missing)
            index, values = spill.compress(present, index), spill.compress(present, values)
        return cls(modes, index, values, absent, gaps)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(mode) for mode in self.modes)

    @property
    def size(self) -> int:
        """The number of cells of the whole tensor, which may pass 2**63. Unseen labels add none."""
        return math.prod(len(mode) if mode.unseen is None else int(mode.seen.sum()) for mode in self.modes)

    def seen(self, index: Ints) -> Mask:
        """Which of these cells have no label that only attributes brought."""
        return np.asarray(np.all([mode.seen[at] for mode, at in zip(self.modes, index, strict=True)], axis=0))

    @property
    def absence(self) -> Absence:
        return ABSENCES[self.absent]

    @property
    def counts_rows(self) -> bool:
        """Whether a later row without a value counts as 1."""
        return self.duplicates == "sum" and not self.absence.unknown

    @property
    def targets(self) -> Floats:
        """What a model predicts of these cells: their values or, for a ranking, whether they are liked."""
        return spill.computed(lambda y: (y > 0) * 1.0, self.values) if self.absence.ranks else self.values

    @cached_property
    def distinct(self) -> int:
        """The number of listed cells, without their repeats."""
        return int(np.count_nonzero(first_of_each_cell(self.index)))

    @property
    def has_gaps(self) -> bool:
        return self.absence.unknown and self.distinct < self.size

    @property
    def all_listed(self) -> bool:
        """False where unlisted cells count as observed too."""
        if self.absence.measured:
            return bool(self.distinct + self.gaps.shape[1] == self.size)
        return self.absence.unknown

    @property
    def observed_share(self) -> float:
        return len(self.values) / self.size if self.absence.unknown else 1.0

    @property
    def has_unlisted_zeros(self) -> bool:
        return self.absence.measured and not self.all_listed

    @cached_property
    def counts(self) -> list[Ints]:
        """By mode, each label's number of listed values."""
        counts = [np.zeros(size, np.int64) for size in self.shape]
        for total, labels in zip(counts, self.index, strict=True):
            np.add.at(total, labels, 1)  # `bincount` would first copy them to 64 bits
        return counts

    @cached_property
    def used_labels(self) -> list[Mask]:
        """By mode, which labels have a cell. Where they have many each, a sample shows that all do."""
        enough = 20 * max(self.shape)
        sampled = self.sample(enough).counts if 50 * enough < len(self.values) else self.counts
        return [counts > 0 for counts in (sampled if all(map(np.all, sampled)) else self.counts)]

    @property
    def used_shape(self) -> tuple[int, ...]:
        return tuple(max(int(mask.sum()), 1) for mask in self.used_labels)

    def sample(self, most: int) -> Self:
        """Some of the cells, with their `targets` as values."""
        if (count := len(self.values)) > most and most not in self._samples:
            chosen = np.sort(np.random.default_rng(0).choice(count, most, replace=False, shuffle=False))
            self._samples[most] = replace(
                self, index=self.index.take(chosen, axis=1), values=self.values[chosen]
            )
        sample = self._samples.get(most, self)
        return replace(sample, values=sample.targets)

    @cached_property
    def _samples(self) -> dict[int, Self]:
        return {}

    def with_zeros_listed(self) -> Self:
        absent = np.ones(self.shape, bool)
        absent[tuple(self.index)] = absent[tuple(self.gaps)] = False
        zeros = np.array(absent.nonzero(), np.int32)
        zeros = zeros.compress(self.seen(zeros), axis=1)
        values = np.r_[self.values, np.zeros(zeros.shape[1]), np.full(self.gaps.shape[1], np.nan)]
        listed = self.from_cells(self.modes, np.hstack([self.index, zeros, self.gaps]), values, self.absent)
        return replace(
            listed,
            duplicates=self.duplicates,
            events=self.events,
            averaged=self.averaged,
            left_out=self.left_out,
            headings=self.headings,
        )

    def only(self, chosen: Mask) -> Self:
        """With these listed cells alone."""
        return replace(
            self, index=spill.compress(chosen, self.index), values=spill.compress(chosen, self.values)
        )

    def with_labels(self, kept: list[Mask]) -> Self:
        """With these labels alone, which must hold all the cells. It is for fitting, and not for storing."""
        if all(mask.all() for mask in kept):
            return self
        modes = tuple(
            Mode(mode.name, mode.labels.filter(mask)) for mode, mask in zip(self.modes, kept, strict=True)
        )
        places = [np.cumsum(mask, dtype=np.int32) - 1 for mask in kept]

        def renumbered(index: Ints) -> Ints:
            return np.array([place[labels] for place, labels in zip(places, index, strict=True)])

        inside = np.all([mask[labels] for mask, labels in zip(kept, self.gaps, strict=True)], axis=0)
        index = spill.computed(renumbered, self.index)
        return replace(self, modes=modes, index=index, gaps=renumbered(self.gaps[:, inside]))

    def without(self, dropped: Mask) -> Self:
        """As if these values were missing."""
        if not dropped.any():
            return self
        kept = self.only(spill.computed(np.logical_not, dropped))
        if self.absence.unknown:
            return kept
        gone = spill.compress(dropped, self.index)
        gone = gone.compress(first_of_each_cell(gone), axis=1)
        emptied = searched(kept.index, gone, "left") == searched(kept.index, gone, "right")
        return replace(kept, gaps=np.hstack([self.gaps, gone[:, emptied]]))

    def cell(self, number: int) -> dict[str, Label]:
        """The labels of the listed cell at this place."""
        return {mode.name: mode.labels_at(self.index[m, [number]])[0] for m, mode in enumerate(self.modes)}


def first_of_each_cell(index: Ints) -> Ints:
    """For cells in canonical order, a mask that is False at each repeat."""
    first = spill.zeros(index.shape[1], bool)
    first[:1] = True
    for block in blocks(len(first) - 1):
        differs = first[1:][block]
        for positions in index[::-1]:
            differs |= positions[1:][block] != positions[block]
            if differs.all():
                break
    return first


def fibres(index: Ints, shape: Sequence[int], mode: int) -> Ints:
    """A number for the cells that differ only in `mode`. Past 2**63 fibres it wraps, and is a hash."""
    numbers, wraps = np.zeros(index.shape[1], np.int64), math.prod(shape) >= 2**63 * shape[mode]
    for other, size in enumerate(shape):
        if other != mode:
            numbers = numbers * (size | wraps) + index[other]  # an even factor would shift labels out
    return numbers
