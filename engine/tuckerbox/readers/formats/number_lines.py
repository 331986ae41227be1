"""Text whose lines each hold the same count of numbers, as a matrix."""

from contextlib import suppress
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from tuckerbox.arrays import Floats
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.library_errors import parsing
from tuckerbox.readers.text import encoding_of, open_text
from tuckerbox.readers.upload import Upload


def number_lines(upload: Upload, comment: str, skip: int) -> Floats:
    """`skip` is the number of lines to pass over, not counting comments."""
    with open_text(upload) as text:
        filled = ((above, line) for above, line in enumerate(text) if line.partition(comment)[0].strip())
        above, first = next(islice(filled, skip, None), (0, ""))
        if not first:
            raise InvalidInput("the file has no rows")
        if len(first.split()) <= upload.limits.order + 1:
            with suppress(pa.ArrowInvalid, UnicodeError):
                return _evenly_spaced(upload, above, first)
        upload.before_slow_parsing(upload.path.stat().st_size)
        with parsing(upload):
            return np.loadtxt(chain([first], text), comments=comment, ndmin=2)


def _evenly_spaced(upload: Upload, above: int, first: str) -> Floats:
    """Arrow makes an upload five times as fast, but needs one space or tab between numbers."""
    names, numbers = [str(place) for place in range(len(first.split()))], bytearray()  # it grows in place
    options = (
        arrow_csv.ReadOptions(column_names=names, skip_rows=above, encoding=encoding_of(upload)),
        arrow_csv.ParseOptions(delimiter="\t" if "\t" in first else " ", quote_char=False),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.float64()), null_values=[]),
    )
    with pa.OSFile(str(upload.path)) as file:
        for batch in arrow_csv.open_csv(file, *options):
            numbers += np.column_stack(batch.columns).tobytes()
    return np.frombuffer(numbers).reshape(-1, len(names))
