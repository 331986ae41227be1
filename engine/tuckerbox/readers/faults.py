"""A library's complaint about a file, as an error for the caller."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from tuckerbox.errors import InvalidInput, TooLarge, TuckerboxError
from tuckerbox.readers.upload import Upload


@contextmanager
def parsing(upload: Upload) -> Iterator[None]:
    """For calls into a format's library, which meets a damaged file with errors of any type."""
    try:
        yield
    except TuckerboxError:
        raise
    except MemoryError as error:
        raise TooLarge("the file asks for more memory than a reader may use (memory_bytes)") from error
    except Exception as error:
        cause = str(error).replace(str(upload.path), "the upload")[:300].encode(errors="replace").decode()
        raise InvalidInput(
            f"the file cannot be read as {upload.provenance.format}: it is cut short, damaged, "
            f"or needs another `format` ({cause})"
        ) from error


def check_zip(upload: Upload) -> None:
    with parsing(upload), zipfile.ZipFile(upload.path) as archive:
        upload.limits.check_unpacked(sum(entry.file_size for entry in archive.infolist()), upload.sent_bytes)
