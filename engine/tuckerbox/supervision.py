"""How a host that runs many queries at once bounds their memory, and stops those that nobody waits for.

Without a supervisor, `check` and `reserve` do nothing.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol, TypeVar

from tuckerbox.errors import TuckerboxError

T = TypeVar("T")


class Interrupted(TuckerboxError):
    """Raised by a supervisor, which may run the work again from its start."""


class Supervisor(Protocol):
    def check(self) -> None: ...

    def reserve(self, what: str, size: int) -> None: ...


_supervisor: ContextVar[Supervisor | None] = ContextVar("supervisor", default=None)


def supervised(supervisor: Supervisor, work: Callable[[], T]) -> T:
    token = _supervisor.set(supervisor)
    try:
        return work()
    finally:
        _supervisor.reset(token)


def check() -> None:
    """Call it between the pieces of long work, which may be interrupted here."""
    if supervisor := _supervisor.get():
        supervisor.check()


def reserve(what: str, size: int) -> None:
    """Call it before taking about `size` bytes. Of several calls for the same `what`, the largest counts."""
    if supervisor := _supervisor.get():
        supervisor.reserve(what, size)
