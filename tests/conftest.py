import pytest

from tests.support.servers import S3, Postgres
from tests.support.tuckerbox import serve


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One `tuckerbox serve --demo` with default settings, shared by the tests that do it no harm."""
    with serve(tmp_path_factory.mktemp("server"), "--demo") as running:
        running.client.ended(running.client.everything("jobs", alias="demo")[0]["id"])
        yield running


@pytest.fixture(scope="session")
def api(server):
    return server.client


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as running:
        yield running


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as running:
        yield running
