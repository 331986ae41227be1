"""Behind nginx, under a path prefix that the service is not told of."""

import re

import httpx
import pytest

from tests.support.client import body
from tests.support.samples import QUICK, ratings_csv
from tests.support.servers import Nginx

PREFIXES = {
    "bare": "",
    "usual": "proxy_http_version 1.1; proxy_set_header Host $http_host; "
    "proxy_set_header X-Forwarded-For $remote_addr;",
}


@pytest.fixture(scope="module")
def nginx(tmp_path_factory, server):
    with Nginx(tmp_path_factory.mktemp("nginx"), server.url, **PREFIXES) as running:
        yield running


@pytest.fixture(params=PREFIXES)
def proxied(request, nginx):
    with httpx.Client(base_url=f"{nginx.url}/{request.param}/", timeout=120) as client:
        yield client


def test_a_location_keeps_the_prefix(proxied):
    uploaded = proxied.post("v1/datasets", content=ratings_csv())
    submitted = proxied.post("v1/jobs", json={"dataset": body(uploaded, 201)["id"], "spec": QUICK})
    for created in uploaded, submitted:
        address = created.url.join(created.headers["location"])
        assert body(proxied.get(address, params={"wait": 100}))["id"] == created.json()["id"]


def test_a_redirect_keeps_it_too(proxied):
    assert len(body(proxied.get("v1/models/?limit=1", follow_redirects=True))["items"]) == 1


def test_without_a_proxy_a_location_is_the_plain_path(api):
    created = api.post("/v1/datasets", content=ratings_csv())
    assert created.headers["location"] == f"/v1/datasets/{created.json()['id']}"


@pytest.mark.parametrize("page", ["", "docs"])
def test_the_pages_find_their_files(proxied, page):
    shown = proxied.get(page)
    addresses = re.findall(r"""(?:src=|href=|url: )["']([^"'#]+)""", shown.text)
    assert len(addresses) > 3
    assert [address for address in addresses if not proxied.get(shown.url.join(address)).is_success] == []


def test_the_reference_calls_the_service_under_the_prefix(proxied):
    document = proxied.get("openapi.json")
    assert [document.url.join(each["url"]) for each in body(document)["servers"]] == [proxied.base_url]
