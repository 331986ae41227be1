import json

import pytest

from tests.support.client import body, problem
from tests.support.samples import CELL, ENDLESS, QUICK, WAITING, lasting


@pytest.fixture(scope="module")
def dataset(api):
    return api.upload()


def test_a_job_runs_to_a_model(api, dataset):
    spec = QUICK | {"tolerance": 0, "max_sweeps": 7}
    response = api.post("/v1/jobs", json={"dataset": dataset, "spec": spec})
    queued = body(response, 202)
    assert (queued["state"], queued["model"], queued["spec"]) == ("queued", None, spec)
    job = body(api.get(response.headers["location"], params={"wait": 200}))
    assert (job["state"], job["error"], job["attempt"]) == ("succeeded", None, 1)
    assert (job["progress"]["fraction"], job["progress"]["sweep"]) == (1, 7)
    model = body(api.get(f"/v1/models/{job['model']}"))
    assert (model["job"], model["datasets"], model["spec"]["rank"]) == (job["id"], [dataset], 2)


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"dataset": "dataset_none"}, 404, "dataset_none"),
        ({"spec": {"kind": "cp", "rnak": 2}}, 422, "spec.rnak"),
        ({"spec": {"kind": "parafac"}}, 422, "bayesian_cp"),
        ({"spec": {"rank": 0}}, 422, "spec.rank"),
        ({"spec": {"kind": "cp", "likelihood": "bernoulli"}}, 422, "u00"),
        ({"spec": {"kind": "tucker", "rank": [2, 2, 9]}}, 422, "day"),
        ({"alias": "no spaces"}, 422, "alias"),
        ({"update": "nothing"}, 404, "nothing"),
        ({"update": "demo", "spec": QUICK}, 422, "parent's spec"),
        ({"priority": 1}, 422, "priority"),
    ],
)
def test_what_is_known_to_be_wrong_is_refused_at_submission(api, dataset, fields, status, cause):
    before = api.everything("jobs", dataset=dataset)
    assert cause in problem(api.post("/v1/jobs", json={"dataset": dataset} | fields), status)
    assert api.everything("jobs", dataset=dataset) == before


def test_validate_only_shows_the_estimate_and_queues_nothing(api):
    dataset = api.upload()
    estimate = body(api.post("/v1/jobs", json={"dataset": dataset, "validate_only": True}))
    assert 0 < estimate["memory_bytes"] < estimate["memory_limit_bytes"]
    assert api.everything("jobs", dataset=dataset) == []


def test_an_idempotency_key_stands_for_one_job(api, dataset):
    def send(**spec):
        job = {"dataset": dataset, "spec": QUICK | spec}
        return api.post("/v1/jobs", json=job, headers={"idempotency-key": "job-once"})

    job = api.ended(body(send(), 202)["id"])
    assert body(send(), 202) == job
    assert job["id"] in problem(send(seed=1), 422)


def test_cancel_frees_the_worker_and_the_dataset(api):
    dataset = api.upload()
    running = api.sweeping(api.submit(dataset, ENDLESS, alias="never"))
    waiting, last = api.submit(dataset, WAITING), api.submit(dataset, WAITING)
    assert api.job(running, wait=0.2)["state"] == "running"
    assert [job["id"] for job in api.everything("jobs", state="queued")] == [last, waiting]
    assert running in problem(api.get("/v1/models/never"), 404)
    assert "cancel" in problem(api.delete(f"/v1/datasets/{dataset}"), 409)
    assert "cancel" in problem(api.delete(f"/v1/jobs/{running}"), 409)

    for job in (waiting, running):
        assert body(api.post(f"/v1/jobs/{job}/cancel"))["state"] == "canceled"
    model = api.ended(last)["model"]
    assert [api.job(job)["model"] for job in (waiting, running)] == [None, None]
    assert "succeeded" in problem(api.post(f"/v1/jobs/{last}/cancel"), 409)
    assert api.delete(f"/v1/datasets/{dataset}").is_success
    assert api.delete(f"/v1/jobs/{last}").is_success
    assert api.ask(model, "impute", cells=[CELL])["results"]


def test_events_follow_a_job_to_its_end(api, dataset):
    job = api.submit(dataset, lasting(1.5))
    with api.stream("GET", f"/v1/jobs/{job}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        events = [json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:")]
    sweeps = [event["progress"]["sweep"] for event in events]
    assert sweeps == sorted(sweeps)
    assert "running" in [event["state"] for event in events]
    assert events[-1] == api.ended(job)
    assert "job_none" in problem(api.get("/v1/jobs/job_none/events"), 404)
