"""Impute and score, for a few cells as JSON or for millions as a table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from tuckerbox.errors import InvalidInput
from tuckerbox.formats.writers import MEDIA_TYPES, TableFormat
from tuckerbox.model import Model
from tuckerbox.queries.answers import Answers
from tuckerbox.queries.cells import Cells, from_records, from_table
from tuckerbox.queries.impute import impute
from tuckerbox.queries.joint import joint_score
from tuckerbox.queries.score import score
from tuckerbox.readers import read_cells
from tuckerbox.readers.detection import format_of
from tuckerbox.spec import Strict
from tuckerbox_service import openapi
from tuckerbox_service.bodies import Upload, receive_file
from tuckerbox_service.context import context_of, header
from tuckerbox_service.model_cache import Served
from tuckerbox_service.parsing import parse_fields, parse_json
from tuckerbox_service.querying import check_limit, run_query
from tuckerbox_service.replies import accepted_format, json_reply, table_reply
from tuckerbox_service.routes import answers
from tuckerbox_service.routes.parameters import ModelName
from tuckerbox_store.settings import Settings

router = APIRouter(prefix="/v1/models/{model}", tags=["queries"])

_CELL = {"airport": "JFK", "hour": "2013-02-05T08:00:00"}
_FOR_TABLES = {"with_cells", "value"}
_BULK: dict[int | str, dict[str, Any]] = {200: {"content": openapi.TABLES}}


class CellOptions(Strict):
    unknown: Literal["prior", "error"] = "prior"
    """Answer a label that the model has not seen from its mode's prior, or refuse the request."""


class LevelOptions(CellOptions):
    level: float = Field(0.9, gt=0, lt=1)
    """The probability that the interval holds a new observation."""


class JointOptions(CellOptions):
    joint: bool = False
    """Judge each cell given the request's others too, such as the other sensors of its step."""


class CellsQuery(CellOptions):
    cells: list[dict[str, Any]]
    """Each has one label per mode, and for `score` a `value`."""
    history: list[dict[str, Any]] = Field(default_factory=list)
    """Cells with values, which are folded in for this request alone."""


class ImputeQuery(CellsQuery, LevelOptions):
    pass


class ScoreQuery(CellsQuery, JointOptions):
    pass


class BulkOptions(CellOptions):
    format: TableFormat | None = None
    """Of the answer. By default that of the Accept header, else that of the body."""
    with_cells: bool = False
    """For a table body: repeat its columns before the answer's."""


class BulkImpute(BulkOptions, LevelOptions):
    pass


class BulkScore(BulkOptions, JointOptions):
    value: str = Field("value", min_length=1)
    """For a table body: the column that holds the values."""


@dataclass(frozen=True)
class _CellQuery:
    body: type[CellsQuery]
    options: type[BulkOptions]
    with_values: bool
    answer: Callable[[Model, Cells, Any, list[dict[str, Any]]], Answers]


_IMPUTE = _CellQuery(
    ImputeQuery,
    BulkImpute,
    False,
    lambda model, cells, asked, history: impute(model, cells, asked.level, history),
)
_SCORE = _CellQuery(
    ScoreQuery,
    BulkScore,
    True,
    lambda model, cells, asked, history: (joint_score if asked.joint else score)(model, cells, history),
)


@router.post(
    "/impute",
    response_model=answers.Results[answers.Imputed],
    responses=_BULK,
    openapi_extra=openapi.query_fields(BulkImpute)
    | openapi.takes(
        openapi.json_of(ImputeQuery, {"cells": [_CELL], "level": 0.9}),
        openapi.TABLES,
        openapi.csv_like("airport,hour\nJFK,2013-02-05T08:00:00\n"),
    ),
)
async def impute_cells(model: ModelName, request: Request) -> Response:
    """The expected value of each cell, with an interval. For many cells, send CSV, Parquet or Arrow."""
    return await _answer_cells(model, request, _IMPUTE)


@router.post(
    "/score",
    response_model=answers.Results[answers.Scored],
    responses=_BULK,
    openapi_extra=openapi.query_fields(BulkScore)
    | openapi.takes(
        openapi.json_of(ScoreQuery, {"cells": [_CELL | {"value": 20}]}),
        openapi.TABLES,
        openapi.csv_like("airport,hour,value\nJFK,2013-02-05T08:00:00,20\n"),
    ),
)
async def score_cells(model: ModelName, request: Request) -> Response:
    """How surprising each value is in its cell. For many cells, send CSV, Parquet or Arrow."""
    return await _answer_cells(model, request, _SCORE)


async def _answer_cells(model: str, request: Request, query: _CellQuery) -> Response:
    content_type = header(request, b"content-type")
    if is_a_file(content_type):
        return await _answer_table(model, request, query)
    options = (
        parse_fields(query.options, dict(request.query_params)) if request.scope["query_string"] else None
    )
    format = (options and options.format) or accepted_format(request, "json")

    def answer(served: Served, body: bytes, settings: Settings) -> Response:
        asked = parse_json(query.body, body, settings.max_json_values)
        found = _answer_records(served.model, query, _merged(asked, options), settings)
        if format == "json":
            return json_reply(served.entry.id, {"results": found.records()})
        return table_reply(served.entry.id, found.batches(), format)

    return await run_query(model, request, answer)


@lru_cache(maxsize=16)
def is_a_file(content_type: str) -> bool:
    untyped = content_type.startswith(("multipart/form-data", "application/octet-stream"))
    return untyped or format_of(content_type) not in (None, "json")


def _merged(asked: CellsQuery, options: BulkOptions | None) -> CellsQuery:
    """`level`, `joint` and `unknown` mean the same in the URL as in the body."""
    if options is None:
        return asked
    if misplaced := options.model_dump(include=_FOR_TABLES, exclude_defaults=True):
        raise InvalidInput(f"{min(misplaced)}: this is for a body of CSV, Parquet or Arrow")
    return asked.model_copy(update=options.model_dump(exclude_unset=True, exclude={"format", *_FOR_TABLES}))


def _answer_records(model: Model, query: _CellQuery, asked: CellsQuery, settings: Settings) -> Answers:
    check_limit("cells", len(asked.cells) + len(asked.history), settings, "max_query_cells")
    refuse = asked.unknown == "error"
    cells = from_records(model.modes, asked.cells, with_values=query.with_values, refuse_unknown=refuse)
    return query.answer(model, cells, asked, asked.history)


async def _answer_table(model: str, request: Request, query: _CellQuery) -> Response:
    shared, options = context_of(request), parse_fields(query.options, dict(request.query_params))
    served = await shared.models.get(model)
    async with receive_file(request) as upload:
        found = await shared.compute(
            lambda: _answer_file(served.model, query, upload, options, shared.settings)
        )
    sent = format_of(upload.content_type, upload.filename)
    format = options.format or accepted_format(request, sent if sent in MEDIA_TYPES else "csv")
    return table_reply(served.entry.id, found.batches(), format, "results")


def _answer_file(
    model: Model, query: _CellQuery, upload: Upload, options: BulkOptions, settings: Settings
) -> Answers:
    format = format_of(upload.content_type, upload.filename)
    value = options.value if isinstance(options, BulkScore) else None
    asked = read_cells(upload.path, model.modes, format=format, value=value, limits=settings.max_upload)
    check_limit("cells", len(asked), settings, "max_bulk_cells")
    refuse = options.unknown == "error"
    cells = from_table(model.modes, asked, with_values=query.with_values, refuse_unknown=refuse)
    return replace(query.answer(model, cells, options, []), cells=asked if options.with_cells else None)
