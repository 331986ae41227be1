"""Files in: tables and arrays of every format, as observations or as attributes.

The readers load at the first file, since the settings of every process import `options`.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tuckerbox.arguments import quoted
from tuckerbox.readers.options import Format, ReadLimits, ReadOptions
from tuckerbox.readers.summary import AttributeReading, Preview, Reading

if TYPE_CHECKING:
    import pyarrow as pa

    from tuckerbox.data.modes import Mode
    from tuckerbox.data.observations import Observations

__all__ = ["AttributeReading", "Preview", "Reading", "preview", "read", "read_appended", "read_cells"]

_DEFAULT_LIMITS = ReadLimits()


def read(
    path: Path,
    options: ReadOptions,
    *,
    content_type: str | None = None,
    filename: str | None = None,
    limits: ReadLimits = _DEFAULT_LIMITS,
    like: "Observations | None" = None,
) -> Reading | AttributeReading:
    """Read an upload: as attributes under `features_of`, else as cells. Raises InvalidInput or TooLarge.

    `like` is the cells of a model whose later file this is. It blocks: keep it off the event loop.
    """
    from tuckerbox.readers.detection import format_of, opened
    from tuckerbox.readers.isolation import read_safely
    from tuckerbox.readers.table.later_file import known_columns

    with opened(path, options.format or format_of(content_type, filename), options, limits) as upload:
        options.check_fit(upload.provenance.format)
        known = known_columns(like) if like else None
        return cast(Reading | AttributeReading, read_safely(replace(upload, known=known)))


def preview(
    path: Path,
    options: ReadOptions,
    *,
    content_type: str | None = None,
    filename: str | None = None,
    limits: ReadLimits = _DEFAULT_LIMITS,
) -> Preview:
    """A table's first rows, which `read` may yet refuse."""
    from tuckerbox.readers.detection import format_of, opened
    from tuckerbox.readers.isolation import read_safely

    with opened(path, options.format or format_of(content_type, filename), options, limits) as upload:
        return cast(Preview, read_safely(replace(upload, preview=True)))


def read_cells(
    path: Path,
    modes: Sequence["Mode"],
    *,
    format: Format | None,
    value: str | None = None,
    limits: ReadLimits = _DEFAULT_LIMITS,
) -> "pa.Table":
    """The body of a bulk query: a column for each mode.

    The column that `value` names, if any, follows as "value": float64, with NaN for missing.
    """
    from tuckerbox.readers.detection import opened
    from tuckerbox.readers.query_cells import query_table

    with opened(path, format, _for_cells(modes), limits) as upload:
        return query_table(upload, modes, value)


def read_appended(
    path: Path,
    own: "Observations",
    *,
    format: Format | None,
    value: str | None = None,
    timestamp: str | None = None,
    limits: ReadLimits = _DEFAULT_LIMITS,
) -> "pa.Table":
    """Later rows of a model's table, as `read_cells` gives them, and in a log with their "timestamp"."""
    from tuckerbox.readers.detection import opened
    from tuckerbox.readers.query_cells import appended_table

    with opened(path, format, _for_cells(own.modes), limits) as upload:
        return appended_table(upload, own, value, timestamp)


def _for_cells(modes: Sequence["Mode"]) -> ReadOptions:
    return ReadOptions(modes=[quoted(mode.name) for mode in modes], skip_footer=0)
