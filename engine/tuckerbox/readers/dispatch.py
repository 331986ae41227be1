"""From a format to its reader, whose libraries are imported only when a file needs them."""

from pkgutil import resolve_name

from tuckerbox.readers.finish import assemble
from tuckerbox.readers.options import Format
from tuckerbox.readers.preview import preview_of
from tuckerbox.readers.summary import AttributeReading, Preview, Reading
from tuckerbox.readers.table.to_attributes import table_attributes
from tuckerbox.readers.table.to_cells import table_cells
from tuckerbox.readers.upload import Entries, Rows, Upload

_READERS: dict[Format, str] = {
    "csv": "formats.csv:read_csv",
    "parquet": "formats.parquet_arrow:read_parquet",
    "arrow": "formats.parquet_arrow:read_arrow",
    "json": "formats.json:read_json",
    "jsonl": "formats.jsonl:read_jsonl",
    "xlsx": "formats.xlsx:read_xlsx",
    "npy": "array_cells:read_npy",
    "npz": "formats.npz:read_npz",
    "mat": "formats.mat:read_mat",
    "tns": "formats.tns_mtx:read_tns",
    "mtx": "formats.tns_mtx:read_mtx",
}


def contents(upload: Upload) -> Rows | Entries:
    reader = resolve_name(f"tuckerbox.readers.{_READERS[upload.provenance.format]}")
    found: Rows | Entries = reader(upload)
    return found


def read_in_process(upload: Upload) -> Reading | AttributeReading | Preview:
    found, key = contents(upload), upload.options.features_of
    if upload.preview:
        return preview_of(found, upload)
    if not isinstance(found, Rows):
        return assemble(found, upload)
    return table_attributes(found, key, upload) if key else table_cells(found, upload)
