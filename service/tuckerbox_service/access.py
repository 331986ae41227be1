"""Who may call what, and how often."""

import hashlib
import time
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeAlias
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException

from tuckerbox_service.listening import is_loopback
from tuckerbox_store.errors import Overloaded
from tuckerbox_store.settings import Settings

# None of these shows data, and a browser cannot send a key when it opens a page.
_OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
_OPEN_FOLDER = "/static/"

_BURST_SECONDS = 5

Use: TypeAlias = Literal["reads", "writes", "appends"]


class _Allowance:
    """A token bucket."""

    def __init__(self, settings: Settings, setting: str) -> None:
        self._per_second: float = getattr(settings, setting)
        self._setting = f"TUCKERBOX_{setting.upper()}"
        self._burst = self._tokens = max(1, self._per_second * _BURST_SECONDS)
        self._counted_at = time.monotonic()

    def spend(self) -> None:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * self._per_second)
        self._counted_at = now
        if self._tokens < 1:
            raise Overloaded(f"more than {self._per_second:g} requests a second ({self._setting}); slow down")
        self._tokens -= 1


@dataclass(frozen=True)
class _Caller:
    allowances: dict[Use, _Allowance]


def _caller(settings: Settings, may_write: bool) -> _Caller:
    uses: list[Use] = ["reads", "writes", "appends"] if may_write else ["reads"]
    return _Caller({use: _Allowance(settings, f"max_{use}_per_second") for use in uses})


class Access:
    def __init__(self, settings: Settings) -> None:
        self._local_user = _caller(settings, may_write=True)
        self._by_key = {
            _digest(key.get_secret_value().encode()): _caller(settings, may_write)
            for keys, may_write in [(settings.api_keys, True), (settings.read_only_api_keys, False)]
            for key in keys
        }

    def admit(self, path: str, headers: dict[bytes, bytes], use: Use) -> None:
        if not self._by_key:
            _require_local_origin(headers)
        if path in _OPEN_PATHS or path.startswith(_OPEN_FOLDER):
            return
        caller = self._identify(headers) if self._by_key else self._local_user
        allowance = caller.allowances.get(use)
        if allowance is None:
            raise HTTPException(403, "this key is read-only; use one of TUCKERBOX_API_KEYS")
        allowance.spend()

    def _identify(self, headers: dict[bytes, bytes]) -> _Caller:
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        caller = self._by_key.get(_digest(key.strip())) if scheme.lower() == b"bearer" else None
        if caller is None:
            detail = "send a valid API key as `Authorization: Bearer KEY`"
            raise HTTPException(401, detail, {"www-authenticate": "Bearer"})
        return caller


def _digest(key: bytes) -> bytes:
    """Keys are looked up by digest, so the time that a lookup takes tells nothing about them."""
    return hashlib.sha256(key).digest()


def _require_local_origin(headers: dict[bytes, bytes]) -> None:
    """Without keys, keep out web pages: by a name rebound to this machine, or by a cross-site request."""
    host, origin = headers.get(b"host", b""), headers.get(b"origin")
    if not _is_local_host(host):
        raise HTTPException(403, "Host: without TUCKERBOX_API_KEYS, only localhost is served")
    if origin is not None and origin.partition(b"://")[2] != host:
        raise HTTPException(403, "Origin: without TUCKERBOX_API_KEYS, other sites' pages are refused")


@lru_cache(maxsize=16)
def _is_local_host(header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{header.decode()}").hostname or "")
    except ValueError:
        return False
