"""HTTP with retries. A request is sent again only if that cannot do its work twice."""

import logging
import secrets
import shutil
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from urllib.parse import quote

import httpx
import orjson
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_random_exponential

from tuckerbox_client.documents import Document, encode_json, without_none
from tuckerbox_client.errors import ApiError, ClientError, Unreachable

log = logging.getLogger("tuckerbox_client")

_PASSING = (429, 502, 503, 504)
_QUIET_SECONDS = 3


class Connection:
    def __init__(self, url: str, key: str | None, timeout: float, retry_seconds: float) -> None:
        if not url.startswith(("http://", "https://")):
            raise ClientError(f"the service's URL must begin with http:// or https://, and {url!r} does not")
        key = (key or "").strip()
        if not (key.isascii() and key.isprintable()):  # httpx would refuse it too, but quote it
            raise ClientError("the API key has a line break or a character outside ASCII; copy it again")
        headers = {"authorization": f"Bearer {key}"} if key else {}
        timeouts = httpx.Timeout(timeout, connect=min(timeout, 10))
        # Loading the certificates is slow, and plain HTTP has no use for them. This context trusts nobody.
        verify = url.startswith("https://") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            self.http = httpx.Client(
                base_url=f"{url.rstrip('/')}/v1", headers=headers, timeout=timeouts, verify=verify
            )
        except httpx.InvalidURL as error:
            raise ClientError(f"the service's URL cannot be used: {error}") from None
        self._address = self.http.base_url.netloc.decode()
        self._retry_seconds = retry_seconds

    def send(
        self, method: str, path: str, *, repeatable: bool = True, save_to: Path | None = None, **request: Any
    ) -> httpx.Response:
        """`request` is httpx's, but `json` takes dates and NumPy values, and a None leaves its field out."""
        if "json" in request:
            request["content"] = encode_json(without_none(request.pop("json")))
            request["headers"] = {"content-type": "application/json"} | request.get("headers", {})
        request["params"] = without_none(request.get("params", {}))
        retrying = Retrying(
            retry=retry_if_exception(_may_pass if repeatable else _had_no_effect),
            wait=wait_random_exponential(multiplier=0.2, min=0.05, max=4),
            stop=_after_first_failure(self._retry_seconds, self._address),
            reraise=True,
        )
        try:
            return retrying(self._send_once, method, path, save_to, request)
        except httpx.TransportError as error:
            cause = f"no answer from {self._address} ({error}); is `tuckerbox serve` running?"
            raise Unreachable(cause) from error

    def document(self, method: str, path: str, **request: Any) -> Document:
        found: Document = orjson.loads(self.send(method, path, **request).content)
        return found

    def create(self, path: str, key: str | None = None, **request: Any) -> Document:
        """Every attempt has the same key, so a lost answer does not leave two of what was created."""
        return self.document(
            "POST", path, headers={"idempotency-key": key or secrets.token_hex(16)}, **request
        )

    def upload(self, path: str, file: Path, key: str | None = None, **request: Any) -> Document:
        with file_part(file) as files:
            return self.create(path, key, files=files, **request)

    def listing(self, path: str, **filters: Any) -> Iterator[Document]:
        cursor = None
        while True:
            page = self.document("GET", path, params=filters | {"cursor": cursor})
            yield from page["items"]
            if (cursor := page["next"]) is None:
                return

    def _send_once(self, method: str, path: str, save_to: Path | None, request: Document) -> httpx.Response:
        with self.http.stream(method, path, **request) as response:
            if not response.is_success:
                raise _refusal(response)
            if save_to is None:
                response.read()
            else:
                _save(response, save_to)
        return response


def segment(name: str) -> str:
    """A name as one step of a path. Dots are escaped too, since httpx would resolve `..`."""
    return quote(name, safe="").replace(".", "%2E")


@contextmanager
def file_part(path: Path) -> Iterator[Document]:
    """httpx streams it, and rewinds it for each attempt. The service tells its format by the name."""
    with ExitStack() as opened:
        content: IO[bytes] = opened.enter_context(path.open("rb"))
        if not content.seekable():  # a pipe has no length, and can be read only once
            pipe, content = content, opened.enter_context(TemporaryFile())
            shutil.copyfileobj(pipe, content)
            content.flush()
        yield {"file": (path.name, content, "application/octet-stream")}


def _save(response: httpx.Response, path: Path) -> None:
    """A download that breaks off leaves what was at `path` as it was."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with partial.open("wb") as file:
            file.writelines(response.iter_bytes())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def _refusal(response: httpx.Response) -> ApiError:
    body = response.read()
    is_ours = response.headers.get("content-type") == "application/problem+json"
    detail = orjson.loads(body)["detail"] if is_ours else f"{response.reason_phrase} from {response.url.host}"
    return ApiError(response.status_code, detail, response.headers.get("x-request-id"))


def _after_first_failure(seconds: float, address: str) -> Callable[[RetryCallState], bool]:
    """Counted from the start, the time would be spent before a long upload or poll had failed once."""
    first: float | None = None
    told = False

    def stop(state: RetryCallState) -> bool:
        nonlocal first, told
        first = first or time.monotonic()
        waited = time.monotonic() - first + state.upcoming_sleep
        if _QUIET_SECONDS < waited <= seconds and not told:  # or the program would seem to hang
            log.warning("%s is down or busy; retrying for up to %g s", address, seconds)
            told = True
        return waited > seconds

    return stop


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, httpx.TransportError) or (
        isinstance(error, ApiError) and error.status in _PASSING
    )


def _had_no_effect(error: BaseException) -> bool:
    unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
    return unsent or (isinstance(error, ApiError) and error.status == 429)
