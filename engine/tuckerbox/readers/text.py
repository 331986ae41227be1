"""From the bytes of a text file to its text."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import chardet

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import shown
from tuckerbox.readers.upload import Upload

BYTE_ORDER_MARK = "\N{BYTE ORDER MARK}"
RECORD_A_LINE = re.compile(r"\s*+\{.*\}[ \t\r]*+\n\s*+\{")
HEAD_SIZE = 1 << 20
"""How much of a file is looked at to tell its encoding and layout."""

_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_CANDIDATES = [*_UNICODE, *(f"cp{page}" for page in (*range(1250, 1257), 932, 949)), "gb18030"]


@contextmanager
def open_text(upload: Upload, newline: str | None = None) -> Iterator[TextIO]:
    """The text after its byte order mark, if it has one."""
    with upload.path.open(encoding=encoding_of(upload), newline=newline) as text:
        try:
            if text.read(1) != BYTE_ORDER_MARK:
                text.seek(0)
            yield text
        except UnicodeError as error:
            raise undecodable(upload) from error


def encoding_of(upload: Upload) -> str:
    read_as = upload.provenance.read_as
    if "encoding" not in read_as:
        read_as["encoding"] = _codec(upload.options.encoding or _detect(upload))
    return read_as["encoding"]


def undecodable(upload: Upload) -> InvalidInput:
    return InvalidInput(
        f"the file is not {encoding_of(upload)} text throughout; set `encoding`, for instance to cp1252"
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
        head = file.read(HEAD_SIZE)
    guess = chardet.detect(head, max_bytes=HEAD_SIZE, include_encodings=_CANDIDATES, prefer_superset=False)
    if (encoding := guess["encoding"]) is None:
        raise InvalidInput(
            f"the file is not text, so it is not {upload.provenance.format}; set `format` or `encoding`"
        )
    if _codec(encoding).startswith("utf"):
        return encoding
    # A table's few letters do not tell code pages apart, and the wrong one would garble its labels.
    if head.decode(encoding, "replace") != head.decode("cp1252", "replace"):
        raise InvalidInput(
            f"the file is not UTF-8 and its encoding is uncertain; set `encoding`, for instance to "
            f"{encoding} (the likeliest) or cp1252"
        )
    return "cp1252"
