"""A table's first rows as text, before anything is said about what its columns are."""

from contextlib import suppress

import pyarrow as pa

from tuckerbox.readers.summary import Preview
from tuckerbox.readers.table.column_roles import Header
from tuckerbox.readers.upload import Entries, Rows, Upload

ROWS = 5
LONGEST_TEXT = 100


def preview_of(found: Rows | Entries, upload: Upload) -> Preview:
    if not isinstance(found, Rows):
        return Preview(columns=[], rows=[])
    first, _ = found.opened(upload.limits)
    columns = (_texts(column) for column in first[:ROWS].columns)
    return Preview(columns=Header(found.names).names, rows=[list(row) for row in zip(*columns, strict=True)])


def _texts(column: pa.ChunkedArray) -> list[str]:
    """Lists, objects and raw bytes have no text, and stay blank."""
    with suppress(pa.ArrowException, UnicodeDecodeError):
        return [(text or "")[:LONGEST_TEXT] for text in column.cast(pa.large_string()).to_pylist()]
    return [""] * len(column)
