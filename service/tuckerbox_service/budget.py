"""The memory that the requests of one API process may hold, and the queue for it."""

import asyncio
import ctypes
import threading
from collections import Counter
from typing import TypeAlias

import pyarrow as pa

from tuckerbox_store.errors import Overloaded
from tuckerbox_store.settings import MIB, Settings

Owner: TypeAlias = str | None
"""A key's id. None in a service without keys."""

MOST_WAITING = 256  # of one key
_BUSY = "other requests hold the memory that this one needs (TUCKERBOX_MAX_REQUEST_MEMORY); try again shortly"


class Pool:
    """Keys take turns, and no key's claims fill the pool.

    A key's large claims are served in order. Small ones pass them, and an eighth of the pool is theirs.
    """

    def __init__(self, size: int, patience: float) -> None:
        self.held = self._freed = 0
        self.largest = size - size // 8
        self._size, self._spare, self._small = size, size // 8, size // 64
        self._held_by = Counter[Owner]()
        self._queues: dict[Owner, dict[asyncio.Future[None], int]] = {}
        """In the order of their turns."""
        self._patience = patience
        self._lock = threading.Lock()

    @property
    def waiting(self) -> int:
        with self._lock:
            return sum(map(len, self._queues.values()))

    def grow(self, owner: Owner, claim: int, size: int) -> bool:
        """From one size to another, if that needs no wait. Any thread may call this."""
        with self._lock:
            if claim <= self._small < size and self._is_awaited(owner):
                return False
            if not (self._has_room(claim, size) and self._is_within_share(owner, claim, size)):
                return False
            self._add(owner, size - claim)
            return True

    async def wait_for(self, owner: Owner, size: int, gone: asyncio.Future[None]) -> None:
        """The caller must hold nothing of this pool, so that no two wait for each other."""
        if self.grow(owner, 0, size):
            return
        if len(self._queues.get(owner, ())) >= MOST_WAITING and size > self._small:
            raise Overloaded(_BUSY)
        turn = asyncio.get_running_loop().create_future()
        with self._lock:
            self._queues.setdefault(owner, {})[turn] = size
        await asyncio.wait([turn, gone], timeout=self._patience, return_when=asyncio.FIRST_COMPLETED)
        if not turn.done():
            with self._lock:
                self._leave(owner, turn)
            self.release(owner, 0)  # those behind it may fit
            raise Overloaded(_BUSY)

    def release(self, owner: Owner, size: int) -> None:
        self._freed += size
        if self._freed > self._spare:
            self._freed = 0
            asyncio.get_running_loop().run_in_executor(None, _return_to_the_system)
        with self._lock:
            self._add(owner, -size)
            while served := self._next_served():
                owner, turn = served
                self._add(owner, self._leave(owner, turn))
                if owner in self._queues:
                    self._queues[owner] = self._queues.pop(owner)
                turn.set_result(None)

    def _next_served(self) -> tuple[Owner, asyncio.Future[None]] | None:
        """A large claim that lacks room holds up all after it; one past its key's share, only its key's."""
        all_held_up = False
        for owner, queue in self._queues.items():
            held_up = all_held_up
            for turn, size in queue.items():
                if size <= self._small or not held_up:
                    is_due = self._is_within_share(owner, 0, size)
                    if is_due and self._has_room(0, size):
                        return owner, turn
                    held_up, all_held_up = True, all_held_up or is_due
        return None

    def _is_awaited(self, owner: Owner) -> bool:
        """Whether a new large claim of this key would jump the queue."""
        return any(
            key == owner or self._is_within_share(key, 0, next(iter(queue.values())))
            for key, queue in self._queues.items()
        )

    def _has_room(self, claim: int, size: int) -> bool:
        others = self.held - claim
        if size <= self._small:
            return others + size <= self._size
        return others + size <= self.largest or others <= self._spare

    def _is_within_share(self, owner: Owner, claim: int, size: int) -> bool:
        """It leaves other keys a quarter of the pool, unless one claim needs that, and half of the spare."""
        own = self._held_by[owner] - claim if owner else 0  # without keys there is nobody to leave room for
        if size <= self._small:
            return own + size <= self._size - self._spare // 2
        return own + size <= self.largest - self._size // 4 or own <= self._spare

    def _add(self, owner: Owner, size: int) -> None:
        self.held += size
        self._held_by[owner] += size

    def _leave(self, owner: Owner, turn: asyncio.Future[None]) -> int:
        size = self._queues[owner].pop(turn)
        if not self._queues[owner]:
            del self._queues[owner]
        return size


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
