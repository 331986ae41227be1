"""Files in: tables and arrays of every format, as observations."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from tuckerbox.modes import Mode
from tuckerbox.readers.assembly import Reading
from tuckerbox.readers.formats import format_of, opened
from tuckerbox.readers.options import Format, ReadLimits, ReadOptions, quoted

__all__ = ["Reading", "read", "read_cells"]

_DEFAULT_LIMITS = ReadLimits()


def read(
    path: Path,
    options: ReadOptions,
    *,
    content_type: str | None = None,
    filename: str | None = None,
    limits: ReadLimits = _DEFAULT_LIMITS,
) -> Reading:
    """Read an upload, or raise InvalidInput or TooLarge. It blocks: keep it off the event loop."""
    from tuckerbox.readers.dispatch import read_here
    from tuckerbox.readers.isolation import needs_isolation, read_apart

    with opened(path, options.format or format_of(content_type, filename), options, limits) as upload:
        options.check_fit(upload.provenance.format)
        return read_apart(upload) if needs_isolation(upload) else read_here(upload)


def read_cells(
    path: Path,
    modes: Sequence[Mode],
    *,
    format: Format | None,
    with_values: bool = False,
    limits: ReadLimits = _DEFAULT_LIMITS,
) -> pa.Table:
    """The body of a bulk query: a column for each mode, and `value` as float64 with NaN for missing."""
    from tuckerbox.readers.bulk import query_table

    options = ReadOptions(modes=[quoted(mode.name) for mode in modes], skip_footer=0)
    with opened(path, format, options, limits) as upload:
        return query_table(upload, modes, with_values)
