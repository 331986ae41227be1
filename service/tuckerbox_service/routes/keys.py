"""Make, list and revoke the keys of projects."""

import asyncio
from typing import Annotated

import structlog
from fastapi import APIRouter, Depends, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from tuckerbox.spec import Strict
from tuckerbox_service import openapi
from tuckerbox_service.access import TRUSTED_SECONDS, current_caller
from tuckerbox_service.bodies import read_json
from tuckerbox_service.context import Shared
from tuckerbox_service.routes.parameters import Paging
from tuckerbox_store.records import Key, Name, NewKey, Page, Scope

log = structlog.get_logger()


async def _require_the_operator() -> None:
    caller = current_caller.get()
    if not (caller.is_operator and caller.key_id and caller.scope == "write"):
        raise HTTPException(403, "only the keys of TUCKERBOX_API_KEYS may make, list or revoke keys")


router = APIRouter(prefix="/v1/keys", tags=["keys"], dependencies=[Depends(_require_the_operator)])


class KeyRequest(Strict):
    project: Name
    """A project begins with its first key. `default` is that of the operator's own keys."""
    scope: Scope
    """`read` changes nothing. `query` asks for predictions, and cannot read stored cells."""


class KeyFilter(Paging):
    project: Name | None = None


@router.post(
    "",
    status_code=201,
    openapi_extra=openapi.takes(openapi.json_of(KeyRequest, {"project": "shop", "scope": "query"})),
)
async def create_key(shared: Shared, request: Request, response: Response) -> NewKey:
    """The answer is the only place where the key is ever shown."""
    asked = await read_json(request, KeyRequest)
    key = await run_in_threadpool(shared.store.keys.create, asked.project, asked.scope)
    log.info("key made", made=key.id, project=key.project, scope=key.scope)
    response.headers["cache-control"] = "no-store"
    return key


@router.get("")
def list_keys(shared: Shared, which: Annotated[KeyFilter, Query()]) -> Page[Key]:
    return shared.store.keys.page(**which.model_dump())


@router.delete("/{key}", status_code=204)
async def revoke_key(shared: Shared, key: str) -> None:
    """Takes its id. Once this has answered, no API process takes the key. The project's data stay."""
    await run_in_threadpool(shared.store.keys.revoke, key)
    await asyncio.sleep(TRUSTED_SECONDS)
