"""The FastAPI application."""

from functools import cache
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from tuckerbox_service import dashboard, openapi
from tuckerbox_service.context import Context
from tuckerbox_service.gate import Gate
from tuckerbox_service.routes import (
    aliases,
    cells,
    datasets,
    evaluations,
    forecasts,
    health,
    jobs,
    keys,
    labels,
    models,
    observations,
    previews,
    rankings,
    views,
)

_DESCRIPTION = """Upload a table or a tensor, fit it, then ask for imputations, anomalies and rankings.

The examples work as they stand on `tuckerbox serve --demo`, except those of `/v1/keys`, which need a key of
`TUCKERBOX_API_KEYS`."""


def create_app(context: Context) -> FastAPI:
    app = FastAPIOffline(
        title="Tuckerbox",
        version=version("tuckerbox"),
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        servers=[{"url": "."}],
        telemetry={"tracing": False, "metrics": False, "logs": False},
        static_url="/static/docs",
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _leave_to_the_gate, RequestValidationError: _leave_to_the_gate},
    )
    asking = cells, rankings, forecasts, evaluations, views, labels
    for part in (datasets, previews, jobs, models, *asking, aliases, observations, keys, health):
        app.include_router(part.router)
    dashboard.mount(app)
    app.add_api_route("/docs", _reference, include_in_schema=False)
    queries = {
        route.path.rpartition("/")[2]: route.endpoint
        for part in asking
        for route in part.router.routes
        if isinstance(route, APIRoute) and route.methods == {"POST"}
    }
    app.add_middleware(Gate, context=context, queries=queries, append=observations.append)
    app.openapi = cache(lambda: openapi.finish_document(app))  # type: ignore[method-assign]
    return app


async def _reference() -> Response:
    """Its addresses are relative, so that it works under a proxy's path prefix."""
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="Tuckerbox API",
        swagger_js_url="static/docs/swagger-ui-bundle.js",
        swagger_css_url="static/docs/swagger-ui.css",
        swagger_favicon_url="static/docs/favicon.png",
        swagger_ui_parameters={"validatorUrl": None},
    )


async def _leave_to_the_gate(request: Request, error: Exception) -> Response:
    raise error
