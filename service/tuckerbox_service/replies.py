"""Answers about a model, as JSON or as a streamed table. Each names the model that gave it."""

import time
from collections.abc import Iterator
from itertools import chain
from typing import Any

import orjson
import pyarrow as pa
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from tuckerbox import parallel, supervision
from tuckerbox.formats.writers import MEDIA_TYPES, TableFormat, encode
from tuckerbox.parallel import CORES
from tuckerbox.queries.sizes import AS_TEXT
from tuckerbox_service.context import Context, header
from tuckerbox_service.errand import current_errand
from tuckerbox_service.threads import Threads

MODEL_HEADER = "tuckerbox-model"
_MODEL_HEADER = MODEL_HEADER.encode()
_BATCH_ROWS = 131_072
_FORMATS = {media_type.partition(";")[0]: name for name, media_type in MEDIA_TYPES.items()}
# Streams do their work as they go. On the common threads, many of them would crowd out the database calls,
# and on every core, small queries.
_STREAMING = Threads(max(2, CORES - 1))
# While small queries keep coming, each thread beyond these takes their core or their turn at the GIL.
_GIVING_WAY, _GIVING_WAY_SECONDS = Threads(max(1, CORES // 2)), 0.05
# Loops in Python share the GIL, so a second thread would finish none sooner, and would delay small queries.
_LOOPING = Threads(1)
_TURN_SECONDS = 0.002  # the longest that a small query has to share the GIL with them


class _JsonReply(Response):
    """Starlette's constructor takes a tenth of a small query's time to work these headers out."""

    status_code, background = 200, None

    def __init__(self, model_id: str, body: bytes) -> None:
        self.body = body
        self.raw_headers = [
            (_MODEL_HEADER, model_id.encode()),
            (b"content-length", b"%d" % len(body)),
            (b"content-type", b"application/json"),
        ]


class _Stream(StreamingResponse):
    """Each piece is made on a thread once the client has taken the last but one."""

    def __init__(self, model_id: str, pieces: Iterator[bytes], format: TableFormat, looped: bool) -> None:
        super().__init__((), headers={MODEL_HEADER: model_id}, media_type=MEDIA_TYPES[format])
        self._pieces, self._looped = pieces, looped

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        while piece := await self._piece(scope["tuckerbox.context"]):
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})

    async def _piece(self, shared: Context) -> bytes:
        step = current_errand.get().step
        if self._looped:
            return await step(self._next, _LOOPING)
        if time.perf_counter() < shared.quick_query_at + _GIVING_WAY_SECONDS:
            return await step(self._next_on_one_core, _GIVING_WAY)
        return await step(self._next, _STREAMING)

    def _next(self) -> bytes:
        return next(self._pieces, b"")

    def _next_on_one_core(self) -> bytes:
        with parallel.threads(1):
            return self._next()


class _Results(Response):
    """Gathered a turn at a time, and sent only when whole, since any one of them may be refused."""

    def __init__(self, model_id: str, results: Iterator[dict[str, Any]]) -> None:
        self._model_id, self._results = model_id, results
        self._encoded: list[bytes] = []
        self._whole = self._gather()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        while not self._whole:
            self._whole = await current_errand.get().step(self._gather, _LOOPING)
        body = b'{"model":%s,"results":[%s]}' % (orjson.dumps(self._model_id), b",".join(self._encoded))
        await _JsonReply(self._model_id, body)(scope, receive, send)

    def _gather(self) -> bool:
        """Whether they are all there."""
        deadline, found = time.perf_counter() + _TURN_SECONDS, []
        while (result := next(self._results, None)) is not None:
            found.append(result)
            if time.perf_counter() > deadline:
                break
        if found:
            self._encoded.append(orjson.dumps(found, None, orjson.OPT_SERIALIZE_NUMPY)[1:-1])
        return result is None


def json_reply(model_id: str, document: dict[str, Any]) -> Response:
    body = orjson.dumps({"model": model_id} | document, None, orjson.OPT_SERIALIZE_NUMPY)
    supervision.reserve("answer", len(body))
    return _JsonReply(model_id, body)


def results_reply(model_id: str, results: Iterator[dict[str, Any]]) -> Response:
    """For `results` that a loop in Python works out one by one."""
    return _Results(model_id, results)


def table_reply(
    model_id: str,
    rows: pa.Table | pa.RecordBatchReader,
    format: TableFormat,
    field: str = "items",
    head: dict[str, Any] | None = None,
    looped: bool = False,
) -> Response:
    """As JSON, the rows are the `field` of an object that begins with `head`.

    Whoever made a reader has reserved for its batches. `looped` says that a loop in Python works them out.
    """
    if isinstance(rows, pa.Table):
        supervision.reserve("answer", rows.nbytes + AS_TEXT * rows.slice(0, _BATCH_ROWS).nbytes)
        rows = rows.to_reader(_BATCH_ROWS)
    pieces = encode(rows, format)
    if format == "json":
        opening = orjson.dumps({"model": model_id, **(head or {}), field: None}).removesuffix(b"null}")
        pieces = chain([opening], pieces, [b"}"])
    return _Stream(model_id, pieces, format, looped)


def accepted_format(request: Request, default: TableFormat) -> TableFormat:
    """The format that the Accept header names first, if it is one of ours."""
    first = header(request, b"accept").partition(",")[0].partition(";")[0]
    return _FORMATS.get(first.strip(), default)
