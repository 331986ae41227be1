"""Parquet, and Arrow files and streams."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tuckerbox.readers.faults import parsing
from tuckerbox.readers.upload import Rows, Upload

_PIECE_CELLS = 1 << 22
_FRAME_STARTS = (0xFD2FB528, 0x184D2204)  # zstd and LZ4


def read_parquet(upload: Upload) -> Rows:
    with parsing(upload):
        metadata = pq.read_metadata(upload.path)
        upload.limits.check("rows", metadata.num_rows, "rows")
        upload.limits.check("columns", metadata.num_columns, "columns")
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        upload.limits.check_unpacked(sum(group.total_byte_size for group in groups), upload.sent_bytes)
        # As dictionaries, a long text that the file stores once is not copied for every row.
        texts = [
            place for place, column in enumerate(metadata.schema) if column.physical_type == "BYTE_ARRAY"
        ]
        file = pq.ParquetFile(
            upload.path,
            metadata=metadata,
            read_dictionary=texts,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        names = file.schema_arrow.names
    return Rows(names, _pieces(file.iter_batches(_PIECE_CELLS // max(len(names), 1)), upload))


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
