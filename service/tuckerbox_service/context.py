"""What the routes of one process share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeAlias, TypeVar

from fastapi import Depends, Request

from tuckerbox.parallel import CORES
from tuckerbox_service.board import Board
from tuckerbox_service.budget import Budget
from tuckerbox_service.errand import current_errand
from tuckerbox_service.job_watcher import JobWatcher
from tuckerbox_service.metrics import Metrics
from tuckerbox_service.model_cache import ModelCache
from tuckerbox_service.threads import Threads
from tuckerbox_store.settings import MIB
from tuckerbox_store.store import Store

Result = TypeVar("Result")


class Context:
    def __init__(self, store: Store, board: Board) -> None:
        self.store = store
        self.board = board
        self.settings = store.settings
        self.models = ModelCache(store, board.processes)
        self.spill_folder = store.scratch.own if store.settings.cluster_url else None
        """With a cluster, a model's cells may outgrow this machine's memory."""
        self.quick_query_at = -math.inf
        """When the last query came that is quick enough for the event loop, by `time.perf_counter`."""
        self.watcher = JobWatcher(store.jobs)
        self.budget = Budget(store.settings, board)
        self.metrics = Metrics(store, self.budget, board)
        # Each kind of work has threads of its own, so none can crowd out another, or the database calls.
        self._ingesting = Threads(2)
        self._taking_in = Threads(4)
        self._studying = Threads(1)
        self._computing = Threads(max(4, CORES))
        self._computing_briefly = Threads(max(4, CORES))

    async def ingest(self, file: Path, work: Callable[[], Result]) -> Result:
        """As `compute`, for the reading of a file. Small ones do not queue behind large ones."""
        large = file.stat().st_size > 4 * MIB
        return await current_errand.get().run(work, self._ingesting if large else self._taking_in)

    async def take_in(self, work: Callable[[], Result]) -> Result:
        """As `compute`, for work that may have to wait for the database or the storage."""
        return await current_errand.get().run(work, self._taking_in)

    async def study(self, work: Callable[[], Result]) -> Result:
        """As `compute`, for work that goes through a dataset. It loops in Python, so it has one thread."""
        return await current_errand.get().run(work, self._studying)

    async def compute(self, work: Callable[[], Result], brief: bool = False) -> Result:
        """Run a query of a loaded model within the memory budget, which may stop it and start it again."""
        return await current_errand.get().run(work, self._computing_briefly if brief else self._computing)


def context_of(request: Request) -> Context:
    context: Context = request.scope["tuckerbox.context"]
    return context


def header(request: Request, name: bytes) -> str:
    """From the table that the gate made, which is several times quicker than `request.headers`."""
    value: bytes = request.scope["tuckerbox.headers"].get(name, b"")
    return value.decode("latin-1")


async def _provide(request: Request) -> Context:
    return context_of(request)


Shared: TypeAlias = Annotated[Context, Depends(_provide)]
