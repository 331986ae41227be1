"""Reading files made in a test, and looking at the result as plain Python."""

import io
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pytest

from tuckerbox.errors import InvalidInput
from tuckerbox.formats.writers import encode
from tuckerbox.readers.detection import opened
from tuckerbox.readers.dispatch import read_in_process
from tuckerbox.readers.options import ReadLimits, ReadOptions
from tuckerbox.readers.table.later_file import known_columns


def load(content, limits=None, like=None, **options):
    """As `read`, but always in this process, which spares the start of another for each workbook."""
    options = ReadOptions(**options)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "upload")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with opened(path, options.format, options, ReadLimits(**limits or {})) as upload:
            return read_in_process(replace(upload, known=like and known_columns(like)))


def refusal(content, error=InvalidInput, **options):
    with pytest.raises(error) as caught:
        load(content, **options)
    return str(caught.value)


def cells(reading):
    """Rows of labels and a value, in the dataset's order."""
    data = reading.observations
    labels = (mode.labels_at(positions) for mode, positions in zip(data.modes, data.index, strict=True))
    return list(zip(*labels, data.values.tolist(), strict=True))


def labels(reading, mode=0):
    return reading.observations.modes[mode].labels.to_pylist()


def table_file(columns, format):
    table = pa.table(columns)
    if format == "xlsx":
        return workbook({"data": [table.column_names, *(list(row.values()) for row in table.to_pylist())]})
    return b"".join(encode(table.to_reader(), format))


def json_file(document):
    return json.dumps(document).encode()


def saved(save, *arguments, **named):
    file = io.BytesIO()
    save(file, *arguments, **named)
    return file.getvalue()


def npy(array):
    return saved(np.save, array)


def workbook(sheets, merged=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell_range in merged:
            sheet.merge_cells(cell_range)
        for cell in (cell for row in sheet.iter_rows() for cell in row if isinstance(cell.value, str)):
            cell.data_type = "s"  # or "=1+1" would be saved as a formula
    return saved(book.save)
