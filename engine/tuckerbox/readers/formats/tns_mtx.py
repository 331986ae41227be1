"""Text files of indexes and values: FROSTT and MatrixMarket. Labels count from 1, as their indexes do."""

from collections.abc import Sequence

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.array_cells import check_shape, numbered_modes, real_values
from tuckerbox.readers.formats.number_lines import number_lines
from tuckerbox.readers.library_errors import parsing
from tuckerbox.readers.upload import Entries, Upload

_MIRROR_SIGN = {"symmetric": 1, "hermitian": 1, "skew-symmetric": -1}


def read_tns(upload: Upload) -> Entries:
    if upload.options.absent is None:
        raise InvalidInput(
            "absent: a .tns file does not say what its unlisted cells are; set `absent` to zero (counts), "
            "missing (ratings, measurements) or implicit (clicks)"
        )
    lines = number_lines(upload, comment="#", skip=0)
    shape = [int(size) for size in np.nan_to_num(lines[:, :-1].max(axis=0)).clip(1, 1e18)]
    check_shape(shape, upload, len(lines))
    index = _index(lines[:, :-1], shape)
    return Entries(numbered_modes(shape, upload, first=1), index, real_values(lines[:, -1], upload))


def read_mtx(upload: Upload) -> Entries:
    """SciPy reads the header alone: its reader of the rest takes 1,5 for 1, and crashes on some cut files."""
    import scipy.io

    with parsing(upload):
        *shape, count, layout, field, symmetry = scipy.io.mminfo(upload.path)
    if field == "complex":
        raise InvalidInput("the matrix holds complex numbers, not real ones")
    if symmetry != "general" and shape[0] != shape[1]:
        raise InvalidInput(f"the matrix is said to be {symmetry}, but is not square")
    check_shape(shape, upload, count)
    lines = number_lines(upload, comment="%", skip=1)
    if layout == "coordinate":
        _expect(lines, count, 2 if field == "pattern" else 3)
        index = _index(lines[:, :2], shape)
    else:
        index = _column_by_column(lines, shape, symmetry)
    values = real_values(np.ones(len(lines)) if field == "pattern" else lines[:, -1], upload)
    if symmetry != "general":
        index, values = _mirrored(index, values, symmetry)
    return Entries(numbered_modes(shape, upload, first=1), index, values, sparse_matrix=True)


def _expect(lines: Floats, count: int, width: int) -> None:
    if lines.shape != (count, width):
        raise InvalidInput(
            f"the header promises {count:,} rows of {width} numbers, but there are {len(lines):,} of "
            f"{lines.shape[1]}; the file may be cut short"
        )


def _index(columns: Floats, shape: Sequence[int]) -> Ints:
    index = np.empty(columns.shape[::-1], np.int32)
    for axis, (numbers, size) in enumerate(zip(columns.T, shape, strict=True)):
        if (faults := (numbers < 1) | (numbers > size) | (numbers != np.floor(numbers))).any():
            raise InvalidInput(
                f"row {faults.argmax() + 1}, column {axis + 1}: {numbers[faults.argmax()]:g} is not "
                f"an index, which is a whole number from 1 to {size}"
            )
        index[axis] = numbers - 1
    return index


def _column_by_column(lines: Floats, shape: Sequence[int], symmetry: str) -> Ints:
    """The cells that the "array" layout lists: all of them, or the lower triangle."""
    rows, columns = shape
    if symmetry == "general":
        _expect(lines, rows * columns, 1)
        return np.indices((columns, rows), np.int32).reshape(2, -1)[::-1]
    below = int(symmetry == "skew-symmetric")
    _expect(lines, (rows - below) * (rows - below + 1) // 2, 1)
    return np.array(np.triu_indices(rows, below), np.int32)[::-1]


def _mirrored(index: Ints, values: Floats, symmetry: str) -> tuple[Ints, Floats]:
    below, above = index[0] > index[1], index[0] < index[1]
    if below.any() and above.any():
        raise InvalidInput(
            f"the matrix is said to be {symmetry}, but lists cells on both sides of the diagonal, which "
            "would count twice; list one triangle, or call it general"
        )
    off = below | above
    return np.hstack([index, index[::-1, off]]), np.append(values, _MIRROR_SIGN[symmetry] * values[off])
