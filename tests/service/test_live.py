"""Appending rows to an alias, refitting it and erasing labels, against a real server."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from tests.support.client import body, problem
from tests.support.processes import eventually
from tests.support.samples import CELL, ENDLESS, HIDDEN, OBSERVED, QUICK, TRUTH, as_cell
from tests.support.tuckerbox import serve

SECRET = "zz-forget-me-7f3a"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its own, since the tests read all that it stores."""
    with serve(
        tmp_path_factory.mktemp("live"), batch_seconds=0.1, interim_seconds=0.1, sweep_seconds=0.3
    ) as running:
        yield running


@pytest.fixture
def api(server):
    return server.client


def append(api, alias, cells, key=None):
    headers = {"idempotency-key": key} if key else {}
    return api.post(f"/v1/aliases/{alias}/observations", json={"cells": cells}, headers=headers)


def settled(api, alias):
    """The description of the alias's model, once nothing is pending."""

    def done():
        found = body(api.get(f"/v1/aliases/{alias}"))
        assert not found["error"]
        return not found["pending"]

    eventually(done, 120)
    return body(api.get(f"/v1/models/{alias}"))


def run(api, **job):
    return api.ended(body(api.post("/v1/jobs", json=job), 202)["id"])


def held(api, model, **filters):
    table = pd.read_csv(io.StringIO(api.get(f"/v1/models/{model}/completed", params=filters).text))
    return table[table.observed]


def files_with(server, text):
    files = (path for path in server.data_dir.rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]


def test_appended_rows_count_once_and_interim_models_go(api):
    first = api.fit(alias="once")
    rows = [as_cell(cell) | {"value": TRUTH[cell]} for cell in HIDDEN[:120]]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda n: append(api, "once", [rows[n % 120]], key=str(n % 120)), range(240))
        assert {body(answer, 202)["accepted"] for answer in answers} == {1}
    assert settled(api, "once")["observed"] == len(OBSERVED) + 120
    assert "other rows" in problem(append(api, "once", rows[1:2], key="0"), 422)
    for row in rows[:3]:
        body(append(api, "once", [row | {"user": "newcomer"}]), 202)
        latest = settled(api, "once")
    assert (latest["interim"], latest["job"]) == (True, None)
    assert latest["validation"]
    alias = body(api.get("/v1/aliases/once"))
    assert (alias["appended"], alias["absorbed"], alias["rejected"], alias["error"]) == (123, 123, 0, None)
    assert alias["previous"] == first
    wanted = {first, alias["model"]}
    eventually(lambda: {model["id"] for model in api.everything("models")} == wanted)
    assert len(api.everything("jobs", alias="once")) == 1


def test_a_small_later_file_joins_by_every_route(api):
    def upload(content):
        return body(api.post("/v1/datasets", content=content), 201)["id"]

    def hours(numbers, sensors):
        rows = (
            f"oslo,{s},2024-01-{1 + n // 24:02} {n % 24:02}:00,{n % 5}\n" for n in numbers for s in sensors
        )
        return "site,sensor,ts,count\n" + "".join(rows)

    run(api, dataset=upload(hours(range(48), [1, 2])), spec=QUICK, alias="counters")
    later = upload(hours(range(48, 72), [2]))
    assert body(api.post("/v1/models/counters/evaluate", json={"dataset": later}))["cells"] == 24
    assert run(api, dataset=later, update="counters", alias="counters")["state"] == "succeeded"
    line = '{"site": "oslo", "sensor": 1, "ts": "2024-01-03 01:00", "count": 3}\n'
    for content, kind in (hours([48], [1]), "text/csv"), (line, "application/x-ndjson"):
        sent = api.post("/v1/aliases/counters/observations", content=content, headers={"content-type": kind})
        assert body(sent, 202)["accepted"] == 1
    model = settled(api, "counters")
    assert ([mode["size"] for mode in model["modes"]], model["observed"]) == ([2, 72], 96 + 24 + 2)


def test_the_last_value_wins_in_the_order_of_arrival(api):
    api.fit(api.upload(duplicates="last"), alias="ordered")
    for value in 3.0, 1.0, 2.5, 2.0:
        body(append(api, "ordered", [CELL | {"value": 0.5}, CELL | {"value": value}]), 202)
    table = "user,item,day,stars\nu01,i00,1,2.25\n"
    sent = api.post("/v1/aliases/ordered/observations", content=table, headers={"content-type": "text/csv"})
    assert body(sent, 202)["accepted"] == 1
    settled(api, "ordered")
    assert held(api, "ordered", user=["u00", "u01"], item="i00", day=1).value.tolist() == [2.0, 2.25]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        (CELL, "'value' is missing"),
        (CELL | {"value": "high"}, "cells[1].value"),
        (CELL | {"value": 1, "colour": 1}, "unknown field 'colour'"),
        (CELL | {"value": 1, "user": None}, "cells[1].user"),
        (CELL | {"value": 1, "user": " "}, "empty"),
        (CELL | {"value": 1, "user": "x" * 5000}, "label_bytes"),
        (CELL | {"value": 99}, "from 0 to 10"),
    ],
)
def test_a_bad_row_refuses_its_whole_request(api, cell, cause):
    if api.get("/v1/aliases/strict").status_code == 404:
        api.fit(spec=QUICK | {"support": [0, 10]}, alias="strict")
    assert cause in problem(append(api, "strict", [CELL | {"value": 1}, cell]), 422)
    assert body(api.get("/v1/aliases/strict"))["appended"] == 0


def test_only_an_alias_takes_rows(api):
    assert "no alias" in problem(append(api, api.fit(), [CELL | {"value": 1}]), 404)
    problem(append(api, "nothing", [CELL | {"value": 1}]), 404)


def test_rows_flow_beside_a_long_fit_and_are_replayed_or_rejected_on_its_model(api):
    api.fit(alias="busy")
    blocker = api.sweeping(api.submit(spec=ENDLESS))
    fresh = api.submit(spec=QUICK | {"support": [0, 10], "max_sweeps": 100_000}, alias="busy")
    good, bad = as_cell(HIDDEN[0]) | {"value": 2.0}, as_cell(HIDDEN[1]) | {"value": 11.0}
    for row in good, bad:
        body(append(api, "busy", [row]), 202)
    assert settled(api, "busy")["observed"] == len(OBSERVED) + 2
    assert (api.job(blocker)["state"], api.job(fresh)["state"]) == ("running", "queued")

    api.post(f"/v1/jobs/{blocker}/cancel")
    api.ended(fresh)
    assert settled(api, "busy")["observed"] == len(OBSERVED) + 1
    assert body(api.get("/v1/aliases/busy"))["rejected"] == 1
    [rejected] = body(api.get("/v1/aliases/busy/observations/rejected"))["items"]
    assert rejected["cells"] == [bad]
    assert "from 0 to 10" in rejected["error"]
    assert api.delete("/v1/aliases/busy/observations/rejected").status_code == 204
    assert body(api.get("/v1/aliases/busy"))["rejected"] == 0


def test_a_refit_has_all_the_rows_and_the_spec_last_given(api):
    api.fit(dataset := api.upload(), alias="again")
    api.delete(f"/v1/datasets/{dataset}")
    body(append(api, "again", [as_cell(cell) | {"value": TRUTH[cell]} for cell in HIDDEN]), 202)
    parent = settled(api, "again")["id"]
    assert run(api, refit="again", alias="again")["parent"] == parent
    found = settled(api, "again")
    assert (found["observed"], found["spec"]["rank"], found["datasets"]) == (len(TRUTH), 2, [dataset])
    run(api, refit="again", alias="again", spec=QUICK | {"rank": 1, "time": {"mode": "day"}}, since=3)
    run(api, refit="again", alias="again")
    assert settled(api, "again")["spec"]["rank"] == 1
    assert held(api, "again").groupby("day").size().to_dict() == {3: 300, 4: 300}


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"refit": "plain", "update": "plain"}, "leave one of them out"),
        ({"update": "plain", "since": 3, "forget": {"user": ["u00"]}}, "window of a `refit`"),
        ({"refit": "plain", "since": 3}, "no time mode"),
        ({"refit": "plain", "since": 9, "spec": {"time": {"mode": "day"}}}, "no rows from 9 on"),
        ({"forget": {"user": ["u00"]}}, "name the model"),
        ({"update": "plain", "forget": {"shopper": ["u00"]}}, "no mode 'shopper'"),
        ({"update": "plain", "forget": {"day": [1, 2, 3, 4]}}, "no cell would be left"),
    ],
)
def test_a_job_that_cannot_work_is_refused(api, job, cause):
    if api.get("/v1/aliases/plain").status_code == 404:
        api.fit(alias="plain")
    assert cause in problem(api.post("/v1/jobs", json=job), 422)


def ratings(users, each, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"user": np.repeat(users, each), "item": rng.integers(300, size=len(users) * each)})
    return table.assign(value=np.cos(table.item) + rng.normal(0, 0.1, len(table)))


def test_updates_are_patches_that_outlive_their_parents_and_export_whole(api, server):
    users = [f"u{n:05}" for n in range(0, 8000, 2)]
    models = [api.fit(api.upload(ratings(users, 20, 0).to_csv(index=False)))]
    for n in 1, 3, 5:
        models.append(
            api.fit(api.upload(ratings([f"u{n:05}"], 10, n).to_csv(index=False)), None, update=models[-1])
        )
    sizes = [(server.data_dir / "files" / model).stat().st_size for model in models]
    assert max(sizes[1:]) < sizes[0] / 10
    for model in models[:-1]:
        assert api.delete(f"/v1/models/{model}").status_code == 204
    archive = api.get(f"/v1/models/{models[-1]}/export").content
    assert len(archive) == body(api.get(f"/v1/models/{models[-1]}"))["bytes"]
    copy, cells = body(api.post("/v1/models", content=archive), 201)["id"], [{"user": "u00003", "item": 7}]
    assert (
        api.ask(copy, "impute", cells=cells)["results"]
        == api.ask(models[-1], "impute", cells=cells)["results"]
    )

    with (server.data_dir / "files" / models[1]).open("r+b") as file:
        file.seek(sizes[1] // 2)
        file.write(b"damage")
    assert "is damaged" in api.get(f"/v1/models/{models[-1]}/export").json()["detail"]
    api.delete(f"/v1/models/{models[-1]}")
    assert server.files().isdisjoint(models)


def test_forget_leaves_the_label_in_no_stored_file(api, server):
    users = [f"u{n:05}" for n in range(3000)]
    clean = api.upload(ratings(users, 20, 0).to_csv(index=False))
    mixed = api.upload(ratings([SECRET, "u00001"], 10, 1).to_csv(index=False))
    alone = api.upload(ratings([SECRET], 5, 2).to_csv(index=False))
    oldest = api.fit(clean, alias="private")
    ancestors = [api.fit(rows, None, update="private", alias="private") for rows in (mixed, alone)]
    branch = api.fit(api.upload(ratings(["u00002"], 3, 3).to_csv(index=False)), None, update=ancestors[0])
    body(api.put("/v1/aliases/staging", json={"model": ancestors[0]}))
    body(append(api, "private", ratings([SECRET, "u00003"], 2, 4).to_dict("records")), 202)
    assert settled(api, "private")["observed"] == 60_000 + 20 + 5 + 4
    assert files_with(server, SECRET)

    job = run(api, update="private", forget={"user": [SECRET, "never-seen"]})
    assert files_with(server, SECRET) == []
    erased = job["erased"]
    assert (job["forget"], job["alias"], erased["cells"]) == (None, "private", 17)
    assert {*ancestors, branch, job["parent"]} == {*erased["models_removed"]}
    assert (erased["datasets_rewritten"], erased["datasets_removed"]) == ([mixed], [alone])
    assert body(api.get(f"/v1/datasets/{mixed}"))["observed"] == 10
    for model, cells in (
        ("private", 12),
        ("staging", 10),
        (erased["models_replaced"][branch], 13),
        (oldest, 0),
    ):
        assert body(api.get(f"/v1/models/{model}"))["observed"] == 60_000 + cells
        assert api.ask(model, "impute", cells=[{"user": SECRET, "item": 1}])["results"][0]["unknown"] == [
            "user"
        ]
    problem(api.get(f"/v1/models/{ancestors[1]}"), 404)
    assert body(api.get("/v1/aliases/private"))["previous"] is None
    api.fit(mixed)


def test_a_log_with_attributes_streams_refits_on_a_window_and_forgets(api, server):
    rng, secret = np.random.default_rng(0), "yy-erase-me-91c"
    users = [*map(str, range(29)), secret]
    log = pd.DataFrame({"user": rng.choice(users, 600), "item": rng.integers(30, size=600)})
    log["at"] = pd.date_range("2024-01-01", periods=600, freq="h")
    tables = {
        "user": api.upload(
            pd.DataFrame({"id": users, "age": range(30)}).to_csv(index=False), features_of="id"
        ),
        "item": api.upload(
            pd.DataFrame({"id": range(30), "price": range(30)}).to_csv(index=False), features_of="id"
        ),
    }
    other = api.fit(dataset := api.upload(log.to_csv(index=False), timestamp="at"))
    api.fit(dataset, alias="shop", features=tables)
    body(
        append(
            api, "shop", [{"user": "new", "item": 3}, {"user": "new", "item": 3, "timestamp": "2024-02-01"}]
        ),
        202,
    )
    settled(api, "shop")
    assert held(api, "shop", user="new", item=3).value.tolist() == [2]

    job = run(api, refit="shop", since="2024-01-10", forget={"user": [secret, 7]})
    window = log[(log["at"] >= "2024-01-10") & ~log.user.isin([secret, "7"])]
    assert held(api, "shop").value.sum() == len(window) + 2
    assert {*job["erased"]["datasets_rewritten"]} == {dataset, tables["user"]}
    assert job["erased"]["other_models"] == files_with(server, secret) == [other]


def test_a_forgotten_slice_leaves_the_spec_and_the_figures_too(api, server):
    rng, secret = np.random.default_rng(0), "xx-secret-measure"
    table = pd.DataFrame(
        [(n, m, rng.normal()) for n in range(30) for m in ("a", "b", "c", secret)],
        columns=["who", "what", "value"],
    )
    spec = {
        "kind": "bayesian_cp",
        "rank": 1,
        "max_sweeps": 20,
        "likelihood": {"by": "what", "families": {secret: "student_t"}},
    }
    api.fit(api.upload(table.to_csv(index=False)), spec, alias="panel")
    run(api, update="panel", forget={"what": [secret]})
    assert files_with(server, secret) == []
    assert body(api.get(f"/v1/models/{run(api, refit='panel')['model']}"))["observed"] == 90


def test_without_keys_none_can_be_made(api):
    assert "TUCKERBOX_API_KEYS" in problem(api.post("/v1/keys", json={"project": "a", "scope": "read"}), 403)
