"""What the API processes on one port keep in common: small documents in shared memory.

The system frees a lock when its process dies, and a document changes in one step. So a process may be
killed at any moment.
"""

import fcntl
import mmap
import os
import struct
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Literal, TypeAlias, get_args

import orjson

Topic: TypeAlias = Literal["start", "bodies", "work", "rates", "metrics"]
Document: TypeAlias = dict[str, Any]

PAGE_BYTES = 8 * 2**20  # only what is written takes memory
_HEAD = struct.Struct("II")  # where the page's document starts, and where it ends


def new_board() -> BinaryIO:
    """The file to hand to each process."""
    in_memory = hasattr(os, "memfd_create")  # which a full disk cannot refuse
    file = os.fdopen(os.memfd_create("tuckerbox"), "r+b") if in_memory else tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate(len(get_args(Topic)) * PAGE_BYTES)
    return file


class Page:
    """One topic's document, in a process that shares it with no other."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._document: Document = {}

    @contextmanager
    def opened(self) -> Iterator[Document]:
        """To read and to change, for one thread at a time."""
        with self._lock:
            yield self._document


class _SharedPage(Page):
    # One for all pages: the system's locks are by process, so it would take two threads' for a deadlock.
    _lock = threading.Lock()

    def __init__(self, descriptor: int, offset: int) -> None:
        self._descriptor, self._offset = descriptor, offset
        self._memory = mmap.mmap(descriptor, PAGE_BYTES, offset=offset)

    @contextmanager
    def opened(self) -> Iterator[Document]:
        with self._lock:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, self._offset)
            try:
                start, end = _HEAD.unpack_from(self._memory)
                document = orjson.loads(self._memory[start:end] or b"{}")
                yield document
                text = orjson.dumps(document)
                start = PAGE_BYTES // 2 if start == _HEAD.size else _HEAD.size  # the half not in use
                self._memory[start : start + len(text)] = text
                self._memory[: _HEAD.size] = _HEAD.pack(start, start + len(text))
            finally:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, self._offset)


@dataclass(frozen=True)
class Board:
    """By default, that of a process which runs alone."""

    descriptor: int | None = None
    number: int = 0
    """This process's. Its replacement gets the same."""
    processes: int = 1
    _pages: dict[Topic, Page] = field(default_factory=dict)

    def page(self, topic: Topic) -> Page:
        if topic not in self._pages:
            offset = get_args(Topic).index(topic) * PAGE_BYTES
            self._pages[topic] = Page() if self.descriptor is None else _SharedPage(self.descriptor, offset)
        return self._pages[topic]
