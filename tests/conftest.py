import pytest

from tests.support.servers import S3, Postgres
from tests.support.tuckerbox import serve


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One `tuckerbox serve --demo` with default settings, shared by the tests that do it no harm."""
    with serve(tmp_path_factory.mktemp("server"), "--demo") as running:
        for job in running.client.everything("jobs"):
            running.client.ended(job["id"])
        yield running


@pytest.fixture(scope="session")
def api(server):
    return server.client


@pytest.fixture
def demo_kept(api):
    with api.keeping("demo"):
        yield


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as running:
        yield running


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as running:
        yield running


def pytest_collection_modifyitems(items):
    """The order in which `make test` hands files to its two workers.

    One compiles the kernels while the other runs tests that need none, rather than both compiling. Files
    that wait on servers come next, and the engine's short ones last, so that the workers end together.
    """
    first = ["engine/test_behaviour", "readers", "store", "e2e", "worker", "examples", "dashboard", "service"]

    def turn(item):
        return next(
            (n for n, name in enumerate(first) if item.nodeid.startswith(f"tests/{name}")), len(first)
        )

    items.sort(key=turn)
