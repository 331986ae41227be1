"""Rows appended to an alias."""

import hashlib
import re
import time
from functools import cache
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import Field
from pydantic_core import to_json

from tuckerbox import supervision
from tuckerbox.appending import Row, check_rows, completed_rows, rows_of_table
from tuckerbox.data.labels import meaning
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.readers import read_appended
from tuckerbox.readers.detection import format_of
from tuckerbox.spec import Strict
from tuckerbox_service import openapi
from tuckerbox_service.appender import Appender
from tuckerbox_service.bodies import Upload, read_small_body, receive_file
from tuckerbox_service.context import Shared, context_of, header
from tuckerbox_service.parsing import SMALL_BYTES, parse_fields, parse_json
from tuckerbox_service.querying import check_limit
from tuckerbox_service.routes.cells import is_a_file
from tuckerbox_service.routes.parameters import Paging
from tuckerbox_store.appends import Accepted, Append
from tuckerbox_store.projects import stored_name
from tuckerbox_store.records import Idempotency, Page, Rejection
from tuckerbox_store.settings import Settings

router = APIRouter(prefix="/v1/aliases/{name}/observations", tags=["aliases"])

AliasName = Annotated[str, Path(examples=["demo"])]

_INLINE_BYTES = 8192
_BYTES_A_ROW = 1000
_USABLE_KEY = re.compile(r"[ -~]{1,255}").fullmatch
_CELL = {"airport": "JFK", "hour": "2013-02-25T00:00:00", "value": 1}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "schema": {"type": "string"},
    "description": "For a day, the same rows with the same key count once",
}

appender_of = cache(Appender)


class Rows(Strict):
    cells: list[dict[str, Any]]
    """Each has one label per mode and a `value`, and in a log a `timestamp`, which by default is now."""


class TableOptions(Strict):
    value: str | None = Field(None, min_length=1)
    """For a table body: the column that holds the values. By default as in the model's first dataset."""
    timestamp: str | None = Field(None, min_length=1)
    """For a table body and a log: the column that says when each row happened. By default likewise."""


@router.post(
    "",
    status_code=202,
    response_model=Accepted,
    openapi_extra={"parameters": [_KEY, *openapi.query_fields(TableOptions)["parameters"]]}
    | openapi.takes(
        openapi.json_of(Rows, {"cells": [_CELL]}),
        openapi.TABLES,
        openapi.csv_like("airport,hour,value\nLGA,2013-02-25T00:00:00,0\n"),
    ),
)
async def append(name: AliasName, request: Request) -> Response:
    """Add rows to the alias's model. They are stored at the answer, and absorbed within seconds."""
    shared, key = context_of(request), header(request, b"idempotency-key") or None
    if key and not _USABLE_KEY(key):
        raise InvalidInput("Idempotency-Key: use up to 255 printable ASCII characters")
    options = (
        parse_fields(TableOptions, dict(request.query_params)) if request.scope["query_string"] else None
    )
    if is_a_file(header(request, b"content-type")):
        model = (await shared.models.get(name)).model
        async with receive_file(request) as upload:
            rows = await shared.compute(
                lambda: _of_table(name, key, model, upload, options or TableOptions(), shared.settings)
            )
    else:
        if options:
            raise InvalidInput("value, timestamp: these options are for a body that is a table")
        body, model = await read_small_body(request), (await shared.models.get(name)).model

        def of_json() -> Append:
            cells = parse_json(Rows, body, shared.settings.max_json_values).cells
            return _checked(name, key, model, cells, shared.settings)

        rows = (
            of_json()
            if len(body) <= _INLINE_BYTES
            else await shared.compute(of_json, brief=len(body) <= SMALL_BYTES)
        )
    accepted = await appender_of(shared.store).add(rows)
    return Response(accepted.model_dump_json(), 202, media_type="application/json")


@router.get("/rejected")
def list_rejected(shared: Shared, name: AliasName, paging: Annotated[Paging, Query()]) -> Page[Rejection]:
    """The requests that were accepted and that the model then could not take, each with the cause."""
    alias = shared.store.aliases.get(name)
    return shared.store.appends.rejections.page(paging.limit, paging.cursor, alias=alias.name)


@router.delete("/rejected", status_code=204)
def delete_rejected(shared: Shared, name: AliasName) -> None:
    shared.store.appends.clear_rejected(name)


def _of_table(
    name: str, key: str | None, model: Model, upload: Upload, options: TableOptions, settings: Settings
) -> Append:
    table = read_appended(
        upload.path,
        model.observations,
        format=format_of(upload.content_type, upload.filename),
        value=options.value,
        timestamp=options.timestamp,
        limits=settings.max_upload,
    )
    check_limit("cells", len(table), settings, "max_query_cells")
    supervision.reserve("cells", _BYTES_A_ROW * len(table))
    return _checked(name, key, model, rows_of_table(table), settings)


def _checked(name: str, key: str | None, model: Model, cells: list[Row], settings: Settings) -> Append:
    check_limit("cells", len(cells), settings, "max_query_cells")
    rows = completed_rows(model, cells, now := time.time())
    check_rows(model, rows, settings.max_upload.label_bytes, now)
    request = Idempotency(key, _digest(cells)) if key else None
    return Append(stored_name(name), len(rows), to_json(rows), request)


def _digest(cells: list[Row]) -> str:
    """The same whatever the order of a cell's fields, and for 2 as for 2.0."""
    fields = [
        [(name, field if isinstance(field, str) else meaning(field)) for name, field in sorted(cell.items())]
        for cell in cells
    ]
    return hashlib.sha256(to_json(fields)).hexdigest()
