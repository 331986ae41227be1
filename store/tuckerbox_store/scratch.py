"""Temporary files on this machine, which do not outlive their process for long, even after kill -9."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


class Scratch:
    """One folder a process. It holds a lock on its own, so a folder whose lock is free has no owner."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.own = root / secrets.token_hex(8)
        root.mkdir(exist_ok=True)
        self.remove_abandoned()  # first, since they may be what fills the disk
        self._lock = _lock_of(self.own)
        self._lock.acquire()
        self.own.mkdir()

    @contextmanager
    def folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.own, ignore_cleanup_errors=True) as name:
            yield Path(name)

    @contextmanager
    def downloads(self) -> Iterator[Path]:
        """A folder that is left for a download to make, so that local files can be read on a full disk."""
        folder = self.own / f"tmp{secrets.token_hex(8)}"
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def remove_abandoned(self) -> None:
        for folder in self._root.glob("*/"):
            if folder != self.own:
                with suppress(Timeout), _lock_of(folder):
                    _remove(folder)

    def close(self) -> None:
        _remove(self.own)
        self._lock.release()


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), timeout=0, thread_local=False)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)
