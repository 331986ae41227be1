"""Who may call what, and how often."""

import asyncio
import re
import time
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeAlias
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException

from tuckerbox_service.board import Page
from tuckerbox_service.listening import is_loopback
from tuckerbox_service.names import PATIENCE_SECONDS, shared_task
from tuckerbox_service.rates import Allowance
from tuckerbox_store import projects
from tuckerbox_store.errors import Unavailable
from tuckerbox_store.keys import PREFIX, Keys, digest_of
from tuckerbox_store.records import Scope
from tuckerbox_store.settings import Settings

# None of these shows data, and a browser cannot send a key when it opens a page.
_OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
_OPEN_FOLDER = "/static/"

_FOR_THE_OPERATOR = ("/metrics", "/v1/keys")
# A route that is not named here is closed to the scope `query`.
_PREDICTIONS = re.compile(
    r"/v1/(aliases/[^/]+|models/[^/]+(/(impute|score|recommend|similar|forecast))?)"
).fullmatch

TRUSTED_SECONDS = 1
"""For how long a process goes on taking a project's key without asking the database."""

Use: TypeAlias = Literal["reads", "writes", "appends"]


@dataclass
class Caller:
    key_id: str | None
    project: str
    scope: Scope
    allowances: dict[Use, Allowance]
    is_operator: bool = False
    checked_at: float = 0.0


current_caller: ContextVar[Caller] = ContextVar("caller")


def require_stored_cells(field: str) -> None:
    if current_caller.get().scope == "query":
        raise HTTPException(403, f"{field}: a key of the scope `query` can only ask for predictions")


class Access:
    def __init__(self, settings: Settings, keys: Keys, rates: Page) -> None:
        self._settings = settings
        self._keys = keys
        self._rates = rates
        self._local_user = self._caller(None, projects.DEFAULT, "write", is_operator=True)
        scopes: dict[str, Scope] = {"api_keys": "write", "read_only_api_keys": "read"}
        self._operators = {
            digest_of(key.get_secret_value().encode()): self._caller(
                f"{setting}[{place}]", projects.DEFAULT, scope, is_operator=True
            )
            for setting, scope in scopes.items()
            for place, key in enumerate(getattr(settings, setting))
        }
        self._of_projects: dict[bytes, Caller] = {}
        self._checking: dict[bytes, asyncio.Task[None]] = {}
        self._outage_until = 0.0

    async def identify(self, path: str, headers: dict[bytes, bytes]) -> Caller | None:
        """None for a path that is open to all. From here on the request sees the caller's project alone."""
        if not self._operators:
            _require_local_origin(headers)
        if path in _OPEN_PATHS or path.startswith(_OPEN_FOLDER):
            return None
        caller: Caller | None = self._local_user
        if self._operators:
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            digest = digest_of(key := key.strip() if scheme.lower() == b"bearer" else b"")
            caller = self._operators.get(digest)
            if caller is None and key.startswith(PREFIX.encode()):
                caller = await self._of_a_project(digest)
        if caller is None:
            detail = "send a valid API key as `Authorization: Bearer KEY`"
            raise HTTPException(401, detail, {"www-authenticate": "Bearer"})
        current_caller.set(caller)
        projects.current.set(caller.project)
        return caller

    async def _of_a_project(self, digest: bytes) -> Caller | None:
        known = self._of_projects.get(digest)
        if known and time.monotonic() < known.checked_at + TRUSTED_SECONDS:
            return known
        if digest not in self._checking:
            self._checking[digest] = shared_task(self._check(digest))
        patience = 0 if time.monotonic() < self._outage_until else PATIENCE_SECONDS
        try:
            async with asyncio.timeout(patience if known else None):
                await asyncio.shield(self._checking[digest])
        except (Unavailable, TimeoutError):
            if not known:
                raise
            # Queries go on through a database outage, and only the first waits.
            known.checked_at = time.monotonic()
            self._outage_until = known.checked_at + TRUSTED_SECONDS + PATIENCE_SECONDS
        return self._of_projects.get(digest)

    async def _check(self, digest: bytes) -> None:
        try:
            began, key = time.monotonic(), await asyncio.to_thread(self._keys.by_digest, digest)
        finally:
            del self._checking[digest]
        self._outage_until = 0.0
        if key is None:
            self._of_projects.pop(digest, None)
        else:
            self._of_projects.setdefault(
                digest, self._caller(key.id, key.project, key.scope)
            ).checked_at = began

    def _caller(self, key_id: str | None, project: str, scope: Scope, is_operator: bool = False) -> Caller:
        uses: list[Use] = ["reads", "writes", "appends"] if scope == "write" else ["reads"]
        allowances = {
            use: Allowance(self._rates, key_id, self._settings, f"max_{use}_per_second") for use in uses
        }
        return Caller(key_id, project, scope, allowances, is_operator)


def admit(caller: Caller, path: str, use: Use) -> None:
    if (allowance := caller.allowances.get(use)) is None:
        raise HTTPException(
            403, "this key is read-only; use one of TUCKERBOX_API_KEYS, or of the scope `write`"
        )
    if not caller.is_operator and path.startswith(_FOR_THE_OPERATOR):
        raise HTTPException(403, "this is for the operator's keys, and not for a project's")
    if caller.scope == "query" and not _PREDICTIONS(path):
        require_stored_cells(path)
    allowance.spend()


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
