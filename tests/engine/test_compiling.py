import os
import subprocess
import sys

import pytest

from tests.support.processes import program

KERNEL = """
from tuckerbox.algebra.simd import kernel

@kernel
def double(x):
    return 2 * x

def times_compiled():
    assert double(21) == 42
    return double.stats.cache_misses.total()
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "doubling.py").write_text(KERNEL)
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def start(script, prefix=()):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen([*prefix, sys.executable, "-c", script], cwd=tmp_path, env=variables, **pipes)

    return start


def test_of_two_processes_that_need_a_kernel_at_once_only_one_compiles_it(python):
    script = "import doubling; print(flush=True); input(); print(doubling.times_compiled())"
    both = python(script), python(script)
    for process in both:
        process.stdout.readline()
    for process in both:
        print(file=process.stdin, flush=True)
    assert sorted(int(process.communicate()[0]) for process in both) == [0, 1]


def test_kernels_in_a_read_only_folder_are_used_all_the_same(python):
    script = """if True:
        import pathlib
        from tuckerbox_client.server_commands import _find_room_for_kernels
        _find_room_for_kernels(pathlib.Path("data"))
        import doubling
        print(doubling.times_compiled())
    """
    assert int(python(script).communicate()[0]) == 1
    mount = 'mount --bind -o ro cache cache && exec "$@"'
    read_only = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if python("", read_only).wait():
        pytest.skip("this system does not allow private mounts")
    assert int(python(script, read_only).communicate()[0]) == 0


def test_after_warming_up_jobs_with_no_spec_need_no_further_kernel():
    script = """if True:
        import numpy as np, pandas as pd
        from numba.core import event
        from tuckerbox import local, warming

        for step in warming.STEPS:
            step()
        rng = np.random.default_rng(1)
        shops, days = np.indices((5, 50)).reshape(2, -1)
        sales = pd.DataFrame({"shop": shops, "day": days, "value": rng.normal(shops + days % 7)})
        log = pd.DataFrame(rng.integers([30, 20, 10**6], size=(400, 3)), columns=["user", "item", "ts"])
        with event.install_recorder("numba:compiler_lock") as recorder:
            local.fit(sales, {"max_sweeps": 8})
            local.fit(sales, {"max_sweeps": 8, "time": {"mode": "day"}})
            local.fit(log, {"max_sweeps": 8}, timestamp="ts", count=True)
        assert not recorder.buffer
    """
    subprocess.run([sys.executable, "-c", script], check=True)
