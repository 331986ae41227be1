"""Clocks and peak memory."""

import ctypes
import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

GIB = 2**30


class Seconds(NamedTuple):
    wall: float
    cpu: float


def now() -> Seconds:
    return Seconds(time.perf_counter(), time.process_time())


def timed(work: Callable[[], T]) -> tuple[T, Seconds]:
    began = now()
    return work(), Seconds(*np.subtract(now(), began).tolist())


def median_seconds(work: Callable[[], object], repeats: int) -> Seconds:
    return Seconds(*np.median([timed(work)[1] for _ in range(repeats)], axis=0).tolist())


def apart(work: Callable[..., T], *arguments: Any) -> T:
    """Run in a fresh process, so that contenders share neither memory nor thread pools."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.contenders"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(work, *arguments).result()


def reset_peak() -> float:
    """Forget this process's peak so far, and return the GiB that it holds now."""
    ctypes.CDLL(None).malloc_trim(0)  # or the work would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")
    return peak_gib()


def peak_gib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / GIB
