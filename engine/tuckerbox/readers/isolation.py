"""Reading in a process of its own, with a bound on memory.

For formats whose libraries hold the GIL throughout, or end the process on a damaged file.
"""

import gc
import json
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tuckerbox.dataset_archive import load_observations, save_observations
from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.readers.assembly import Reading
from tuckerbox.readers.dispatch import read_here
from tuckerbox.readers.options import ReadLimits, ReadOptions
from tuckerbox.readers.summary import DatasetSummary, Provenance
from tuckerbox.readers.upload import Upload

_BRIEF_BYTES = 8 << 20
_ERRORS = {error.__name__: error for error in (InvalidInput, TooLarge)}


def needs_isolation(upload: Upload) -> bool:
    format, is_long = upload.provenance.format, upload.path.stat().st_size > _BRIEF_BYTES
    return format in ("xlsx", "mat") or (format in ("json", "jsonl", "tns", "mtx") and is_long)


def read_apart(upload: Upload) -> Reading:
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


def _serve_one() -> None:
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
