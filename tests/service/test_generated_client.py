"""A client that openapi-python-client generates from the document, against the real server."""

import csv
import importlib
import io
import subprocess
import sys
from typing import get_args, get_type_hints

import pytest

from tests.support.client import body
from tests.support.openapi import example_requests
from tests.support.samples import QUICK, ratings_csv
from tests.support.uv import uv_program

GENERATOR = "openapi-python-client==0.29.1"  # apart from the tests' packages, some of which it caps


@pytest.fixture(scope="module")
def document(api):
    return body(api.get("/openapi.json"))


@pytest.fixture(scope="module")
def generated(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    (folder / "config.yml").write_text("post_hooks: []")
    command = [uv_program(), "tool", "run", "--python", sys.executable, GENERATOR, "generate"]
    options = ["--meta", "none", "--config", "config.yml", "--output-path", "generated_client"]
    subprocess.run([*command, *options, "--url", f"{server.url}/openapi.json"], cwd=folder, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield lambda module: importlib.import_module(f"generated_client.{module}")


@pytest.fixture(scope="module")
def client(generated, server):
    with generated("client").Client(server.url, timeout=240) as opened:
        yield opened


def function_of(generated, operation):
    return generated(f"api.{operation['tags'][0]}.{operation['operationId']}").sync_detailed


def test_no_operation_is_left_out(generated, document):
    for methods in document["paths"].values():
        assert all(function_of(generated, operation) for operation in methods.values())


def test_it_uploads_fits_describes_and_reads_the_completed_tensor(generated, client, api):
    models = generated("models")
    file = generated("types").File(io.BytesIO(ratings_csv()))
    dataset = generated("api.datasets.upload_dataset").sync(client=client, body=file)
    request = models.JobRequest.from_dict({"dataset": dataset.id, "spec": QUICK})
    model = api.ended(generated("api.jobs.submit_job").sync(client=client, body=request).id)["model"]

    described = generated("api.models.describe_model").sync(model, client=client)
    assert (described.id, described.spec.kind, described.datasets) == (model, QUICK["kind"], [dataset.id])
    completed = generated("api.queries.completed_tensor").sync(model, client=client)
    expected = body(api.get(f"/v1/models/{model}/completed", params={"format": "json"}))["items"]
    assert [list(row) for row in csv.DictReader(io.StringIO(completed))] == [list(row) for row in expected]


@pytest.mark.usefixtures("demo_kept")
def test_it_sends_every_json_example_and_reads_the_answer(generated, client, document, api):
    for operation, _, _, sent, names in example_requests(document):
        call = function_of(generated, operation)
        arguments = {}
        if "json" in sent:
            hint = get_type_hints(call)["body"]
            arguments["body"] = (get_args(hint) or [hint])[0].from_dict(sent["json"])
        elif sent:
            continue
        answer = call(*names, client=client, **arguments)
        assert answer.status_code < 300, (operation["operationId"], answer.content)
        assert answer.parsed is not None or answer.status_code == 204, operation["operationId"]
    api.ended(api.everything("jobs")[0]["id"])
