"""The memory that the requests of one API process may hold, and the queue for it."""

import asyncio
import ctypes
import threading

import pyarrow as pa

from tuckerbox_store.errors import Overloaded
from tuckerbox_store.settings import MIB, Settings

MOST_WAITING = 256
_BUSY = "other requests hold the memory that this one needs (TUCKERBOX_MAX_REQUEST_MEMORY); try again shortly"


class Pool:
    """Large claims are served in order. Small ones pass them, and an eighth of the pool is kept for these."""

    def __init__(self, size: int, patience: float) -> None:
        self.held = self._freed = 0
        self.largest = size - size // 8
        self.waiting: dict[asyncio.Future[None], int] = {}
        self._spare, self._small = size // 8, size // 64
        self._patience = patience
        self._lock = threading.Lock()

    def grow(self, claim: int, size: int) -> bool:
        """From one size to another, if that needs no wait. Any thread may call this."""
        with self._lock:
            jumps_the_queue = claim <= self._small < size and self.waiting
            if jumps_the_queue or not self._fits(size, self.held - claim):
                return False
            self.held += size - claim
            return True

    async def wait_for(self, size: int, gone: asyncio.Future[None]) -> None:
        """The caller must hold nothing of this pool, so that no two wait for each other."""
        if self.grow(0, size):
            return
        if len(self.waiting) >= MOST_WAITING and size > self._small:
            raise Overloaded(_BUSY)
        turn = asyncio.get_running_loop().create_future()
        self.waiting[turn] = size
        await asyncio.wait([turn, gone], timeout=self._patience, return_when=asyncio.FIRST_COMPLETED)
        if not turn.done():
            del self.waiting[turn]
            self.release(0)  # those behind it may fit
            raise Overloaded(_BUSY)

    def release(self, size: int) -> None:
        self._freed += size
        if self._freed > self._spare:
            self._freed = 0
            asyncio.get_running_loop().run_in_executor(None, _return_to_the_system)
        with self._lock:
            self.held -= size
            blocked = False
            for turn, wanted in list(self.waiting.items()):
                if self._fits(wanted, self.held) and (wanted <= self._small or not blocked):
                    self.held += self.waiting.pop(turn)
                    turn.set_result(None)
                else:
                    blocked = True

    def _fits(self, size: int, others: int) -> bool:
        if size <= self._small:
            return others + size <= self.largest + self._spare
        return others + size <= self.largest or others <= self._spare


def _return_to_the_system() -> None:
    """Arrow's allocator and malloc each keep what a thread has freed, so their peaks would add up."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc's
        trim(0)


class Budget:
    """A request keeps its body while it waits to work, so bodies must not be able to take the work's room."""

    def __init__(self, settings: Settings) -> None:
        size = settings.max_request_memory
        bodies = min(size // 8, 256 * MIB + 2 * settings.max_json_bytes)  # more would only wait for threads
        self.bodies = Pool(bodies, settings.max_wait_seconds)
        self.work = Pool(size - bodies, settings.max_wait_seconds)
