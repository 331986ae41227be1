"""The worker's handle on a fit process.

A fit runs outside the worker so that it can be killed, and so that it cannot starve the heartbeat. The
process starts before it is needed and serves job after job, because its imports take seconds.
"""

import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

from tuckerbox_worker.messages import STOP, Fault, Faulted, Keep, Order, Reply

INTERRUPT_SECONDS = 0.5
HELD_BYTES = 256 * 2**20  # of models, beside the latest


class FitProcessDied(Faulted):
    def __init__(self, status: int) -> None:
        how = (
            f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        )
        hint = ", which often means that memory ran out" if status == -signal.SIGKILL else ""
        super().__init__(Fault(cause=f"the fit process {how}{hint}", retry=True))


class FitProcess:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tuckerbox_worker.fit_main"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,  # Ctrl-C is for the worker, which gives the job back first
        )
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.busy = False
        self.held: dict[str, int] = {}
        """The models in its memory, oldest first, and their sizes."""
        threading.Thread(target=self._read_replies, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def memory_bytes(self) -> int:
        """Its own. The pages of mapped files do not count, since the system takes them back at need."""
        try:
            memory = psutil.Process(self._process.pid).memory_info()
            return int(memory.rss - memory.shared)
        except psutil.NoSuchProcess:
            return 0

    def start(self, order: Order) -> None:
        self.busy = True
        self._write(order.model_dump_json().encode() + b"\n")

    def hold(self, model: str, size: int, instead_of: str | None) -> None:
        """Note the model that it has just made."""
        kept = [key for key in self.held if key != instead_of]
        while sum(self.held[key] for key in kept) > HELD_BYTES:
            del kept[0]
        self.held[model] = size
        self.keep([*kept, model])

    def keep(self, models: Collection[str]) -> None:
        self.held = {model: size for model, size in self.held.items() if model in models}
        self._write(Keep(keep=[*self.held]).model_dump_json().encode() + b"\n")

    def interrupt(self) -> None:
        """Ask the fit to stop after this sweep, which keeps the process warm. It may stay `busy`."""
        self._write(STOP)
        deadline = time.monotonic() + INTERRUPT_SECONDS
        with suppress(FitProcessDied):
            while self.busy and (left := deadline - time.monotonic()) > 0:
                self.reply(left)

    def reply(self, timeout: float) -> Reply | None:
        try:
            line = self._replies.get(timeout=timeout)
        except queue.Empty:
            return None
        if line is None:
            raise FitProcessDied(self._process.wait())
        reply = Reply.model_validate_json(line)
        self.busy = reply.result is None and reply.fault is None
        return reply

    def kill(self) -> None:
        assert self._process.stdin
        self._process.kill()
        self._process.wait()
        with suppress(BrokenPipeError):
            self._process.stdin.close()

    def _write(self, line: bytes) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `reply` reports the death
            self._process.stdin.write(line)
            self._process.stdin.flush()

    def _read_replies(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._replies.put(line)
        self._replies.put(None)
