"""What a fit asks of a cluster, and which fits go there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from tuckerbox.planning import sharding
from tuckerbox.planning.plan import Plan

T = TypeVar("T")

Held: TypeAlias = Any
"""Stands for a value on the cluster, until it is dropped. A task that is given one gets the value."""


class Cluster(Protocol):
    def threads(self) -> int:
        """How many tasks it now runs at once."""

    def store(self, write: Callable[[Path], None], read: Callable[[Path], object]) -> Held:
        """What a machine reads from the file. The file is kept, so that another can take its place."""

    def share(self, value: object) -> Held:
        """For many tasks. Each machine gets it once."""

    def each(self, task: Callable[..., T], calls: Sequence[tuple[Any, ...]]) -> list[T]:
        """`[task(*call) for call in calls]`, each where its first argument is, which was stored."""


class Offer(NamedTuple):
    least_cells: int
    """Smaller fits stay in this process."""
    connect: Callable[[], Cluster]
    """Work that needs no cluster, such as a small update, never calls it."""


_offer: ContextVar[Offer | None] = ContextVar("cluster", default=None)


@contextmanager
def using(offer: Offer | None) -> Iterator[None]:
    token = _offer.set(offer)
    try:
        yield
    finally:
        _offer.reset(token)


def takes(plan: Plan) -> bool:
    offer = _offer.get()
    return bool(offer and sharding.is_sharded(plan, offer.least_cells))


def cluster_for(plan: Plan) -> Cluster | None:
    offer = _offer.get()
    return offer.connect() if offer and takes(plan) else None
