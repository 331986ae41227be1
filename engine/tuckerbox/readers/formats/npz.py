"""NumPy's .npz files of named arrays, and SciPy's of a sparse one."""

import math
import zipfile
from typing import Any

import numpy as np
import scipy.sparse

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.array_cells import check_shape, from_array, numbered_modes, real_values
from tuckerbox.readers.library_errors import check_zip, parsing
from tuckerbox.readers.messages import choose
from tuckerbox.readers.upload import Entries, Rows, Upload


def read_npz(upload: Upload) -> Rows | Entries:
    check_zip(upload)
    with parsing(upload), np.load(upload.path, allow_pickle=False) as bundle:
        shapes = {name: _checked_shape(bundle.zip, f"{name}.npy") for name in bundle.files}
        if {"format", "shape", "data"} <= shapes.keys():
            check_shape(bundle["shape"].tolist(), upload, math.prod(shapes["data"]))
            return from_sparse(scipy.sparse.load_npz(upload.path), upload)
        return from_array(bundle[chosen_variable(shapes, upload)], upload)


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


def from_sparse(array: Any, upload: Upload) -> Entries:
    check_shape(array.shape, upload, array.nnz)
    with parsing(upload):
        if hasattr(array, "check_format"):
            array.check_format(full_check=True)  # SciPy's compiled loops trust the offsets
        listed = array.tocoo()
    modes = numbered_modes(listed.shape, upload, first=0)
    return Entries(
        modes, np.array(listed.coords, np.int32), real_values(listed.data, upload), sparse_matrix=True
    )


def chosen_variable(shapes: dict[str, tuple[int, ...]], upload: Upload) -> str:
    name = choose(list(shapes), upload.options.variable, "variable", list(shapes.values()))
    upload.provenance.read_as["variable"] = name
    return name
