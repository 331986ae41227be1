"""Arrays, whose labels are their positions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tuckerbox.data.modes import Mode
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.library_errors import parsing
from tuckerbox.readers.options import split
from tuckerbox.readers.table.numbers import mark_missing
from tuckerbox.readers.upload import Entries, Rows, Upload


def read_npy(upload: Upload) -> Rows | Entries:
    with parsing(upload):
        array = np.lib.format.open_memmap(upload.path, "r")  # refuses pickles, and a header that lies
    return from_array(array, upload)


def from_array(array: NDArray[Any], upload: Upload) -> Rows | Entries:
    if array.dtype.names and array.ndim == 1:
        with parsing(upload):
            table = pa.table({name: _native(array[name]) for name in array.dtype.names})
        return Rows(table.column_names, iter([table]))
    return array_entries(array, upload)


def _native(column: NDArray[Any]) -> NDArray[Any]:
    return column.astype(column.dtype.newbyteorder("="), copy=False)


def array_entries(array: NDArray[Any], upload: Upload) -> Entries:
    check_shape(array.shape, upload)
    values = real_values(array, upload)
    index = np.indices(array.shape, np.int32).reshape(array.ndim, -1)
    if upload.options.absent == "implicit":  # an array has no other way to say "not seen"
        index, values = index.compress(values != 0, axis=1), values[values != 0]
    return Entries(numbered_modes(array.shape, upload, first=0), index, values)


def real_values(array: NDArray[Any], upload: Upload) -> NDArray[np.float64]:
    if array.dtype.kind not in "biuf":
        raise InvalidInput(f"the array holds {array.dtype.name}, not real numbers")
    upload.provenance.rows_read = array.size
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.array(array, np.float64, order="C").ravel()
    return mark_missing(values, upload.options, array.dtype)


def check_shape(shape: Sequence[int], upload: Upload, cells: int | None = None) -> None:
    """Before anything of this shape is made. `cells` is how many a sparse array lists."""
    if not 2 <= len(shape) <= upload.limits.order:
        raise InvalidInput(
            f"the array has shape {tuple(shape)}, but a tensor has 2 to {upload.limits.order} axes"
        )
    if min(shape) < 1:
        raise InvalidInput(f"the array has shape {tuple(shape)}, so it is empty")
    upload.limits.check("rows", math.prod(shape) if cells is None else cells, "cells in the array")
    upload.limits.check("labels", max(shape), "labels on one axis")


def numbered_modes(shape: Sequence[int], upload: Upload, *, first: int) -> tuple[Mode, ...]:
    options = upload.options
    for option in ("value", "values", "count", "bucket", "timestamp", "features_of"):
        if getattr(options, option):
            raise InvalidInput(f"{option}: the file holds an array, not a table with columns; leave it out")
    names = split(options.modes) or [f"mode{axis}" for axis in range(len(shape))]
    if len(names) != len(shape):
        raise InvalidInput(f"modes: {len(names)} names were given for an array of shape {tuple(shape)}")
    labels = (pa.array(np.arange(first, first + size)) for size in shape)
    return tuple(map(Mode, names, labels))
