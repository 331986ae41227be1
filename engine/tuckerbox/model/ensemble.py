"""The fitted factors of all members, laid out for answering queries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import Annotated

import numpy as np

from tuckerbox import parallel
from tuckerbox.algebra import packed, query_kernels
from tuckerbox.algebra.products import Factorization, others
from tuckerbox.algebra.simd import LANES
from tuckerbox.algebra.sparse import SparseLayout, TuckerDesign, aligned_zeros, stack, table_width
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask, Places
from tuckerbox.formats.stored import stored
from tuckerbox.model.quantization import Quantization

SPECIAL_ROWS = 2  # before each mode's labels: those of the positions AVERAGE and UNKNOWN
FIRST_EXTRA = -3  # position FIRST_EXTRA - k is row k of a request's ExtraRows
BLOCK_BYTES = 2**19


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
    With a `quantization` the table holds codes, so read it through `rows` or `factor`.
    """

    ranks: Annotated[tuple[int, ...], stored("ranks")]
    sizes: Annotated[tuple[int, ...], stored("sizes")]
    table: Annotated[Floats, stored("table", "rows members padded_rank", np.floating, np.int8)]
    covariances: Annotated[Floats, stored("covariances", "slots members padded_packed", np.floating)]
    slots: Annotated[Ints, stored("slots", "rows", np.int32)]
    cores: Annotated[Floats | None, stored("cores")] = None
    core_covariances: Annotated[Floats | None, stored("core_covariances")] = None
    drawn: Annotated[bool, stored("drawn")] = False
    """Whether the members are draws, whose differences are the posterior's variance."""
    quantization: Annotated[Quantization | None, stored("quantization")] = None

    def __post_init__(self) -> None:
        # Read-only, as when mapped from a file, so that one compiled kernel serves both.
        for array in self.table, self.covariances, self.slots:
            array.flags.writeable = False

    def is_whole(self, axes: Mapping[str, int]) -> bool:
        ranks, floats = self.ranks, self.dtype
        cores = (self.cores, ranks), (self.core_covariances, tuple(map(packed.width, ranks)))
        return (
            len(ranks) == len(self.sizes) >= 2
            and min(*ranks, self.members) >= 1
            and axes["rows"] == sum(self.sizes) + SPECIAL_ROWS * len(ranks)
            and (axes["padded_rank"], axes["padded_packed"]) == (table_width(ranks), covariance_width(ranks))
            and self.table.dtype == (np.int8 if self.quantization else floats)
            and all(array.dtype == floats for array in self._arrays)
            and (not self.quantization or (self.drawn and axes["order"] == len(ranks)))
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

    @property
    def dtype(self) -> np.dtype:
        """Of its rows, once they are read."""
        return self.covariances.dtype

    @cached_property
    def firsts(self) -> Ints:
        return first_rows(self.sizes)

    @cached_property
    def nbytes(self) -> int:
        """Of the rows, which `with_extra` copies as far as the cells need them."""
        return len(self.table) * self.row_bytes + self.covariances.nbytes

    @cached_property
    def row_bytes(self) -> int:
        """Of one row, once it is read."""
        return int(self.table[0].size) * self.dtype.itemsize

    @cached_property
    def extra_row_bytes(self) -> int:
        """About what making one extra row takes: a few arrays of its size, in float64."""
        return 5 * 8 * self.members * int(self.table.shape[2] + self.covariances.shape[2])

    def rows(self, chosen: Ints, out: Floats | None = None) -> Floats:
        """(n, members, padded R): a copy of these rows of the table."""
        if not self.quantization:
            return np.asarray(
                self.table.take(chosen, axis=0, out=out, mode="clip")
            )  # "raise" would copy again
        out = np.empty((len(chosen), *self.table.shape[1:]), self.dtype) if out is None else out
        query_kernels.gather(self.table, *self._arrays, self._starts, chosen.astype(np.int32), out)
        return out

    def factor(self, mode: int, labels: Places = slice(None), member: int | slice = slice(None)) -> Floats:
        """(labels, members, R). Of a quantized table it is a larger copy, so ask for what is needed."""
        block, rank = slice(self.firsts[mode], self.firsts[mode] + self.sizes[mode]), self.ranks[mode]
        entries = self.table[block, member, :rank][labels]
        if not (found := self.quantization):
            return entries
        steps = found.steps[block][labels].reshape(-1, *[1] * (entries.ndim - 1))
        return np.asarray(
            found.centres[mode, member, :rank] + steps * found.units[mode, member, :rank] * entries
        )

    def blocks(self, mode: int) -> Iterator[tuple[Ints, Floats]]:
        """A whole factor in little memory: some labels at a time, and their rows (n, members, R)."""
        step, size = BLOCK_BYTES // self.row_bytes + 1, self.sizes[mode]
        for start in range(0, size, step):
            labels = np.arange(start, min(start + step, size))
            yield labels, self.rows(self.firsts[mode] + labels)[:, :, : self.ranks[mode]]

    def quantized(self) -> "Ensemble":
        """With each entry in a byte, as its distance from its prior's mean over that prior's spread."""
        centres = self.rows(self.firsts + UNKNOWN)
        units, steps = np.zeros_like(centres), np.empty(len(self.table), self.dtype)
        for mode, rank in enumerate(self.ranks):
            variances = self.prior(mode)[1].diagonal(axis1=1, axis2=2)
            # A spread that few labels show may be tiny by chance, and a new label's entry then far out.
            least = 0.01 * np.mean(variances + centres[mode, :, :rank] ** 2, axis=0)
            units[mode, :, :rank] = np.sqrt(variances + least)
        found, codes = Quantization(centres, units, steps.view()), aligned_zeros(self.table.shape, np.int8)

        def encode(piece: tuple[int, slice]) -> None:
            mode, rows = piece
            codes[rows], steps[rows] = found.encoded(self.table[rows], mode)

        step, ends = BLOCK_BYTES // self.row_bytes + 1, self.firsts + self.sizes
        pieces = [
            (mode, slice(start, min(start + step, end)))
            for mode, end in enumerate(ends)
            for start in range(self._starts[mode], end, step)
        ]
        parallel.each(encode, pieces)
        return replace(self, table=codes, quantization=found)

    def prior(self, mode: int, member: int | slice = slice(None)) -> tuple[Floats, Floats]:
        """The mean (..., R) and the covariance (..., R, R) of a label that the mode has not seen."""
        row, rank = self.firsts[mode] + UNKNOWN, self.ranks[mode]
        covariance = self.covariances[self.slots[row], member, : packed.width(rank)]
        return self.rows(np.array([row]))[0, member, :rank], packed.unpack(covariance)

    def factorization(self, member: int) -> Factorization:
        factors = tuple(self.factor(m, member=member).astype(np.float64) for m in range(len(self.sizes)))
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
            return np.asarray(reduce(np.multiply, map(self.rows, rest.T)))
        table = self.table
        if self.quantization:
            kept, rest = np.unique(rest, return_inverse=True)
            table, rest = self.rows(kept), rest.astype(np.int32)
        flat = table.reshape(-1, table.shape[2])
        each = [design(flat, rest * self.members + s) for s, design in enumerate(self._designs[mode])]
        return np.stack(each, axis=1)

    def extra_rows(self, means: Floats, covariances: Floats) -> ExtraRows:
        """Rows (n, members, R) and their packed covariances, padded like this ensemble's."""
        extra = ExtraRows(
            *(
                np.zeros((len(means), *array.shape[1:]), self.dtype)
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
        own, covered = slots[slots >= 0], np.append(slots >= 0, np.ones(len(extra.means), bool))
        table, covariances = _after(len(kept), extra.means), _after(len(own), extra.covariances)
        self.rows(kept, table[: len(kept)])
        self.covariances.take(own, axis=0, out=covariances[: len(own)], mode="clip")  # "raise" would copy
        small = replace(
            self, table=table, covariances=covariances, slots=slots_for(covered), quantization=None
        )
        return small, np.ascontiguousarray(local, np.int32)

    def _cp(self, cells: Ints, mean: Floats, parts: Floats) -> None:
        arrays = self.table, *self._arrays, self.covariances, self.slots, self._lower[0]
        query_kernels.cp_moments(*arrays, cells, mean, parts)

    def _tucker(self, cells: Ints, mean: Floats, parts: Floats) -> None:
        parts[:] = 0
        for mode, slots in enumerate(self.slots[cells.T]):
            if mode and (slots < 0).all():
                continue
            designs, variance = self.designs(cells, mode), np.zeros(len(cells))
            if mode == 0:
                rows = self.rows(cells[:, 0])[:, :, : designs.shape[2]]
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
        variance, tables = np.zeros(len(cells)), [self.rows(kept) for kept in distinct]
        for s, core in enumerate(folded):
            rows = (table[:, s, :rank] for table, rank in zip(tables, self.ranks, strict=True))
            squares = tuple(packed.pack(row[:, :, None] * row[:, None, :]) for row in rows)
            variance += layout.expand(Factorization(squares, core), self.dtype)
        return np.maximum(variance / self.members, 0)

    @cached_property
    def _designs(self) -> Sequence[Sequence[TuckerDesign]]:
        assert self.cores is not None
        return [
            [TuckerDesign(core, mode, self.dtype) for core in self.cores] for mode in range(len(self.ranks))
        ]

    @cached_property
    def _lower(self) -> list[Floats]:
        return [_lower_weights(rank, self.dtype) for rank in self.ranks]

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats, Floats]:
        return (self.quantization or Quantization.none(self.dtype)).arrays

    @cached_property
    def _starts(self) -> Ints:
        return self.firsts - np.int32(SPECIAL_ROWS)


def _after(count: int, more: Floats) -> Floats:
    """Room for so many rows, and then these."""
    rows = np.empty((count + len(more), *more.shape[1:]), more.dtype)
    rows[count:] = more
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
