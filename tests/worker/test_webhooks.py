import base64
import hmac
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.client import problem
from tests.support.processes import eventually
from tests.support.samples import ENDLESS
from tests.support.tuckerbox import serve

KEY = bytes(range(32))


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        calls = self.server.calls[self.path]
        calls.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
        if self.path == "/hangs":
            self.server.closing.wait()
            return
        self.send_response({"/moved": 307, "/flaky": 500 if len(calls) < 3 else 200}.get(self.path, 204))
        self.send_header("location", "/elsewhere")
        self.end_headers()


@pytest.fixture(scope="module")
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as running:
        running.calls, running.closing = defaultdict(list), threading.Event()
        running.host = f"127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever).start()
        yield running
        running.closing.set()
        running.shutdown()


@pytest.fixture(scope="module")
def api(tmp_path_factory, receiver):
    secret = f"whsec_{base64.b64encode(KEY).decode()}"
    settings = {"webhook_hosts": receiver.host, "webhook_secret": secret, "webhook_timeout_seconds": 3}
    with serve(tmp_path_factory.mktemp("webhooks"), retry_seconds=0.1, **settings) as server:
        yield server.client
        assert secret not in server.output()
        assert "/flaky" not in server.output()


def test_a_webhook_is_signed_and_sent_until_it_is_taken(api, receiver):
    job = api.submit(webhook=f"http://{receiver.host}/flaky")
    eventually(lambda: api.job(job)["webhook_state"] == "delivered")
    assert len(receiver.calls["/flaky"]) == 3
    for headers, content in receiver.calls["/flaky"]:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + content
        signature = base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
        assert (headers["webhook-id"], headers["webhook-signature"]) == (job, f"v1,{signature}")
        event = json.loads(content)
        assert (event["type"], event["data"]["model"]) == ("job.succeeded", api.job(job)["model"])


def test_a_redirect_is_not_followed(api, receiver):
    api.fit(webhook=f"http://{receiver.host}/moved")
    eventually(lambda: len(receiver.calls["/moved"]) > 1)
    assert receiver.calls["/elsewhere"] == []


def test_a_receiver_that_hangs_holds_up_nothing(api, receiver):
    api.fit(webhook=f"http://{receiver.host}/hangs")
    eventually(lambda: receiver.calls["/hangs"])
    canceled = api.submit(spec=ENDLESS, webhook=f"http://{receiver.host}/ok")
    api.post(f"/v1/jobs/{canceled}/cancel")
    assert api.fit()
    assert json.loads(eventually(lambda: receiver.calls["/ok"])[0][1])["type"] == "job.canceled"
    eventually(lambda: len(receiver.calls["/hangs"]) > 1)


@pytest.mark.parametrize(
    "url", ["http://localhost:{port}/", "http://{host}@localhost:{port}/", "ftp://{host}/", "{host}", ""]
)
def test_only_listed_hosts_are_accepted(api, receiver, url):
    job = {"dataset": api.upload(), "webhook": url.format(host=receiver.host, port=receiver.server_port)}
    assert "webhook" in problem(api.post("/v1/jobs", json=job | {"validate_only": True}), 422)
