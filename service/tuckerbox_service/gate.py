"""What every request passes through: an id, access, error rendering, metrics and the log."""

import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import structlog
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tuckerbox_service.access import Access
from tuckerbox_service.context import Context
from tuckerbox_service.problems import problem_response

log = structlog.get_logger()

Query: TypeAlias = Callable[[str, Request], Awaitable[Response]]

_QUERY_PATH = re.compile(r"/v1/models/([^/]+)/([a-z]+)").fullmatch
_USABLE_ID = re.compile(rb"[\w.:-]{1,128}").fullmatch
_PROBES = ("/healthz", "/readyz", "/metrics")


@dataclass(slots=True)
class _Exchange:
    request_id: str
    downstream: Send
    status: int = 0
    query: str | None = None

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            own = (b"x-request-id", self.request_id.encode()), (b"x-content-type-options", b"nosniff")
            message["headers"] = [*message.get("headers", ()), *own]
        return self.downstream(message)


class Gate:
    """Plain ASGI middleware.

    It calls the endpoints of POSTed model queries itself, because FastAPI's routing and injection cost
    more than a small query does.
    """

    def __init__(self, app: ASGIApp, context: Context, queries: Mapping[str, Query]) -> None:
        self._app = app
        self._context = context
        self._access = Access(context.settings)
        self._queries = queries

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, headers = time.perf_counter(), dict(scope["headers"])
        scope["tuckerbox.context"], scope["tuckerbox.headers"] = self._context, headers
        exchange = _Exchange(_request_id(headers), send)
        try:
            await self._dispatch(scope, receive, headers, exchange)
        except Exception as error:
            if exchange.status:
                raise  # the server breaks the connection, so a cut stream cannot pass for a whole one
            await problem_response(error, exchange.request_id)(scope, receive, exchange.send)
        finally:
            self._record(scope, exchange, time.perf_counter() - started)

    async def _dispatch(
        self, scope: Scope, receive: Receive, headers: dict[bytes, bytes], exchange: _Exchange
    ) -> None:
        method, path = scope["method"], scope["path"]
        if method == "POST" and (match := _QUERY_PATH(path)) and match[2] in self._queries:
            exchange.query = match[2]
            self._access.admit(path, headers, writes=False)
            response = await self._queries[match[2]](match[1], Request(scope, receive))
            await response(scope, receive, exchange.send)
            return
        self._access.admit(path, headers, writes=method not in ("GET", "HEAD"))
        with structlog.contextvars.bound_contextvars(request=exchange.request_id):
            await self._app(scope, receive, exchange.send)

    def _record(self, scope: Scope, exchange: _Exchange, seconds: float) -> None:
        self._context.metrics.observe(_route(scope, exchange), exchange.status, seconds)
        if exchange.status >= 400 or not (exchange.query or scope["path"] in _PROBES):
            what = {"method": scope["method"], "path": scope["path"], "status": exchange.status}
            log.info("request", request=exchange.request_id, seconds=round(seconds, 4), **what)


def _request_id(headers: dict[bytes, bytes]) -> str:
    given = headers.get(b"x-request-id")
    return given.decode() if given and _USABLE_ID(given) else f"{random.getrandbits(64):016x}"


def _route(scope: Scope, exchange: _Exchange) -> str:
    """A label for the metrics, out of a fixed set."""
    if exchange.query:
        return f"POST /v1/models/{{model}}/{exchange.query}"
    route = scope.get("route")
    if route and scope["method"] in getattr(route, "methods", ()):
        return f"{scope['method']} {route.path}"
    return "other"
