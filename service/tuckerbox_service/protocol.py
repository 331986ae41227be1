"""uvicorn's fast HTTP protocol, with bounds on what a connection may hold, and for how long."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 128 * 1024
MOST_PIPELINED = 1000
KEEP_ALIVE_SECONDS = 75  # longer than load balancers keep theirs
_LOOKS = 8  # at a connection, in the time that it may be silent


@dataclass(slots=True)
class Connection:
    """What ASGI does not tell a request. It is `scope["state"]["connection"]`."""

    gone: asyncio.Future[None]
    writable: asyncio.Event
    unsent: Callable[[], int]
    receiving: bool = False
    """Whether some of a body is yet to come."""


class Protocol(HttpToolsProtocol):
    """Bounds a request's head, ends silent connections, and keeps the body of an offer to upgrade.

    httptools gathers a head of any size before a key is asked for. It also ends a request at its head
    if that has `Upgrade: h2c`, as those of Java's HttpClient and of `curl --http2` do. uvicorn times only
    the pause between two requests.
    """

    _head_bytes = _reads = _drains = 0
    _offered = False

    def __init__(self, *arguments: Any, patience: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._patience = patience

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._connection = Connection(self.loop.create_future(), asyncio.Event(), self._unsent)
        self._connection.writable.set()
        self.app_state = self.app_state | {"connection": self._connection}
        self._watch(None, 0)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._next_look.cancel()
        self._connection.gone.set_result(None)
        self._connection.writable.set()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._connection.writable.clear()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._connection.writable.set()
        self._drains += 1

    def timeout_keep_alive_handler(self) -> None:
        """`_watch` does this."""

    def data_received(self, data: bytes) -> None:
        self._reads += not self._head_bytes  # a head's time runs from its first byte
        self._head_bytes += len(data)
        try:
            while data:
                data = self._parse(data)
        except HttpParserError:
            if self._head_bytes <= MAX_HEAD_BYTES:
                self.send_400_response("this is not an HTTP/1.1 request")
                return
        if self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"the URL and headers are larger than {MAX_HEAD_BYTES:,} bytes")
        elif len(self.pipeline) > MOST_PIPELINED:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        size = len(self.url)
        for name, value in self.headers:
            size += len(name) + len(value) + len(b": \r\n")
        if size > MAX_HEAD_BYTES:
            self._head_bytes = size
            raise HttpParserError
        self._head_bytes = 0
        self._offered = self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers)
        if not self._offered:
            self._connection.receiving = True
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes, self._connection.receiving = 0, False
        if not self._offered:
            super().on_message_complete()

    def _parse(self, data: bytes) -> bytes:
        """Gives what is still to parse, which after an offer begins with the same head without it."""
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as offer:
            if self._offered:
                start = b"%s %s HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
                fields = (b"%s: %s\r\n" % field for field in self.headers if field[0] != b"upgrade")
                self.parser = HttpRequestParser(self)
                return b"".join([start, *fields, b"\r\n", data[offer.args[0] :]])
        return b""

    def _unsent(self) -> int:
        return 0 if self._connection.gone.done() else self.transport.get_write_buffer_size()

    def _watch(self, before: object, since: float) -> None:
        """End the connection if it has stood still for too long, while it is the client's turn.

        A request that is being answered times its own body, so that it can say 408.
        """
        now, patience = self.loop.time(), self._patience
        state: object
        if unsent := self._unsent():
            state = self._drains, unsent
        elif self.cycle and not self.cycle.response_complete:
            state = object()
        else:
            state = self._reads
            if self.cycle and not (self._head_bytes or self._connection.receiving):
                patience = KEEP_ALIVE_SECONDS
        if state != before:
            since = now
        if now - since >= patience:
            self.transport.abort()
        else:
            pause = min(self._patience, KEEP_ALIVE_SECONDS) / _LOOKS
            self._next_look = self.loop.call_later(pause, self._watch, state, since)
