"""Models in memory. They never change, so an entry is dropped only to make room."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field

from starlette.concurrency import run_in_threadpool

from tuckerbox.archive import load_model
from tuckerbox.model import Model
from tuckerbox_service.names import Names
from tuckerbox_store.records import ModelEntry
from tuckerbox_store.settings import MIB
from tuckerbox_store.store import Store

_BYTES_PER_LABEL = 150  # in the lookup tables that queries build


@dataclass(frozen=True)
class Served:
    entry: ModelEntry
    model: Model
    quick: dict[tuple[str, int], bool] = field(default_factory=dict)
    """By path and size, whether the last small request took too little time to be worth a thread."""

    @property
    def weight(self) -> int:
        return MIB + self.entry.bytes + _BYTES_PER_LABEL * sum(map(len, self.model.modes))


class ModelCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._names = Names(store.aliases)
        self._loaded: OrderedDict[str, Served] = OrderedDict()
        self._loading: dict[str, asyncio.Task[Served]] = {}

    async def get(self, name: str) -> Served:
        model_id = await self._names.model_id(name)
        if served := self._loaded.get(model_id):
            self._loaded.move_to_end(model_id)
            return served
        if model_id not in self._loading:
            self._loading[model_id] = asyncio.create_task(self._load(model_id))
        return await asyncio.shield(self._loading[model_id])

    def forget(self, model_id: str) -> None:
        self._loaded.pop(model_id, None)

    async def _load(self, model_id: str) -> Served:
        try:
            served = self._loaded[model_id] = await run_in_threadpool(self._read, model_id)
        finally:
            del self._loading[model_id]
        excess = sum(each.weight for each in self._loaded.values()) - self._store.settings.model_cache_bytes
        while excess > 0 and len(self._loaded) > 1:
            excess -= self._loaded.popitem(last=False)[1].weight
        return served

    def _read(self, model_id: str) -> Served:
        models = self._store.models
        with self._store.scratch.downloads() as folder:
            return Served(models.get(model_id), models.load(model_id, load_model, folder))
