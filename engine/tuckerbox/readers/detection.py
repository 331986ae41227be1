"""Which format a file has, and the compression around it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import pyarrow as pa

from tuckerbox.errors import InvalidInput
from tuckerbox.readers import zipped
from tuckerbox.readers.options import Format, ReadLimits, ReadOptions
from tuckerbox.readers.summary import Provenance
from tuckerbox.readers.text import HEAD_SIZE, RECORD_A_LINE, open_text
from tuckerbox.readers.upload import Upload

_FORMATS: tuple[Format, ...] = get_args(Format)

_EXTENSIONS: dict[str, Format] = {name: name for name in _FORMATS} | {
    "tsv": "csv",
    "pq": "parquet",
    "arrows": "arrow",
    "feather": "arrow",
    "ipc": "arrow",
    "ndjson": "jsonl",
    "xlsm": "xlsx",
    "mm": "mtx",
}

_SUBTYPES: dict[str, Format] = _EXTENSIONS | {
    "tab-separated-values": "csv",
    "jsonlines": "jsonl",
    "json-lines": "jsonl",
    "matlab-data": "mat",
    "vnd.apache.parquet": "parquet",
    "vnd.apache.arrow.stream": "arrow",
    "vnd.apache.arrow.file": "arrow",
    "vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}

_ZIP = b"PK\x03\x04"
_SIGNATURES: dict[bytes, tuple[Format, ...]] = {
    b"PAR1\x15": ("parquet",),
    b"ARROW1\0\0": ("arrow",),
    b"\xff\xff\xff\xff": ("arrow",),
    b"\x93NUMPY": ("npy",),
    b"MATLAB 5.0 MAT": ("mat",),
    b"MATLAB 7.3 MAT": ("mat",),
    b"%%MatrixMarket": ("mtx",),
    _ZIP: ("xlsx", "npz"),
    b"\xd0\xcf\x11\xe0": ("xlsx",),  # the older Excel format, which the same library reads
}

_HEAD_SIZE = 256
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}


def format_of(content_type: str | None, filename: str | None = None) -> Format | None:
    """The format that a request names, if any. The file name goes first: browsers mistype CSV files."""
    name = (filename or "").lower().removesuffix(".gz").removesuffix(".zst").removesuffix(".zstd")
    subtype = (content_type or "").lower().partition(";")[0].partition("/")[2].strip().removeprefix("x-")
    return _EXTENSIONS.get(name.rpartition(".")[2]) or _SUBTYPES.get(subtype)


@contextmanager
def opened(path: Path, named: Format | None, options: ReadOptions, limits: ReadLimits) -> Iterator[Upload]:
    """The upload, unpacked, with its format checked against its first bytes."""
    member = zipped.member_of(path, options.member) if _head(path).startswith(_ZIP) else None
    if options.member and not member:
        raise InvalidInput("member: it is for zip archives of files, and this is none")
    with _unpacked(path, member, limits) as content:
        stated = _stated_format(named or format_of(None, member), _head(content))
        provenance = Provenance(format=stated or "csv", read_as={"member": member} if member else {})
        upload = Upload(content, path.stat().st_size, options, limits, provenance)
        upload.provenance.format = stated or _format_of_text(upload)
        yield upload


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_SIZE)


def _stated_format(named: Format | None, head: bytes) -> Format | None:
    """What the request or the file's signature says, if either does."""
    if not head:
        raise InvalidInput("the file is empty")
    signed = next((formats for start, formats in _SIGNATURES.items() if head.startswith(start)), ())
    if named and signed and named not in signed:
        raise InvalidInput(f"the file was sent as {named} but is {' or '.join(signed)}; set `format`")
    if named or not signed:
        return named
    return "npz" if "npz" in signed and b".npy" in head else signed[0]


def _format_of_text(upload: Upload) -> Format:
    with open_text(upload) as text:
        if not (head := text.read(_HEAD_SIZE)).lstrip().startswith(("[", "{")):
            return "csv"
        return "jsonl" if RECORD_A_LINE.match(head + text.read(HEAD_SIZE)) else "json"


@contextmanager
def _unpacked(path: Path, member: str | None, limits: ReadLimits) -> Iterator[Path]:
    head = _head(path)
    compression = next((name for start, name in _COMPRESSIONS.items() if head.startswith(start)), None)
    if compression is None and member is None:
        yield path
        return
    with TemporaryDirectory(prefix="tuckerbox-") as folder:
        content = Path(folder, "content")
        if member is not None:
            zipped.extract(path, member, content, limits)
        elif compression:
            _decompress(path, compression, content, limits)
        yield content


def _decompress(path: Path, compression: str, target: Path, limits: ReadLimits) -> None:
    with pa.OSFile(str(path)) as packed, target.open("wb") as file:
        for block in _blocks(packed, compression):
            # Against what has been read so far, so that a larger bomb takes no longer to refuse.
            limits.check_unpacked(file.tell() + len(block), packed.tell())
            file.write(block)


def _blocks(packed: pa.NativeFile, compression: str) -> Iterator[bytes]:
    try:
        with pa.CompressedInputStream(packed, compression) as stream:
            yield from iter(lambda: stream.read(4 << 20), b"")
    except OSError as error:
        raise InvalidInput(f"the {compression} file is cut short or damaged: {error}") from error
