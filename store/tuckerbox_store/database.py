"""SQLite and PostgreSQL behind one pair of calls: `read` and `write`."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import alembic.command
import alembic.config
import alembic.util
import sqlalchemy as sa
import structlog
from filelock import FileLock
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from tuckerbox_store.errors import DiskFull, Misconfigured, Unavailable
from tuckerbox_store.room import Reserve, is_full
from tuckerbox_store.settings import Settings

log = structlog.get_logger()

_WRITE_LOCK = int.from_bytes(b"tuckerbx")
_SQLITE_WAIT_SECONDS = 15
# The defaults of the last two depend on how SQLite was built.
_SQLITE_PRAGMAS = "PRAGMA foreign_keys=ON; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON"


class _Now(FunctionElement[float]):
    type = sa.Double()
    inherit_cache = True


@compiles(_Now, "sqlite")
def _now_in_sqlite(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(_Now, "postgresql")
def _now_in_postgresql(*_: Any, **__: Any) -> str:
    return "CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS double precision)"


NOW = _Now()
"""The database's clock, so that machines need not agree on the time."""


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.file = sqlite_file(settings)
        self.engine = _sqlite_engine(url) if self.file else _postgresql_engine(url)
        self.reserve = Reserve(self.file) if self.file else None
        self._take_lock = _write_lock(idle_seconds=settings.lease_seconds / 2)
        self._quiet_until = 0.0

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A connection on which each statement stands alone."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            if not _is_outage(error):
                raise
            self._log_outage(error)
            if self.file and _lacked_room(error, self.file):
                raise DiskFull from error
            raise Unavailable("the database is not available; try again shortly") from error

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that runs alone, so what it has checked stays true until it commits.

        Each lasts milliseconds and a job needs three, so one lock costs less than reasoning about many.
        """
        with self.read() as connection:
            if self.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execution_options(isolation_level="READ COMMITTED")
                connection.execute(self._take_lock)
            yield connection
            connection.commit()

    @contextmanager
    def freeing(self) -> Iterator[sa.Connection]:
        """A `write` on the way to freeing room, which must go through even on a full disk."""
        with self.reserve.lent() if self.reserve else nullcontext(), self.write() as connection:
            yield connection

    def scrub(self, seconds: float = _SQLITE_WAIT_SECONDS) -> None:
        """Leave no copy of deleted rows in SQLite's files. Call it outside any `read` or `write`.

        PostgreSQL's files are its operator's to vacuum.
        """
        if not self.reserve:
            return
        deadline = time.monotonic() + seconds
        with self.reserve.lent(), self.read() as connection:
            # Writers queue behind a checkpoint while it waits for readers, so each try is short.
            connection.detach()
            connection.exec_driver_sql("PRAGMA busy_timeout=200")
            while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy:
                if time.monotonic() > deadline:
                    raise Unavailable("a reader keeps deleted rows in the database's log; try again shortly")
                time.sleep(0.2)

    def migrate(self) -> None:
        config = alembic.config.Config()
        config.set_main_option("script_location", "tuckerbox_store:migrations")
        with self.write() as connection:
            config.attributes["connection"] = connection
            try:
                alembic.command.upgrade(config, "head")
            except alembic.util.CommandError as error:
                raise Misconfigured(f"the database is from a newer Tuckerbox; upgrade ({error})") from error

    def _log_outage(self, error: Exception) -> None:
        """At most once a second, however many requests meet it."""
        if time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + 1
            log.warning("the database failed", cause=str(getattr(error, "orig", error)))


def sqlite_file(settings: Settings) -> Path | None:
    url = _url(settings)
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else None


def use_write_ahead_log(file: Path) -> None:
    """Let readers of a SQLite file run beside its writer. The switch does not wait for locks by itself."""
    with FileLock(f"{file}.lock"), closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")


def _is_outage(error: Exception) -> bool:
    outages = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)
    return isinstance(error, outages) or getattr(error, "connection_invalidated", False)


def _lacked_room(error: Exception, file: Path) -> bool:
    """SQLite reports a spent quota, and no room for its index, as plain I/O errors."""
    code = getattr(getattr(error, "orig", None), "sqlite_errorcode", None)
    return code == sqlite3.SQLITE_FULL or is_full(file.parent)


def _url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.data_dir.resolve() / "catalog.sqlite"))
    remedy = (
        "TUCKERBOX_DATABASE_URL: use postgresql://user:password@host/name, "
        "with the password percent-encoded, or sqlite:///file"
    )
    try:
        url = sa.make_url(settings.database_url.get_secret_value())
    except (sa.exc.ArgumentError, ValueError):
        raise Misconfigured(remedy) from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        if "@" in f"{url.host}/{url.database}":  # the rest of a password, which an error would quote
            raise Misconfigured(remedy)
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise Misconfigured(remedy)
    return url


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    use_write_ahead_log(Path(url.database or ""))
    arguments = {"timeout": _SQLITE_WAIT_SECONDS, "isolation_level": None}
    engine = sa.create_engine(url, connect_args=arguments, max_overflow=-1, hide_parameters=True)
    sa.event.listen(engine, "connect", lambda connection, _: connection.executescript(_SQLITE_PRAGMAS))
    return engine


def _write_lock(idle_seconds: float) -> sa.Executable:
    """Takes PostgreSQL's lock, and has the server end this session if it freezes while holding it."""
    timeout = sa.func.set_config("idle_in_transaction_session_timeout", f"{idle_seconds}s", True)
    return sa.select(timeout, sa.func.pg_advisory_xact_lock(_WRITE_LOCK))


def _postgresql_engine(url: sa.URL) -> sa.Engine:
    """Nothing outlasts a transaction, since a pooler may run the next one in another session."""
    defaults = {"connect_timeout": "3", "tcp_user_timeout": "10000", "keepalives_idle": "10"}
    return sa.create_engine(
        url.set(query=defaults | dict(url.query)),
        connect_args={"prepare_threshold": None},
        isolation_level="AUTOCOMMIT",
        pool_pre_ping=True,
        pool_timeout=10,
        hide_parameters=True,
    )
