"""Celery carries wake-ups and nothing else, so a message that is lost or doubled costs only time."""

import sqlite3
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import quote, urlsplit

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
    "broker_channel_error_retry": True,  # a Redis that has become a replica answers, but with errors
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
        self._sender, self._next_message = ThreadPoolExecutor(1), threading.Lock()
        self._file = None if settings.broker_url else settings.data_dir.resolve() / "broker.sqlite"
        if settings.broker_url:
            self._use_redis(settings.broker_url.get_secret_value())
        else:
            self._use_file()

    def send(self) -> None:
        """Call after the commit. It returns at once, and calls that find a message waiting share it."""
        if self._next_message.acquire(blocking=False):
            self._sender.submit(self._publish)

    def check(self) -> None:
        """Raise Unavailable unless the broker would take a message."""
        try:
            with self._connected() as connection:
                if not self._file:
                    # It pushes nothing, but a Redis that is read-only or full refuses it.
                    connection.default_channel.client.lpushx(f"{QUEUE}.absent", "")
        except Exception as error:
            raise Unavailable("the broker is not available") from error

    def prune(self) -> None:
        """The embedded transport marks messages as consumed and never deletes them."""
        if self._file:
            with closing(sqlite3.connect(self._file, isolation_level=None)) as connection:
                connection.execute("DELETE FROM kombu_message WHERE NOT visible")

    def _publish(self) -> None:
        self._next_message.release()
        try:
            with self._connected() as connection:
                self.app.send_task(TASK, ignore_result=True, connection=connection)
        except Exception as error:  # a sweeper sends another
            log.warning("could not wake a worker", cause=str(error))

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        """Anew each time: after a failover, a kept connection would still lead to the old primary."""
        with self.app.connection_for_write() as connection:
            yield connection.ensure_connection(max_retries=0)

    def _use_redis(self, url: str) -> None:
        if not all(map(_is_redis_url, url.split(";"))):  # kombu takes each part for a server
            raise Misconfigured(
                "TUCKERBOX_BROKER_URL: use redis://:password@host:port/0 or rediss://, "
                "with the password percent-encoded"
            )
        # Unless told to, here or by the URL's own options, kombu checks no certificate.
        tls = {"ssl_cert_reqs": "required"} if url.startswith("rediss") else None
        self._point_at(url, broker_transport_options=_REDIS, broker_use_ssl=tls)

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


def _is_redis_url(text: str) -> bool:
    """A password that is cut at a '/', '?' or '#' would be logged as the port or the database."""
    try:
        url = urlsplit(text)
        return (
            url.scheme in ("redis", "rediss") and url.port != 0 and url.netloc.count("@") == text.count("@")
        )
    except ValueError:
        return False
