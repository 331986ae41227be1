"""Telling a source from a file, without the imports that a request needs."""

from typing import Any


def is_source(data: Any) -> bool:
    """A URL of Parquet files, which the service reads for itself."""
    return isinstance(data, str) and data.startswith(("s3://", "file://"))
