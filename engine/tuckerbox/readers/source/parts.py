"""The files of a source as the rows of one table."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import pyarrow as pa

from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.readers.formats.parquet_arrow import gathered, parquet_outline, read_parquet
from tuckerbox.readers.messages import shown
from tuckerbox.readers.options import ReadLimits
from tuckerbox.readers.source.column_types import common_types
from tuckerbox.readers.source.partitions import partition_columns
from tuckerbox.readers.summary import Provenance
from tuckerbox.readers.upload import Rows, Upload


@dataclass(frozen=True)
class _RowsOfFiles(Rows):
    files: Sequence[str] = ()
    starts: Sequence[int] = ()
    most: int = 0

    def check_size(self, count: int, width: int, limits: ReadLimits) -> None:
        if count * width > self.most:
            raise TooLarge(
                f"source: it has {count * width:,} {'cells' if width > 1 else 'rows'}, "
                f"and the limit is {self.most:,} (TUCKERBOX_MAX_SOURCE_ROWS)"
            )

    def where(self, place: int, column: str) -> str:
        number = bisect_right(self.starts, place) - 1
        return f"{self.files[number]}, {super().where(place - self.starts[number], column)}"


class Parts:
    """It reads every footer first, so that a file which does not belong is refused before any long work."""

    def __init__(self, files: Mapping[str, Path], upload: Upload) -> None:
        self._files, self._upload = files, upload
        self._counts: dict[str, int] = {}
        schemas: dict[str, pa.Schema] = {}
        ignored: dict[str, None] = {}
        for name in files:
            with self._opened(name) as own:
                count, schema = parquet_outline(own)
            if count:  # an empty part may have other types, or no columns
                self._counts[name], schemas[name] = count, schema
                ignored |= dict.fromkeys(own.provenance.ignored_columns)
        if not schemas:
            raise InvalidInput("source: its files have no rows of data")
        self._partitions = dict(zip(schemas, partition_columns([*schemas]), strict=True))
        for name, columns in self._partitions.items():
            stored = schemas[name]  # Polars keeps a partition's column in the file too
            added = [(key, label.type) for key, label in columns.items() if key not in stored.names]
            schemas[name] = pa.schema([*stored, *added])
        self._types = common_types(schemas)
        self.count = sum(self._counts.values())
        upload.provenance.ignored_columns = [*ignored]

    def rows(self, most: int, report: Callable[[float], None]) -> Rows:
        starts = [0, *accumulate(self._counts.values())]
        return _RowsOfFiles(
            [*self._types],
            self._pieces(report),
            count=self.count,
            files=[*self._counts],
            starts=starts,
            most=most,
        )

    def _pieces(self, report: Callable[[float], None]) -> Iterator[pa.Table]:
        """As large as an upload's, however small the files are: the first decides the columns' roles."""
        done = 0
        for batches in gathered(batch for name in self._counts for batch in self._batches(name)):
            columns = [_joined([batch.column(name) for batch in batches]) for name in self._types]
            yield (piece := pa.table(columns, [*self._types]))
            report((done := done + len(piece)) / self.count)

    def _batches(self, name: str) -> Iterator[pa.RecordBatch]:
        left = self._counts[name]
        with self._opened(name) as own:
            for batch in (batch for piece in read_parquet(own).pieces for batch in piece.to_batches()):
                if (left := left - len(batch)) < 0:
                    break
                yield pa.record_batch([self._column(batch, key, name) for key in self._types], [*self._types])
            if left:
                raise InvalidInput("it changed while it was read, or is damaged")

    def _column(self, batch: pa.RecordBatch, key: str, name: str) -> pa.Array:
        if batch.schema.get_field_index(key) >= 0:
            column = batch.column(key)
        elif key in self._partitions[name]:
            column = pa.repeat(self._partitions[name][key], len(batch))
        else:
            raise InvalidInput("it changed while it was read")
        if (kind := self._types[key]) is None:
            return column
        try:
            if pa.types.is_dictionary(column.type):
                return pa.DictionaryArray.from_arrays(column.indices, column.dictionary.cast(kind))
            return column.cast(kind)
        except pa.ArrowException as error:
            raise InvalidInput(
                f"column {shown(key)} does not fit the type {kind}, which other files need ({error})"
            ) from error

    @contextmanager
    def _opened(self, name: str) -> Iterator[Upload]:
        """The file as an upload of its own. Errors name it."""
        path = self._files[name]
        try:
            with path.open("rb") as file:
                if file.read(4) != b"PAR1":
                    raise InvalidInput("it is no Parquet file; move it, or begin its name with `_`")
            size = path.stat().st_size
            yield replace(self._upload, path=path, sent_bytes=size, provenance=Provenance(format="parquet"))
        except (InvalidInput, TooLarge) as error:
            raise type(error)(f"{name}: {error}") from error
        except (FileNotFoundError, PermissionError) as error:
            raise InvalidInput(f"{name}: the worker cannot read it: {error.strerror}") from error


def _joined(chunks: list[pa.Array]) -> pa.ChunkedArray:
    """Each file is read with or without dictionaries, as suits it. Long labels must not lose theirs."""
    if len(kinds := {chunk.type for chunk in chunks}) == 1:
        return pa.chunked_array(chunks)
    coded = pa.dictionary(pa.int32(), next(k.value_type for k in kinds if pa.types.is_dictionary(k)))
    return pa.chunked_array([chunk.dictionary_encode().cast(coded) for chunk in chunks])
