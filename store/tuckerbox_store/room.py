"""Whether a disk is full, and how SQLite goes on writing when it is.

Even a deletion must write before it frees anything. So a file beside the database does nothing but hold
room, which it gives up for as long as such a write takes.
"""

import errno
import fcntl
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

FULL = (errno.ENOSPC, errno.EDQUOT)
LEAST_BYTES = 256 * 2**10  # for a small upload and its transactions
RESERVE_BYTES = 4 * 2**20  # SQLite's log between checkpoints, and so the most that one adds to the database


def is_full(folder: Path) -> bool:
    """By trying, since a count of free blocks knows nothing of quotas or inodes."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            os.posix_fallocate(file.fileno(), 0, LEAST_BYTES)
    except OSError as error:
        return error.errno in FULL
    return False


class Reserve:
    def __init__(self, database: Path) -> None:
        self._database = database

    def disk_is_full(self) -> bool:
        """Room that the reserve has lent, or is owed, does not count."""
        with self._locked() as descriptor:
            _fill(descriptor)
            return is_full(self._database.parent)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Top the reserve up. If the disk is full, free its room for this block."""
        with self._locked() as descriptor:
            _fill(descriptor)
            if is_full(self._database.parent):
                os.ftruncate(descriptor, 0)
                try:
                    yield
                finally:
                    self._rewind_log()
                    _fill(descriptor)
                return
        yield

    @contextmanager
    def _locked(self) -> Iterator[int]:
        with Path(f"{self._database}.reserve").open("ab", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file.fileno()

    def _rewind_log(self) -> None:
        """After a checkpoint the log is written from its start again, in room that it already has."""
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(self._database)) as connection:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _fill(descriptor: int) -> None:
    """A page at a time, so as to keep what there is if that is not all."""
    with suppress(OSError):
        for start in range(os.fstat(descriptor).st_size, RESERVE_BYTES, 4096):
            os.posix_fallocate(descriptor, start, 4096)
