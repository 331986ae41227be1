"""Forecasts."""

from fastapi import APIRouter, Request, Response

from tuckerbox.queries.forecast import ForecastQuery, forecast, row_count
from tuckerbox_service import openapi
from tuckerbox_service.bodies import read_small_body
from tuckerbox_service.context import context_of
from tuckerbox_service.parsing import parse_fields, parse_json
from tuckerbox_service.querying import check_limit
from tuckerbox_service.replies import accepted_format, table_reply
from tuckerbox_service.routes import answers
from tuckerbox_service.routes.parameters import Formatted, ModelName

router = APIRouter(prefix="/v1/models/{model}", tags=["queries"])

_EXAMPLE = {"steps": 2, "given": {"airport": "JFK"}}


@router.post(
    "/forecast",
    response_model=answers.Results[answers.Forecast],
    responses={200: {"content": openapi.TABLES}},
    openapi_extra=openapi.query_fields(Formatted) | openapi.takes(openapi.json_of(ForecastQuery, _EXAMPLE)),
)
async def forecast_cells(model: ModelName, request: Request) -> Response:
    """The next steps of each series, or of their totals, with intervals. The spec must have `time`."""
    shared, body = context_of(request), await read_small_body(request)
    format = parse_fields(Formatted, dict(request.query_params)).format or accepted_format(request, "json")
    served = await shared.models.get(model)

    def answer() -> Response:  # never inline: the body's size says nothing of the answer's
        query = parse_json(ForecastQuery, body, shared.settings.max_json_values)
        if format == "json":
            check_limit("cells", row_count(served.model, query), shared.settings, "max_answer_rows")
        rows = forecast(served.model, query).batches(nested=format == "json")
        return table_reply(served.entry.id, rows, format, "results")

    return await shared.compute(answer)
