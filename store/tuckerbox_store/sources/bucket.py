"""A source in S3, reached with the same AWS_* variables as the storage."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import obstore.exceptions
import structlog

from tuckerbox.errors import InvalidInput, TuckerboxError
from tuckerbox_store.blobs import s3_client
from tuckerbox_store.sources.allowed import Place
from tuckerbox_store.sources.parts import Part, is_passed_over

log = structlog.get_logger()

_REFUSAL = re.compile(r"status code: (40[0134] \w+( [A-Z][a-z]+)?)")


class SourceFailed(TuckerboxError):
    """The bucket did not answer, or changed while it was read. Another attempt may succeed."""


class SourceBucket:
    def __init__(self, place: Place) -> None:
        self._bucket = s3_client(f"s3://{place.bucket}", timeout=timedelta(hours=6), retries=3)
        self._prefix = str(place.path).lstrip("/")

    def parts(self) -> Iterator[Part]:
        """Those under the prefix, or else the one object of that name."""
        empty = True
        with _reaching("the list of files"):
            for page in self._bucket.list(self._prefix or None, chunk_size=1000):
                for entry in page:
                    empty, name = False, entry["path"].removeprefix(self._prefix).lstrip("/")
                    if not is_passed_over(name):
                        yield Part(name, entry["path"], entry["size"])
            if empty and self._prefix:
                with suppress(FileNotFoundError):
                    size = self._bucket.head(self._prefix)["size"]
                    yield Part(self._prefix.rpartition("/")[2], self._prefix, size)

    def content(self, part: Part) -> Iterator[bytes]:
        with _reaching(part.name):
            yield from self._bucket.get(part.location).stream(4 << 20)


@contextmanager
def _reaching(what: str) -> Iterator[None]:
    """The library's words name the endpoint, so they go to the log alone."""
    try:
        yield
    except FileNotFoundError as error:
        raise SourceFailed(f"source: {what} was deleted while the job read it") from error
    except (obstore.exceptions.BaseError, OSError, ValueError) as error:
        log.warning("the source failed", cause=(cause := str(error).partition("\n")[0]))
        if refusal := _REFUSAL.search(cause):
            raise InvalidInput(
                f"source: S3 answers {refusal[1]} for {what}; check the bucket's name, and that the "
                "worker's AWS keys may read it"
            ) from error
        raise SourceFailed(f"source: S3 did not deliver {what}; the worker's log has the details") from error
