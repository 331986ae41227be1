"""The client behind a relay that loses the real service's answers."""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.samples import CELL, QUICK
from tuckerbox_client import ApiError, Client, Unreachable, connection


@contextmanager
def unreliable(api, fault, retry_seconds=30):
    """Every request reaches the service, but `fault` stands in for the first answer to each."""
    seen = []

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            content = self.rfile.read(int(self.headers.get("content-length", 0)))
            answer = api.request(self.command, self.path, content=content, headers=dict(self.headers))
            seen.append(request := (self.command, self.path))
            first = seen.count(request) == 1
            if first and fault == "hang up":
                return
            self.send_response(502 if first and fault == "bad gateway" else answer.status_code)
            self.send_header("content-length", str(len(answer.content)))
            self.end_headers()
            self.wfile.write(answer.content[:-5] if first and fault == "cut short" else answer.content)

        do_GET = do_POST = do_PUT = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.01]).start()
        try:
            with Client(f"http://127.0.0.1:{relay.server_port}", retry_seconds=retry_seconds) as client:
                yield client, seen
        finally:
            relay.shutdown()


@pytest.mark.parametrize("fault", ["hang up", "bad gateway", "cut short"])
def test_a_lost_answer_creates_nothing_twice(api, ratings, fault):
    with unreliable(api, fault) as (client, seen):
        model = client.fit(ratings, QUICK, name=fault)
        assert len(model.completed(where=CELL)) == 1
    assert seen.count(("POST", "/v1/jobs")) == 2
    [dataset] = [each for each in api.everything("datasets") if each["name"] == fault]
    assert [job["model"] for job in api.everything("jobs", dataset=dataset["id"])] == [model.name]


def test_a_switch_that_may_have_happened_is_not_sent_again(api, model):
    with unreliable(api, "hang up") as (client, seen), pytest.raises(Unreachable):
        client.set_alias("switched-once", model)
    assert len(seen) == 1


def test_a_long_wait_is_announced_once(caplog, monkeypatch):
    monkeypatch.setattr(connection, "_QUIET_SECONDS", 0)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(Unreachable, match="tuckerbox serve"):
            list(Client(f"http://127.0.0.1:{deaf.getsockname()[1]}", retry_seconds=1).models())
    assert caplog.text.count("retrying for up to 1 s") == 1


def test_retries_end(api):
    with unreliable(api, "bad gateway", retry_seconds=0) as (client, _), pytest.raises(ApiError, match="502"):
        list(client.models())
