"""A Dask cluster on loopback, started as the manual says."""

import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client

DASK = str(Path(sys.executable).with_name("dask"))
PRIVATE = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask_cluster(workers: int, memory: str) -> Iterator[str]:
    """Of workers with one thread each. Gives the scheduler's address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    url = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tuckerbox-benchmark-"))
        sized = ["--nworkers", str(workers), "--nthreads", "1", "--memory-limit", memory]
        for arguments in ["scheduler", "--port", port], ["worker", url, *sized, "--local-directory", folder]:
            process = stack.enter_context(subprocess.Popen([DASK, *arguments, *PRIVATE], stdout=sys.stderr))
            stack.callback(process.terminate)
        with Client(url, timeout=120) as client:
            client.wait_for_workers(workers, timeout=120)
        yield url
