"""What deleted rows leave in SQLite's files."""

import sqlite3
import threading
from contextlib import closing

import pytest

from tuckerbox_store.database import Database
from tuckerbox_store.errors import Unavailable
from tuckerbox_store.settings import Settings

LABEL = "ada@example.com"


@pytest.fixture
def database(tmp_path):
    database = Database(Settings(data_dir=tmp_path))
    change(database, "CREATE TABLE notes (text)")
    change(database, f"INSERT INTO notes VALUES ('{LABEL}'), ('{LABEL * 2000}')")  # in a page, and past one
    yield database
    database.engine.dispose()


def change(database, statement):
    with database.write() as connection:
        connection.exec_driver_sql(statement)


def holders(database):
    files = database.file.parent.iterdir()
    return [
        path.name for path in files if path.suffix != ".sqlite-shm" and LABEL.encode() in path.read_bytes()
    ]


def test_no_file_keeps_a_deleted_row(database):
    database.scrub()
    assert holders(database) == ["catalog.sqlite"]
    change(database, "DELETE FROM notes")
    assert holders(database)
    database.scrub()
    assert holders(database) == []


def test_it_waits_for_a_reader_and_says_if_it_gave_up(database):
    with closing(sqlite3.connect(database.file, check_same_thread=False)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM notes").fetchall()
        change(database, "DELETE FROM notes")
        with pytest.raises(Unavailable, match="reader"):
            database.scrub(seconds=0)
        threading.Timer(0.3, reader.rollback).start()
        database.scrub()
        assert holders(database) == []


def test_each_commit_is_flushed_to_disk(database):
    with database.read() as connection:
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2  # FULL
