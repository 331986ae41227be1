"""Each project sees its own alone, and each key does what its scope allows."""

import json
import re
from pathlib import Path

import pytest

from tests.support.client import Client, body, problem
from tests.support.processes import eventually
from tests.support.samples import CELL, OBSERVED, QUICK, ratings_csv
from tests.support.tuckerbox import run, serve
from tuckerbox_client import Client as Library


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(
        tmp_path_factory.mktemp("projects"), api_keys="operator", read_only_api_keys="viewer"
    ) as running:
        yield running


def key_for(server, project, scope="write"):
    return body(server.client.post("/v1/keys", json={"project": project, "scope": scope}), 201)


def client_for(server, project, scope="write"):
    return Client(server.url, key_for(server, project, scope)["key"])


@pytest.fixture(scope="module")
def owned(server):
    """What the project `a` has, by the name of the path parameter that takes it."""
    a = client_for(server, "a")
    job = a.ended(a.submit(dataset := a.upload(), alias="live"))
    return {"dataset": dataset, "job": job["id"], "model": job["model"], "name": "live", "mode": "user"}


def routes(server):
    paths = body(server.client.get("/openapi.json"))["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods]


def call(client, method, path, owned):
    fields = {
        "impute": {"cells": [CELL]},
        "evaluate": {"dataset": owned["dataset"]},
        "{name}": {"model": owned["model"]},
    }.get(path.rpartition("/")[2], {})
    return client.request(method, path.format(**owned), json=fields if method in ("POST", "PUT") else None)


@pytest.mark.parametrize("stranger", ["b", "operator", "viewer"])
def test_another_projects_ids_and_aliases_are_not_found_on_any_route(server, owned, stranger):
    client = client_for(server, "b") if stranger == "b" else Client(server.url, stranger)
    for method, path in routes(server):
        if re.search("{(dataset|job|model|name)}", path) and (stranger != "viewer" or method == "GET"):
            for names in owned, owned | {"model": "live"}:
                problem(call(client, method, path, names), 404)
    problem(client.get("/v1/models/a%2Flive"), 404)
    for kind in "datasets", "jobs", "models", "aliases":
        assert client.everything(kind) == []


def test_nor_can_a_body_name_them(server, owned):
    c = client_for(server, "c")
    model = c.fit(dataset := c.upload())
    for job in (
        {"dataset": owned["dataset"]},
        {"dataset": dataset, "features": {"user": owned["dataset"]}},
        {"dataset": dataset, "update": owned["model"]},
        {"refit": "live"},
        {"update": owned["model"], "forget": {"user": ["u00"]}},
    ):
        problem(c.post("/v1/jobs", json=job), 404)
    for query in {"dataset": owned["dataset"]}, {"dataset": dataset, "against": owned["model"]}:
        problem(c.post(f"/v1/models/{model}/evaluate", json=query), 404)


def test_a_conflict_names_an_alias_as_its_project_does(server, owned):
    assert "alias 'live'" in problem(client_for(server, "a").delete(f"/v1/models/{owned['model']}"), 409)


def test_alias_names_and_idempotency_keys_are_each_projects_own(server, owned):
    projects = client_for(server, "d"), client_for(server, "e")
    headers = {"idempotency-key": "same"}
    datasets = [
        body(each.post("/v1/datasets", content=ratings_csv(), headers=headers), 201)["id"]
        for each in projects
    ]
    assert len({*datasets}) == 2
    for client, dataset in zip(projects, datasets, strict=True):
        job = body(
            client.post(
                "/v1/jobs", json={"dataset": dataset, "spec": QUICK, "alias": "live"}, headers=headers
            ),
            202,
        )
        assert client.ended(job["id"])["alias"] == "live"
        assert [found["id"] for found in client.everything("jobs", alias="live")] == [job["id"]]
    d, e = projects
    accepted = d.post("/v1/aliases/live/observations", json={"cells": [CELL | {"value": 2}]}, headers=headers)
    assert body(accepted, 202)["alias"] == "live"
    eventually(lambda: body(d.get("/v1/models/live"))["observed"] == len(OBSERVED) + 1)
    assert body(d.get("/v1/models/live"))["aliases"] == ["live"]
    assert (body(e.get("/v1/aliases/live"))["name"], body(e.get("/v1/models/live"))["observed"]) == (
        "live",
        len(OBSERVED),
    )
    assert d.delete("/v1/aliases/live").status_code == 204
    body(e.get("/v1/aliases/live"))


def test_a_model_is_not_unloaded_for_another_projects_alias_of_that_name(server):
    h, i = client_for(server, "h"), client_for(server, "i")
    models = []
    for client in h, i, i:
        models.append(client.fit(alias="live"))
        client.ask("live", "impute", cells=[CELL])
    maps = Path(f"/proc/{server.descendants(' api ')[0].pid}/maps")
    eventually(lambda: models[1] not in maps.read_text(), 20)
    assert models[0] in maps.read_text()


def test_forgetting_in_an_imported_copy_leaves_the_first_projects_datasets_alone(server, owned):
    a, f = client_for(server, "a"), client_for(server, "f")
    copy = body(f.post("/v1/models", content=a.get("/v1/models/live/export").content), 201)["id"]
    job = body(f.post("/v1/jobs", json={"update": copy, "forget": {"user": ["u00"]}}), 202)
    erased = f.ended(job["id"])["erased"]
    assert (erased["models_removed"], erased["datasets_rewritten"], erased["other_models"]) == (
        [copy],
        [],
        [],
    )
    assert body(a.get(f"/v1/datasets/{owned['dataset']}"))["observed"] == len(OBSERVED)


def test_scopes(server, owned):
    read, query = client_for(server, "a", "read"), client_for(server, "a", "query")
    every = [(method, path) for method, path in routes(server) if not path.endswith(("z", "{key}"))]
    allowed = [
        {
            (method, path.rpartition("/")[2])
            for method, path in every
            if call(client, method, path, owned).status_code != 403
        }
        for client in (read, query)
    ]
    predictions = {("POST", name) for name in ("impute", "score", "recommend", "similar", "forecast")}
    assert allowed[1] == predictions | {("GET", "{model}"), ("GET", "{name}")}
    reading = {(method, path.rpartition("/")[2]) for method, path in every if method == "GET"}
    assert allowed[0] == predictions | {("POST", "evaluate")} | (
        reading - {("GET", "keys"), ("GET", "metrics")}
    )
    asked = {"given": {"user": "u00"}, "mode": "item", "exclude_seen": False}
    assert query.ask("live", "recommend", **asked)["items"]
    assert "explain" in problem(query.post("/v1/models/live/recommend", json=asked | {"explain": True}), 403)


def test_a_key_is_shown_once_stored_hashed_logged_by_id_and_revoked_at_once(server):
    made = key_for(server, "g")
    (client := Client(server.url, made["key"])).upload()
    listed = server.client.everything("keys", project="g")
    assert listed == [{name: field for name, field in made.items() if name != "key"}]
    for other in client, Client(server.url, "viewer"):
        problem(other.get("/v1/keys"), 403)
        problem(other.post("/v1/keys", json={"project": "g", "scope": "write"}), 403)
    assert server.client.delete(f"/v1/keys/{made['id']}").status_code == 204
    problem(client.get("/v1/datasets"), 401)

    lines = [json.loads(line) for line in server.output().splitlines() if made["id"] in line]
    assert ("POST", "/v1/datasets", made["id"]) in [
        (line.get("method"), line.get("path"), line.get("key")) for line in lines
    ]
    stored = (path.read_bytes() for path in server.data_dir.parent.rglob("*") if path.is_file())
    assert not any(made["key"].encode() in content for content in stored)


def test_the_operator_can_give_a_key_to_the_data_that_exist(server, tmp_path):
    made = run(tmp_path, "keys", "create", "default", "read", url=server.url, api_key="operator")
    dataset = server.client.upload()
    with Library(server.url, made.stdout.strip()) as reader, Library(server.url, "operator") as operator:
        assert [found["id"] for found in reader.datasets()] == [dataset]
        operator.delete_dataset(dataset)
        operator.revoke_key(next(operator.keys(project="default"))["id"])
        assert list(operator.keys(project="default")) == []
