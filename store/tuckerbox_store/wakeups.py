"""Celery carries wake-ups and nothing else, so a message that is lost or doubled costs only time."""

import sqlite3
from contextlib import closing
from typing import Any
from urllib.parse import quote

import structlog
from celery import Celery
from filelock import FileLock
from kombu.transport import sqlalchemy as sql_transport

from tuckerbox_store.database import use_write_ahead_log
from tuckerbox_store.errors import Misconfigured, Unavailable
from tuckerbox_store.settings import Settings

log = structlog.get_logger()

TASK = "tuckerbox.wake"
QUEUE = "tuckerbox"
POLL_SECONDS = 0.05

_CELERY = {
    "task_default_queue": QUEUE,
    "task_ignore_result": True,
    "task_publish_retry": False,
    "accept_content": ["json"],
    "worker_prefetch_multiplier": 1,
    "worker_enable_remote_control": False,
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
}
# With ack emulation, an ack that fails in an outage stops the worker consuming for good.
# Without the timeouts, a frozen Redis blocks whoever publishes.
_REDIS = {"ack_emulation": False, "socket_timeout": 1, "socket_connect_timeout": 1, "max_retries": 0}


class EmbeddedTransport(sql_transport.Transport):  # type: ignore[misc]
    """kombu's SQL transport, made prompt. It would pass `polling_interval` on to SQLAlchemy as an option."""

    polling_interval = POLL_SECONDS

    def drain_events(self, connection: Any, timeout: float | None = None) -> Any:
        # Celery sends acks only between these calls, and takes no new message until it has.
        return super().drain_events(connection, timeout=POLL_SECONDS)


class Wakeups:
    def __init__(self, settings: Settings) -> None:
        self.app = Celery("tuckerbox", set_as_current=False)
        self.app.conf.update(_CELERY)
        self._file = None if settings.broker_url else settings.data_dir.resolve() / "broker.sqlite"
        if settings.broker_url:
            self._use_redis(settings.broker_url.get_secret_value())
        else:
            self._use_file()

    def send(self) -> None:
        """Call after the commit. A failure is only logged: a sweeper sends another."""
        try:
            self.app.send_task(TASK, ignore_result=True)
        except Exception as error:
            log.warning("could not wake a worker", cause=str(error))

    def check(self) -> None:
        try:
            with self.app.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except Exception as error:
            raise Unavailable("the broker is not available") from error

    def prune(self) -> None:
        """The embedded transport marks messages as consumed and never deletes them."""
        if self._file:
            with closing(sqlite3.connect(self._file, isolation_level=None)) as connection:
                connection.execute("DELETE FROM kombu_message WHERE NOT visible")

    def _use_redis(self, url: str) -> None:
        if not url.startswith(("redis://", "rediss://")):
            raise Misconfigured("TUCKERBOX_BROKER_URL: use redis://host:port/0 or rediss://, or leave it out")
        self._point_at(url, broker_transport_options=_REDIS)

    def _use_file(self) -> None:
        assert self._file
        use_write_ahead_log(self._file)
        self._point_at(
            f"sqlite:///{quote(str(self._file))}", broker_transport=f"{__name__}:EmbeddedTransport"
        )
        # kombu creates its tables and the queue's row without a lock of its own.
        with FileLock(f"{self._file}.lock"), self.app.connection_for_write() as connection:
            connection.default_channel.queue_declare(QUEUE)

    def _point_at(self, url: str, **options: Any) -> None:
        # These two outrank CELERY_BROKER_URL, which another application's environment may hold.
        self.app.conf.update(broker_read_url=url, broker_write_url=url, **options)
