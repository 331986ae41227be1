"""The one place where an error becomes an HTTP status and an RFC 9457 body."""

from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

import structlog
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from tuckerbox.errors import DamagedArchive, InvalidInput, TooLarge, TuckerboxError
from tuckerbox_service.errand import Abandoned
from tuckerbox_store.errors import (
    Conflict,
    DiskFull,
    Lapsed,
    NotFound,
    Overloaded,
    PreconditionFailed,
    Unavailable,
)
from tuckerbox_store.room import FULL

log = structlog.get_logger()

MEDIA_TYPE = "application/problem+json"
_LONGEST_DETAIL = 4000
_NOT_FIELDS = ("dict[", "list[", "[key]")  # pydantic puts these in a path too

_STATUS: dict[type[TuckerboxError], int] = {
    Abandoned: 400,
    NotFound: 404,
    Conflict: 409,
    PreconditionFailed: 412,
    TooLarge: 413,
    InvalidInput: 422,
    Overloaded: 429,
    DamagedArchive: 500,
    Lapsed: 503,
    DiskFull: 507,
    Unavailable: 503,
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    request_id: str


def problem_response(error: Exception, request_id: str) -> Response:
    status, detail = _explain(error)
    if status >= 500 and not isinstance(error, Unavailable):
        log.error("request failed", exc_info=error, request=request_id)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if status in (429, 503):
        headers["retry-after"] = "1"
    detail = detail[:_LONGEST_DETAIL].encode(errors="backslashreplace").decode()  # it may quote the input
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, request_id=request_id)
    return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)


def describe_faults(faults: Iterable[Mapping[str, Any]]) -> str:
    """pydantic's first few complaints, each after the field that it is about."""
    return "; ".join(_describe_fault(fault) for fault in list(faults)[:10])


def _describe_fault(fault: Mapping[str, Any]) -> str:
    steps = (str(step) for step in fault["loc"])
    field = ".".join(step for step in steps if not step.startswith(_NOT_FIELDS)) or "body"
    if fault["type"] == "extra_forbidden":
        return f"{field}: there is no such field; check the spelling against /docs"
    return f"{field}: {fault['msg']}"


def _explain(error: Exception) -> tuple[int, str]:
    match error:
        case TuckerboxError():
            return next((s for kind, s in _STATUS.items() if isinstance(error, kind)), 422), str(error)
        case RequestValidationError():
            return 422, describe_faults(fault | {"loc": fault["loc"][1:]} for fault in error.errors())
        case HTTPException(status_code=404 | 405):
            return error.status_code, "no route takes this method and path; /docs lists the routes"
        case HTTPException():
            return error.status_code, error.detail
        case ClientDisconnect():
            return 400, "the connection closed before the whole body had come"
        case OSError() if error.errno in FULL:
            return _explain(DiskFull())
        case MemoryError():
            return 503, "the server is out of memory; send less at a time"
        case _:
            return 500, "an internal error; the server's log has the details under this request_id"
