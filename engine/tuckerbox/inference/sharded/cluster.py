"""What a fit asks of a cluster, and which fits go there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

from tuckerbox.planning import sharding
from tuckerbox.planning.plan import Plan

T = TypeVar("T")

Held: TypeAlias = Any
"""Stands for a value on the cluster, until it is dropped. A task that is given one gets the value."""


class Cluster(Protocol):
    @property
    def least_cells(self) -> int:
        """Smaller fits stay in this process."""

    @property
    def threads(self) -> int:
        """How many tasks it runs at once."""

    def store(self, write: Callable[[Path], None], read: Callable[[Path], object]) -> Held:
        """What a machine reads from the file. The file is kept, so that another can take its place."""

    def share(self, value: object) -> Held:
        """For many tasks. Each machine gets it once."""

    def each(self, task: Callable[..., T], calls: Sequence[tuple[Any, ...]]) -> list[T]:
        """`[task(*call) for call in calls]`, each where its `Held` arguments are."""


_cluster: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


@contextmanager
def using(cluster: Cluster | None) -> Iterator[None]:
    token = _cluster.set(cluster)
    try:
        yield
    finally:
        _cluster.reset(token)


def cluster_for(plan: Plan) -> Cluster | None:
    cluster = _cluster.get()
    return cluster if cluster and sharding.is_sharded(plan, cluster.least_cells) else None
