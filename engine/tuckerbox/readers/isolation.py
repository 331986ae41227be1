"""Reading in a process of its own, with a bound on memory.

For formats whose libraries hold the GIL throughout, or end the process on a damaged file. Text formats
come here if they are very long, or too irregular for Arrow's parsers.
"""

import gc
import json
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from importlib.abc import MetaPathFinder
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.formats.dataset_file import load_observations, save_observations
from tuckerbox.readers.dispatch import read_here
from tuckerbox.readers.options import ReadLimits, ReadOptions
from tuckerbox.readers.summary import DatasetSummary, Provenance, Reading
from tuckerbox.readers.upload import BRIEF_BYTES, NeedsOwnProcess, Upload

_GROWTH = 32  # allowed for memory over a text's size, where Arrow parses it
_ERRORS = {error.__name__: error for error in (InvalidInput, TooLarge)}


def read_safely(upload: Upload) -> Reading:
    """In this process as long as that can neither stall nor end it."""
    if not _needs_own_process(upload):
        with suppress(NeedsOwnProcess):
            untouched = upload.provenance.model_copy(deep=True)
            return read_here(replace(upload, provenance=untouched, shares_process=True))
    return _read_apart(upload)


def _needs_own_process(upload: Upload) -> bool:
    format = upload.provenance.format
    is_long = upload.path.stat().st_size > max(BRIEF_BYTES, upload.limits.memory_bytes // _GROWTH)
    return format in ("xlsx", "mat") or (format in ("json", "jsonl", "tns", "mtx") and is_long)


def _read_apart(upload: Upload) -> Reading:
    with TemporaryDirectory(prefix="tuckerbox-") as folder:
        result = Path(folder, "dataset")
        request: dict[str, Any] = {
            "options": upload.options.model_dump(include=set(ReadOptions.model_fields)),  # not a subclass's
            "limits": upload.limits.model_dump(),
            "provenance": upload.provenance.model_dump(),
        }
        request |= {"path": str(upload.path), "sent_bytes": upload.sent_bytes, "result": str(result)}
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__], input=json.dumps(request).encode(), capture_output=True
        )
        if child.returncode:
            raise _death(child.returncode, child.stderr.decode(errors="replace"), upload)
        reply = json.loads(child.stdout)
        if "error" in reply:
            raise _ERRORS[reply["error"]](reply["message"])
        return Reading(load_observations(result), DatasetSummary(**reply))


def _death(status: int, stderr: str, upload: Upload) -> Exception:
    if "memory allocation" in stderr or "MemoryError" in stderr:
        return TooLarge(
            f"reading the file takes more than {upload.limits.memory_bytes:,} bytes (memory_bytes)"
        )
    if (
        -status in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE)
        or "PanicException" in stderr
    ):
        return InvalidInput(f"the file cannot be read as {upload.provenance.format}: it is damaged")
    return RuntimeError(f"the reading process ended with status {status}: {stderr[-2000:]}")


class _WithoutPandas(MetaPathFinder):
    """pyarrow loads pandas if it is installed, which takes longer than most readings."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _serve_one() -> None:
    sys.meta_path.insert(0, _WithoutPandas())
    gc.disable()  # it would walk millions of parsed records again and again
    request = json.load(sys.stdin)
    limits = ReadLimits(**request["limits"])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # the system's own limit is lower, or it has none to set
        resource.setrlimit(resource.RLIMIT_DATA, (limits.memory_bytes, limits.memory_bytes))
    options, provenance = ReadOptions(**request["options"]), Provenance(**request["provenance"])
    try:
        reading = read_here(Upload(Path(request["path"]), request["sent_bytes"], options, limits, provenance))
    except (InvalidInput, TooLarge) as error:
        json.dump({"error": type(error).__name__, "message": str(error)}, sys.stdout)
    else:
        save_observations(reading.observations, Path(request["result"]))
        json.dump(reading.summary.model_dump(), sys.stdout)


if __name__ == "__main__":
    _serve_one()
