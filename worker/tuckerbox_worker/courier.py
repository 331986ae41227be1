"""Sends webhooks, signed per Standard Webhooks, on a thread that no fit waits for."""

import asyncio
import json
import threading
from contextlib import suppress
from datetime import UTC, datetime

import httpx
import structlog
from standardwebhooks import Webhook

from tuckerbox_store.errors import Unavailable
from tuckerbox_store.store import Store
from tuckerbox_store.webhooks import Delivery

log = structlog.get_logger()

AT_ONCE = 64
POLL_SECONDS = 0.5


class Courier:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._signer = Webhook(store.settings.webhook_key)

    def run(self, stopping: threading.Event) -> None:
        asyncio.run(self._run(stopping))

    async def _run(self, stopping: threading.Event) -> None:
        sending: set[asyncio.Task[None]] = set()
        async with httpx.AsyncClient(follow_redirects=False, timeout=None) as client:
            while not stopping.is_set():
                sending = {task for task in sending if not task.done()}
                with suppress(Unavailable):
                    due = await asyncio.to_thread(self._store.webhooks.claim, AT_ONCE - len(sending))
                    sending |= {asyncio.create_task(self._deliver(client, delivery)) for delivery in due}
                await asyncio.sleep(POLL_SECONDS)

    async def _deliver(self, client: httpx.AsyncClient, delivery: Delivery) -> None:
        try:
            status = await self._post(client, delivery)
            delivered, answer = httpx.codes.is_success(status), str(status)
        except Exception as error:
            delivered, answer = False, type(error).__name__  # its text may hold the URL
        log.info("webhook", job=delivery.job.id, attempt=delivery.attempt, delivered=delivered, answer=answer)
        with suppress(Unavailable):
            await asyncio.to_thread(self._store.webhooks.settle, delivery, delivered)

    async def _post(self, client: httpx.AsyncClient, delivery: Delivery) -> int:
        self._store.webhooks.check(delivery.url)  # the list may have changed since the job came
        job, now = delivery.job.model_dump(mode="json"), datetime.now(UTC)
        body = json.dumps({"type": f"job.{job['state']}", "timestamp": job["ended_at"], "data": job})
        headers = {
            "content-type": "application/json",
            "webhook-id": job["id"],
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(job["id"], now, body),
        }
        async with (
            asyncio.timeout(self._store.settings.webhook_timeout_seconds),
            client.stream("POST", delivery.url, content=body, headers=headers) as response,
        ):
            return response.status_code
