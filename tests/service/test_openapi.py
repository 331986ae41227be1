import json
import re

import jsonschema
import pytest

from tests.support.client import body


@pytest.fixture(scope="module")
def document(api):
    return body(api.get("/openapi.json"))


def example_requests(document):
    """Each operation whose path parameters have examples, once for each example body."""
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            named = [p for p in operation.get("parameters", []) if p["in"] == "path"]
            if all("examples" in parameter["schema"] for parameter in named):
                url = path.format(**{p["name"]: p["schema"]["examples"][0] for p in named})
                yield from ((operation, method, url, sent) for sent in example_bodies(operation))


def example_bodies(operation):
    if "requestBody" not in operation:
        yield {}
    for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
        if example := content.get("example"):
            text = example if isinstance(example, str) else json.dumps(example)
            yield {"content": text, "headers": {"content-type": media_type}}


def test_every_example_works_and_answers_as_described(api, document):
    requests = list(example_requests(document))
    assert len(requests) > 20
    for operation, method, url, sent in requests:
        response = api.request(method, url, **sent)
        assert response.is_success, (url, response.text)
        if response.headers["content-type"] == "application/json":
            described = operation["responses"][str(response.status_code)]["content"]["application/json"]
            jsonschema.validate(response.json(), document | described["schema"])
    api.ended(api.everything("jobs")[0]["id"])


def test_every_reference_resolves(document):
    referred = set(re.findall(r'"\$ref": "#/components/schemas/([^"]+)"', json.dumps(document)))
    assert referred - set(document["components"]["schemas"]) == set()
