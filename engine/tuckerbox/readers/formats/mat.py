"""MATLAB files: dense and sparse arrays, and the tensors of the Tensor Toolbox."""

import math
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import scipy.io
import scipy.sparse

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.array_cells import check_shape, from_array, numbered_modes, real_values
from tuckerbox.readers.formats.npz import chosen_variable, from_sparse
from tuckerbox.readers.library_errors import parsing
from tuckerbox.readers.upload import Entries, Rows, Upload

_RECORDS = {"struct", "object"}
_NOT_NUMBERS = {"char", "cell", "function", "opaque", "unknown", *_RECORDS}
_COMPRESSED, _SPARSE_CLASS = 15, 5  # the format's codes


def read_mat(upload: Upload) -> Rows | Entries:
    with parsing(upload), upload.path.open("rb") as file:
        if (version := scipy.io.matlab.matfile_version(file)[0]) == 2:
            raise InvalidInput("MATLAB 7.3 files are not read; save it again with save(file, '-v7')")
        listed = scipy.io.whosmat(file)
        headers = _headers(file) if version else [(kind == "sparse", 0) for *_, kind in listed]
        stored = {name: header for (name, *_), header in zip(listed, headers, strict=False)}

        def load(names: list[str]) -> dict[str, Any]:
            upload.limits.check_unpacked(sum(stored[name][1] for name in names), upload.sent_bytes)
            loaded = scipy.io.loadmat(file, variable_names=names, spmatrix=False) if names else {}
            return {name: loaded[name] for name in names}

        shapes = {name: shape for name, shape, kind in listed if kind not in _NOT_NUMBERS}
        tensors = _tensors(load(_records_to_open(listed, shapes, upload.options.variable)))
        shapes |= {name: tuple(map(int, fields["size"].ravel())) for name, fields in tensors.items()}
        name = chosen_variable(shapes, upload)
        if name in tensors:
            return _from_toolbox(tensors[name], shapes[name], upload)
        is_sparse, _ = stored[name]
        check_shape(shapes[name], upload, 0 if is_sparse else None)
        if not is_sparse:
            upload.limits.check_unpacked(math.prod(shapes[name]), upload.sent_bytes)
        array = load([name])[name]
    return from_sparse(array, upload) if is_sparse else from_array(array, upload)


def _headers(file: BinaryIO) -> Iterator[tuple[bool, int]]:
    """Whether each variable is sparse, which SciPy does not say of a logical one, and its unpacked bytes."""
    file.seek(126)
    order, start = "<" if file.read(2) == b"IM" else ">", 128
    while len(head := file.read(4096)) >= 8:
        kind, size = struct.unpack_from(f"{order}2I", head)
        matrix = zlib.decompressobj().decompress(head[8:], 20) if kind == _COMPRESSED else head
        _, unpacked, _, _, flags = struct.unpack_from(f"{order}5I", matrix)
        yield flags & 0xFF == _SPARSE_CLASS, unpacked
        file.seek(start := start + 8 + size)


def _records_to_open(listed: list[Any], shapes: dict[str, Any], chosen: str | None) -> list[str]:
    """Only loading tells what a struct holds, so those beside a matrix are left unless one is asked for."""
    records = [name for name, shape, kind in listed if kind in _RECORDS and shape == (1, 1)]
    if chosen in records or chosen in shapes:
        return [name for name in records if name == chosen]
    return [] if any(sorted(shape)[-2] > 1 for shape in shapes.values()) else records


def _tensors(records: dict[str, Any]) -> dict[str, Any]:
    fields = {name: set(record.dtype.names or ()) for name, record in records.items()}
    return {
        name: record[0, 0]
        for name, record in records.items()
        if fields[name] >= {"subs", "vals", "size"} or fields[name] == {"data", "size"}
    }


def _from_toolbox(fields: Any, shape: tuple[int, ...], upload: Upload) -> Rows | Entries:
    if "subs" not in fields.dtype.names:
        return from_array(fields["data"].reshape(shape, order="F"), upload)
    subs, values = np.asarray(fields["subs"]), fields["vals"].ravel()
    check_shape(shape, upload, len(values))
    if subs.shape != (len(values), len(shape)) or ((subs < 1) | (subs > shape) | (subs % 1 != 0)).any():
        raise InvalidInput(f"`subs` must have a row for each of `vals`, with indexes from 1 to {shape}")
    index = np.array(subs.T, np.int32, order="C") - 1
    modes = numbered_modes(shape, upload, first=0)
    return Entries(modes, index, real_values(values, upload), sparse_matrix=True)
