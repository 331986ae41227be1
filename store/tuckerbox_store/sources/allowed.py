"""Which places may be read: those under TUCKERBOX_SOURCES, and never the service's own files."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

from tuckerbox.errors import InvalidInput
from tuckerbox_store.database import sqlite_file
from tuckerbox_store.errors import Misconfigured
from tuckerbox_store.settings import Settings

_URL = re.compile(r"(?:file://(?=/)|s3://(?P<bucket>[A-Za-z0-9][A-Za-z0-9._-]*))(?P<path>/[^?#]*)?")
_FORM = "use s3://bucket/prefix or file:///folder, without `.`, `..`, `%2F`, `?` or `#`"


class Place(NamedTuple):
    bucket: str | None
    """None in the file system."""
    path: PurePosixPath

    @classmethod
    def parse(cls, url: str) -> Self | None:
        """It is decoded once, here, and what is checked is what is read."""
        if not (found := _URL.fullmatch(url)):
            return None
        steps = [unquote(step) for step in (found["path"] or "").split("/")]
        if any(step in (".", "..") or "/" in step or not step.isprintable() for step in steps):
            return None
        return cls(found["bucket"], PurePosixPath("/", *steps))

    def holds(self, other: "Place") -> bool:
        return self.bucket == other.bucket and other.path.is_relative_to(self.path)

    def real(self) -> "Place":
        """With its symbolic links followed."""
        return self if self.bucket else Place(None, PurePosixPath(os.path.realpath(self.path)))


class Sources:
    def __init__(self, settings: Settings) -> None:
        self._listed = [place for url in settings.sources if (place := Place.parse(url))]
        if len(self._listed) < len(settings.sources):
            raise Misconfigured(f"TUCKERBOX_SOURCES: {_FORM}")
        self._own = [place.real() for place in _own_places(settings)]

    def check(self, url: str) -> Place:
        """The place that the URL names, if it may be read."""
        if not (place := Place.parse(url)):
            raise InvalidInput(f"source: {_FORM}")
        # By its spelling first, so that a refusal tells nothing of what lies elsewhere.
        if not any(listed.holds(place) for listed in self._listed):
            raise InvalidInput(
                f"source: {url} is not under a prefix that the operator lists in TUCKERBOX_SOURCES"
            )
        return self._followed(place, url)

    def follow(self, path: Path, name: str) -> Path:
        """Where a file or folder inside a source really is, if that may be read."""
        return Path(self._followed(Place(None, PurePosixPath(path)), name).path)

    def _followed(self, place: Place, name: str) -> Place:
        real = place.real()
        if not any(listed.real().holds(real) for listed in self._listed):
            raise InvalidInput(f"source: {name} follows a link that leads out of TUCKERBOX_SOURCES")
        if any(own.holds(real) or real.holds(own) for own in self._own):
            raise InvalidInput(
                f"source: {name} overlaps the service's own data or storage, which is never a source; "
                "name a prefix beside it"
            )
        return real


def _own_places(settings: Settings) -> list[Place]:
    paths = [settings.data_dir, settings.data_dir / "files", sqlite_file(settings)]
    places = [Place(None, PurePosixPath(path)) for path in paths if path]
    if settings.storage_url:
        url = urlsplit(settings.storage_url.get_secret_value())
        places.append(Place(url.netloc or None, PurePosixPath("/", unquote(url.path).lstrip("/"))))
    return places
