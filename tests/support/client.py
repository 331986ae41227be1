"""An HTTP client with the steps that most tests repeat."""

from contextlib import contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import eventually
from tests.support.samples import ENDLESS, QUICK, WAITING, ratings_csv


def body(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def problem(response, status):
    """The detail of a well-formed RFC 9457 answer with this status."""
    document = body(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert document["status"] == status
    assert document["request_id"] == response.headers["x-request-id"]
    return document["detail"]


class Client(httpx.Client):
    def __init__(self, url, key=None):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        super().__init__(base_url=url, headers=headers, timeout=240)

    def upload(self, content=None, **options):
        return body(self.post("/v1/datasets", content=content or ratings_csv(), params=options), 201)["id"]

    def submit(self, dataset=None, spec=QUICK, **fields):
        job = {"dataset": dataset or self.upload(), "spec": spec, **fields}
        return body(self.post("/v1/jobs", json=job), 202)["id"]

    def job(self, job, wait=0):
        return body(self.get(f"/v1/jobs/{job}", params={"wait": wait}))

    def ended(self, job, state="succeeded"):
        found = self.job(job, wait=200)
        assert found["state"] == state, found
        return found

    def sweeping(self, job, attempt=1):
        """Wait until this attempt's fit is under way."""

        def under_way():
            found = self.job(job)
            assert found["state"] in ("queued", "running"), found
            return found["state"] == "running" and found["attempt"] >= attempt and found["progress"]["sweep"]

        eventually(under_way, 200)
        return job

    def fit(self, dataset=None, spec=QUICK, **fields):
        return self.ended(self.submit(dataset, spec, **fields))["model"]

    @contextmanager
    def worker_busy(self):
        """Jobs that are submitted meanwhile wait, unless they are small."""
        blocker = self.submit(spec=ENDLESS)
        try:
            yield
        finally:
            self.post(f"/v1/jobs/{blocker}/cancel")

    @contextmanager
    def keeping(self, alias):
        """Afterwards it names the same model, whatever was appended to it."""
        path = f"/v1/aliases/{alias}"
        model = body(self.get(path))["model"]
        try:
            yield
        finally:
            eventually(lambda: not body(self.get(path))["pending"], 200)
            body(self.put(path, json={"model": model}))

    def overruled_job(self, alias):
        """A refit that has ended, whose alias was set while it waited."""
        with self.worker_busy():
            job = self.submit(spec=WAITING, alias=alias)
            body(self.put(f"/v1/aliases/{alias}", json={"model": "demo"}))
        return self.ended(job)

    def ask(self, model, query, **fields):
        return body(self.post(f"/v1/models/{model}/{query}", json=fields))

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        return sum(s.value for f in families for s in f.samples if (s.name, s.labels) == (name, labels))

    def everything(self, kind, **filters):
        items, cursor = [], {}
        while True:
            page = body(self.get(f"/v1/{kind}", params=filters | cursor))
            items += page["items"]
            if page["next"] is None:
                return items
            cursor = {"cursor": page["next"]}
