"""From a format to its reader, whose libraries are imported only when a file needs them."""

from importlib import import_module

from tuckerbox.readers.assembly import assemble
from tuckerbox.readers.options import Format
from tuckerbox.readers.summary import Reading
from tuckerbox.readers.tables import table_entries
from tuckerbox.readers.upload import Entries, Rows, Upload

_MODULES: dict[Format, str] = {
    "csv": "delimited",
    "parquet": "columnar",
    "arrow": "columnar",
    "json": "documents",
    "jsonl": "json_lines",
    "xlsx": "workbook",
    "npy": "dense",
    "npz": "bundles",
    "mat": "bundles",
    "tns": "coordinates",
    "mtx": "coordinates",
}


def contents(upload: Upload) -> Rows | Entries:
    format = upload.provenance.format
    reader = getattr(import_module(f"tuckerbox.readers.{_MODULES[format]}"), f"read_{format}")
    found: Rows | Entries = reader(upload)
    return found


def read_here(upload: Upload) -> Reading:
    found = contents(upload)
    return assemble(table_entries(found, upload) if isinstance(found, Rows) else found, upload)
