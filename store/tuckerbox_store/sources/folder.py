"""A source in a shared folder, whose files are read where they lie."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from tuckerbox.errors import InvalidInput
from tuckerbox_store.sources.allowed import Sources
from tuckerbox_store.sources.parts import Part, is_passed_over


def parts_in_folder(root: Path, sources: Sources) -> Iterator[Part]:
    """Links are followed, as far as `sources` allows."""
    waiting, seen = [(root, "")], dict[Path, str]()
    while waiting:
        path, name = waiting.pop()
        shown = os.fsencode(name or root.name).decode(errors="replace")
        try:
            path = sources.follow(path, shown) if path.is_symlink() else path
            status = path.stat()
            inside = [*path.iterdir()] if stat.S_ISDIR(status.st_mode) else []
        except OSError as error:
            raise InvalidInput(f"source: the worker cannot read {shown}: {error.strerror}") from error
        if path in seen:
            raise InvalidInput(
                f"source: a link makes {shown} the same as {seen[path]}, whose rows would count twice"
            )
        seen[path] = shown
        if stat.S_ISREG(status.st_mode) and str(path).isprintable():
            yield Part(shown, str(path), status.st_size)
        elif not stat.S_ISDIR(status.st_mode):
            raise InvalidInput(f"source: {shown!r} is no ordinary file with a printable name")
        waiting += [
            (entry, f"{name}/{entry.name}".lstrip("/")) for entry in inside if not is_passed_over(entry.name)
        ]
