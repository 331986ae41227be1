"""What holds for a fit as a whole: its caller hears from it often, and it ends near its time limit.

Both happen at `supervision.check`, which all long work calls between its pieces.
"""

import math
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from tuckerbox import supervision
from tuckerbox.progress import OnProgress, Progress

T = TypeVar("T")

SILENCE = 0.25  # seconds, after which the last report is made again
GRACE, LEAST_GRACE = 0.1, 0.5  # of a time limit, and seconds, by which optional work may pass it
NEARLY = 0.99


class _Overdue(Exception):
    pass


class Watch:
    def __init__(self, on_progress: OnProgress | None, time_limit: float | None) -> None:
        self._on_progress, self._limit = on_progress, time_limit or math.inf
        self._thread, self._last, self._optional = threading.get_ident(), Progress(), False
        self._began = self._reported = time.monotonic()
        self.deadline = self._began + self._limit
        self._cutoff = self.deadline + max(GRACE * self._limit, LEAST_GRACE)
        self.gave_up = False
        """Whether any optional work was left undone."""

    def over(self, work: Callable[[], T]) -> T:
        token = _watch.set(self)
        try:
            return supervision.supervised(self, work)
        finally:
            _watch.reset(token)

    def report(self, progress: Progress) -> None:
        """The fraction never falls, and keeps up with the clock. A stage without sweeps keeps the count."""
        self._reported = time.monotonic()
        spent = (self._reported - self._began) / self._limit
        fraction = min(max(progress.fraction, self._last.fraction, spent), NEARLY)
        sweep = progress.sweep or self._last.sweep
        self._last = progress.model_copy(update={"fraction": fraction, "sweep": sweep})
        if self._on_progress:
            self._on_progress(self._last)

    def check(self) -> None:
        if threading.get_ident() != self._thread:
            return
        now = time.monotonic()
        overdue = self._optional and now >= self._cutoff
        if overdue or now >= self._reported + SILENCE:
            self.report(self._last)
        if overdue:
            raise _Overdue

    def reserve(self, what: str, size: int) -> None:
        """A fit's memory is bounded from outside."""

    def optional(self, work: Callable[[], T], least_seconds: float) -> T | None:
        if self._optional:  # it stands or falls with the work that it is a part of
            return work()
        try:
            self._optional = True
            if time.monotonic() + least_seconds < self._cutoff:
                return work()
        except _Overdue:
            pass
        finally:
            self._optional = False
        self.gave_up = True
        return None


_watch: ContextVar[Watch | None] = ContextVar("watch", default=None)


def optional(work: Callable[[], T], least_seconds: float = 0.0) -> T | None:
    """For work that a sound model can do without. None if the time limit does not let it end."""
    watch = _watch.get()
    return watch.optional(work, least_seconds) if watch else work()
