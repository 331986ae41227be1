import json
import re

import jsonschema
import pytest
from openapi_spec_validator import validate

from tests.support.client import body
from tests.support.openapi import example_requests


@pytest.fixture(scope="module")
def document(api):
    return body(api.get("/openapi.json"))


def test_a_validator_accepts_it(document):
    validate(document)


@pytest.mark.usefixtures("demo_kept")
def test_every_example_works_and_answers_as_described(api, document):
    requests = list(example_requests(document))
    assert len(requests) > 20
    for operation, method, url, sent, _ in requests:
        response = api.request(method, url, **sent)
        assert response.is_success, (url, response.text)
        described = operation["responses"][str(response.status_code)].get("content")
        if described is None:
            assert not response.content, url
            continue
        if "content" not in sent:  # a table is answered in its own format
            assert response.headers["content-type"].startswith(next(iter(described))), url
        if response.headers["content-type"] == "application/json":
            jsonschema.validate(response.json(), document | described["application/json"]["schema"])
    api.ended(api.everything("jobs")[0]["id"])


def test_every_reference_resolves(document):
    referred = set(re.findall(r'"\$ref": "#/components/schemas/([^"]+)"', json.dumps(document)))
    assert referred - set(document["components"]["schemas"]) == set()
