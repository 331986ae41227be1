import json
import re

import pytest

from tests.support.client import body, problem
from tests.support.processes import eventually


def test_it_is_ready_with_one_worker(api):
    assert body(api.get("/readyz")) == {"status": "ok", "workers": 1}


def test_routing_errors_are_problems_too(api):
    assert "/docs" in problem(api.get("/v2/anything"), 404)
    wrong_method = api.get("/v1/models/demo/impute")
    assert (bool(problem(wrong_method, 405)), wrong_method.headers["allow"]) == (True, "POST")


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "site.example"},
        {"host": "localhost.site.example"},
        {"origin": "null"},
        {"origin": "http://site.example"},
    ],
)
def test_without_keys_a_web_page_cannot_drive_the_service(api, headers):
    for response in (
        api.get("/v1/jobs", headers=headers),
        api.post("/v1/models/demo/impute", headers=headers),
    ):
        assert next(iter(headers)) in problem(response, 403).lower()


def test_its_own_pages_can(api, server):
    assert api.get("/v1/jobs", headers={"origin": server.url}).is_success
    assert api.get("/v1/jobs", headers={"host": f"localhost:{server.port}"}).is_success


@pytest.mark.parametrize("cells", [1, 20_000])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_request_that_offers_http2_keeps_its_body(api, cells, chunked):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAMAAABk"}
    content = json.dumps({"cells": [{"airport": "JFK", "hour": "2013-02-05T08:00"}] * cells}).encode()
    for _ in range(2):  # on one connection
        answer = api.post("/v1/models/demo/impute", content=[content] if chunked else content, headers=offer)
        assert len(body(answer)["results"]) == cells


def test_metrics_count_requests_and_jobs(api):
    sample = api.metric
    series = {"route": "POST /v1/models/{model}/impute", "status": "200"}
    before = sample("tuckerbox_request_seconds_count", **series)
    api.ask("demo", "impute", cells=[])
    assert sample("tuckerbox_request_seconds_count", **series) == before + 1
    assert sample("tuckerbox_jobs", state="succeeded") == len(api.everything("jobs", state="succeeded"))
    assert sample("tuckerbox_request_seconds_count", route="GET /v1/jobs", status="200") > 0


def test_the_log_leads_from_a_request_to_its_job_and_model(api, server):
    def logged(**fields):
        entries = [json.loads(line) for line in server.output().splitlines()]
        return [entry for entry in entries if fields.items() <= entry.items()]

    response = api.post("/v1/jobs", json={"dataset": api.upload()}, headers={"x-request-id": "trace-me"})
    job = api.ended(body(response, 202)["id"])
    assert response.headers["x-request-id"] == "trace-me"
    assert logged(request="trace-me", job=job["id"])
    eventually(lambda: logged(job=job["id"], model=job["model"]))


def test_the_reference_page_needs_no_other_site(api):
    addresses = re.findall(r'(?:src|href)="([^"]+)"', api.get("/docs").text)
    assert addresses
    assert all("//" not in address and api.get(address).is_success for address in addresses)
