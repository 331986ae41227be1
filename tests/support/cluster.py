"""A Dask scheduler and its workers, as real processes on loopback."""

import os
import socket
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from distributed import Client

from tests.support.processes import Process, eventually, free_port

DASK = Path(sys.executable).with_name("dask")
UNWATCHED = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
IMPATIENT = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s"}  # for a worker that has been killed


class Scheduler(Process):
    def __init__(self, folder, protocol="tcp", **environment):
        self.port, self.folder, self.environment = free_port(), folder, os.environ | IMPATIENT | environment
        self.url = f"{protocol}://127.0.0.1:{self.port}"
        command = [DASK, "scheduler", "--protocol", protocol, "--port", self.port, *UNWATCHED]
        super().__init__(command, folder / "scheduler.log", env=self.environment, cwd=folder)

    def is_ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    @contextmanager
    def workers(self, count, memory="3GiB", **environment):
        with ExitStack() as stack:
            started = [stack.enter_context(Worker(self, memory, environment)) for _ in range(count)]
            for worker in started:
                worker.wait_until_joined()
            yield started

    def ask(self, question):
        """`question(dask_scheduler)`, answered in the scheduler."""
        with Client(self.url, set_as_default=False) as client:
            return client.run_on_scheduler(question)


class Worker(Process):
    def __init__(self, scheduler, memory, environment):
        folder = scheduler.folder
        options = ["--nthreads", 1, "--memory-limit", memory, "--local-directory", folder, *UNWATCHED]
        super().__init__(
            [DASK, "worker", scheduler.url, *options],
            folder / f"worker-{free_port()}.log",
            env=scheduler.environment | environment,
            cwd=folder,
        )

    def wait_until_joined(self):
        eventually(lambda: "Registered to" in self.output())
