"""What every request passes through: an id, access, its share of memory, errors, metrics and the log."""

import random
import re
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import structlog
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tuckerbox import spill
from tuckerbox_service.access import Access, Caller, Use, admit
from tuckerbox_service.context import Context
from tuckerbox_service.errand import Abandoned, Errand, current_errand
from tuckerbox_service.locations import behind_a_proxy
from tuckerbox_service.problems import problem_response

log = structlog.get_logger()

Endpoint: TypeAlias = Callable[[str, Request], Awaitable[Response]]

_NAMED_PATH = re.compile(r"/v1/(models|aliases)/([^/]+)/([a-z]+)").fullmatch
_USABLE_ID = re.compile(rb"[\w.:-]{1,128}").fullmatch
_PROBES = ("/healthz", "/readyz", "/metrics")


@dataclass(frozen=True, slots=True)
class _Shortcut:
    endpoint: Endpoint
    use: Use
    route: str


@dataclass(slots=True)
class _Exchange:
    request_id: str
    downstream: Send
    status: int = 0
    shortcut: _Shortcut | None = None
    caller: Caller | None = None

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            own = (b"x-request-id", self.request_id.encode()), (b"x-content-type-options", b"nosniff")
            message["headers"] = [*message.get("headers", ()), *own]
        return self.downstream(message)


class Gate:
    """Plain ASGI middleware.

    It calls the endpoints of POSTed model queries and appends itself, because FastAPI's routing and
    injection cost more than a small query does.
    """

    def __init__(
        self, app: ASGIApp, context: Context, queries: Mapping[str, Endpoint], append: Endpoint
    ) -> None:
        self._app = app
        self._context = context
        self._access = Access(context.settings, context.store.keys, context.board.page("rates"))
        self._shortcuts = {
            ("models", name): _Shortcut(endpoint, "reads", f"POST /v1/models/{{model}}/{name}")
            for name, endpoint in queries.items()
        }
        self._shortcuts["aliases", "observations"] = _Shortcut(
            append, "appends", "POST /v1/aliases/{name}/observations"
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, headers = time.perf_counter(), dict(scope["headers"])
        scope["tuckerbox.context"], scope["tuckerbox.headers"] = self._context, headers
        exchange = _Exchange(_request_id(headers), send)
        errand = Errand(self._context.budget, scope["state"]["connection"])
        current_errand.set(errand)
        spill.folder.set(self._context.spill_folder)
        try:
            await self._dispatch(scope, receive, headers, exchange)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # or what they hold would await the garbage collector
            if not exchange.status:
                await problem_response(error, exchange.request_id)(scope, receive, exchange.send)
            elif not isinstance(error, Abandoned):
                raise  # the server breaks the connection, so a cut stream cannot pass for a whole one
        finally:
            self._record(scope, exchange, time.perf_counter() - started)
            if errand.holds_memory:
                await errand.end()

    async def _dispatch(
        self, scope: Scope, receive: Receive, headers: dict[bytes, bytes], exchange: _Exchange
    ) -> None:
        method, path = scope["method"], scope["path"]
        match = _NAMED_PATH(path) if method == "POST" else None
        shortcut = exchange.shortcut = self._shortcuts.get((match[1], match[3])) if match else None
        exchange.caller = await self._access.identify(path, headers)
        if exchange.caller:
            current_errand.get().owner = exchange.caller.key_id or ""
            admit(
                exchange.caller,
                path,
                shortcut.use if shortcut else "reads" if method in ("GET", "HEAD") else "writes",
            )
        if match and shortcut:
            response = await shortcut.endpoint(match[2], Request(scope, receive))
            await response(scope, receive, exchange.send)
            return
        with structlog.contextvars.bound_contextvars(request=exchange.request_id):
            await self._app(scope, receive, behind_a_proxy(scope, exchange.send))

    def _record(self, scope: Scope, exchange: _Exchange, seconds: float) -> None:
        self._context.metrics.observe(_route(scope, exchange), exchange.status, seconds)
        if exchange.status >= 400 or not (exchange.shortcut or scope["path"] in _PROBES):
            what = {"method": scope["method"], "path": scope["path"], "status": exchange.status}
            if (caller := exchange.caller) and caller.key_id:
                what |= {"key": caller.key_id, "project": caller.project}
            log.info("request", request=exchange.request_id, seconds=round(seconds, 4), **what)


def _request_id(headers: dict[bytes, bytes]) -> str:
    given = headers.get(b"x-request-id")
    return given.decode() if given and _USABLE_ID(given) else f"{random.getrandbits(64):016x}"


def _route(scope: Scope, exchange: _Exchange) -> str:
    """A label for the metrics, out of a fixed set."""
    if exchange.shortcut:
        return exchange.shortcut.route
    route = scope.get("route")
    if route and scope["method"] in getattr(route, "methods", ()):
        return f"{scope['method']} {route.path}"
    return "other"
