import pytest

from tests.support.client import body, problem
from tests.support.samples import CELL, OBSERVED, ratings_csv


def answering(api, name):
    return api.ask(name, "impute", cells=[CELL])["model"]


def test_an_alias_follows_jobs_and_can_be_rolled_back(api):
    first = api.fit(alias="live")
    assert answering(api, "live") == first
    second = api.fit(alias="live")
    assert answering(api, "live") == second

    alias = api.get("/v1/aliases/live")
    rollback = {"json": {"model": alias.json()["previous"]}, "headers": {"if-match": alias.headers["etag"]}}
    assert body(api.put("/v1/aliases/live", **rollback))["model"] == first == answering(api, "live")
    assert first in problem(api.put("/v1/aliases/live", **rollback), 412)
    assert "nothing" in problem(api.put("/v1/aliases/live", json={"model": "nothing"}), 404)
    assert {model["id"]: model["aliases"] for model in api.everything("models")}[first] == ["live"]


def test_a_model_is_deleted_only_by_id_and_only_when_no_alias_needs_it(api, server):
    model = api.fit(alias="doomed")
    assert answering(api, model) == model
    assert "alias" in problem(api.delete("/v1/models/doomed"), 409)
    assert "doomed" in problem(api.delete(f"/v1/models/{model}"), 409)
    assert (
        api.delete("/v1/aliases/doomed").status_code == api.delete(f"/v1/models/{model}").status_code == 204
    )
    for name in (model, "doomed"):
        assert name in problem(api.post(f"/v1/models/{name}/impute", json={"cells": [CELL]}), 404)
    assert model not in server.files()


def test_an_exported_model_answers_alike_when_imported(api):
    model = api.fit()
    sent = {
        "content": api.get(f"/v1/models/{model}/export").content,
        "headers": {"idempotency-key": "import"},
    }
    copy = body(api.post("/v1/models", **sent), 201)["id"]
    assert model != copy == body(api.post("/v1/models", **sent), 201)["id"]
    assert api.ask(copy, "impute", cells=[CELL]) == api.ask(model, "impute", cells=[CELL]) | {"model": copy}
    [absorbed] = body(api.get(f"/v1/models/{copy}"))["datasets"]
    assert absorbed in problem(api.post("/v1/jobs", json={"dataset": absorbed, "update": copy}), 409)


@pytest.mark.parametrize("keep", [0, 3, 1000])
def test_a_cut_archive_is_not_imported(api, server, keep):
    archive, before = api.get("/v1/models/demo/export").content, server.files()
    assert "export" in problem(api.post("/v1/models", content=archive[:keep]), 422)
    assert server.files() == before


def test_a_damaged_model_is_named_never_aliased_and_works_again_once_restored(api, server):
    model = api.fit()
    file = server.data_dir / "files" / model
    whole = file.read_bytes()
    for damage in (
        lambda: file.write_bytes(whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]),
        file.unlink,
    ):
        damage()
        assert f"{model} is damaged" in problem(api.get(f"/v1/models/{model}"), 500)
        assert "damaged" in problem(api.put("/v1/aliases/demo", json={"model": model}), 500)
    assert body(api.get("/v1/models/demo"))["id"] != model
    file.write_bytes(whole)
    assert answering(api, model) == model


def test_updates_of_an_alias_build_on_each_other_and_count_each_dataset_once(api):
    parts = [
        {cell: value for cell, value in OBSERVED.items() if cell[2] in days} for days in ([1, 2], [3], [4])
    ]
    first, *later = datasets = [api.upload(ratings_csv(part), modes="user,item,day") for part in parts]
    original = api.fit(first, {"kind": "bayesian_cp", "rank": 2}, alias="growing")
    jobs = [api.submit(dataset, None, update="growing", alias="growing") for dataset in later]
    middle, last = (api.ended(job)["model"] for job in jobs)

    grown = body(api.get("/v1/models/growing"))
    assert (grown["id"], grown["parent"], grown["datasets"]) == (last, middle, datasets)
    assert grown["observed"] == len(OBSERVED)
    unknown = [
        api.ask(m, "impute", cells=[CELL | {"day": 4}])["results"][0]["unknown"] for m in (original, last)
    ]
    assert unknown == [["day"], []]
    assert "absorbed" in problem(api.post("/v1/jobs", json={"dataset": later[0], "update": "growing"}), 409)
    assert "modes" in problem(api.post("/v1/jobs", json={"dataset": first, "update": "demo"}), 422)


def test_updates_by_the_id_of_an_aliass_model_lose_no_rows(api):
    parts = [{cell: value for cell, value in OBSERVED.items() if cell[2] == day} for day in (1, 2, 3, 4)]
    first, *later, late = (api.upload(ratings_csv(part), modes="user,item,day") for part in parts)
    order = {"update": api.fit(first, alias="by-id"), "alias": "by-id"}
    with api.worker_busy():
        jobs = [api.submit(dataset, None, **order) for dataset in later]
    assert [api.ended(job)["update"] for job in jobs] == ["by-id"] * 2
    assert body(api.get("/v1/models/by-id"))["observed"] == sum(map(len, parts[:3]))
    assert '"update": "by-id"' in problem(api.post("/v1/jobs", json=order | {"dataset": late}), 409)


def test_a_refit_keeps_its_model_and_says_so_when_its_alias_was_switched(api):
    job = api.overruled_job("switched")
    assert body(api.get("/v1/models/switched"))["id"] == body(api.get("/v1/models/demo"))["id"]
    assert "PUT /v1/aliases/switched" in job["alias_conflict"]
    assert answering(api, job["model"]) == job["model"]
