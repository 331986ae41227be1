"""From a format to its reader, whose libraries are imported only when a file needs them."""

from pkgutil import resolve_name

from tuckerbox.readers.assembly import assemble
from tuckerbox.readers.options import Format
from tuckerbox.readers.summary import Reading
from tuckerbox.readers.tables import table_entries
from tuckerbox.readers.upload import Entries, Rows, Upload

_READERS: dict[Format, str] = {
    "csv": "delimited:read_csv",
    "parquet": "columnar:read_parquet",
    "arrow": "columnar:read_arrow",
    "json": "documents:read_json",
    "jsonl": "json_lines:read_jsonl",
    "xlsx": "workbook:read_xlsx",
    "npy": "dense:read_npy",
    "npz": "bundles:read_npz",
    "mat": "bundles:read_mat",
    "tns": "coordinates:read_tns",
    "mtx": "coordinates:read_mtx",
}


def contents(upload: Upload) -> Rows | Entries:
    reader = resolve_name(f"tuckerbox.readers.{_READERS[upload.provenance.format]}")
    found: Rows | Entries = reader(upload)
    return found


def read_here(upload: Upload) -> Reading:
    found = contents(upload)
    return assemble(table_entries(found, upload) if isinstance(found, Rows) else found, upload)
