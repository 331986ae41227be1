"""Child processes that log to a file and end with the test."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest


def eventually(condition, seconds=120):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def unavailable(reason):
    """Skip for want of something on this machine, except in CI, which must have it."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(name, *folders):
    search = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    return shutil.which(name, path=search) or unavailable(f"{name} is not installed")


def small_disk(folder):
    """A command prefix that gives its process a folder of 16 MiB and 500 files, which no other sees."""
    folder.mkdir()
    mount = 'mount -t tmpfs -o size=16m,nr_inodes=500 tmpfs "$0" && exec "$@"'
    prefix = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, folder]
    if subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("this system does not allow private mounts")
    return prefix


class Process:
    def __init__(self, command, log, **options):
        self.command, self.log, self.options = [str(part) for part in command], log, options
        self.popen = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill_tree()
            raise

    def __exit__(self, *_):
        self.kill_tree()

    def start(self):
        self._log_start = self.log.stat().st_size if self.log.exists() else 0
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self.options
            )
        eventually(self._is_up)
        return self

    def is_ready(self):
        return True

    def _is_up(self):
        assert self.running, f"{self.command} ended:\n{self.output()}"
        return self.is_ready()

    @property
    def running(self):
        return self.popen is not None and self.popen.poll() is None

    def output(self):
        """What it has logged since it was last started."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def descendants(self, holding=""):
        found = []
        for child in psutil.Process(self.popen.pid).children(recursive=True):
            with suppress(psutil.Error):
                if child.status() != psutil.STATUS_ZOMBIE and holding in " ".join(child.cmdline()):
                    found.append(child)
        return found

    def stop(self, how=signal.SIGTERM, seconds=30):
        self.popen.send_signal(how)
        return self.popen.wait(seconds)

    def kill(self):
        self.stop(signal.SIGKILL)

    def kill_tree(self):
        if self.running:
            children = self.descendants()
            self.kill()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()

    @contextmanager
    def frozen(self, *others):
        def tell(how):
            for process in (self.popen, *others):
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(how)

        tell(signal.SIGSTOP)
        try:
            yield
        finally:
            tell(signal.SIGCONT)

    @contextmanager
    def down(self):
        self.kill()
        try:
            yield
        finally:
            self.start()


def have_ended(processes):
    def ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
        return True

    return all(map(ended, processes))
