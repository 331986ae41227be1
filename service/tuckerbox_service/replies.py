"""Answers about a model, as JSON or as a streamed table. Each names the model that gave it."""

from itertools import chain
from typing import Any

import orjson
import pyarrow as pa
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from tuckerbox.writers import MEDIA_TYPES, TableFormat, encode
from tuckerbox_service.context import header

MODEL_HEADER = "tuckerbox-model"
_BATCH_ROWS = 131_072
_FORMATS = {media_type.partition(";")[0]: name for name, media_type in MEDIA_TYPES.items()}


def json_reply(model_id: str, document: dict[str, Any]) -> Response:
    body = orjson.dumps({"model": model_id} | document, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, headers={MODEL_HEADER: model_id}, media_type="application/json")


def table_reply(
    model_id: str, rows: pa.Table | pa.RecordBatchReader, format: TableFormat, field: str = "items"
) -> Response:
    pieces = encode(rows.to_reader(_BATCH_ROWS) if isinstance(rows, pa.Table) else rows, format)
    if format == "json":
        pieces = chain([f'{{"model":"{model_id}","{field}":'.encode()], pieces, [b"}"])
    return StreamingResponse(pieces, headers={MODEL_HEADER: model_id}, media_type=MEDIA_TYPES[format])


def accepted_format(request: Request, default: TableFormat) -> TableFormat:
    """The format that the Accept header names first, if it is one of ours."""
    first = header(request, b"accept").partition(",")[0].partition(";")[0]
    return _FORMATS.get(first.strip(), default)
