"""Recommend and similar."""

from fastapi import APIRouter, Request, Response

from tuckerbox.errors import InvalidInput
from tuckerbox.queries.recommend import RecommendQuery, recommend
from tuckerbox.queries.similar import SimilarQuery, similar
from tuckerbox_service import openapi
from tuckerbox_service.model_cache import Served
from tuckerbox_service.parsing import parse_json
from tuckerbox_service.querying import Answering, check_limit, run_query
from tuckerbox_service.replies import json_reply
from tuckerbox_service.routes import answers
from tuckerbox_service.routes.parameters import ModelName
from tuckerbox_store.settings import Settings

router = APIRouter(prefix="/v1/models/{model}", tags=["queries"])

_RECOMMEND = {"given": {"destination": "SFO", "month": 7}, "mode": "carrier", "k": 3, "exclude_seen": False}
_SIMILAR = {"mode": "destination", "label": "SFO", "k": 5}


@router.post(
    "/recommend",
    response_model=answers.Recommended | answers.Results[answers.Recommendation],
    openapi_extra=openapi.takes(openapi.json_of(RecommendQuery, _RECOMMEND)),
)
async def recommend_labels(model: ModelName, request: Request) -> Response:
    """The labels of one mode with the highest expected value, given labels of the others."""
    return await _rank(model, request, _recommend)


@router.post(
    "/similar",
    response_model=answers.Items[answers.Ranked],
    openapi_extra=openapi.takes(openapi.json_of(SimilarQuery, _SIMILAR)),
)
async def similar_labels(model: ModelName, request: Request) -> Response:
    """The labels whose slices are most like this label's."""
    return await _rank(model, request, _similar)


async def _rank(model: str, request: Request, answer: Answering) -> Response:
    if request.scope["query_string"]:
        raise InvalidInput(f"{', '.join(request.query_params)}: this query's options go in its JSON body")
    return await run_query(model, request, answer)


def _recommend(served: Served, body: bytes, settings: Settings) -> Response:
    query = parse_json(RecommendQuery, body, settings.max_json_values)
    check_limit("k", query.k, settings, "max_k")
    if isinstance(query.given, list):
        check_limit("given times k", len(query.given) * query.k, settings, "max_answer_rows")
    check_limit("history", len(query.history), settings, "max_query_cells")
    return json_reply(served.entry.id, recommend(served.model, query))


def _similar(served: Served, body: bytes, settings: Settings) -> Response:
    query = parse_json(SimilarQuery, body, settings.max_json_values)
    check_limit("k", query.k, settings, "max_k")
    return json_reply(served.entry.id, similar(served.model, query))
