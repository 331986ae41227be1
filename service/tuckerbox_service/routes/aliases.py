"""Stable names for models."""

from typing import Annotated

from fastapi import APIRouter, Header, Path, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from tuckerbox.spec import Strict
from tuckerbox_service import openapi
from tuckerbox_service.bodies import read_json
from tuckerbox_service.context import Shared
from tuckerbox_service.routes.parameters import Paging
from tuckerbox_store.records import Alias, Name, Page

router = APIRouter(prefix="/v1/aliases", tags=["aliases"])


class Target(Strict):
    model: Name
    """A model's id, or another alias, whose present model is meant."""


@router.put("/{name}", openapi_extra=openapi.takes(openapi.json_of(Target, {"model": "demo"})))
async def put_alias(
    shared: Shared,
    request: Request,
    response: Response,
    name: Annotated[str, Path(examples=["production"])],
    if_match: Annotated[str | None, Header(description="The model that it must point at now")] = None,
) -> Alias:
    """Create, switch or roll back an alias. Every request after the answer gets the new model."""
    target = await read_json(request, Target)
    served = await shared.models.get(target.model)  # never switch to a model that does not load
    expected = None if if_match is None else [tag.strip(' "') for tag in if_match.split(",")]
    alias = await run_in_threadpool(shared.store.aliases.put, name, served.entry.id, expected)
    return _tagged(response, alias)


@router.get("")
def list_aliases(shared: Shared, paging: Annotated[Paging, Query()]) -> Page[Alias]:
    return shared.store.aliases.page(paging.limit, paging.cursor)


@router.get("/{name}")
def get_alias(shared: Shared, response: Response, name: Annotated[str, Path(examples=["demo"])]) -> Alias:
    return _tagged(response, shared.store.aliases.get(name))


@router.delete("/{name}", status_code=204)
def delete_alias(shared: Shared, name: str) -> None:
    """Its model stays."""
    shared.store.aliases.delete(name)


def _tagged(response: Response, alias: Alias) -> Alias:
    response.headers["etag"] = f'"{alias.model}"'
    return alias
