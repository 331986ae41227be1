"""Describe, list, delete, export and import models."""

import os
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, BinaryIO, Self

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from tuckerbox import supervision
from tuckerbox.archive import load_model, save_model
from tuckerbox.report import ModeSize, Report
from tuckerbox.spec import Spec
from tuckerbox_service import intake, openapi
from tuckerbox_service.bodies import receive_file
from tuckerbox_service.context import Shared
from tuckerbox_service.replies import MODEL_HEADER, json_reply
from tuckerbox_service.routes.parameters import IdempotencyKey, ModelName, Paging
from tuckerbox_store.errors import Conflict
from tuckerbox_store.records import ModelEntry, Page, Record
from tuckerbox_store.settings import MIB
from tuckerbox_store.store import Store

router = APIRouter(prefix="/v1/models", tags=["models"])


class ModelSummary(Record):
    id: str
    aliases: list[str]
    created_at: datetime
    job: str | None
    """The job that fitted it. Null for an imported or an interim model."""
    parent: str | None
    """The model that it updates or refits."""
    interim: bool
    """Made from appended rows. It is deleted once no alias has it as `model` or `previous`."""
    bytes: int
    """Of its archive. An update may store far less."""
    spec: Spec
    modes: list[ModeSize]

    @classmethod
    def of(cls, store: Store, entries: list[ModelEntry]) -> list[Self]:
        aliases = store.aliases.of_models([entry.id for entry in entries])
        return [cls(**dict(entry), **entry.outline, aliases=aliases[entry.id]) for entry in entries]


class ModelDescription(Report, ModelSummary):
    model: str
    datasets: list[str] = Field(description="Every dataset that it has absorbed, oldest first")


@router.get("")
def list_models(shared: Shared, paging: Annotated[Paging, Query()]) -> Page[ModelSummary]:
    page = shared.store.models.page(paging.limit, paging.cursor)
    return Page(items=ModelSummary.of(shared.store, page.items), next=page.next)


@router.get("/{model}", response_model=ModelDescription)
async def describe_model(shared: Shared, model: ModelName) -> Response:
    """The resolved spec, validation figures, convergence and diagnostics."""
    served = await shared.models.get(model)
    [summary] = await run_in_threadpool(ModelSummary.of, shared.store, [served.entry])
    document = summary.model_dump(mode="json") | served.model.report.model_dump(mode="json")
    return json_reply(summary.id, document | {"datasets": served.entry.datasets})


@router.delete("/{model}", status_code=204)
async def delete_model(shared: Shared, model: str) -> None:
    """Takes an id. Refused while an alias or an unfinished job refers to the model."""
    entry = await run_in_threadpool(shared.store.aliases.entry, model)
    if entry.id != model:
        raise Conflict(f"{model!r} is an alias of {entry.id}; DELETE /v1/aliases/{model}, then the model")
    await run_in_threadpool(shared.store.models.delete, model)
    shared.models.forget(model)


@router.get("/{model}/export", response_class=Response, responses={200: {"content": openapi.OCTETS}})
async def export_model(shared: Shared, model: ModelName) -> Response:
    """One archive, which `POST /v1/models` takes back. It holds the observed cells too."""
    entry = await run_in_threadpool(shared.store.aliases.entry, model)
    archive = await shared.compute(lambda: _open_archive(shared.store, entry))
    headers = {
        MODEL_HEADER: entry.id,
        "content-length": str(os.fstat(archive.fileno()).st_size),
        "content-disposition": f'attachment; filename="{entry.id}.tuckerbox"',
    }
    return StreamingResponse(_pieces(archive), headers=headers, media_type="application/octet-stream")


@router.post("", status_code=201, openapi_extra=openapi.takes(openapi.OCTETS, openapi.MULTIPART))
async def import_model(
    shared: Shared, request: Request, response: Response, idempotency_key: IdempotencyKey = None
) -> ModelSummary:
    """Take an exported archive. The model gets a new id."""
    async with receive_file(request) as upload:
        entry = await shared.ingest(
            upload.path, lambda: intake.import_model(shared.store, upload, idempotency_key)
        )
    response.headers["location"] = f"/v1/models/{entry.id}"
    return (await run_in_threadpool(ModelSummary.of, shared.store, [entry]))[0]


def _open_archive(store: Store, entry: ModelEntry) -> BinaryIO:
    """From the stored files and not from memory, so that damage to them shows."""
    with store.scratch.downloads() as folder:
        whole, *patches = store.models.fetch(entry.id, folder)[1]
        supervision.reserve("model", entry.bytes if patches else 0)
        with store.models.reading(entry.id):
            model = load_model(whole, *patches)
        if patches:
            folder.mkdir(exist_ok=True)
            save_model(model, whole := folder / "archive")
        return whole.open("rb")


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while piece := file.read(MIB):
            yield piece
