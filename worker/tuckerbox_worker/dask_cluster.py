"""A Dask cluster as the engine uses it. The fit process is the client; Dask places and redoes the tasks."""

import asyncio
import ctypes
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import dask
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef
from distributed import Client, Future, KilledWorker

from tuckerbox import parallel, supervision
from tuckerbox_store.errors import Unavailable
from tuckerbox_store.shard_files import ShardFiles
from tuckerbox_worker.messages import ClusterOrder, Fault, Faulted

T = TypeVar("T")

CHECK_SECONDS = 0.2
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
ROLL_CALL_SECONDS = 2.0
MOST_RESENDS = 2
LARGE_BYTES = 10_000


@contextmanager
def connected(order: ClusterOrder, scratch: Path) -> Iterator["DaskCluster"]:
    """Leaving it frees all that the fit had on the cluster, as does the end of this process."""
    try:
        with _reaching():
            client = Client(order.url, timeout=order.wait_seconds, direct_to_workers=True)
    except (TypeError, RuntimeError) as error:  # as Dask tells of TLS that is missing on one side
        raise _fault(
            f"TUCKERBOX_CLUSTER_URL and the DASK_DISTRIBUTED__COMM__* variables disagree: {error}"
        ) from error
    with client:
        yield DaskCluster(client, order, scratch)


class DaskCluster:
    def __init__(self, client: Any, order: ClusterOrder, scratch: Path) -> None:
        self._client, self._order, self._scratch = client, order, scratch
        self._files, self._numbers = ShardFiles(order.files), count()
        self._seats = self._roll_call()
        self._seat_of: dict[object, list[str]] = {}
        self._check_releases()

    def threads(self) -> int:
        self._seats = self._roll_call()
        return len(self._seats)

    def store(self, write: Callable[[Path], None], read: Callable[[Path], object]) -> Future:
        number, path = next(self._numbers), self._scratch / "shard"
        write(path)
        call = (_fetched, self._order.files, self._order.folder, str(number), read)
        key = self._key("shard")
        seat = self._seat_of[key] = [self._seats[len(self._seat_of) % len(self._seats)]]
        with _reaching():
            self._files.put(self._order.folder, str(number), path)
            path.unlink()
            future: Future = self._client.submit(
                _run, _release(), *call, key=key, workers=seat, allow_other_workers=True
            )
        return future

    def share(self, value: object) -> "_Parcel":
        return _Parcel(value)

    def each(self, task: Callable[..., T], calls: Sequence[tuple[Any, ...]]) -> list[T]:
        """Dask reads a lost shard anew. Rows that were lost with it came from here, and are sent again."""
        packed = [[a if isinstance(a, Future | _Parcel) else _Parcel(a) for a in call] for call in calls]
        large = {a: None for call in packed for a in call if isinstance(a, _Parcel) and a.is_large}
        with _reaching():
            resends = 0
            while True:
                try:
                    return self._gathered(self._submitted(task, packed, [a for a in large if not a.future]))
                except (CancelledError, OSError):
                    if (resends := resends + 1) > MOST_RESENDS or self._client.status != "running":
                        raise
                for parcel in large:
                    parcel.future = None
                self._roll_call()

    def _submitted(
        self, task: Callable[..., T], calls: list[list[Any]], unsent: list["_Parcel"]
    ) -> list[Future]:
        """As one graph, since each message to the scheduler may wait 10 ms for company."""
        if unsent:
            sent = self._client.scatter([parcel.value for parcel in unsent], hash=False)
            for parcel, future in zip(unsent, sent, strict=True):
                parcel.future = future
        keyed = {self._key(task.__name__.strip("_")): call for call in calls}
        graph = {key: Task(key, _run, _release(), task, *map(_node, call)) for key, call in keyed.items()}
        # Left to itself, Dask moves shards about for the sake of a short task.
        seats = {key: self._seat_of[shard.key] for key, (shard, *_) in keyed.items()}
        with dask.annotate(workers=seats.get, allow_other_workers=True):
            return list(self._client.get(graph, [*graph], sync=False)) if graph else []

    def _gathered(self, futures: list[Future]) -> list[Any]:
        """A timeout of Dask's would leave a cycle of frames, with the step's rows, to the collector."""

        async def gather() -> list[Any]:
            return list(await self._client.gather(futures, asynchronous=True))

        gathering = asyncio.run_coroutine_threadsafe(gather(), self._client.loop.asyncio_loop)
        due = time.monotonic() + ROLL_CALL_SECONDS
        try:
            while not wait([gathering], CHECK_SECONDS).done:
                supervision.check()
                if time.monotonic() > due:
                    self._roll_call()
                    due = time.monotonic() + ROLL_CALL_SECONDS
            return gathering.result()
        finally:
            gathering.cancel()

    def _key(self, name: str) -> tuple[str, int]:
        """Dask learns how long tasks take by their names."""
        return f"{name}-{self._client.id.rpartition('Client-')[2]}", next(self._numbers)

    def _roll_call(self) -> list[str]:
        """A worker's address for each of its threads, taking turns. It waits a while for a first worker."""
        deadline, known = time.monotonic() + self._order.wait_seconds, None
        with _reaching():
            # If there was none, the cluster is starting, and the first to join must not get all the shards.
            while not (threads := self._client.nthreads()) or known not in (None, threads):
                supervision.check()
                if not threads and time.monotonic() > deadline:
                    raise _fault("the cluster has no worker; start one with `dask worker`", retry=True)
                known = threads
                time.sleep(ROLL_CALL_SECONDS if threads else CHECK_SECONDS)
        return [seat for turn in range(max(threads.values())) for seat in threads if turn < threads[seat]]

    def _check_releases(self) -> None:
        try:
            with _reaching():
                found = self._client.run(version, "tuckerbox").values()
                found = {*found, self._client.run_on_scheduler(version, "tuckerbox")}
        except PackageNotFoundError:
            found = {"none"}
        for release in found:
            _check_release(release, _release())


@dataclass(eq=False)
class _Parcel:
    """A task's argument. A large one goes straight to a worker, and not through the scheduler."""

    value: object
    future: Future | None = None

    @property
    def is_large(self) -> bool:
        return bool(sizeof(self.value) > LARGE_BYTES)


def _node(argument: Future | _Parcel) -> object:
    future = argument.future if isinstance(argument, _Parcel) else argument
    return TaskRef(future.key) if future else DataNode(None, argument.value)


def _fault(cause: str, retry: bool = False) -> Faulted:
    """Of the cluster, so that no appended rows are blamed for it."""
    return Faulted(Fault(cause=cause, retry=retry))


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        raise _fault(
            "a shard's task ended every worker of the cluster that took it, which often means that memory "
            "ran out; add workers, give each more memory, or lower the rank"
        ) from error
    except Unavailable as error:
        raise _fault(str(error), retry=True) from error
    except (OSError, CancelledError) as error:
        print(f"the cluster failed: {error!r}", file=sys.stderr)
        cause = "the cluster does not answer; check its scheduler and TUCKERBOX_CLUSTER_URL"
        raise _fault(cause, retry=True) from error


@cache
def _release() -> str:
    return version("tuckerbox")


def _check_release(theirs: str, ours: str) -> None:
    if theirs != ours:
        raise _fault(
            f"a machine of the cluster has another version of Tuckerbox ({theirs}, not {ours}); "
            "start its scheduler and its workers from the same install, and submit the job again"
        )


# What follows runs on the cluster.


def _run(release: str, task: Callable[..., T], *call: Any) -> T:
    _check_release(_release(), release)  # a worker may have joined since the fit began
    _reuse_freed_memory()
    with parallel.threads(1):  # Dask's threads fill the cores
        return task(*call)


@cache
def _reuse_freed_memory() -> None:
    """Dask has glibc give back all that is freed, and each task would then fault in every temporary anew."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def _fetched(url: str, folder: str, name: str, read: Callable[[Path], T]) -> T:
    try:
        with tempfile.NamedTemporaryFile() as file:
            ShardFiles(url).fetch(folder, name, Path(file.name))
            shard = read(Path(file.name))
    except OSError as error:
        raise _fault(
            f"a worker of the cluster could not read its shard ({error.strerror or 'no such file'}); "
            "each needs the storage's folder or bucket, and room for a temporary file"
        ) from None
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        weakref.finalize(shard, trim, 0)  # or its memory would still count as taken
    return shard
