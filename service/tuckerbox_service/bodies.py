"""Request bodies: JSON in memory, and files streamed to disk. Both stop at their limit."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
from pydantic import ByteSize
from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox_service.context import context_of, header
from tuckerbox_service.errand import current_errand
from tuckerbox_service.parsing import SMALL_BYTES, Body, parse_json
from tuckerbox_store.records import Idempotency
from tuckerbox_store.settings import MIB

_FEW_VALUES = 50_000
_ONE_FILE = "send one file, with a file name, in the field `file`; options go in the URL's query"


async def read_small_body(request: Request) -> bytes:
    """It counts against the memory budget until the request ends."""
    limit, errand = context_of(request).settings.max_json_bytes, current_errand.get()
    if 0 < _declared_size(request) <= min(limit, SMALL_BYTES) and not errand.connection.receiving:
        return (await _receive(request))[0]  # all of it is here, and a timer costs a tenth of a small query
    body = b"".join([piece async for piece in _pieces(request, limit, "TUCKERBOX_MAX_JSON_BYTES", limit)])
    errand.shrink_body(len(body))
    return body


async def read_json(request: Request, shape: type[Body]) -> Body:
    """For requests that hold no data, such as jobs and aliases."""
    body = await read_small_body(request)
    parse = partial(parse_json, shape, body, _FEW_VALUES)
    return await context_of(request).compute(parse, brief=len(body) <= SMALL_BYTES)


@dataclass(frozen=True)
class Upload:
    path: Path
    """In a folder of its own, which lasts as long as the request."""
    content_type: str | None
    filename: str | None = None

    def idempotency(self, key: str | None, options: str = "") -> Idempotency | None:
        if key is None:
            return None
        with self.path.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.sha256(options.encode()))
        return Idempotency(key, digest.hexdigest())


@asynccontextmanager
async def receive_file(request: Request) -> AsyncIterator[Upload]:
    """The raw body, or the multipart field `file`."""
    with context_of(request).store.scratch.folder() as folder:
        upload = Upload(folder / "body", request.headers.get("content-type"))
        await _spool(request, upload.path)
        media_type, parameters = parse_options_header(upload.content_type)
        if media_type == b"multipart/form-data":
            upload = await run_in_threadpool(_file_of_form, upload.path, parameters.get(b"boundary"))
        # The readers reserve by the row. This is for their buffers and the labels, or an answer's batches.
        size = upload.path.stat().st_size
        current_errand.get().expect(size + min(64 * size, 64 * MIB))
        yield upload


async def has_body(request: Request) -> bool:
    """Some clients send an empty one in chunks, so the headers do not tell."""
    piece, more = b"", True
    while more and not piece:
        piece, more = await _next_piece(request, context_of(request).settings.stalled_body_seconds)
    return bool(piece)


async def _spool(request: Request, path: Path) -> None:
    limit, waiting = context_of(request).settings.max_body_bytes, bytearray()
    async with await anyio.open_file(path, "wb") as file:
        async for piece in _pieces(request, limit, "TUCKERBOX_MAX_BODY_BYTES", MIB):
            waiting += piece
            if len(waiting) >= MIB:
                await file.write(waiting)
                waiting.clear()
        await file.write(waiting)
    current_errand.get().shrink_body(0)


async def _pieces(request: Request, limit: ByteSize, setting: str, kept: int) -> AsyncIterator[bytes]:
    """`kept` is the most of them that the caller has in memory at a time."""
    patience = context_of(request).settings.stalled_body_seconds
    declared, size, more = _declared_size(request), 0, True
    while max(declared, size) <= limit:
        if not more:
            return
        piece, more = await _next_piece(request, patience)
        if size <= SMALL_BYTES < size + len(piece):
            await current_errand.get().hold_body(min(declared or kept, kept))
        size += len(piece)
        yield piece
    raise TooLarge(f"the body is larger than {limit.human_readable()} ({setting})")


async def _next_piece(request: Request, patience: float) -> tuple[bytes, bool]:
    try:
        async with asyncio.timeout(patience):
            return await _receive(request)
    except TimeoutError:
        raise HTTPException(408, f"no more of the body came for {patience:g} seconds") from None


async def _receive(request: Request) -> tuple[bytes, bool]:
    message = await request.receive()
    if message["type"] == "http.disconnect":
        raise ClientDisconnect
    return message.get("body", b""), message.get("more_body", False)


def _declared_size(request: Request) -> int:
    return int(header(request, b"content-length") or 0)


def _file_of_form(body: Path, boundary: bytes | None) -> Upload:
    files: list[File] = []

    def keep(part: File | Field) -> None:
        if files or part.field_name != b"file" or not isinstance(part, File):
            raise InvalidInput(f"multipart: {_ONE_FILE}")
        files.append(part)

    # A part without a file name is gathered in memory before `keep` can refuse it.
    config = {"UPLOAD_DIR": str(body.parent), "UPLOAD_DELETE_TMP": False, "MAX_FIELD_SIZE": MIB}
    ended: list[bool] = []
    try:
        parser = FormParser(
            "multipart/form-data", keep, keep, lambda: ended.append(True), boundary, config=config
        )
        with body.open("rb") as source:
            while piece := source.read(MIB):
                parser.write(piece)
    except FormParserError as error:
        raise InvalidInput(f"multipart: the body cannot be parsed ({error}); {_ONE_FILE}") from error
    if not (files and ended):
        raise InvalidInput("multipart: the body ends before the field `file` does")
    body.unlink()
    return _on_disk(files[0])


def _on_disk(part: File) -> Upload:
    if part.in_memory:
        part.flush_to_disk()
    part.close()
    assert part.actual_file_name
    filename = (part.file_name or b"").decode(errors="replace")
    return Upload(Path(part.actual_file_name.decode()), part.content_type, filename or None)
