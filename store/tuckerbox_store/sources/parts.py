"""Which of the files under a prefix hold its rows, and in what order."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox_store.settings import Settings

_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


class Part(NamedTuple):
    name: str
    """Its path below the prefix."""
    location: str
    """Its real path, or its key in the bucket."""
    bytes: int


def is_passed_over(name: str) -> bool:
    """What writers leave beside the data: `_SUCCESS`, `_temporary`, `.part.crc`. `_key=1` is a partition."""
    for step in name.split("/"):
        if kind := _TABLE_LOGS.get(step):
            raise InvalidInput(
                f"source: {step} shows a {kind} table, whose files also hold its deleted rows; "
                "export it as plain Parquet"
            )
        if step.startswith(".") or (step.startswith("_") and "=" not in step):
            return True
    return False


def in_order(found: Iterable[Part], settings: Settings) -> list[Part]:
    """Those with any bytes, by name, with `part-9` before `part-10`."""
    parts, size = [], 0
    for part in (part for part in found if part.bytes):
        parts.append(part)
        if len(parts) > settings.max_source_files:
            raise TooLarge(
                f"source: it has more than {settings.max_source_files:,} files (TUCKERBOX_MAX_SOURCE_FILES)"
            )
        if (size := size + part.bytes) > settings.max_source_bytes:
            limit = settings.max_source_bytes.human_readable()
            raise TooLarge(f"source: its files are larger than {limit} (TUCKERBOX_MAX_SOURCE_BYTES)")
    if not parts:
        raise InvalidInput(
            "source: there are no files of data there; a prefix ends at a whole folder or file name, "
            "and names that begin with `_` or `.` are passed over"
        )
    return sorted(parts, key=lambda part: (_with_numbers(part.name), part.name))


def _with_numbers(name: str) -> list[str | int]:
    return [int(run) if place % 2 else run for place, run in enumerate(re.split("([0-9]+)", name))]
