"""The fitted factors of all members, laid out for answering queries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import Annotated

import numpy as np

from tuckerbox import parallel
from tuckerbox.algebra import packed, query_kernels
from tuckerbox.algebra.products import Factorization, others
from tuckerbox.algebra.simd import LANES
from tuckerbox.algebra.sparse import SparseLayout, TuckerDesign, stack, table_width
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask
from tuckerbox.formats.stored import stored

SPECIAL_ROWS = 2  # before each mode's labels: those of the positions AVERAGE and UNKNOWN
FIRST_EXTRA = -3  # position FIRST_EXTRA - k is row k of a request's ExtraRows


@dataclass(frozen=True, eq=False)
class ExtraRows:
    """Rows that exist for one request: a folded-in label, or a future time. Shaped like an ensemble's."""

    means: Floats
    covariances: Floats

    def joined(self, more: "ExtraRows") -> "ExtraRows":
        return ExtraRows(np.vstack([self.means, more.means]), np.vstack([self.covariances, more.covariances]))

    def needed_by(self, index: Ints) -> tuple[Ints, "ExtraRows"]:
        """Only the rows that these positions point at, and the positions among them."""
        index, extra = index.copy(), index <= FIRST_EXTRA
        kept, which = np.unique(FIRST_EXTRA - index[extra], return_inverse=True)
        index[extra] = FIRST_EXTRA - which
        return index, ExtraRows(self.means[kept], self.covariances[kept])


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Each mode has a block of rows in `table`: its average row, its prior's mean, then a row per label.

    Covariances are packed, and row r has slot slots[r], or none if that is -1. CP has no `cores`, which are
    (members, R_1, ..., R_N). Their covariances are folded to (members, P_1, ..., P_N).
    """

    ranks: Annotated[tuple[int, ...], stored("ranks")]
    sizes: Annotated[tuple[int, ...], stored("sizes")]
    table: Annotated[Floats, stored("table", "rows members padded_rank", np.floating)]
    covariances: Annotated[Floats, stored("covariances", "slots members padded_packed", np.floating)]
    slots: Annotated[Ints, stored("slots", "rows", np.int32)]
    cores: Annotated[Floats | None, stored("cores")] = None
    core_covariances: Annotated[Floats | None, stored("core_covariances")] = None
    drawn: Annotated[bool, stored("drawn")] = False
    """Whether the members are draws, whose differences are the posterior's variance."""

    def __post_init__(self) -> None:
        # Read-only, as when mapped from a file, so that one compiled kernel serves both.
        for array in self.table, self.covariances, self.slots:
            array.flags.writeable = False

    def is_whole(self, axes: Mapping[str, int]) -> bool:
        ranks, floats = self.ranks, self.table.dtype
        cores = (self.cores, ranks), (self.core_covariances, tuple(map(packed.width, ranks)))
        return (
            len(ranks) == len(self.sizes) >= 2
            and min(*ranks, self.members) >= 1
            and axes["rows"] == sum(self.sizes) + SPECIAL_ROWS * len(ranks)
            and (axes["padded_rank"], axes["padded_packed"]) == (table_width(ranks), covariance_width(ranks))
            and self.covariances.dtype == floats
            and self.slots.max() < axes["slots"]
            and (self.cores is not None or len(set(ranks)) == 1)
            and all(
                core is None or (core.shape, core.dtype) == ((self.members, *shape), floats)
                for core, shape in cores
            )
        )

    @property
    def members(self) -> int:
        return int(self.table.shape[1])

    @cached_property
    def firsts(self) -> Ints:
        return first_rows(self.sizes)

    @cached_property
    def nbytes(self) -> int:
        """Of the rows, which `with_extra` copies as far as the cells need them."""
        return self.table.nbytes + self.covariances.nbytes

    @cached_property
    def extra_row_bytes(self) -> int:
        """About what making one extra row takes: a few arrays of its size, in float64."""
        return 5 * 8 * self.members * int(self.table.shape[2] + self.covariances.shape[2])

    def factor(self, mode: int) -> Floats:
        """(I, members, R)."""
        first = self.firsts[mode]
        return self.table[first : first + self.sizes[mode], :, : self.ranks[mode]]

    def prior(self, mode: int, member: int | slice = slice(None)) -> tuple[Floats, Floats]:
        """The mean (..., R) and the covariance (..., R, R) of a label that the mode has not seen."""
        row, rank = self.firsts[mode] + UNKNOWN, self.ranks[mode]
        covariance = self.covariances[self.slots[row], member, : packed.width(rank)]
        return self.table[row, member, :rank], packed.unpack(covariance)

    def factorization(self, member: int) -> Factorization:
        factors = tuple(self.factor(mode)[:, member].astype(np.float64) for mode in range(len(self.sizes)))
        return Factorization(factors, None if self.cores is None else self.cores[member].astype(np.float64))

    def moments(self, cells: Ints) -> tuple[Floats, Floats]:
        """For table rows (n, order): the factorization's mean (n,), and its variance in parts (n, order + 1).

        Part m is a' Sigma a for mode m's row. The last is the core's, and the variance between the members.
        """
        count, order = cells.shape
        mean, parts = np.empty(count), np.empty((count, order + 1))
        fill = self._cp if self.cores is None else self._tucker
        if count < 64:
            fill(cells, mean, parts)
        else:
            cost = 4 * order * self.table[0].size + 200 * order
            spans = parallel.spans(count, cost)
            parallel.each(lambda span: fill(cells[span], mean[span], parts[span]), spans)
        return mean, parts

    def designs(self, cells: Ints, mode: int) -> Floats:
        """(n, members, padded rank): what the row of `mode` multiplies in each cell."""
        rest = cells[:, others(mode, cells.shape[1])]
        if self.cores is None:
            return np.asarray(reduce(np.multiply, (self.table[rows] for rows in rest.T)))
        flat = self.table.reshape(-1, self.table.shape[2])
        each = [design(flat, rest * self.members + s) for s, design in enumerate(self._designs[mode])]
        return np.stack(each, axis=1)

    def extra_rows(self, means: Floats, covariances: Floats) -> ExtraRows:
        """Rows (n, members, R) and their packed covariances, padded like this ensemble's."""
        extra = ExtraRows(
            *(
                np.zeros((len(means), *array.shape[1:]), array.dtype)
                for array in (self.table, self.covariances)
            )
        )
        extra.means[..., : means.shape[2]] = means
        extra.covariances[..., : covariances.shape[2]] = covariances
        return extra

    def with_extra(self, cells: Ints, index: Ints, extra: ExtraRows) -> tuple["Ensemble", Ints]:
        """A small ensemble of just these cells' rows and the extra ones, and the cells as rows of it."""
        kept, local = np.unique(cells, return_inverse=True)
        local = np.where(index.T <= FIRST_EXTRA, len(kept) + FIRST_EXTRA - index.T, local)
        slots = self.slots[kept]
        covered = np.append(slots >= 0, np.ones(len(extra.means), bool))
        small = replace(
            self,
            table=_gathered(self.table, kept, extra.means),
            covariances=_gathered(self.covariances, slots[slots >= 0], extra.covariances),
            slots=slots_for(covered),
        )
        return small, np.ascontiguousarray(local, np.int32)

    def _cp(self, cells: Ints, mean: Floats, parts: Floats) -> None:
        query_kernels.cp_moments(self.table, self.covariances, self.slots, self._lower[0], cells, mean, parts)

    def _tucker(self, cells: Ints, mean: Floats, parts: Floats) -> None:
        parts[:] = 0
        for mode, slots in enumerate(self.slots[cells.T]):
            if mode and (slots < 0).all():
                continue
            designs, variance = self.designs(cells, mode), np.zeros(len(cells))
            if mode == 0:
                rows = self.table[cells[:, 0], :, : designs.shape[2]]
                values = np.einsum("nsr,nsr->ns", designs, rows, dtype=float)
                mean[:], parts[:, -1] = values.mean(axis=1), values.var(axis=1, ddof=self.members > 1)
            for s in range(self.members):
                design = np.ascontiguousarray(designs[:, s])
                query_kernels.add_quadratics(design, self.covariances, slots, s, self._lower[mode], variance)
            parts[:, mode] = variance / self.members
        if self.core_covariances is not None:
            parts[:, -1] += self._core_variance(cells, self.core_covariances)

    def _core_variance(self, cells: Ints, folded: Floats) -> Floats:
        """z' Sigma z for z the Kronecker product of a cell's rows: an expansion of their packed squares."""
        distinct, index = zip(*(np.unique(rows, return_inverse=True) for rows in cells.T), strict=True)
        layout = SparseLayout(tuple(map(len, distinct)), np.array(index, np.int32))
        variance = np.zeros(len(cells))
        for s, core in enumerate(folded):
            rows = (self.table[kept, s, :rank] for kept, rank in zip(distinct, self.ranks, strict=True))
            squares = tuple(packed.pack(row[:, :, None] * row[:, None, :]) for row in rows)
            variance += layout.expand(Factorization(squares, core), self.table.dtype)
        return np.maximum(variance / self.members, 0)

    @cached_property
    def _designs(self) -> Sequence[Sequence[TuckerDesign]]:
        assert self.cores is not None
        return [
            [TuckerDesign(core, mode, self.table.dtype) for core in self.cores]
            for mode in range(len(self.ranks))
        ]

    @cached_property
    def _lower(self) -> list[Floats]:
        return [_lower_weights(rank, self.table.dtype) for rank in self.ranks]


def _gathered(source: Floats, chosen: Ints, more: Floats) -> Floats:
    """The chosen rows and then more, each copied once."""
    rows = np.empty((len(chosen) + len(more), *source.shape[1:]), source.dtype)
    source.take(chosen, axis=0, out=rows[: len(chosen)], mode="clip")  # "raise" would copy
    rows[len(chosen) :] = more
    return rows


@cache
def _lower_weights(rank: int, dtype: np.dtype) -> Floats:
    return stack([2 * np.tri(rank) - np.eye(rank)], dtype)


def first_rows(sizes: tuple[int, ...]) -> Ints:
    """The table row of each mode's first label."""
    return np.asarray(np.cumsum(np.add(sizes, SPECIAL_ROWS)) - sizes, np.int32)


def slots_for(covered: Mask) -> Ints:
    """Numbers the rows that have a covariance, and gives the others -1."""
    return np.where(covered, np.cumsum(covered) - 1, -1).astype(np.int32)


def covariance_width(ranks: tuple[int, ...]) -> int:
    return packed.width(max(ranks)) + LANES
