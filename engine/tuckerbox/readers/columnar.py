"""Parquet, and Arrow files and streams."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tuckerbox.readers.faults import parsing
from tuckerbox.readers.upload import Rows, Upload

_PIECE_CELLS = 1 << 22
_SHORT_TEXT_BYTES = 256
_FRAME_STARTS = (0xFD2FB528, 0x184D2204)  # zstd and LZ4


def read_parquet(upload: Upload) -> Rows:
    with parsing(upload):
        metadata = pq.read_metadata(upload.path)
        upload.limits.check("rows", metadata.num_rows, "rows")
        upload.limits.check("columns", metadata.num_columns, "columns")
        upload.limits.check_unpacked(_decoded_bytes(metadata), upload.sent_bytes)
        file = pq.ParquetFile(
            upload.path,
            metadata=metadata,
            read_dictionary=[p for p in range(metadata.num_columns) if _keep_coded(upload, metadata, p)],
            pre_buffer=False,
            page_checksum_verification=True,
        )
        names = file.schema_arrow.names
    return Rows(names, _pieces(file.iter_batches(_PIECE_CELLS // max(len(names), 1)), upload))


def _decoded_bytes(metadata: pq.FileMetaData) -> int:
    """The pages, and what lists and long fixed fields grow to, which the limit on rows does not bound."""
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    widths = {
        p: max(c.length, 8) for p, c in enumerate(metadata.schema) if c.max_repetition_level or c.length > 32
    }
    grown = (group.column(place).num_values * width for group in groups for place, width in widths.items())
    return int(sum(group.total_byte_size for group in groups) + sum(grown))


def _keep_coded(upload: Upload, metadata: pq.FileMetaData, place: int) -> bool:
    """Text stays a dictionary if it has few labels (faster), or long ones (not copied for every row)."""
    chunks = [metadata.row_group(group).column(place) for group in range(metadata.num_row_groups)]
    encodings = {encoding for chunk in chunks for encoding in chunk.encodings}
    if metadata.schema.column(place).physical_type != "BYTE_ARRAY" or any("DELTA" in e for e in encodings):
        return False
    if not any("DICTIONARY" in encoding for encoding in encodings):
        return False
    if sum(chunk.total_uncompressed_size for chunk in chunks) < 4 * metadata.num_rows:
        return True
    path = metadata.schema.column(place).path
    file = pq.ParquetFile(upload.path, metadata=metadata, read_dictionary=[place], pre_buffer=False)
    firsts = (next(file.iter_batches(1, [group], [path]), None) for group in range(len(chunks)))
    return any(_has_long_entry(first.column(0)) for first in firsts if first)


def _has_long_entry(column: pa.Array) -> bool:
    """The first row of a row group brings the group's whole dictionary with it."""
    if not pa.types.is_dictionary(column.type):
        return True
    return (pc.max(pc.binary_length(column.dictionary)).as_py() or 0) > _SHORT_TEXT_BYTES


def read_arrow(upload: Upload) -> Rows:
    with parsing(upload):
        content = pa.memory_map(str(upload.path)).read_buffer()
        is_file = content[:6].to_pybytes() == b"ARROW1"
        upload.limits.check_unpacked(_promised_bytes(content[8:] if is_file else content), upload.sent_bytes)
        reader = pa.ipc.open_file(content) if is_file else pa.ipc.open_stream(content)
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
        return Rows(reader.schema.names, _pieces(map(_validated, batches), upload))


def _promised_bytes(stream: pa.Buffer) -> int:
    """What a stream's compressed buffers unpack to. Each begins with its length, or -1 if stored as it is."""
    promised = 0
    for message in pa.ipc.MessageReader.open_stream(stream):
        words = np.frombuffer(message.body or b"", np.int64)
        if len(words) > 1 and (words[0] == -1 or words[1] & 0xFFFFFFFF in _FRAME_STARTS):
            promised += sum(words[:-1][np.isin(words[1:] & 0xFFFFFFFF, _FRAME_STARTS)].clip(0).tolist())
    return promised


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # Arrow's kernels trust offsets, and would read past a damaged buffer
    return batch


def _pieces(batches: Iterable[pa.RecordBatch], upload: Upload) -> Iterator[pa.Table]:
    """Batches joined or cut to pieces of about the same size."""
    held: list[pa.RecordBatch] = []
    cells = 0
    with parsing(upload):
        for batch in batches:
            for column in batch.columns:
                if pa.types.is_dictionary(column.type):
                    column.validate(full=True)
            step = _PIECE_CELLS // max(batch.num_columns, 1)
            for part in (batch.slice(start, step) for start in range(0, len(batch), step)):
                held.append(part)
                cells += len(part) * part.num_columns
                if cells >= _PIECE_CELLS // 2:
                    yield pa.Table.from_batches(held)
                    held, cells = [], 0
        if held:
            yield pa.Table.from_batches(held)
