"""Keeps the processes of `tuckerbox serve` and `tuckerbox api` running."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import structlog

log = structlog.get_logger()

Role: TypeAlias = tuple[Sequence[str], Sequence[int]]
"""A command's arguments, and the file descriptors that it inherits."""

MISCONFIGURED = 2
"""The exit status of a child that a restart would not help."""

_STOP_SECONDS = 10


class _Child:
    def __init__(self, role: str, arguments: Sequence[str], descriptors: Sequence[int]) -> None:
        self._role = role
        self._command = [sys.executable, "-P", "-m", "tuckerbox_client", *arguments]
        self._descriptors = descriptors
        self._pause = 1.0
        self._start()

    def _start(self) -> None:
        self._started = time.monotonic()
        self.process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, pass_fds=self._descriptors, process_group=0
        )

    def revive(self) -> None:
        """Restart it if it is dead: at once after a long run, less and less eagerly if it keeps dying."""
        lived = time.monotonic() - self._started
        if self.process.poll() not in (None, MISCONFIGURED) and lived > self._pause:
            log.warning("restarting", role=self._role, status=self.process.returncode)
            self._pause = 1.0 if lived > 60 else min(2 * self._pause, 15)
            self._start()

    def wait(self) -> None:
        try:
            self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()


def supervise(roles: Mapping[str, Role], on_stop: Callable[[], None]) -> int:
    """Run them until a signal comes. Gives the exit status."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))
    children = [_Child(role, *command) for role, command in roles.items()]
    while not signals and all(child.process.returncode != MISCONFIGURED for child in children):
        for child in children:
            child.revive()
        time.sleep(0.1)
    on_stop()
    for child in children:
        child.process.terminate()
    for child in children:
        child.wait()
    return 0 if signals else MISCONFIGURED


def end_with_supervisor() -> None:
    """In a child: stop when stdin closes, as it does however the supervisor ends."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
