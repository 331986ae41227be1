"""Text files as streams of UTF-8."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager

import chardet
import pyarrow as pa

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.upload import Upload, shown

_SAMPLE_BYTES = 1 << 20
_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_WINDOWS = [f"cp{page}" for page in (*range(1250, 1258), 874, 932, 949)] + ["gb18030", "big5"]


@contextmanager
def open_text(upload: Upload) -> Iterator[pa.NativeFile]:
    if "encoding" not in upload.provenance.read_as:
        upload.provenance.read_as["encoding"] = _codec(upload.options.encoding or _detect(upload))
    encoding = upload.provenance.read_as["encoding"]
    with pa.OSFile(str(upload.path)) as file:
        try:
            yield file if encoding == "utf-8" else pa.transcoding_input_stream(file, encoding, "utf-8")
        except UnicodeError as error:
            raise undecodable(upload) from error


def undecodable(upload: Upload) -> InvalidInput:
    return InvalidInput(
        f"the file is not {upload.provenance.read_as['encoding']} text throughout; "
        "set `encoding`, for instance to cp1252"
    )


def _codec(name: str) -> str:
    try:
        "a".encode(name)  # refuses codecs that are not text encodings, such as zlib
    except (LookupError, ValueError) as error:
        raise InvalidInput(f"encoding: {shown(name)} is not known; try utf-8, utf-16 or cp1252") from error
    codec = codecs.lookup(name).name
    return "utf-8" if codec in ("ascii", "utf-8-sig") else codec


def _detect(upload: Upload) -> str:
    with upload.path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    guess = chardet.detect(
        sample, max_bytes=_SAMPLE_BYTES, include_encodings=[*_UNICODE, *_WINDOWS], prefer_superset=False
    )
    if guess["encoding"] is None:
        raise InvalidInput(
            f"the file is not text, so it is not {upload.provenance.format}; set `format` or `encoding`"
        )
    # A few accented letters do not tell code pages apart, and the wrong one would garble labels.
    if guess["confidence"] < 0.5:
        if sample.decode(guess["encoding"], "replace") != sample.decode("cp1252", "replace"):
            raise InvalidInput(
                f"the file is not UTF-8 and its encoding is uncertain; set `encoding`, for instance to "
                f"{guess['encoding']} (the likeliest) or cp1252"
            )
        return "cp1252"
    return guess["encoding"]
