"""The program that runs fits, one after another. It sees only local files, and exits when stdin closes."""

import os
import queue
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from pydantic import TypeAdapter

from tuckerbox.errors import TuckerboxError
from tuckerbox.progress import Progress
from tuckerbox_worker.messages import STOP, Fault, Keep, Order, Reply, Result, fault_of

REPORT_SECONDS = 0.1
_MESSAGE = TypeAdapter[Order | Keep](Order | Keep)


class Reporter:
    def __init__(self, channel: TextIO, stop: threading.Event) -> None:
        self._stop = stop
        self._channel = channel
        self._progress = Progress(stage="starting")
        self._objective: float | None = None
        self._due = 0.0
        self._lock = threading.Lock()

    def on_progress(self, progress: Progress) -> None:
        if self._stop.is_set():
            raise TuckerboxError("the fit was stopped")
        self._progress = progress
        self._objective = self._objective if progress.objective is None else progress.objective
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + REPORT_SECONDS
            self.send()

    def send(self, result: Result | None = None, fault: Fault | None = None) -> None:
        """The stages after the sweeps have no objective, so a result comes with the last that there was."""
        last = {"objective": self._objective} if result else {}
        reply = Reply(progress=self._progress.model_copy(update=last), result=result, fault=fault)
        with self._lock:
            print(reply.model_dump_json(), file=self._channel, flush=True)


def main() -> None:
    channel = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # whatever a library prints goes to the log, not into the replies
    orders: queue.SimpleQueue[Order | Keep] = queue.SimpleQueue()
    stop = threading.Event()
    threading.Thread(target=_read_orders, args=(orders, stop), daemon=True).start()
    _give_way_to_the_service()

    # Seconds of imports, so only after stdin is watched.
    from tuckerbox import warming
    from tuckerbox_worker import fit_order

    steps = deque(warming.STEPS)
    _warm_up(steps.popleft())  # what nearly every job needs
    while True:
        while steps and orders.empty():  # a job compiles only what it needs, so it goes first
            _warm_up(steps.popleft())
        order, reporter = orders.get(), Reporter(channel, stop)
        if isinstance(order, Keep):
            for model in fit_order.held.keys() - order.keep:
                del fit_order.held[model]
            continue
        try:
            reporter.send(result=fit_order.carry_out(order, reporter.on_progress))
        except Exception as error:
            reporter.send(fault=fault_of(error, in_the_fit=True))


def _warm_up(step: Callable[[], None]) -> None:
    try:
        step()
    except Exception:  # jobs may still work, or fail with a cause of their own
        traceback.print_exc()


def _read_orders(orders: queue.SimpleQueue[Order | Keep], stop: threading.Event) -> None:
    for line in sys.stdin.buffer:
        if line == STOP:
            stop.set()
        else:
            stop.clear()
            orders.put(_MESSAGE.validate_json(line))
    os._exit(0)


def _give_way_to_the_service() -> None:
    """Queries get the processor first, and if memory runs out Linux kills this process first."""
    os.nice(5)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


if __name__ == "__main__":
    main()
