"""The URLs of the broker and the database."""

import subprocess

import pytest
import redis
from structlog.testing import capture_logs

from tests.support.processes import eventually, free_port, program
from tests.support.servers import PASSWORD, Redis
from tuckerbox_store.database import Database
from tuckerbox_store.errors import Misconfigured, Unavailable
from tuckerbox_store.settings import Settings
from tuckerbox_store.wakeups import QUEUE, Wakeups


@pytest.mark.parametrize(
    ("opener", "setting", "url"),
    [
        *((Wakeups, "broker_url", f"redis://:{PASSWORD}{mark}{PASSWORD}@127.0.0.1/0") for mark in "/?#;"),
        (Database, "database_url", f"postgresql://user:{PASSWORD}@{PASSWORD}@127.0.0.1/name"),
        (Database, "database_url", f"postgresql://user:{PASSWORD}@{PASSWORD}/x@127.0.0.1/name"),
    ],
)
def test_a_password_that_would_be_cut_in_two_is_refused_before_it_can_be_logged(opener, setting, url):
    with pytest.raises(Misconfigured, match="percent-encoded") as refusal:
        opener(Settings(**{setting: url}))  # which does not connect
    assert PASSWORD not in str(refusal.value)


def test_redis_over_tls_must_have_a_trusted_certificate(tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = [program("openssl"), "req", "-x509", "-nodes", "-newkey", "rsa:2048", *names]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key]
    url = f"rediss://:{PASSWORD}@127.0.0.1:{port}/0"
    with Redis(tmp_path, *tls, "--tls-auth-clients", "no") as server:
        eventually(lambda: "Ready to accept" in server.output())
        Wakeups(Settings(broker_url=f"{url}?ssl_ca_certs={certificate}")).check()
        with pytest.raises(Unavailable) as refusal:
            Wakeups(Settings(broker_url=url)).check()
    assert "CERTIFICATE_VERIFY_FAILED" in str(refusal.value.__cause__)


def test_wake_ups_do_not_pile_up_behind_a_frozen_redis(tmp_path):
    with Redis(tmp_path) as server, redis.from_url(server.url) as queues, capture_logs() as failures:
        wakeups = Wakeups(Settings(broker_url=server.url))
        with server.frozen():
            for _ in range(10):
                wakeups.send()
        assert 1 <= eventually(lambda: queues.llen(QUEUE), 10) + len(failures) <= 3
