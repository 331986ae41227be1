"""A worker process: Celery's consumer, the sweeper and the webhook courier, each on a thread."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog
from celery.worker.consumer import Consumer

from tuckerbox_store.errors import Unavailable
from tuckerbox_store.settings import Settings
from tuckerbox_store.store import Store
from tuckerbox_store.wakeups import POLL_SECONDS, TASK
from tuckerbox_worker.courier import Courier
from tuckerbox_worker.runner import Runner
from tuckerbox_worker.sweeper import Sweeper

log = structlog.get_logger()


def run_worker(settings: Settings) -> bool:
    """Work until SIGTERM or SIGINT, then give running jobs back. False if a part ended by itself."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    store = Store(settings)
    runner = Runner(store, stopping)
    sweeper = Sweeper(store, runner)
    parts = [_start(_consume, store, runner), _start(sweeper.run, stopping)]
    if settings.webhook_hosts:
        parts.append(_start(Courier(store).run, stopping))
    log.info("worker started", concurrent_fits=settings.concurrent_fits)
    while all(part.is_alive() for part in parts) and not stopping.is_set():
        parts[0].join(0.1)
    asked_to_stop = stopping.is_set()
    stopping.set()
    runner.close()
    with suppress(Unavailable):
        sweeper.sign_off()
    store.close()
    log.info("worker stopped")
    return asked_to_stop


def _start(part: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=part, args=arguments, daemon=True)
    thread.start()
    return thread


class _PacedConsumer(Consumer):  # type: ignore[misc]
    """Celery pauses only between connections that fail, and a read-only Redis accepts them."""

    def connect(self) -> Any:
        if self.restart_count > 0:
            time.sleep(1)
        return super().connect()


def _consume(store: Store, runner: Runner) -> None:
    def wake() -> None:
        runner.drain()

    app = store.wakeups.app
    app.task(name=TASK, shared=False)(wake)
    app.set_default()
    worker = app.WorkController(
        pool_cls="threads",
        consumer_cls=_PacedConsumer,
        concurrency=store.settings.concurrent_fits,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    )
    if worker.use_eventloop:
        # A pool thread's ack waits for the loop to wake, and the next wake-up waits for that ack.
        worker.timer.call_repeatedly(POLL_SECONDS, lambda: None)
    worker.start()
