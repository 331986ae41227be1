"""Where the files of datasets and models lie: a folder, or an S3 bucket."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote, urlsplit

import obstore.exceptions
import obstore.store
import structlog

from tuckerbox_store.errors import DiskFull, Misconfigured, Unavailable
from tuckerbox_store.room import is_full
from tuckerbox_store.settings import Settings

log = structlog.get_logger()


class Blobs(Protocol):
    def put(self, key: str, source: Path) -> None:
        """Store the file durably. The source may be gone afterwards."""

    def fetch(self, key: str, folder: Path) -> Path:
        """A local path to read. A download makes `folder` and goes there. Raises FileNotFoundError."""

    def delete(self, key: str) -> None:
        """Remove the file, if it is there."""

    def check(self) -> None:
        """Raise Unavailable unless the storage answers, and can take files."""


def open_blobs(settings: Settings) -> Blobs:
    if settings.storage_url is None:
        return Folder(settings.data_dir.resolve() / "files")
    url = urlsplit(settings.storage_url.get_secret_value())
    if url.scheme == "s3" and url.netloc and not url.username:
        return Bucket(url.geturl())
    if url.scheme == "file" and not url.netloc:
        return Folder(Path(unquote(url.path)))
    raise Misconfigured(
        "TUCKERBOX_STORAGE_URL: use file:///folder, or s3://bucket/prefix with keys in AWS_* variables"
    )


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def put(self, key: str, source: Path) -> None:
        shutil.move(source, self._root / key)
        _flush(self._root / key)
        _flush(self._root)

    def fetch(self, key: str, folder: Path) -> Path:
        return (self._root / key).resolve(strict=True)

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    def check(self) -> None:
        if not os.access(self._root, os.W_OK):
            raise Unavailable("the storage folder cannot be written to")
        if is_full(self._root):
            raise DiskFull


class Bucket:
    def __init__(self, url: str) -> None:
        self._bucket = s3_client(url, timeout=timedelta(hours=1), retries=3)
        self._probe = s3_client(url, timeout=timedelta(seconds=3), retries=0)

    def put(self, key: str, source: Path) -> None:
        with reaching_storage(FileNotFoundError):  # here it is the bucket that is missing
            self._bucket.put(key, source, chunk_size=16 * 2**20)

    def fetch(self, key: str, folder: Path) -> Path:
        folder.mkdir(exist_ok=True)
        with reaching_storage(), (folder / key).open("wb") as file:
            file.writelines(self._bucket.get(key).stream())
        return folder / key

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), reaching_storage():
            self._bucket.delete(key)

    def check(self) -> None:
        with reaching_storage():
            self._probe.list_with_delimiter("no-such-folder")  # unlike HEAD, fails without the bucket


def s3_client(url: str, timeout: timedelta, retries: int) -> obstore.store.S3Store:
    return obstore.store.S3Store.from_url(
        url,
        # Plain HTTP is used only if the operator's AWS_ENDPOINT_URL says so.
        client_options={"allow_http": True, "timeout": timeout, "read_timeout": timedelta(seconds=30)},
        retry_config={"max_retries": retries, "retry_timeout": timedelta(seconds=10)},
    )


@contextmanager
def reaching_storage(*other_outages: type[Exception]) -> Iterator[None]:
    outages: tuple[type[Exception], ...] = (obstore.exceptions.BaseError, *other_outages)
    try:
        yield
    except outages as error:
        log.warning("the storage failed", cause=str(error).partition("\n")[0])
        raise Unavailable("the storage is not available; try again shortly") from error


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
