"""A caller's data as a dataset of the service, or as rows appended to an alias."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from tuckerbox.arguments import as_options
from tuckerbox_client.connection import Connection
from tuckerbox_client.documents import Document
from tuckerbox_client.errors import ClientError


def upload(connection: Connection, data: Any, options: Mapping[str, Any], key: str | None = None) -> Document:
    with _as_file(data) as path:
        return connection.upload("datasets", path, key, params=as_options(options))


def append(
    connection: Connection, path: str, rows: Any, options: Mapping[str, Any], key: str | None
) -> Document:
    if isinstance(rows, list | tuple):
        return connection.create(path, key, json={"cells": rows}, params=options)
    with _as_file(rows) as file:
        return connection.upload(path, file, key, params=options)


@contextmanager
def borrowed(connection: Connection, data: Any, options: Mapping[str, Any]) -> Iterator[str]:
    """The id of a stored dataset, or of one that is stored only meanwhile."""
    if is_stored(data):
        if options:
            raise TypeError(f"{', '.join(options)}: a stored dataset has been read already")
        yield id_of(data)
        return
    key = upload(connection, data, options)["id"]
    try:
        yield key
    finally:
        with suppress(ClientError):
            connection.send("DELETE", f"datasets/{key}", repeatable=False)


def is_stored(table: Any) -> bool:
    """A dataset's id, or what `upload` returned, as opposed to a path or a dict of columns."""
    name = table.get("id") if isinstance(table, Mapping) else table
    return isinstance(name, str) and bool(re.fullmatch("dataset_([0-9a-f]{20}|demo)", name))


def id_of(dataset: str | Document) -> str:
    return dataset if isinstance(dataset, str) else dataset["id"]


def _as_file(data: Any) -> AbstractContextManager[Path]:
    if isinstance(data, str | os.PathLike):  # needs neither NumPy nor Arrow
        return nullcontext(Path(data))
    from tuckerbox.frames import as_file

    return as_file(data)
