"""uvicorn's fast HTTP protocol, with two things that only its slow one does."""

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 128 * 1024


class Protocol(HttpToolsProtocol):
    """Bounds a request's head, and keeps the body of a request that offers another protocol.

    httptools gathers a head of any size before a key is asked for. It also ends a request at its head
    if that has `Upgrade: h2c`, as those of Java's HttpClient and of `curl --http2` do.
    """

    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._head_bytes += len(data)
        try:
            while data:
                data = self._parse(data)
        except HttpParserError:
            self.send_400_response("this is not an HTTP/1.1 request")
            return
        if self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"the URL and headers are larger than {MAX_HEAD_BYTES:,} bytes")

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def _should_upgrade(self) -> bool:
        """uvicorn then starts no request, and `_parse` gives the parser a head without the offer."""
        return any(name == b"upgrade" for name, _ in self.headers)

    def _parse(self, data: bytes) -> bytes:
        """Gives what is still to parse."""
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as offer:
            if self._should_upgrade():
                start = b"%s %s HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
                fields = (b"%s: %s\r\n" % field for field in self.headers if field[0] != b"upgrade")
                self.parser = HttpRequestParser(self)
                return b"".join([start, *fields, b"\r\n", data[offer.args[0] :]])
        return b""
