"""The file format of datasets and models: a tree of JSON values and arrays in one Arrow IPC file.

The file has one row. Each array is one list in it, named by its path in the tree, so that reading maps the
file and copies nothing.
"""

import io
import json
import zlib
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from tuckerbox.errors import DamagedArchive
from tuckerbox.formats.upgrades import FORMAT_VERSION, upgraded

_WORTH_A_THREAD = 1 << 20
_LONG_ARRAYS = pa.ipc.IpcWriteOptions(allow_64bit=True)  # an index passes 2**31 entries before its cells do
MALFORMED = (pa.ArrowException, AttributeError, LookupError, TypeError, ValueError)


def write(path: Path, holds: str, tree: dict[str, Any]) -> None:
    """The arrays are NumPy's, or Arrow's for labels."""
    batch = _as_batch(holds, tree)
    with path.open("wb") as file, ThreadPoolExecutor(1) as pool:
        with pa.ipc.new_file(sink := _Summing(file, pool), batch.schema, options=_LONG_ARRAYS) as writer:
            writer.write_batch(batch)
        file.write(_trailer(sink.checksum))


def size(holds: str, tree: dict[str, Any]) -> int:
    """The bytes that `write` would write."""
    batch = _as_batch(holds, tree)
    with pa.ipc.new_file(sink := pa.MockOutputStream(), batch.schema, options=_LONG_ARRAYS) as writer:
        writer.write_batch(batch)
    return int(sink.size()) + len(_trailer(0))


def _as_batch(holds: str, tree: dict[str, Any]) -> pa.RecordBatch:
    header, arrays = flattened(tree)
    shapes = {name: array.shape for name, array in arrays.items() if isinstance(array, np.ndarray)}
    columns = {name: _one_row(array) for name, array in arrays.items()}
    manifest = {"holds": holds, "version": FORMAT_VERSION, "shapes": shapes, "header": header}
    return pa.record_batch(columns, metadata={"tuckerbox": json.dumps(manifest, allow_nan=False)})


class _Summing(io.RawIOBase):
    """Takes the checksum of what it passes on to a file, while the file is being written."""

    def __init__(self, file: BinaryIO, pool: Executor) -> None:
        self._file, self._pool, self.checksum = file, pool, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if len(data) < _WORTH_A_THREAD:
            self.checksum = zlib.crc32(data, self.checksum)
            return self._file.write(data)
        checksum = self._pool.submit(zlib.crc32, data, self.checksum)
        self._file.write(data)
        self.checksum = checksum.result()
        return len(data)


class Stored(NamedTuple):
    tree: dict[str, Any]
    holds: str
    version: int

    def upgraded(self) -> dict[str, Any]:
        try:
            return upgraded(*self)
        except MALFORMED as error:
            raise DamagedArchive(f"the file is not a Tuckerbox {self.holds}: {error}") from error


def read(path: Path, holds: str) -> dict[str, Any]:
    """The tree, as this release would have written it."""
    return read_as_stored(path, holds).upgraded()


def read_as_stored(path: Path, holds: str, *or_else: str) -> Stored:
    body = checked(path, holds)
    try:
        batch = pa.ipc.open_file(body).get_batch(0)
        batch.validate(full=True)
        manifest = json.loads(batch.schema.metadata[b"tuckerbox"])
        _check_manifest(manifest, manifest["holds"] if manifest["holds"] in or_else else holds)
        arrays = {name: batch[name].values for name in batch.schema.names}
        for name, shape in manifest["shapes"].items():
            arrays[name] = arrays[name].to_numpy(zero_copy_only=False).reshape(shape)
        return Stored(unflattened(manifest["header"], arrays), manifest["holds"], manifest["version"])
    except MALFORMED as error:
        raise DamagedArchive(f"the file is not a Tuckerbox {holds}: {error}") from error


def version_of(path: Path) -> int | None:
    """Without reading the rest. None if the file is damaged."""
    with suppress(*MALFORMED, OSError):
        schema = pa.ipc.open_file(pa.memory_map(str(path)).read_buffer()[:-4]).schema
        return int(json.loads(schema.metadata[b"tuckerbox"])["version"])
    return None


def checked(path: Path, holds: str) -> pa.Buffer:
    """The mapped file without its checksum, if that is right."""
    whole = pa.memory_map(str(path)).read_buffer()
    body = whole[: max(len(whole) - 4, 0)]
    if _trailer(zlib.crc32(body)) != whole[len(body) :].to_pybytes():
        raise DamagedArchive(f"the file is not a whole Tuckerbox {holds}: its checksum does not match")
    return body


def flattened(tree: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The tree with null for each array, and the arrays by their paths."""
    arrays: dict[str, Any] = {}
    return _without_arrays(tree, "", arrays), arrays


def unflattened(header: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    for name, array in arrays.items():
        _put(header, name, array)
    return header


def _check_manifest(manifest: dict[str, Any], holds: str) -> None:
    if manifest["holds"] != holds:
        raise DamagedArchive(f"the file holds a {manifest['holds']}, not a {holds}")
    if manifest["version"] > FORMAT_VERSION:
        raise DamagedArchive(
            f"the {holds} has format version {manifest['version']} and this release reads up to "
            f"{FORMAT_VERSION}; upgrade Tuckerbox"
        )


def _without_arrays(node: Any, path: str, arrays: dict[str, Any]) -> Any:
    if isinstance(node, dict):
        return {key: _without_arrays(child, f"{path}{key}/", arrays) for key, child in node.items()}
    if isinstance(node, list | tuple):
        return [_without_arrays(child, f"{path}{place}/", arrays) for place, child in enumerate(node)]
    if isinstance(node, np.ndarray | pa.Array):
        arrays[path[:-1]] = node
        return None
    return node


def _put(node: Any, path: str, array: Any) -> None:
    *parents, name = path.split("/")
    for key in parents:
        node = node[int(key)] if isinstance(node, list) else node.setdefault(key, {})
    node[int(name) if isinstance(node, list) else name] = array


def _one_row(array: Any) -> pa.Array:
    flat = pa.array(array.ravel()) if isinstance(array, np.ndarray) else array
    return pa.LargeListArray.from_arrays([0, len(flat)], flat)


def _trailer(checksum: int) -> bytes:
    return checksum.to_bytes(4, "little")
