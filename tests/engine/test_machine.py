"""A cgroup's limits, in the layouts of the kernel's two versions."""

import os
import resource

import psutil
import pytest

from tuckerbox.machine import usable_cores, usable_memory

GIB = 2**30
HOST = (64, 256 * GIB)
V1 = "5:memory:/docker/abc\n3:cpuset:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/docker/abc\n"


def v1(quota, memory):
    files = {"cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": 100000}
    return files | {"memory/memory.limit_in_bytes": memory}


CASES = {
    "no cgroups": (None, {}, HOST),
    "v2, no limit": ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, HOST),
    "v2 container": ("0::/\n", {"cpu.max": "250000 100000", "memory.max": 2 * GIB}, (3, 2 * GIB)),
    "v2, above the host": ("0::/\n", {"cpu.max": "9900000 100000", "memory.max": 999 * GIB}, HOST),
    "v2, a tighter parent": (
        "0::/pod/app\n",
        {"pod/cpu.max": "5000 50000", "pod/app/cpu.max": "400000 100000", "pod/app/memory.max": GIB},
        (1, GIB),
    ),
    "v1, no limit": (V1, v1(-1, 9223372036854771712), HOST),
    "v1 container": (V1, v1(200000, GIB), (2, GIB)),
}


@pytest.mark.parametrize(("membership", "files", "expected"), CASES.values(), ids=CASES)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, membership, files, expected):
    host_memory = psutil.virtual_memory()._replace(total=HOST[1])
    monkeypatch.setattr(psutil, "virtual_memory", lambda: host_memory)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(HOST[0]), raising=False)
    contents = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in files.items()}
    for name, text in (contents | {"proc/self/cgroup": membership} if membership else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (usable_cores(tmp_path), usable_memory(tmp_path)) == expected


@pytest.mark.parametrize("kind", [resource.RLIMIT_DATA, resource.RLIMIT_AS])
def test_an_rlimit_counts_less_what_is_only_mapped(tmp_path, monkeypatch, kind):
    none = (resource.RLIM_INFINITY,) * 2
    monkeypatch.setattr(resource, "getrlimit", lambda asked: (2 * GIB, 4 * GIB) if asked == kind else none)
    assert GIB <= usable_memory(tmp_path) < 2 * GIB
