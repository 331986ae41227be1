"""Recommend, similar, and every user's recommendations."""

from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request, Response
from pydantic import ConfigDict, Field

from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.queries.recommend import RecommendQuery, results
from tuckerbox.queries.recommendations import recommendations
from tuckerbox.queries.similar import SimilarQuery, similar
from tuckerbox.readers.query_filters import typed_filters
from tuckerbox_service import openapi
from tuckerbox_service.access import require_stored_cells
from tuckerbox_service.context import Shared
from tuckerbox_service.model_cache import Served
from tuckerbox_service.parsing import parse_json
from tuckerbox_service.querying import Answering, check_limit, run_query
from tuckerbox_service.replies import accepted_format, json_reply, results_reply, table_reply
from tuckerbox_service.routes import answers
from tuckerbox_service.routes.parameters import Formatted, ModelName, filters_of
from tuckerbox_store.settings import Settings

router = APIRouter(prefix="/v1/models/{model}", tags=["queries"])

_RECOMMEND = {"given": {"hour": "2013-02-05T08:00:00"}, "mode": "airport", "k": 3, "exclude_seen": False}
_SIMILAR = {"mode": "airport", "label": "JFK", "k": 2}

Ranking = TypeVar("Ranking", RecommendQuery, SimilarQuery)


class ListOptions(Formatted):
    model_config = ConfigDict(extra="ignore")  # the other parameters are attribute filters

    k: int = Field(10, ge=1)
    exclude_seen: bool = True


@router.post(
    "/recommend",
    response_model=answers.Recommended | answers.Results[answers.Recommendation],
    openapi_extra=openapi.takes(openapi.json_of(RecommendQuery, _RECOMMEND)),
)
async def recommend_labels(model: ModelName, request: Request) -> Response:
    """The best labels of one mode, by default the items, given labels of the others."""
    return await _rank(model, request, _recommend)


@router.post(
    "/similar",
    response_model=answers.Items[answers.Ranked],
    openapi_extra=openapi.takes(openapi.json_of(SimilarQuery, _SIMILAR)),
)
async def similar_labels(model: ModelName, request: Request) -> Response:
    """The labels whose slices are most like this label's."""
    return await _rank(model, request, _similar)


@router.get(
    "/recommendations",
    response_model=answers.Items[dict[str, Any]],
    responses={200: {"content": openapi.TABLES}},
)
async def all_recommendations(
    shared: Shared, request: Request, model: ModelName, options: Annotated[ListOptions, Query()]
) -> Response:
    """Every user's list, streamed. `ATTRIBUTE=VALUE`, which may repeat, keeps only such items."""
    check_limit("k", options.k, shared.settings, "max_k")
    served, filters = await shared.models.get(model), filters_of(request, ListOptions.model_fields)

    def answer() -> Response:
        fitted = served.model
        where = typed_filters(filters, fitted.modes, None, fitted.report.spec.roles)
        rows = recommendations(fitted, options.k, exclude_seen=options.exclude_seen, where=where or None)
        sizes, (user, _, item, _) = {mode.name: len(mode) for mode in fitted.modes}, rows.schema.names
        count = sizes[user] * min(options.k, sizes[item])
        check_limit("users times k", count, shared.settings, "max_completed_cells")
        return table_reply(
            served.entry.id, rows, options.format or accepted_format(request, "csv"), looped=True
        )

    return await shared.compute(answer)


async def _rank(model: str, request: Request, answer: Answering) -> Response:
    if request.scope["query_string"]:
        raise InvalidInput(f"{', '.join(request.query_params)}: this query's options go in its JSON body")
    return await run_query(model, request, answer)


def _recommend(served: Served, body: bytes, settings: Settings) -> Response:
    query = parse_json(RecommendQuery, body, settings.max_json_values)
    if query.explain:
        require_stored_cells("explain")
    check_limit("k", query.k, settings, "max_k")
    if isinstance(query.given, list):
        check_limit("given times k", len(query.given) * query.k, settings, "max_answer_rows")
    check_limit("history", len(query.history), settings, "max_query_cells")
    found = results(served.model, _typed(query, served.model))
    if isinstance(query.given, list):
        return results_reply(served.entry.id, found)
    return json_reply(served.entry.id, next(found))


def _similar(served: Served, body: bytes, settings: Settings) -> Response:
    query = parse_json(SimilarQuery, body, settings.max_json_values)
    check_limit("k", query.k, settings, "max_k")
    return json_reply(served.entry.id, similar(served.model, _typed(query, served.model)))


def _typed(query: Ranking, model: Model) -> Ranking:
    if not query.where:
        return query
    where = typed_filters(query.where, model.modes, query.mode, model.report.spec.roles)
    return query.model_copy(update={"where": where})
