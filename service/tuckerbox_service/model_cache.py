"""Models in memory. They never change, and leave when deleted, superseded or crowded out."""

import asyncio
import gc
import weakref
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field

from starlette.concurrency import run_in_threadpool

from tuckerbox.model import Model
from tuckerbox_service.names import Names
from tuckerbox_store.errors import NotFound, Unavailable
from tuckerbox_store.projects import stored_name
from tuckerbox_store.records import ModelEntry
from tuckerbox_store.settings import MIB
from tuckerbox_store.store import Store

SWEEP_SECONDS = 1
_BYTES_PER_LABEL = 150  # in the lookup tables that queries build


@dataclass(frozen=True)
class Served:
    entry: ModelEntry
    model: Model
    name: str
    """The alias or id for which it was loaded, as stored: another project may have an alias of that name."""
    mapped: bool
    """Whether it is one file of the storage folder, whose pages all processes share."""
    paged_bytes: int = 0
    """Those of its cells, if the system pages them in and out: with a cluster, they may pass the memory."""
    quick: dict[tuple[str, int], bool] = field(default_factory=dict)
    """By path and size, whether the last small request took too little time to be worth a thread."""

    def weight(self, processes: int) -> int:
        """What it takes if each of so many processes holds it."""
        tables = MIB + _BYTES_PER_LABEL * sum(map(len, self.model.modes))
        return processes * tables + (1 if self.mapped else processes) * (self.entry.bytes - self.paged_bytes)

    def supersedes(self, other: "Served") -> bool:
        return other.entry.id == self.entry.parent or other.name == self.name


class ModelCache:
    def __init__(self, store: Store, processes: int) -> None:
        self._store, self._processes = store, processes
        self._names = Names(store.aliases)
        self._loaded: OrderedDict[str, Served] = OrderedDict()
        self._loading: dict[str, asyncio.Task[Served]] = {}
        self._superseded: set[str] = set()
        self._asked_for: set[str] = set()
        self._dropped: list[weakref.ref[Model]] = []
        self._sweeping: asyncio.Task[None] | None = None

    async def get(self, name: str) -> Served:
        model_id = await self._names.model_id(name)
        while not (served := self._loaded.get(model_id)):
            if model_id not in self._loading:
                self._loading[model_id] = asyncio.create_task(self._load(model_id, name))
            try:
                return await asyncio.shield(self._loading[model_id])
            except NotFound:  # the alias may have moved on, and its old model been deleted
                gone, model_id = model_id, await self._names.model_id(name)
                if model_id == gone:
                    raise
        self._loaded.move_to_end(model_id)
        self._asked_for.add(model_id)
        return served

    def forget(self, model_id: str) -> None:
        if served := self._loaded.pop(model_id, None):
            self._dropped.append(weakref.ref(served.model))
        self._superseded.discard(model_id)

    async def _load(self, model_id: str, name: str) -> Served:
        held = {key: each.model for key, each in self._loaded.items()}
        try:
            served = await run_in_threadpool(self._read, model_id, name, held)
        finally:
            del self._loading[model_id]
        self._drop_superseded()
        self._superseded |= {key for key, each in self._loaded.items() if served.supersedes(each)}
        self._loaded[model_id] = served
        self._make_room()
        if self._sweeping is None or self._sweeping.done():
            self._sweeping = asyncio.create_task(self._sweep())
        return served

    def _read(self, model_id: str, name: str, held: dict[str, Model]) -> Served:
        models = self._store.models
        with self._store.scratch.downloads() as folder:
            entry, model = models.get(model_id), models.open(model_id, folder, held)
            mapped = not folder.exists() and len(models.chain(model_id)) == 1
            cells, paged = model.observations, 0
            if (settings := self._store.settings).cluster_url and len(cells.values) >= settings.cluster_cells:
                paged = sum(rows.index.nbytes + rows.values.nbytes for rows in (cells, cells.events) if rows)
            return Served(entry, model, stored_name(name), mapped, paged)

    def _make_room(self) -> None:
        weights = (each.weight(self._processes) for each in self._loaded.values())
        excess = sum(weights) - self._store.settings.model_cache_bytes
        while excess > 0 and len(self._loaded) > 1:
            model_id, oldest = next(iter(self._loaded.items()))
            excess -= oldest.weight(self._processes)
            self.forget(model_id)

    def _drop_superseded(self) -> None:
        """But for those that were asked for since the last time."""
        for model_id in self._superseded - self._asked_for:
            self.forget(model_id)
        self._asked_for.clear()

    async def _sweep(self) -> None:
        """Any process may delete a model, and only the database tells the others."""
        while self._loaded or self._dropped:
            await asyncio.sleep(SWEEP_SECONDS)
            if any(dropped() for dropped in self._dropped):
                gc.collect()  # a cycle of references would keep its file mapped while the process is idle
            self._dropped.clear()
            self._drop_superseded()
            loaded = set(self._loaded)
            with suppress(Unavailable):
                for model_id in loaded - await run_in_threadpool(self._store.models.existing, loaded):
                    self.forget(model_id)
