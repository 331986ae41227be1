"""Commits appended rows. The requests that arrive during one commit share the next."""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Iterable, Sequence

import structlog

from tuckerbox_service.access import current_caller
from tuckerbox_store.appends import Accepted, Append
from tuckerbox_store.store import Store

log = structlog.get_logger()

MOST_REQUESTS = 1000


class Appender:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[tuple[Append, str | None, asyncio.Future[Accepted]]] = []
        self._committing: asyncio.Task[None] | None = None

    async def add(self, append: Append) -> Accepted:
        outcome: asyncio.Future[Accepted] = asyncio.get_running_loop().create_future()
        self._waiting.append((append, current_caller.get().key_id, outcome))
        if self._committing is None or self._committing.done():
            self._committing = asyncio.create_task(self._commit(), context=contextvars.Context())
        return await outcome

    async def _commit(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting[:MOST_REQUESTS], self._waiting[MOST_REQUESTS:]
            outcomes: Sequence[Accepted | Exception]
            try:
                outcomes, queued = await asyncio.to_thread(
                    self._store.appends.add, [append for append, _, _ in group]
                )
            except Exception as error:
                outcomes, queued = [error] * len(group), False
            _log((key, outcome) for (_, key, _), outcome in zip(group, outcomes, strict=True))
            if queued:
                self._store.wakeups.send()
            for (_, _, waiter), outcome in zip(group, outcomes, strict=True):
                if waiter.done():  # its request was given up
                    continue
                if isinstance(outcome, Exception):
                    waiter.set_exception(outcome)
                else:
                    waiter.set_result(outcome)


def _log(outcomes: Iterable[tuple[str | None, Accepted | Exception]]) -> None:
    """A line for each key and alias, since one for each request would cost as much as the request."""
    rows = Counter[tuple[str, str]]()
    for key, outcome in outcomes:
        if key and isinstance(outcome, Accepted):
            rows[key, outcome.alias] += outcome.accepted
    for (key, alias), count in rows.items():
        log.info("rows appended", key=key, alias=alias, rows=count)
