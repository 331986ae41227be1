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
    except (TuckerboxError, GeneratorExit, KeyboardInterrupt, SystemExit):
        raise
    except MemoryError as error:
        raise out_of_memory(upload) from error
    except BaseException as error:  # a panic in a Rust library is no Exception
        cause = str(error).replace(str(upload.path), "the upload")[:300].encode(errors="replace").decode()
        raise InvalidInput(
            f"the file cannot be read as {upload.provenance.format}: it is cut short, damaged, "
            f"or needs another `format` ({cause})"
        ) from error


def check_zip(upload: Upload) -> None:
    with parsing(upload), zipfile.ZipFile(upload.path) as archive:
        upload.limits.check_unpacked(sum(entry.file_size for entry in archive.infolist()), upload.sent_bytes)


def out_of_memory(upload: Upload) -> TooLarge:
    return TooLarge(f"reading the file takes more than {upload.limits.memory_bytes:,} bytes (memory_bytes)")
