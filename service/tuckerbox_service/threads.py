"""Threads for one kind of work, at which keys take turns."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

import anyio

from tuckerbox_service.budget import Owner

Result = TypeVar("Result")


class Threads:
    """A key's backlog waits outside the common queue, so another key's work gets the next free thread."""

    def __init__(self, count: int) -> None:
        self._common = anyio.CapacityLimiter(count)
        self._own = defaultdict[Owner, asyncio.Semaphore](lambda: asyncio.Semaphore(count))

    async def run(self, owner: Owner, work: Callable[[], Result]) -> Result:
        async with self._own[owner]:
            return await anyio.to_thread.run_sync(work, limiter=self._common)
