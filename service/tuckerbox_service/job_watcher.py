"""Long polls and event streams: one query a tick, however many callers wait."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from starlette.concurrency import run_in_threadpool

from tuckerbox_store.errors import Unavailable
from tuckerbox_store.jobs import Jobs
from tuckerbox_store.records import Job

TICK_SECONDS = 0.025


class JobWatcher:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._watched: set[str] = set()
        self._tick: asyncio.Task[dict[str, Job]] | None = None
        self.closing = False
        """Set at shutdown, so that waiting callers get the job as it stands."""

    async def follow(self, job: Job) -> AsyncIterator[Job]:
        """The job now and after each tick, until it has ended."""
        yield job
        while not (job.ended or self.closing):
            with suppress(Unavailable):
                job = await self._after_a_tick(job.id)
            yield job

    async def _after_a_tick(self, job_id: str) -> Job:
        self._watched.add(job_id)
        if self._tick is None or self._tick.done():
            self._tick = asyncio.create_task(self._read_watched())
        found = await asyncio.shield(self._tick)
        # It is not among them if it joined during the query, or has been deleted.
        return found.get(job_id) or await run_in_threadpool(self._jobs.get, job_id)

    async def _read_watched(self) -> dict[str, Job]:
        await asyncio.sleep(TICK_SECONDS * (1 + len(self._watched) / 20))
        watched, self._watched = self._watched, set()
        return await run_in_threadpool(self._jobs.get_many, watched)
