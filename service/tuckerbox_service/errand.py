"""One request's share of the memory budget, and the supervisor of its work.

Work says what it needs as it finds out. If the budget cannot give that at once, the work is interrupted,
gives back all that it holds, waits its turn, and starts again. So no thread ever waits for memory.
"""

import math
import time
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from pydantic import ByteSize

from tuckerbox.errors import TooLarge
from tuckerbox.supervision import Interrupted, supervised
from tuckerbox_service.budget import Budget, Owner
from tuckerbox_service.protocol import Connection
from tuckerbox_service.threads import Threads
from tuckerbox_store.settings import MIB

Result = TypeVar("Result")

FREE_BYTES = MIB  # work below this is not counted, and so never waits


class Abandoned(Interrupted):
    def __str__(self) -> str:
        return "the connection closed before the answer was sent"


class _MustWait(Interrupted):
    pass


class Errand:
    owner: Owner = ""
    _body = _held = _guess = 0
    _deadline = math.inf
    _streaming = False

    def __init__(self, budget: Budget, connection: Connection) -> None:
        self._budget = budget
        self.connection = connection
        self._needs: dict[str, int] = {}

    def check(self) -> None:
        if self.connection.gone.done():
            raise Abandoned
        if time.perf_counter() > self._deadline:
            raise _MustWait

    def reserve(self, what: str, size: int) -> None:
        if self._streaming or size <= self._needs.get(what, 0):
            return
        self._needs[what] = size
        if (needed := sum(self._needs.values())) + self._guess <= FREE_BYTES:
            return
        if needed > self._budget.work.largest:
            raise TooLarge(
                f"the request needs about {ByteSize(needed).human_readable()} of memory or more, and one may "
                f"have {ByteSize(self._budget.work.largest).human_readable()}; ask for less at a time, or "
                "raise TUCKERBOX_MAX_REQUEST_MEMORY"
            )
        self.check()
        if self._deadline < math.inf or not self._grow():
            raise _MustWait

    def expect(self, size: int) -> None:
        """A guess at what the work will take and not reserve. However large, it gets no request refused."""
        self._guess = size

    def reserve_guess(self, size: int) -> None:
        """As `expect`, from within the work."""
        self.expect(size)
        if not self._grow():
            raise _MustWait

    async def hold_body(self, size: int) -> None:
        size = min(size, self._budget.bodies.largest)
        await self._budget.bodies.wait_for(self.owner, size, self.connection.gone)
        self._body = size

    def shrink_body(self, size: int) -> None:
        if size < self._body:
            self._budget.bodies.release(self.owner, self._body - size)
            self._body = size

    def run_here(self, work: Callable[[], Result], deadline: float) -> Result | None:
        """On the event loop. None if the work turns out too long or too large for that."""
        self._deadline = deadline
        try:
            return supervised(self, work)
        except _MustWait:
            return None
        finally:
            self._deadline = math.inf

    async def run(self, work: Callable[[], Result], threads: Threads) -> Result:
        while True:
            if not self._grow():
                await self._wait_for_room()
            try:
                return await threads.run(self.owner, partial(self._do, work))
            except _MustWait as interruption:
                traceback.clear_frames(interruption.__traceback__)

    async def step(self, work: Callable[[], Result], threads: Threads) -> Result:
        """Make the next piece of an answer. That cannot start again, so it lives on what was reserved."""
        self._streaming = True
        return await threads.run(self.owner, partial(self._do, work))

    @property
    def holds_memory(self) -> bool:
        return bool(self._body or self._held)

    async def end(self) -> None:
        """The last piece of the answer counts until the client has taken it."""
        self.shrink_body(0)
        self._hold(min(self._held, self.connection.unsent()))
        await self.connection.writable.wait()
        self._hold(0)

    def _do(self, work: Callable[[], Result]) -> Result:
        self.check()
        return supervised(self, work)

    def _wanted(self) -> int:
        return min(sum(self._needs.values()) + self._guess, self._budget.work.largest)

    def _grow(self) -> bool:
        if (wanted := self._wanted()) > max(self._held, FREE_BYTES):
            if not self._budget.work.grow(self.owner, self._held, wanted):
                return False
            self._held = wanted
        return True

    async def _wait_for_room(self) -> None:
        """For at least twice what was too little, so that growing work starts only a few times."""
        pool = self._budget.work
        wanted = min(max(self._wanted(), 2 * self._held), pool.largest)
        self._hold(0)
        await pool.wait_for(self.owner, wanted, self.connection.gone)
        self._held = wanted

    def _hold(self, less: int) -> None:
        self._budget.work.release(self.owner, self._held - less)
        self._held = less


current_errand: ContextVar[Errand] = ContextVar("errand")
"""The gate sets it for each request."""
