"""The one file of data in a zip archive. Workbooks and npz files are zip archives too, and stay whole."""

import re
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import choose, shown
from tuckerbox.readers.options import ReadLimits

_PARTS_OF_WORKBOOKS = {"[Content_Types].xml", "xl/workbook.xml", "mimetype"}
_NO_DATA = re.compile(r"(readme|licen[cs]e|metadata_).*|.*\.(md|pdf|html?|names)", re.IGNORECASE)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError)


def member_of(path: Path, chosen: str | None) -> str | None:
    """The file to read, or None if this is no archive of files."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/")]
    except _DAMAGE:
        return None
    if _PARTS_OF_WORKBOOKS & set(names) or all(name.endswith(".npy") for name in names):
        return None
    files = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    data = [name for name in files if not _NO_DATA.fullmatch(PurePosixPath(name).name)]
    return choose(files if chosen else data or files, chosen, "member")


def extract(path: Path, member: str, target: Path, limits: ReadLimits) -> None:
    with target.open("wb") as file:
        try:
            with zipfile.ZipFile(path) as archive:
                entry = archive.getinfo(member)
                # Python unpacks the other methods without a bound.
                if (
                    entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                    or entry.flag_bits & 1
                ):
                    raise InvalidInput(
                        f"{shown(member)} is encrypted, or not packed by deflate; send it unzipped"
                    )
                limits.check_unpacked(entry.file_size, path.stat().st_size)
                with archive.open(entry) as packed:
                    shutil.copyfileobj(packed, file)
        except _DAMAGE as error:
            raise InvalidInput(f"the zip file is cut short or damaged: {error}") from error
