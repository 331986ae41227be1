"""What the readers pass around: the upload, a table on its way in, and the cells that come of it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from tuckerbox.arrays import Floats, Ints
from tuckerbox.cell_rules import Absent
from tuckerbox.data.modes import Bucket, Mode
from tuckerbox.data.observations import Headings, LeftOut
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import shown
from tuckerbox.readers.options import ReadLimits, ReadOptions
from tuckerbox.readers.summary import Provenance, TimeSummary

MAX_SLOW_BYTES = 8 << 20
"""The most text that a parser which holds the GIL gets in a process with other work to do."""


class NeedsSubprocess(Exception):
    """Ends a reading, which then starts again there."""


@dataclass(frozen=True)
class KnownColumns:
    """Of the table that a model was fitted on."""

    modes: list[str]
    left_out: list[str]
    series: list[str]
    """The value columns, if it was wide."""
    headings: Headings
    counted: bool
    buckets: dict[str, Bucket]
    """By mode."""
    absent: Absent


@dataclass(frozen=True)
class Upload:
    path: Path
    """The file, without gzip, zstd or zip around it."""
    sent_bytes: int
    options: ReadOptions
    limits: ReadLimits
    provenance: Provenance
    shares_process: bool = False
    preview: bool = False
    """Whether only its first rows are wanted."""
    known: KnownColumns | None = None
    """If it is a later file of a model."""

    def before_slow_parsing(self, total_bytes: int) -> None:
        if self.shares_process and total_bytes > MAX_SLOW_BYTES:
            raise NeedsSubprocess


@dataclass(frozen=True)
class Fault:
    """What is wrong with a column, which matters only if it is used."""

    column: int
    message: str
    in_labels_too: bool


@dataclass(frozen=True)
class Rows:
    """A table in pieces, so that a large file is never in memory whole."""

    names: list[str]
    """The header as it stands: a name may be empty, or repeat."""
    pieces: Iterator[pa.Table]
    typed: bool = True
    """False where "7" and 7 are one thing and stray spaces mean nothing, as in CSV."""
    row_number: Callable[[int], int] = lambda place: place + 1
    """The number by which a person would find the row at this place."""
    faults: Sequence[Fault] = ()
    count: int | None = None
    """If it is known beforehand, the rows need not wait in memory until the last has come."""

    def check_size(self, count: int, width: int, limits: ReadLimits) -> None:
        """Of that many rows, with `width` values each."""
        limits.check("rows", count * width, "rows")

    def check_columns(self, used: Collection[int | None], values: Collection[int] = ()) -> None:
        for fault in self.faults:
            if fault.column in (used if fault.in_labels_too else values):
                raise InvalidInput(fault.message)

    def where(self, place: int, column: str) -> str:
        return f"row {self.row_number(place)}, column {shown(column)}"

    def opened(self, limits: ReadLimits) -> tuple[pa.Table, Iterator[pa.Table]]:
        """The first piece that has rows, and the others."""
        limits.check("columns", len(self.names), "columns")
        pieces = (piece for piece in self.pieces if len(piece))
        first = next(pieces, None)
        if first is None:
            raise InvalidInput("the file has no rows of data")
        return first, pieces


@dataclass(frozen=True)
class Times:
    seconds: Floats
    """For each entry."""
    summary: TimeSummary
    date_format: str | None


@dataclass(frozen=True)
class Entries:
    """Cells in the file's order, with NaN for a missing value."""

    modes: tuple[Mode, ...]
    index: Ints
    values: Floats
    sparse_matrix: bool = False
    """From a format in which unlisted cells are zero and repeats add up."""
    times: Times | None = None
    left_out: tuple[LeftOut, ...] = ()
    headings: Headings = Headings()  # noqa: RUF009


def line_after_gaps(count: int, gaps: Sequence[int]) -> int:
    """The number of the `count`th line that is not among the ascending line numbers `gaps`."""
    for gap in gaps:
        count += gap <= count
    return count
