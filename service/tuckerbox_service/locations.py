"""A `Location` that keeps the path prefix which a proxy took off the request, without knowing that prefix."""

from collections.abc import Awaitable
from urllib.parse import urlsplit

from starlette.types import Message, Scope, Send

_OF_PROXIES = (b"forwarded", b"x-forwarded-", b"x-real-ip", b"via")


def behind_a_proxy(scope: Scope, send: Send) -> Send:
    """A `send` that makes `Location` relative to the request. Direct callers keep the plain path."""
    plain_nginx = scope["http_version"] == "1.0"
    if not (plain_nginx or any(name.startswith(_OF_PROXIES) for name, _ in scope["headers"])):
        return send
    root = b"../" * (scope["raw_path"].count(b"/") - 1) or b"./"

    def relative(location: bytes) -> bytes:
        return root + urlsplit(location)._replace(scheme=b"", netloc=b"").geturl().lstrip(b"/")

    def sending(message: Message) -> Awaitable[None]:
        if fields := message.get("headers"):
            message["headers"] = [
                (name, relative(value) if name == b"location" else value) for name, value in fields
            ]
        return send(message)

    return sending
