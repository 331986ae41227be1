"""Tuckerbox's own processes, started as a user starts them.

with serve(tmp_path, "--demo", max_k=10) as server:  # any setting, in lower case
    server.client.get("/v1/models")                  # or server.url
"""

import os
import re
import subprocess
import sys
from contextlib import suppress

import httpx

from tests.support.client import Client
from tests.support.processes import Process

COMMAND = (sys.executable, "-m", "tuckerbox_client")
_NOT_INHERITED = ("TUCKERBOX_", "AWS_", "PYTHONDONTWRITEBYTECODE")  # the last would triple each start
IMPATIENT = {"lease_seconds": 4, "sweep_seconds": 0.3, "retry_seconds": 0.2, "orphan_seconds": 8}
IMPATIENT |= {"checkpoint_seconds": 0.5, "fan_out_cells": 1}


def environment(settings):
    """Lower-case names are settings and upper-case ones plain variables. The caller's own are left out."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    names = {name: name if name.isupper() else f"TUCKERBOX_{name.upper()}" for name in settings}
    return inherited | {names[name]: str(value) for name, value in settings.items()}


class Role(Process):
    def __init__(self, folder, arguments, settings, command=COMMAND):
        folder.mkdir(exist_ok=True, parents=True)
        self.data_dir = folder / "data"
        variables = environment({"data_dir": self.data_dir, "api_processes": 1} | settings)
        super().__init__([*command, *arguments], folder / f"{arguments[0]}.log", env=variables, cwd=folder)


class Worker(Role):
    def is_ready(self):
        return "worker started" in self.output()


class Server(Role):
    def is_ready(self):
        assert '"restarting"' not in self.output(), self.output()
        if not (found := re.search(r"http://127.0.0.1:(\d+)", self.output())):
            return False
        self.url, self.port = found[0], int(found[1])
        self.command[self.command.index("--port") + 1] = found[1]  # a restart keeps the address
        self.client = Client(self.url, self.options["env"].get("TUCKERBOX_API_KEYS", "").split(",")[0])
        with suppress(httpx.TransportError):
            return self.client.get("/healthz").is_success
        return False

    def files(self):
        return {path.name for path in (self.data_dir / "files").iterdir()}


def serve(folder, *arguments, command=COMMAND, **settings):
    """`tuckerbox serve` on a free port, with its data and its log in `folder`."""
    return Server(folder, ["serve", "--port", "0", *arguments], settings, command)


def api_alone(folder, command=COMMAND, **settings):
    return Server(folder, ["api", "--port", "0"], settings, command)


def worker_alone(folder, **settings):
    return Worker(folder, ["worker"], settings)


def run(folder, *arguments, **settings):
    """Run a command that is expected to end by itself."""
    command, variables = [*COMMAND, *map(str, arguments)], environment(settings)
    return subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True, timeout=120)
