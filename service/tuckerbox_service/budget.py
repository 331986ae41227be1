"""The memory that requests may hold, in all the API processes on one port, and the wait for it."""

import asyncio
import ctypes
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import pyarrow as pa

from tuckerbox_service.board import Board, Page
from tuckerbox_service.ledger import Ledger, largest_claim
from tuckerbox_store.errors import Overloaded
from tuckerbox_store.settings import MIB, Settings

Owner: TypeAlias = str
"""A key's id. Empty in a service without keys."""

MOST_WAITING = 256  # of one key
LOOK_SECONDS = 0.01  # between two looks at whether another process has made room
_BUSY = "other requests hold the memory that this one needs (TUCKERBOX_MAX_REQUEST_MEMORY); try again shortly"


class Pool:
    def __init__(self, size: int, patience: float, page: Page, process: int = 0) -> None:
        self.largest = largest_claim(size)
        self._size, self._patience, self._page, self._process = size, patience, page, str(process)
        self._freed = 0
        self._tickets = (f"{process} {number}" for number in itertools.count())
        self._turns: dict[tuple[Owner, str], asyncio.Future[None]] = {}
        self._next_look: asyncio.TimerHandle | None = None
        with self._ledger() as ledger:
            ledger.strike_off(self._process)  # the one that it replaces may have been killed

    @property
    def held(self) -> int:
        with self._ledger() as ledger:
            return ledger.held

    @property
    def waiting(self) -> int:
        with self._ledger() as ledger:
            return sum(map(len, ledger.queues.values()))

    def grow(self, owner: Owner, claim: int, size: int) -> bool:
        """From one size to another, if that needs no wait. Any thread may call this."""
        with self._ledger() as ledger:
            return ledger.grow(self._process, owner, claim, size)

    async def wait_for(self, owner: Owner, size: int, gone: asyncio.Future[None]) -> None:
        """The caller must hold nothing of this pool, so that no two wait for each other."""
        with self._ledger() as ledger:
            if ledger.grow(self._process, owner, 0, size):
                return
            if len(ledger.queues.get(owner, ())) >= MOST_WAITING and size > ledger.small:
                raise Overloaded(_BUSY)
            ledger.queues.setdefault(owner, {})[ticket := next(self._tickets)] = size
        turn = self._turns[owner, ticket] = asyncio.get_running_loop().create_future()
        self._look_again()
        await asyncio.wait([turn, gone], timeout=self._patience, return_when=asyncio.FIRST_COMPLETED)
        if self._turns.pop((owner, ticket), None):
            with self._ledger() as ledger:
                if ticket not in ledger.queues.get(owner, ()):  # served since the last look
                    return
                ledger.leave(owner, ticket)
                ledger.serve()  # those behind it may fit
            raise Overloaded(_BUSY)

    def release(self, owner: Owner, size: int) -> None:
        with self._ledger() as ledger:
            ledger.add(self._process, owner, -size)
            ledger.serve()
            self._wake(ledger)
        self._freed += size
        if self._freed > ledger.spare:
            self._freed = 0
            asyncio.get_running_loop().run_in_executor(None, _return_to_the_system)

    @contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        with self._page.opened() as document:
            yield Ledger(document, self._size)

    def _wake(self, ledger: Ledger) -> None:
        for owner, ticket in [*self._turns]:
            if ticket not in ledger.queues.get(owner, ()):
                self._turns.pop((owner, ticket)).set_result(None)

    def _look_again(self) -> None:
        if self._turns and not self._next_look:
            self._next_look = asyncio.get_running_loop().call_later(LOOK_SECONDS, self._look)

    def _look(self) -> None:
        self._next_look = None
        with self._ledger() as ledger:
            self._wake(ledger)
        self._look_again()


def _return_to_the_system() -> None:
    """Arrow's allocator and malloc each keep what a thread has freed, so their peaks would add up."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc's
        trim(0)


class Budget:
    """A request keeps its body while it waits to work, so bodies must not be able to take the work's room."""

    def __init__(self, settings: Settings, board: Board) -> None:
        size, patience = settings.max_request_memory, settings.max_wait_seconds
        # More would only wait for threads.
        bodies = min(size // 8, board.processes * 256 * MIB + 2 * settings.max_json_bytes)
        self.bodies = Pool(bodies, patience, board.page("bodies"), board.number)
        self.work = Pool(size - bodies, patience, board.page("work"), board.number)
