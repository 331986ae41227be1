"""Lists of coordinates: MatrixMarket, FROSTT and SciPy's sparse arrays."""

import io
import warnings
from typing import Any

import numpy as np
import scipy.io

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.dense import check_shape, entries, numbered_modes, real_values
from tuckerbox.readers.faults import parsing
from tuckerbox.readers.text import open_text
from tuckerbox.readers.upload import Entries, Upload


def from_sparse(array: Any, upload: Upload, *, first: int = 0) -> Entries:
    check_shape(array.shape, upload, array.nnz)
    with parsing(upload):
        if hasattr(array, "check_format"):
            array.check_format(full_check=True)  # SciPy's compiled loops trust the offsets
        listed = array.tocoo()
    modes = numbered_modes(listed.shape, upload, first=first)
    return Entries(modes, np.array(listed.coords, np.int32), real_values(listed.data, upload), True)


def read_mtx(upload: Upload) -> Entries:
    """Labels count from 1, as the file's own indexes do."""
    with parsing(upload):
        rows, columns, cells, layout, *_ = scipy.io.mminfo(upload.path)
        check_shape((rows, columns), upload, cells if layout == "coordinate" else None)
        if cells > 2 * upload.path.stat().st_size:
            raise InvalidInput(f"the header promises {cells:,} entries, but the file is cut short")
        matrix = scipy.io.mmread(upload.path, spmatrix=False)
    if layout == "coordinate":
        return from_sparse(matrix, upload, first=1)
    full = entries(matrix, upload)
    return Entries(numbered_modes(matrix.shape, upload, first=1), full.index, full.values, True)


def read_tns(upload: Upload) -> Entries:
    if upload.options.absent is None:
        raise InvalidInput(
            "absent: a .tns file does not say what its unlisted cells are; set `absent` to zero (counts), "
            "missing (ratings, measurements) or implicit (clicks)"
        )
    lines = _tns_lines(upload)
    coordinates = lines[:, :-1].T
    for axis, positions in enumerate(coordinates):
        if len(
            faults := np.flatnonzero(
                ~(np.isfinite(positions) & (positions >= 1)) | (positions != np.floor(positions))
            )
        ):
            raise InvalidInput(
                f"row {faults[0] + 1}, column {axis + 1}: {positions[faults[0]]:g} is not an index; "
                "those of a .tns file are whole numbers from 1"
            )
    shape = [int(positions.max()) for positions in coordinates]
    check_shape(shape, upload, len(lines))
    index = np.array(coordinates, np.int32, order="C")
    index -= 1
    return Entries(numbered_modes(shape, upload, first=1), index, real_values(lines[:, -1], upload))


def _tns_lines(upload: Upload) -> Any:
    with parsing(upload), open_text(upload) as stream:
        text = io.TextIOWrapper(io.BufferedReader(stream), "utf-8-sig")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a file without rows
            lines = np.loadtxt(text, comments=("#"), ndmin=2)
    if not len(lines):
        raise InvalidInput("the file has no rows")
    return lines
