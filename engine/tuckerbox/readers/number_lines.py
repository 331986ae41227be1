"""Text whose lines each hold the same count of numbers, as a matrix."""

import io
import warnings
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from tuckerbox.arrays import Floats
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.faults import parsing
from tuckerbox.readers.text import open_text
from tuckerbox.readers.upload import Upload

_HEAD_BYTES = 1 << 16


def number_lines(upload: Upload, comment: str, skip: int) -> Floats:
    """`skip` is the number of lines to pass over, not counting comments."""
    lines = _evenly_spaced(upload, comment, skip)
    if lines is None:
        upload.before_slow_parsing(upload.path.stat().st_size)
        lines = _freely_spaced(upload, comment, skip)
    if not len(lines):
        raise InvalidInput("the file has no rows")
    return lines


def _evenly_spaced(upload: Upload, comment: str, skip: int) -> Floats | None:
    """Arrow is quicker and frees the GIL, but needs one space or tab between numbers, and comments on top."""
    with open_text(upload) as stream:
        head = stream.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf").splitlines()
    filled = (place for place, line in enumerate(head) if line.partition(comment.encode())[0].strip())
    above = next(islice(filled, skip, None), None)
    if above is None or (width := len(head[above].split())) > upload.limits.order + 1:
        return None
    names, numbers = [str(place) for place in range(width)], bytearray()  # it grows without a second copy
    options = (
        arrow_csv.ReadOptions(column_names=names, skip_rows=above),
        arrow_csv.ParseOptions(delimiter="\t" if b"\t" in head[above] else " ", quote_char=False),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.float64()), null_values=[]),
    )
    with open_text(upload) as stream:
        try:
            for batch in arrow_csv.open_csv(stream, *options):
                numbers += np.column_stack(batch.columns).tobytes()
        except pa.ArrowInvalid:
            return None
    return np.frombuffer(numbers).reshape(-1, width)


def _freely_spaced(upload: Upload, comment: str, skip: int) -> Floats:
    with parsing(upload), open_text(upload) as stream:
        text = io.TextIOWrapper(io.BufferedReader(stream), "utf-8-sig")
        for _ in range(skip):
            next(line for line in text if line.partition(comment)[0].strip())
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a file without rows
            return np.loadtxt(text, comments=comment, ndmin=2)
