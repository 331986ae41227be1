"""Runs a POSTed query: on the event loop when it is small, since a thread would cost more than it does."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from starlette.requests import Request
from starlette.responses import Response

from tuckerbox.errors import InvalidInput
from tuckerbox_service.bodies import read_small_body
from tuckerbox_service.context import context_of
from tuckerbox_service.errand import current_errand
from tuckerbox_service.model_cache import Served
from tuckerbox_service.parsing import SMALL_BYTES
from tuckerbox_store.settings import Settings

INLINE_SECONDS = 0.005

Answering: TypeAlias = Callable[[Served, bytes, Settings], Response]


async def run_query(model: str, request: Request, answer: Answering) -> Response:
    """Inline if the body is small and the last query of this path and about this size was quick.

    Going by the clock covers what a body's size does not tell: the size of the model, and first-use set-up.
    """
    shared, body = context_of(request), await read_small_body(request)
    kind = request.scope["path"], len(body).bit_length()
    served = await shared.models.get(model)
    work = partial(answer, served, body, shared.settings)
    if len(body) > SMALL_BYTES:
        return await shared.compute(work)
    if served.quick.get(kind):
        shared.quick_query_at = time.perf_counter()
        deadline = shared.quick_query_at + INLINE_SECONDS
        try:
            if response := current_errand.get().run_here(work, deadline):
                return response
        finally:
            served.quick[kind] = time.perf_counter() < deadline

    def timed() -> Response:
        started = time.thread_time()  # which leaves out its waits for the GIL
        response = work()
        served.quick[kind] = time.thread_time() - started < INLINE_SECONDS
        return response

    return await shared.compute(timed, brief=True)


def check_limit(field: str, amount: int, settings: Settings, setting: str) -> None:
    limit = getattr(settings, setting)
    if amount > limit:
        raise InvalidInput(
            f"{field}: {amount:,} is past the limit of {limit:,} (TUCKERBOX_{setting.upper()}); "
            "ask for less at a time"
        )
