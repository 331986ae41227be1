"""The cores and the memory that this process may use. In a container they are fewer than the host's."""

import ctypes
import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

# What a process maps and hardly touches, which an rlimit counts too: stacks, buffers and, for AS, libraries.
_UNTOUCHED = {resource.RLIMIT_DATA: 2**29, resource.RLIMIT_AS: 2**30}
_M_ARENA_MAX = -8  # in glibc's malloc.h


def usable_cores(root: Path = Path("/")) -> int:
    """Threads past a cgroup's CPU quota spend it early in each period, and then all wait."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _cgroups(root, "cpu"):
        match _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota > 0:
                counts.append(math.ceil(quota / period))
    return min(counts)


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes."""
    limits = [psutil.virtual_memory().total, *_left_by_rlimits()]
    for group in _cgroups(root, "memory"):
        limits += _numbers(group, "memory.max") or _numbers(group, "memory.limit_in_bytes")
    return min(limits)


def spare_address_space() -> None:
    """Under an rlimit, keep this process and its children from mapping more than they use.

    Call it before importing pyarrow or NumPy. Arrow's own allocator maps a GiB at a time, malloc 64 MiB for
    each thread, and OpenBLAS a buffer for each core.
    """
    if _left_by_rlimits():
        frugal = {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "1", "OPENBLAS_NUM_THREADS": "1"}
        os.environ.update(frugal | dict(os.environ))
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # malloc has read its variable already
            mallopt(_M_ARENA_MAX, 1)


def _left_by_rlimits() -> list[int]:
    limits = ((resource.getrlimit(kind)[0], untouched) for kind, untouched in _UNTOUCHED.items())
    return [
        max(limit - untouched, limit // 4) for limit, untouched in limits if limit != resource.RLIM_INFINITY
    ]


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, whose limits bind it too.

    Version 2 has one tree, listed with no controller, and version 1 a tree for each. A container may see its
    own cgroup at the top of the tree, so that the folders below do not exist.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                tree = root / "sys/fs/cgroup" / (controller if controllers else "")
                own = PurePosixPath(path.lstrip("/"))
                yield from (tree / group for group in (own, *own.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """Empty if a file is missing, or says "max"."""
    try:
        return [int(word) for file in files for word in (group / file).read_text().split()]
    except (OSError, ValueError):
        return []
