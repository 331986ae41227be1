"""Answers about a model, as JSON or as a streamed table. Each names the model that gave it."""

from collections.abc import AsyncIterator, Iterator
from itertools import chain
from typing import Any

import anyio
import orjson
import pyarrow as pa
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from tuckerbox.formats.writers import MEDIA_TYPES, TableFormat, encode
from tuckerbox.parallel import CORES
from tuckerbox_service.context import header

MODEL_HEADER = "tuckerbox-model"
_MODEL_HEADER = MODEL_HEADER.encode()
_BATCH_ROWS = 131_072
_FORMATS = {media_type.partition(";")[0]: name for name, media_type in MEDIA_TYPES.items()}
# Streams do their work as they go. On the common threads, many of them would crowd out the database calls.
_STREAMING = anyio.CapacityLimiter(max(8, CORES))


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


def json_reply(model_id: str, document: dict[str, Any]) -> Response:
    body = orjson.dumps({"model": model_id} | document, None, orjson.OPT_SERIALIZE_NUMPY)
    return _JsonReply(model_id, body)


def table_reply(
    model_id: str,
    rows: pa.Table | pa.RecordBatchReader,
    format: TableFormat,
    field: str = "items",
    head: dict[str, Any] | None = None,
) -> Response:
    """As JSON, the rows are the `field` of an object that begins with `head`."""
    pieces = encode(rows.to_reader(_BATCH_ROWS) if isinstance(rows, pa.Table) else rows, format)
    if format == "json":
        opening = orjson.dumps({"model": model_id, **(head or {}), field: None}).removesuffix(b"null}")
        pieces = chain([opening], pieces, [b"}"])
    return StreamingResponse(
        _in_threads(pieces), headers={MODEL_HEADER: model_id}, media_type=MEDIA_TYPES[format]
    )


async def _in_threads(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    while piece := await anyio.to_thread.run_sync(next, pieces, b"", limiter=_STREAMING):
        yield piece


def accepted_format(request: Request, default: TableFormat) -> TableFormat:
    """The format that the Accept header names first, if it is one of ours."""
    first = header(request, b"accept").partition(",")[0].partition(";")[0]
    return _FORMATS.get(first.strip(), default)
