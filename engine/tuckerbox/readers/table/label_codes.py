"""A column of labels as small integers, a piece at a time."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.arrays import Ints
from tuckerbox.data.labels import is_text
from tuckerbox.data.modes import plain
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import shown
from tuckerbox.readers.options import ReadLimits
from tuckerbox.readers.table.row_pieces import RowPieces

_MAX_UNHASHED = 1 << 22  # smaller whole numbers serve as codes, which saves a fifth to two fifths of a read


class LabelCoder:
    """`codes` are places in `distinct`, which may hold null and labels that no row has."""

    def __init__(self, column: str, limits: ReadLimits) -> None:
        self.column, self.limits = column, limits
        self.codes = RowPieces()
        self.distinct = pa.array([], pa.int64())
        self._hashed = self._spelled = False
        self._waiting: list[pa.Array] = []

    def add(self, piece: pa.ChunkedArray) -> None:
        if not self._hashed and self._add_unhashed(piece):
            return
        self._hashed = True
        self._waiting += [chunk for chunk in piece.chunks if len(chunk)]
        # Each round hashes the known labels again, so wait until that is the lesser part of it.
        if sum(map(len, self._waiting)) > 4 * len(self.distinct):
            self.flush()

    def flush(self) -> None:
        chunks, self._waiting = self._waiting, []
        if self._spelled and not is_text(self.distinct):
            self.distinct = self.distinct.cast(pa.string())  # what the text means is decided later
        if not chunks:
            return
        keys = [self._usable(_keys(chunk)) for chunk in chunks]
        known = len(self.distinct)
        encoded = _one_type([self.distinct, *keys]).dictionary_encode(null_encoding="encode").combine_chunks()
        self.distinct, codes = encoded.dictionary, encoded.indices.to_numpy()[known:]
        for chunk, key_codes in zip(chunks, np.split(codes, np.cumsum(list(map(len, keys)))), strict=False):
            if pa.types.is_dictionary(chunk.type):
                key_codes = key_codes.take(chunk.indices.cast(pa.int32()).fill_null(-1).to_numpy())
            self.codes.append(np.array(key_codes))
        self.limits.check("labels", len(self.distinct), f"labels in column {shown(self.column)}")

    def _add_unhashed(self, piece: pa.ChunkedArray) -> bool:
        numbers = _plain_numbers(piece) if piece.type == pa.string() else piece
        if numbers is None or not pa.types.is_signed_integer(numbers.type) or numbers.null_count:
            return False
        low, high = (bound.as_py() for bound in pc.min_max(numbers).values())
        if low < 0 or high >= min(_MAX_UNHASHED, 1024 + 4 * (len(piece) + self.codes.count)):
            return False
        self._spelled |= numbers is not piece
        for chunk in numbers.chunks:
            self.codes.append(chunk.to_numpy().astype(np.int32, copy=False))
        if high >= len(self.distinct):
            self.distinct = pa.array(np.arange(high + 1))
        return True

    def _usable(self, labels: pa.Array) -> pa.Array:
        labels = plain(labels)
        if pa.types.is_integer(labels.type) and labels.type != pa.uint64():
            return labels.cast(pa.int64())
        if pa.types.is_nested(labels.type) or pa.types.is_interval(labels.type):
            raise InvalidInput(f"column {shown(self.column)} holds lists or objects, which cannot be labels")
        if "binary" in str(labels.type):
            try:
                labels = labels.cast(pa.string())
            except pa.ArrowInvalid as error:
                raise InvalidInput(
                    f"column {shown(self.column)} holds bytes that are not UTF-8 text"
                ) from error
        if is_text(labels):
            longest = pc.max(pc.binary_length(labels)).as_py() or 0
            self.limits.check("label_bytes", longest, f"bytes in a label of column {shown(self.column)}")
        return labels


def coded(column: pa.ChunkedArray, name: str, limits: ReadLimits) -> tuple[pa.Array, Ints]:
    """The distinct entries of a column that is there whole, and which of them each row has."""
    coder = LabelCoder(name, limits)
    coder.add(column)
    coder.flush()
    return used_only(coder.distinct, coder.codes.joined())


def used_only(distinct: pa.Array, codes: Ints) -> tuple[pa.Array, Ints]:
    used = np.bincount(codes, minlength=len(distinct)) > 0
    return distinct.filter(used), (np.cumsum(used, dtype=np.int32) - 1)[codes]


def _plain_numbers(texts: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The whole numbers that these texts are, if each is spelled the one plain way: not 007, -0 or 0x7."""
    try:
        texts[:16].cast(pa.int32())  # settles most columns
        numbers = texts.cast(pa.int32())
    except pa.ArrowInvalid:
        return None
    for chunk in (chunk for chunk in texts.chunks if len(chunk) and not numbers.null_count):
        _, offsets, characters = chunk.buffers()
        starts = np.frombuffer(offsets, np.int32, len(chunk) + 1, 4 * chunk.offset)
        odd = np.flatnonzero(np.frombuffer(characters, np.uint8).take(starts[:-1]) <= ord("0"))
        if (starts[odd + 1] - starts[odd] > 1).any():
            return None
    return numbers


def _keys(chunk: pa.Array) -> pa.Array:
    """What there is to hash: of a dictionary, its labels and a last null."""
    if pa.types.is_dictionary(chunk.type):
        return pa.concat_arrays([chunk.dictionary, pa.nulls(1, chunk.dictionary.type)])
    return chunk


def _one_type(arrays: list[pa.Array]) -> pa.ChunkedArray:
    """Pieces of JSON Lines may disagree on a column's type."""
    types = {array.type for array in arrays if array.null_count < len(array)} or {pa.string()}
    if types == {pa.int64(), pa.float64()}:
        with suppress(pa.ArrowInvalid):  # a long id would be rounded
            return _cast_all(arrays, pa.float64())
    return _cast_all(arrays, types.pop() if len(types) == 1 else pa.large_string())


def _cast_all(arrays: list[pa.Array], kind: pa.DataType) -> pa.ChunkedArray:
    return pa.chunked_array(
        [
            array.cast(kind) if array.null_count < len(array) else pa.nulls(len(array), kind)
            for array in arrays
        ]
    )
