"""Callers' frames and arrays as Arrow tables and files, and back. The client shares it with `local`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from tuckerbox.arguments import is_many, library_of


def as_table(frame: Any) -> pa.Table:
    """A frame, a dict of columns or a list of rows. A pandas index counts as columns only if it has names."""
    if library_of(frame) != "pandas":
        return pa.table(_columns(frame))
    frame = frame.to_frame(frame.name or "value") if frame.ndim == 1 else frame
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    return pa.table([_from_pandas(column) for _, column in frame.items()], [*map(str, frame.columns)])


def _columns(frame: Any) -> Any:
    if isinstance(frame, list):
        names = dict.fromkeys(name for row in frame for name in row)
        return {name: [row.get(name) for row in frame] for name in names}
    if isinstance(frame, Mapping):  # Arrow would take a lone text for a column of its letters
        rows = max((len(column) for column in frame.values() if is_many(column)), default=1)
        return {name: column if is_many(column) else [column] * rows for name, column in frame.items()}
    if library_of(frame) == "polars" and hasattr(frame, "collect"):
        return frame.collect()
    if hasattr(frame, "__arrow_c_stream__"):
        return frame
    raise TypeError(
        "a table is a pandas, polars or Arrow frame, a dict of columns or a list of dicts, "
        f"not {type(frame).__name__}"
    )


def _from_pandas(column: Any) -> pa.Array:
    """Arrow would hold periods as bare counts and intervals as structs, and refuses numbers among text."""
    if str(column.dtype).startswith("period"):
        column = column.dt.to_timestamp()
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError):
        converted = pa.array(column, from_pandas=True)
        kind = getattr(converted.type, "value_type", converted.type)
        if not getattr(kind, "extension_name", "").startswith("pandas."):
            return converted
    return pa.array(column.astype("string"), from_pandas=True)


def as_frame(table: pa.Table, library: str) -> Any:
    if library == "pandas":
        return table.to_pandas()
    if library == "polars":
        return import_module("polars").from_arrow(table)
    return table.to_pylist() if library == "records" else table


def beside(cells: Any, answers: pa.Table) -> Any:
    """The caller's frame with the answers as further columns, which replace any of the same name."""
    if library_of(cells) == "pandas":
        frame = cells.to_frame(cells.name or "value") if cells.ndim == 1 else cells
        return frame.assign(**{name: column.array for name, column in answers.to_pandas().items()})
    table = as_table(cells)
    columns = dict(
        zip(table.column_names + answers.column_names, table.columns + answers.columns, strict=True)
    )
    return as_frame(pa.table(columns), "records" if isinstance(cells, list) else library_of(cells))


@contextmanager
def as_file(data: Any) -> Iterator[Path]:
    """A path as it is, or a temporary file that holds the frame or the dense, masked or sparse array."""
    if isinstance(data, str | PathLike):
        yield Path(data)
        return
    with TemporaryDirectory(prefix="tuckerbox-") as folder:
        yield _write(data, Path(folder))


def _write(data: Any, folder: Path) -> Path:
    if isinstance(data, list) and not all(isinstance(row, Mapping) for row in data):
        data = np.array(data, float)
    if isinstance(data, np.ndarray):
        dense = np.ma.filled(data.astype(float), np.nan) if isinstance(data, np.ma.MaskedArray) else data
        np.save(path := folder / "array.npy", dense, allow_pickle=False)
    elif library_of(data) == "scipy":
        import_module("scipy.sparse").save_npz(path := folder / "array.npz", data, compressed=False)
    else:
        (path := folder / "frame.arrow").write_bytes(as_arrow_stream(as_table(data)))
    return path


def as_arrow_stream(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()
