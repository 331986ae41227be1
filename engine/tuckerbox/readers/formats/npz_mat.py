"""Files of named arrays: NumPy's .npz, SciPy's sparse .npz, and MATLAB's .mat."""

import math
import zipfile
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.array_cells import check_shape, from_array, numbered_modes, real_values
from tuckerbox.readers.library_errors import check_zip, parsing
from tuckerbox.readers.messages import choose
from tuckerbox.readers.upload import Entries, Rows, Upload

_NOT_NUMBERS = {"char", "cell", "struct", "object", "function", "opaque", "unknown"}


def read_npz(upload: Upload) -> Rows | Entries:
    check_zip(upload)
    with parsing(upload), np.load(upload.path, allow_pickle=False) as bundle:
        shapes = {name: _checked_shape(bundle.zip, f"{name}.npy") for name in bundle.files}
        if {"format", "shape", "data"} <= shapes.keys():
            check_shape(bundle["shape"].tolist(), upload, math.prod(shapes["data"]))
            return _from_sparse(scipy.sparse.load_npz(upload.path), upload)
        return from_array(bundle[_variable(shapes, upload)], upload)


def _checked_shape(archive: zipfile.ZipFile, member: str) -> tuple[int, ...]:
    """NumPy makes room for what a header promises before it reads, so the promise is checked first."""
    with archive.open(member) as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        header = (
            np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = header(file)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > archive.getinfo(member).file_size:
        raise InvalidInput(f"{member} promises an array of shape {shape}, but is cut short")
    return shape


def read_mat(upload: Upload) -> Rows | Entries:
    with parsing(upload), upload.path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] == 2:
            raise InvalidInput("MATLAB 7.3 files are not read; save it again with save(file, '-v7')")
        found = [entry for entry in scipy.io.whosmat(file) if entry[2] not in _NOT_NUMBERS]
        name = _variable({name: shape for name, shape, _ in found}, upload)
        _, shape, kind = next(entry for entry in found if entry[0] == name)
        check_shape(shape, upload, 0 if kind == "sparse" else None)
        if kind != "sparse":
            upload.limits.check_unpacked(math.prod(shape), upload.sent_bytes)
        array = scipy.io.loadmat(file, variable_names=[name], spmatrix=False)[name]
    return _from_sparse(array, upload) if scipy.sparse.issparse(array) else from_array(array, upload)


def _from_sparse(array: Any, upload: Upload) -> Entries:
    check_shape(array.shape, upload, array.nnz)
    with parsing(upload):
        if hasattr(array, "check_format"):
            array.check_format(full_check=True)  # SciPy's compiled loops trust the offsets
        listed = array.tocoo()
    modes = numbered_modes(listed.shape, upload, first=0)
    return Entries(
        modes, np.array(listed.coords, np.int32), real_values(listed.data, upload), sparse_matrix=True
    )


def _variable(shapes: dict[str, tuple[int, ...]], upload: Upload) -> str:
    name = choose(list(shapes), upload.options.variable, "variable", list(shapes.values()))
    upload.provenance.read_as["variable"] = name
    return name
