"""Probes and metrics."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from tuckerbox_service.context import Shared
from tuckerbox_store.errors import DiskFull, Unavailable
from tuckerbox_store.records import Record

router = APIRouter(tags=["operations"])


class Health(Record):
    status: str = "ok"


class Readiness(Health):
    workers: int
    """With none, jobs are accepted and wait."""


@router.get("/healthz", openapi_extra={"security": [{}]})
async def alive() -> Health:
    return Health()


@router.get("/readyz", openapi_extra={"security": [{}]})
def ready(shared: Shared) -> Readiness:
    """503 unless the database, the storage and the broker all answer, and no disk is full."""
    workers = shared.store.roster.count()
    try:
        shared.store.check()
    except DiskFull as error:
        raise Unavailable("the server's disk is full; delete datasets or models") from error
    return Readiness(workers=workers)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(shared: Shared) -> Response:
    """In the Prometheus text format."""
    return Response(await shared.metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
