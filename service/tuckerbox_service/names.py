"""From an alias or id to a model id, as the database has it after the request arrived.

No answer is reused for a later request, so a move made by any process holds at once in all of them.
"""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any, TypeAlias, TypeVar

from tuckerbox_store import projects
from tuckerbox_store.aliases import Aliases
from tuckerbox_store.errors import NotFound, Unavailable

PATIENCE_SECONDS = 2

Result = TypeVar("Result")
Asked: TypeAlias = tuple[str | None, str]
"""A project, and a name."""


def shared_task(work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
    """One that may fail after all who waited for it have given up, which asyncio would log as an error."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
    return task


class Names:
    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self._turn = asyncio.Lock()
        self._next_lookup: dict[Asked, asyncio.Task[str]] = {}
        self._last_known: dict[Asked, str] = {}
        self._running_since: float | None = None

    async def model_id(self, name: str) -> str:
        return self._aliases.model_id_at_once(name) or await self._ask_the_server(
            (projects.current.get(), name)
        )

    async def _ask_the_server(self, asked: Asked) -> str:
        if asked not in self._next_lookup:
            self._next_lookup[asked] = shared_task(self._look_up(asked))
        waited = time.monotonic() - self._running_since if self._running_since else 0
        try:
            async with asyncio.timeout(PATIENCE_SECONDS - waited if asked in self._last_known else None):
                return await asyncio.shield(self._next_lookup[asked])
        except (Unavailable, TimeoutError) as error:
            if asked not in self._last_known:
                raise Unavailable("the database is not available; try again shortly") from error
            return self._last_known[asked]  # queries go on through a database outage

    async def _look_up(self, asked: Asked) -> str:
        """One lookup runs at a time, and all the requests that arrive meanwhile share the next."""
        async with self._turn:
            del self._next_lookup[asked]
            self._running_since = time.monotonic()
            try:
                self._last_known[asked] = await asyncio.to_thread(self._aliases.model_id, asked[1])
            except NotFound:
                self._last_known.pop(asked, None)
                raise
            finally:
                self._running_since = None
            return self._last_known[asked]
