"""The default limits, on an API whose memory is capped."""

import gzip
import resource

import psutil
import pytest

from tests.support.client import body, problem
from tests.support.samples import CELL
from tests.support.tuckerbox import api_alone

MIB = 2**20
MANY_KEYS = b"{%s}" % b",".join(b'"k%d":1' % n for n in range(1_400_000))


@pytest.fixture(scope="module")
def capped(tmp_path_factory, api):
    with api_alone(tmp_path_factory.mktemp("capped")) as server:
        archive = api.get(f"/v1/models/{api.fit()}/export").content
        model = body(server.client.post("/v1/models", content=archive), 201)["id"]
        server.client.put("/v1/aliases/m", json={"model": model})
        server.client.ask("m", "impute", cells=[CELL])
        server.client.upload()
        process = psutil.Process(server.popen.pid)
        process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + 300 * MIB,) * 2)
        process.rlimit(resource.RLIMIT_FSIZE, (300 * MIB,) * 2)
        process.rlimit(resource.RLIMIT_CPU, (round(sum(process.cpu_times()[:2])) + 60,) * 2)
        yield server.client


@pytest.mark.parametrize(
    ("path", "content", "status", "cause"),
    [
        ("datasets", gzip.compress(bytes(16 * MIB)) * 180, 413, "expansion"),
        ("models/m/impute", MANY_KEYS, 422, "k0"),
        ("models/m/impute", b"[%s]" % (b"1," * 10**7), 413, "values"),
        ("models/m/impute", b'{"cells":' + b"[" * 10**6, 422, "recursion"),
        ("jobs", MANY_KEYS, 413, "values"),
    ],
    ids=["gzip", "unknown fields", "values", "depth", "job"],
)
def test_a_bomb_is_refused_within_the_caps(capped, path, content, status, cause):
    assert cause in problem(capped.post(f"/v1/{path}", content=content), status)
