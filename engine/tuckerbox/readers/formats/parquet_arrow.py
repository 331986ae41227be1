"""Parquet, and Arrow files and streams."""

import struct
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.formats.frame_metadata import Frame, is_interval
from tuckerbox.readers.library_errors import parsing
from tuckerbox.readers.upload import NeedsSubprocess, Rows, Upload

_PIECE_CELLS = 1 << 22
_SHORT_TEXT_BYTES = 256
_BUFFER_BYTES = 1 << 20  # without one, a row group's whole column is read at once
_FEW_LABELS = 16_000
_FRAME_STARTS = (0xFD2FB528, 0x184D2204)  # zstd and LZ4


def read_parquet(upload: Upload) -> Rows:
    """Nothing here asks for a column chunk's metadata: where that is damaged, pyarrow ends the process."""
    with parsing(upload):
        metadata, schema, frame = _footer(upload)
        names, others = schema.names, upload.provenance.ignored_columns
        tags = upload.options.features_of and any(map(_is_tags, schema.types))
        open_file = partial(
            pq.ParquetFile,
            upload.path,
            metadata=metadata,
            page_checksum_verification=True,
            buffer_size=_BUFFER_BYTES,
        )
        texts = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
        probe = open_file(read_dictionary=texts, pre_buffer=False)
        coded = [name for name in texts if name in names and _keep_coded(probe, name)]
        batches = open_file(read_dictionary=coded, pre_buffer=False).iter_batches(
            _PIECE_CELLS // max(len(names), 1), columns=names if others else None
        )
    if tags and upload.shares_process:  # only a bound on memory makes lists safe to decode
        raise NeedsSubprocess
    return Rows(
        frame.names, _pieces((batch.select(names) if others else batch for batch in batches), frame, upload)
    )


def parquet_outline(upload: Upload) -> tuple[int, pa.Schema]:
    """The number of rows, and the columns that `read_parquet` gives, but for their dictionaries."""
    with parsing(upload):
        metadata, schema, frame = _footer(upload)
        [empty] = frame.restored(
            [pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema=schema)]
        )
        return metadata.num_rows, empty.schema


def _footer(upload: Upload) -> tuple[pq.FileMetaData, pa.Schema, Frame]:
    """With the columns that are read. The others are noted as ignored."""
    metadata = pq.read_metadata(upload.path)
    upload.limits.check("rows", metadata.num_rows, "rows")
    upload.limits.check("columns", metadata.num_columns, "columns")
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    upload.limits.check_unpacked(sum(group.total_byte_size for group in groups), upload.sent_bytes)
    stored = pq.ParquetFile(upload.path, metadata=metadata).schema_arrow
    with_tags = upload.options.features_of
    fields = [f for f in stored if _is_flat(f.type) or is_interval(f) or (with_tags and _is_tags(f.type))]
    schema, names = pa.schema(fields, stored.metadata), {field.name for field in fields}
    upload.provenance.ignored_columns = [name for name in stored.names if name not in names]
    return metadata, schema, Frame(schema, lambda: metadata.num_rows, upload.options)


def _is_flat(kind: pa.DataType) -> bool:
    """Other columns cannot be labels or values, and a few bytes of them may decode to gigabytes."""
    kind = getattr(kind, "storage_type", kind)
    return not pa.types.is_nested(kind) and not (
        pa.types.is_fixed_size_binary(kind) and kind.byte_width > _SHORT_TEXT_BYTES
    )


def _is_tags(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field") and _is_flat(kind.value_type)


def _keep_coded(file: pq.ParquetFile, name: str) -> bool:
    """Text stays a dictionary if it has few labels (faster), or long ones (not copied for every row)."""
    few = True
    for group in range(file.num_row_groups):
        try:
            first = next(file.iter_batches(1, [group], [name]), None)  # brings the group's whole dictionary
        except OSError:  # an encoding that cannot be read as a dictionary
            return False
        if first and pa.types.is_dictionary(first.column(0).type):
            entries = first.column(0).dictionary
            if (pc.max(pc.binary_length(entries)).as_py() or 0) > _SHORT_TEXT_BYTES:
                return True
            few = few and 1 < len(entries) < _FEW_LABELS and entries.nbytes < _FEW_LABELS * 32
    return few


def read_arrow(upload: Upload) -> Rows:
    with parsing(upload):
        content = pa.memory_map(str(upload.path)).read_buffer()
        is_file = content[:6].to_pybytes() == b"ARROW1"
        messages = _messages_of_file(content) if is_file else pa.ipc.MessageReader.open_stream(content)
        upload.limits.check_unpacked(_promised_bytes(messages), upload.sent_bytes)
        open_reader = partial(pa.ipc.open_file if is_file else pa.ipc.open_stream, content)

        def batches() -> Iterable[pa.RecordBatch]:
            reader = open_reader()
            return map(reader.get_batch, range(reader.num_record_batches)) if is_file else iter(reader)

        frame = Frame(open_reader().schema, lambda: sum(map(len, batches())), upload.options)
        return Rows(frame.names, _pieces(batches(), frame, upload))


def _messages_of_file(content: pa.Buffer) -> Iterator[pa.ipc.Message]:
    """Those that the footer, a FlatBuffers table, points to. Polars writes no valid stream before it."""

    def number(code: str, at: int) -> int:
        return int(struct.unpack_from(f"<{code}", content, at)[0])

    footer = len(content) - 10 - number("i", len(content) - 10)
    table = footer + number("I", footer)
    slots, room = table - number("i", table), len(content)
    for slot in (8, 10):  # the blocks of dictionaries, and of batches
        if slot < number("H", slots) and (field := number("H", slots + slot)):
            blocks = table + field + number("I", table + field)
            for block in range(number("I", blocks)):
                source = pa.BufferReader(content[number("q", blocks + 4 + 24 * block) :])
                message = pa.ipc.read_message(source)
                if (room := room - source.tell()) < 0:
                    raise ValueError("its batches overlap")
                yield message


def _promised_bytes(messages: Iterable[pa.ipc.Message]) -> int:
    """What their compressed buffers unpack to. Each begins with its length, or -1 if stored as it is."""
    promised = 0
    for message in messages:
        words = np.frombuffer(message.body or b"", np.int64)
        if len(words) > 1 and (words[0] == -1 or words[1] & 0xFFFFFFFF in _FRAME_STARTS):
            promised += sum(words[:-1][np.isin(words[1:] & 0xFFFFFFFF, _FRAME_STARTS)].clip(0).tolist())
    return promised


def _validate(batch: pa.RecordBatch) -> None:
    batch.validate(full=True)  # Arrow's kernels trust offsets, and would read past a damaged buffer
    for field in batch.schema:
        if zone := getattr(kind := getattr(field.type, "value_type", field.type), "tz", None):
            try:
                pa.array([0], kind).cast(pa.string())
            except pa.ArrowInvalid as error:
                raise InvalidInput(
                    f"the column {field.name!r} is in the time zone {zone[:100]!r}, which this machine "
                    "does not know; save it in a zone such as America/New_York or UTC, or install the "
                    "system's tzdata, and for older names such as US/Eastern tzdata-legacy"
                ) from error


def _validated(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        _validate(batch)
        yield batch


def _pieces(batches: Iterable[pa.RecordBatch], frame: Frame, upload: Upload) -> Iterator[pa.Table]:
    with parsing(upload):
        yield from map(pa.Table.from_batches, gathered(frame.restored(_validated(batches))))


def gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    """Batches joined or cut to pieces of about the same size."""
    held: list[pa.RecordBatch] = []
    cells = 0
    for batch in batches:
        step = _PIECE_CELLS // max(batch.num_columns, 1)
        for part in (batch.slice(start, step) for start in range(0, len(batch), step)):
            held.append(part)
            cells += len(part) * part.num_columns
            if cells >= _PIECE_CELLS // 2:
                yield held
                held, cells = [], 0
    if held:
        yield held
