"""Reading in a subprocess, with a bound on memory.

For formats whose libraries hold the GIL throughout, or end the process on a damaged file. Text formats
come here if they are very long, or too irregular for Arrow's parsers.
"""

import gc
import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from importlib.abc import MetaPathFinder
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import psutil
from pydantic import TypeAdapter

from tuckerbox import supervision
from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.formats.attribute_file import load_attribute_table
from tuckerbox.formats.dataset_file import load_observations
from tuckerbox.readers.dispatch import read_in_process
from tuckerbox.readers.library_errors import out_of_memory
from tuckerbox.readers.summary import (
    AttributeReading,
    AttributeTableSummary,
    DatasetSummary,
    Preview,
    Reading,
)
from tuckerbox.readers.upload import MAX_SLOW_BYTES, NeedsSubprocess, Upload

_GROWTH = 32  # allowed for memory over a text's size, where Arrow parses it
_LOOK_SECONDS, _AHEAD_BYTES = 0.02, 32 << 20  # between two looks at its memory, and what it may add meanwhile


def read_safely(upload: Upload) -> Reading | AttributeReading | Preview:
    """In this process as long as that can neither stall nor end it."""
    format = upload.provenance.format
    is_long = upload.path.stat().st_size > max(MAX_SLOW_BYTES, upload.limits.memory_bytes // _GROWTH)
    if not (format in ("xlsx", "mat") or (format in ("json", "jsonl", "tns", "mtx") and is_long)):
        with suppress(NeedsSubprocess):
            untouched = upload.provenance.model_copy(deep=True)
            return read_in_process(replace(upload, provenance=untouched, shares_process=True))
    return _read_in_subprocess(upload)


def _read_in_subprocess(upload: Upload) -> Reading | AttributeReading | Preview:
    with TemporaryDirectory(prefix="tuckerbox-") as folder:
        result = Path(folder, "dataset")
        command = [sys.executable, "-P", "-m", __name__, str(result)]
        request = TypeAdapter(Upload).dump_json(upload)
        environment = os.environ | {"RUST_BACKTRACE": "0"}  # writing one without memory deadlocks
        child = _run_supervised(command, request, environment)
        if child.returncode == -signal.SIGABRT:  # how Rust and C++ meet a failed allocation
            raise out_of_memory(upload)
        if -child.returncode in (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE):
            raise InvalidInput(f"the file cannot be read as {upload.provenance.format}: it is damaged")
        if child.returncode:
            stderr = child.stderr[-2000:].decode(errors="replace")
            raise RuntimeError(f"the reading process ended with status {child.returncode}: {stderr}")
        reply = json.loads(child.stdout)
        if "error" in reply:
            raise (TooLarge if reply["too_large"] else InvalidInput)(reply["error"])
        if upload.preview:
            return Preview(**reply)
        if upload.options.features_of:
            return AttributeReading(load_attribute_table(result), AttributeTableSummary(**reply))
        return Reading(load_observations(result), DatasetSummary(**reply))


def _run_supervised(
    command: list[str], request: bytes, environment: dict[str, str]
) -> subprocess.CompletedProcess[bytes]:
    """Its memory is reserved as it grows, and it ends if the reading is interrupted."""
    with TemporaryFile() as stdin:
        stdin.write(request)
        stdin.seek(0)
        child = subprocess.Popen(
            command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment
        )
    with child:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output = child.communicate(timeout=_LOOK_SECONDS)
                    return subprocess.CompletedProcess(command, child.returncode, *output)
                supervision.check()
                resident = psutil.Process(child.pid).memory_info().rss
                supervision.reserve("reading process", resident + _AHEAD_BYTES)
        except BaseException:
            child.kill()
            raise


class _WithoutPandas(MetaPathFinder):
    """pyarrow loads pandas if it is installed, which takes longer than most readings."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _serve_one(result: Path) -> None:
    sys.meta_path.insert(0, _WithoutPandas())
    gc.disable()  # it would walk millions of parsed records again and again
    upload = TypeAdapter(Upload).validate_json(sys.stdin.buffer.read())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # the system's own limit is lower, or it has none to set
        resource.setrlimit(resource.RLIMIT_DATA, (upload.limits.memory_bytes,) * 2)
    try:
        reading = read_in_process(upload)
        if not isinstance(reading, Preview):
            reading.save(result)
    except MemoryError:
        os.abort()  # there may be no room left to write a reply
    except (InvalidInput, TooLarge) as error:
        json.dump({"too_large": isinstance(error, TooLarge), "error": str(error)}, sys.stdout)
    else:
        json.dump((reading if isinstance(reading, Preview) else reading.summary).model_dump(), sys.stdout)


if __name__ == "__main__":
    _serve_one(Path(sys.argv[1]))
