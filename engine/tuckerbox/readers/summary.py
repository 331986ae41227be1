"""The account of how a file was read."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict

from tuckerbox.cell_rules import Absent, Duplicates
from tuckerbox.readers.options import Format

if TYPE_CHECKING:
    from tuckerbox.data.attribute_table import AttributeTable
    from tuckerbox.data.observations import Observations


class _Record(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class ModeSummary(_Record):
    name: str
    size: int
    type: Literal["text", "integer", "number", "boolean", "date", "timestamp", "time"]
    sample: list[Any]
    """The first labels and the last."""


class ValueSummary(_Record):
    type: Literal["binary", "count", "integer", "real"]
    min: float
    max: float
    mean: float


class TimeSummary(_Record):
    column: str
    first: str | float
    """In UTC. A number if the column's numbers are no dates."""
    last: str | float


class AttributeSummary(_Record):
    name: str
    type: Literal["number", "flag", "category", "tags"]
    distinct: int
    missing: int
    """The keys that lack it."""
    sample: list[Any]


class Skipped(_Record):
    reason: str
    rows: int
    first_row: int | None = None


class Provenance(_Record):
    """What a reader finds out on its way through a file."""

    format: Format
    rows_read: int = 0
    """The rows below the header, or the entries of an array."""
    skipped: list[Skipped] = []
    ignored_columns: list[str] = []
    read_as: dict[str, str] = {}
    """What was detected or chosen, by the name of the option that overrides it."""
    notes: list[str] = []

    def skip(self, reason: str, rows: int, first_row: int | None = None) -> None:
        if earlier := next((entry for entry in self.skipped if entry.reason == reason), None):
            earlier.rows += rows
        elif rows:
            self.skipped.append(Skipped(reason=reason, rows=rows, first_row=first_row))


class DatasetSummary(Provenance):
    modes: list[ModeSummary]
    observed: int
    """The values that the dataset lists."""
    missing: int
    """The entries of the file that were empty, NaN or marked as missing."""
    repeated: int
    """The values whose cell had one already, before `duplicates` was applied."""
    density: float
    """The share of the tensor's cells that have a value."""
    absent: Absent
    duplicates: Duplicates
    values: ValueSummary
    cells: list[dict[str, Any]] = []
    """A few of the stored cells, from the first to the last: a label for each mode, and the `value`."""
    timestamp: TimeSummary | None = None


class AttributeTableSummary(Provenance):
    features_of: str
    """The key column."""
    modes: list[ModeSummary]
    """The keys, as the one mode that they would make."""
    attributes: list[AttributeSummary]
    observed: int
    """The pairs of a key and an attribute that have a value."""
    missing: int


class Preview(_Record):
    columns: list[str]
    """By the names that options take. An array has none."""
    rows: list[list[str]]


@dataclass(frozen=True)
class Reading:
    observations: "Observations"
    summary: DatasetSummary

    def save(self, path: Path) -> None:
        from tuckerbox.formats.dataset_file import save_observations

        save_observations(self.observations, path)


@dataclass(frozen=True)
class AttributeReading:
    table: "AttributeTable"
    summary: AttributeTableSummary

    def save(self, path: Path) -> None:
        from tuckerbox.formats.attribute_file import save_attribute_table

        save_attribute_table(self.table, path)
