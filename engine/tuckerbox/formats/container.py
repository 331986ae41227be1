"""The file format of datasets and models: a tree of JSON values and arrays in one Arrow IPC file.

The file has one row. Each array is one list in it, named by its path in the tree, so that reading maps the
file and copies nothing.
"""

import io
import json
import zlib
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from tuckerbox.errors import DamagedArchive
from tuckerbox.formats.upgrades import FORMAT_VERSION, upgraded

_WORTH_A_THREAD = 1 << 20


def write(path: Path, holds: str, tree: dict[str, Any]) -> None:
    """The arrays are NumPy's, or Arrow's for labels."""
    arrays: dict[str, Any] = {}
    header = _without_arrays(tree, "", arrays)
    shapes = {name: array.shape for name, array in arrays.items() if isinstance(array, np.ndarray)}
    columns = {name: _one_row(array) for name, array in arrays.items()}
    manifest = {"holds": holds, "version": FORMAT_VERSION, "shapes": shapes, "header": header}
    batch = pa.record_batch(columns, metadata={"tuckerbox": json.dumps(manifest, allow_nan=False)})
    with path.open("wb") as file, ThreadPoolExecutor(1) as pool:
        with pa.ipc.new_file(sink := _Summing(file, pool), batch.schema) as writer:
            writer.write_batch(batch)
        file.write(_trailer(sink.checksum))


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


def read(path: Path, holds: str) -> dict[str, Any]:
    """The tree, as this release would have written it."""
    whole = pa.memory_map(str(path)).read_buffer()
    body = whole[: max(len(whole) - 4, 0)]
    if _trailer(zlib.crc32(body)) != whole[len(body) :].to_pybytes():
        raise DamagedArchive(f"the file is not a whole Tuckerbox {holds}: its checksum does not match")
    try:
        batch = pa.ipc.open_file(body).get_batch(0)
        batch.validate(full=True)
        manifest = json.loads(batch.schema.metadata[b"tuckerbox"])
        _check_manifest(manifest, holds)
        tree, shapes = manifest["header"], manifest["shapes"]
        for name in batch.schema.names:
            array = batch[name].values
            array = array.to_numpy(zero_copy_only=False).reshape(shapes[name]) if name in shapes else array
            _put(tree, name, array)
        return upgraded(tree, holds, manifest["version"])
    except (pa.ArrowException, AttributeError, LookupError, TypeError, ValueError) as error:
        raise DamagedArchive(f"the file is not a Tuckerbox {holds}: {error}") from error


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
