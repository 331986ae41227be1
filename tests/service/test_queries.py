import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from tests.support.client import body, problem
from tests.support.samples import CELL, HIDDEN, ITEMS, NOISE, OBSERVED, TRUTH, as_cell, ratings_csv
from tuckerbox.formats.writers import MEDIA_TYPES, encode

OUTLIER = next(cell for cell in OBSERVED if cell[0] == "u07")
READERS = {
    "csv": lambda content: pyarrow.csv.read_csv(io.BytesIO(content)).to_pylist(),
    "parquet": lambda content: pyarrow.parquet.read_table(io.BytesIO(content)).to_pylist(),
    "arrow": lambda content: pa.ipc.open_stream(content).read_all().to_pylist(),
    "jsonl": lambda content: [json.loads(line) for line in content.splitlines()],
}


@pytest.fixture(scope="module")
def model(api):
    dataset = api.upload(ratings_csv(OBSERVED | {OUTLIER: OBSERVED[OUTLIER] + 20 * NOISE}))
    return api.fit(dataset, {"kind": "bayesian_cp", "rank": 3})


def column(rows, name):
    return np.array([row[name] for row in rows])


def test_impute_finds_the_hidden_values_in_request_order(api, model):
    answer = api.ask(model, "impute", cells=[as_cell(cell) for cell in HIDDEN])
    errors = column(answer["results"], "mean") - [TRUTH[cell] for cell in HIDDEN]
    assert answer["model"] == model
    assert np.sqrt(np.mean(errors**2)) < NOISE


@pytest.mark.parametrize(("query", "asked"), [("recommend", {}), ("similar", {"label": "i00"})])
def test_k_may_reach_the_documented_limit(api, model, query, asked):
    asked = asked | {"mode": "item"}
    assert api.ask(model, query, **asked, k=100_000) == api.ask(model, query, **asked, k=len(ITEMS))
    assert "MAX_K" in problem(api.post(f"/v1/models/{model}/{query}", json=asked | {"k": 10**30}), 422)


def test_the_level_sets_the_interval_from_the_body_or_the_url(api, model):
    [wide] = api.ask(model, "impute", cells=[CELL])["results"]
    [narrow] = api.ask(model, "impute", cells=[CELL], level=0.5)["results"]
    assert wide["lower"] < narrow["lower"] < narrow["mean"] < narrow["upper"] < wide["upper"]
    assert api.ask(model, "impute?level=0.5", cells=[CELL])["results"] == [narrow]


def test_an_unknown_label_is_flagged_or_refused(api, model):
    cells = [CELL | {"day": "1"}, CELL | {"user": "stranger"}]
    known, unknown = api.ask(model, "impute", cells=cells)["results"]
    assert (known["unknown"], unknown["unknown"]) == ([], ["user"])
    assert unknown["sd"] > known["sd"]
    refused = api.post(f"/v1/models/{model}/impute", json={"cells": cells, "unknown": "error"})
    assert "stranger" in problem(refused, 422)


def test_score_and_anomalies_single_out_wrong_values(api, model):
    cells = [as_cell(HIDDEN[0]) | {"value": TRUTH[HIDDEN[0]] + shift} for shift in (0, 20 * NOISE)]
    usual, odd = api.ask(model, "score", cells=cells)["results"]
    assert odd["p_value"] < 0.001 < 0.1 < usual["p_value"]
    worst = body(api.get(f"/v1/models/{model}/anomalies?limit=3"))["items"]
    assert (len(worst), worst[0]["cell"]) == (3, as_cell(OUTLIER))
    of_one_user = body(api.get(f"/v1/models/{model}/anomalies?user=u01"))["items"]
    assert {item["cell"]["user"] for item in of_one_user} == {"u01"}
    days = body(api.get(f"/v1/models/{model}/anomalies?mode=day"))["items"]
    assert sorted(column(days, "label")) == [1, 2, 3, 4]


def test_recommend_and_similar_rank_labels(api, model):
    given = {"user": "u00", "day": 1}
    ranked = api.ask(model, "recommend", given=given, mode="item", k=99, exclude_seen=False)["items"]
    assert sorted(column(ranked, "label")) == ITEMS
    assert TRUTH["u00", ranked[0]["label"], 1] > max(TRUTH["u00", item, 1] for item in ITEMS) - NOISE
    alike = column(api.ask(model, "similar", mode="item", label="i00", k=3)["items"], "label")
    assert len(set(alike) - {"i00"}) == 3


def test_many_contexts_get_what_each_gets_alone(api, model):
    contexts, fields = [{"user": "u00"}, {"user": "stranger"}], {"mode": "item", "exclude_seen": False}
    together = api.ask(model, "recommend", given=contexts, **fields)["results"]
    alone = [api.ask(model, "recommend", given=given, **fields) for given in contexts]
    assert [result | {"model": model} for result in together] == alone


def test_a_forecast_needs_a_model_with_time_and_agrees_with_impute(api, model):
    assert "time" in problem(api.post(f"/v1/models/{model}/forecast", json={"steps": 1}), 422)
    query = {"steps": 2, "given": {"airport": "JFK"}}
    results = api.ask("demo", "forecast", **query)["results"]
    assert [result["cell"]["hour"] for result in results] == ["2013-02-25T00:00:00", "2013-02-25T01:00:00"]
    imputed = api.ask("demo", "impute", cells=[result["cell"] for result in results])["results"]
    assert [result["unknown"] for result in results] == [[], []]
    assert column(results, "upper") == pytest.approx(column(imputed, "upper"))
    rows = READERS["csv"](api.post("/v1/models/demo/forecast?format=csv", json=query).content)
    assert column(rows, "mean") == pytest.approx(column(results, "mean"))
    many = {"steps": 100_000, "given": {"airport": list("ABCDEF")}}
    assert "MAX_ANSWER_ROWS" in problem(api.post("/v1/models/demo/forecast", json=many), 422)


def test_totals_and_quantiles_come_in_every_format(api):
    query = {"steps": 2, "sum_over": ["airport"], "quantiles": [0.95, 0.5]}
    results = api.ask("demo", "forecast", **query)["results"]
    assert list(results[0]["cell"]) == ["hour"]
    assert column(results, "quantiles")[:, 0] == pytest.approx(column(results, "upper"))
    for format, read in READERS.items():
        rows = read(api.post(f"/v1/models/demo/forecast?format={format}", json=query).content)
        assert list(rows[0]) == ["hour", "mean", "sd", "lower", "upper", "q0.95", "q0.5", "unknown"]
        assert column(rows, "q0.5") == pytest.approx(column(results, "quantiles")[:, 1])
    for field, wrong in ("sum_over", ["hour"]), ("quantiles", [50]), ("quantiles", [0.5, 0.5]):
        assert field in problem(api.post("/v1/models/demo/forecast", json=query | {field: wrong}), 422)


def test_level_gives_completed_intervals_unless_it_is_a_label_of_a_mode_of_that_name(api):
    content = b"level,room,value\n1,a,1\n1,b,2\n2,a,2\n2,b,4.5\n3,a,3\n"
    model = api.fit(api.upload(content), {"kind": "cp", "rank": 1})
    url = f"/v1/models/{model}/completed?format=json"
    assert [list(row) for row in body(api.get(f"{url}&level=3"))["items"]] == [
        ["level", "room", "value", "observed"]
    ] * 2
    seen, gap = body(api.get(f"{url}&where.level=3&level=0.8"))["items"]
    [imputed] = api.ask(model, "impute", cells=[{"level": 3, "room": "b"}], level=0.8)["results"]
    assert (seen["lower"], seen["upper"]) == (3, 3)
    assert [gap[name] for name in ("value", "lower", "upper")] == pytest.approx(
        [imputed[name] for name in ("mean", "lower", "upper")]
    )
    assert "level" in problem(api.get(f"{url}&level=90"), 422)


@pytest.mark.parametrize("format", ["csv", "parquet", "arrow"])
@pytest.mark.parametrize(("query", "field"), [("impute", "upper"), ("score", "p_value")])
def test_a_table_of_cells_gets_the_answers_that_json_gets(api, model, format, query, field):
    cells = [as_cell(cell) | ({"value": TRUTH[cell]} if query == "score" else {}) for cell in HIDDEN]
    content = b"".join(encode(pa.Table.from_pylist(cells).to_reader(), format))
    url, headers = f"/v1/models/{model}/{query}?with_cells=true", {"content-type": MEDIA_TYPES[format]}
    response = api.post(url, content=content, headers=headers)
    assert (response.status_code, response.headers.get("tuckerbox-model")) == (200, model), response.text
    rows, expected = READERS[format](response.content), api.ask(model, query, cells=cells)["results"]
    assert column(rows, field) == pytest.approx(column(expected, field), rel=1e-4)
    assert list(column(rows, "item")) == list(column(cells, "item"))


def test_a_table_of_several_batches_keeps_its_order_and_is_checked_before_any_is_sent(api, model):
    cells = [as_cell(cell) for cell in HIDDEN] + [CELL | {"user": "stranger"}]
    chosen = np.append(np.random.default_rng(0).integers(len(HIDDEN), size=300_000), len(HIDDEN))
    content = b"".join(encode(pa.Table.from_pylist(cells).take(chosen).to_reader(), "arrow"))
    url, headers = f"/v1/models/{model}/impute", {"content-type": MEDIA_TYPES["arrow"]}
    answer = api.post(f"{url}?with_cells=true", content=content, headers=headers)
    found, expected = pa.ipc.open_stream(answer.content).read_all(), api.ask(model, "impute", cells=cells)
    np.testing.assert_allclose(found["sd"], column(expected["results"], "sd")[chosen])
    np.testing.assert_array_equal(found["user"], column(cells, "user")[chosen])
    assert found["unknown"][-2:].to_pylist() == ["", "user"]
    refused = api.post(f"{url}?unknown=error", content=content, headers=headers)
    assert "cells[300000].user" in problem(refused, 422)


def test_a_table_whose_times_are_lists_is_refused(api):
    table = pa.table({"airport": ["JFK"], "hour": [[13]]})
    content, headers = b"".join(encode(table.to_reader(), "arrow")), {"content-type": MEDIA_TYPES["arrow"]}
    assert "hour" in problem(api.post("/v1/models/demo/impute", content=content, headers=headers), 422)


def test_the_answers_format_is_apart_from_the_requests(api, model):
    url = f"/v1/models/{model}/impute"
    answer = body(api.post(f"{url}?format=json", files={"file": ("x.csv", b"day,item,user\n1,i00,u00\n")}))
    [row] = READERS["csv"](api.post(url, json={"cells": [CELL]}, headers={"accept": "text/csv"}).content)
    assert (answer["model"], answer["results"][0]["mean"]) == (model, pytest.approx(row["mean"]))


@pytest.mark.parametrize("format", READERS)
def test_views_come_in_every_format(api, model, format):
    def rows(path, **options):
        response = api.get(f"/v1/models/{model}/{path}", params=options | {"format": format})
        assert response.headers["content-type"] == MEDIA_TYPES[format], response.text
        return READERS[format](response.content)

    assert len(rows("completed")) == len(TRUTH)
    missing = rows("completed", only="missing", user=["u00", "u01"], **{"where.day": 2})
    expected = [cell for cell in HIDDEN if cell[0] in ("u00", "u01") and cell[2] == 2]
    assert [(row["user"], row["item"], row["day"]) for row in missing] == expected
    assert list(column(rows("factors/item"), "item")) == ITEMS
    assert rows("anomalies", limit=1)[0]["user"] == OUTLIER[0]
    assert len(rows("core")) == 3


def test_factors_as_json_are_those_of_the_table(api, model):
    url = f"/v1/models/{model}/factors/item"
    found, rows = body(api.get(url)), READERS["arrow"](api.get(f"{url}?format=arrow").content)
    assert (found["model"], found["mode"], len(found["weights"])) == (model, "item", 3)
    assert [[item["label"], *item["values"]] for item in found["items"]] == [[*row.values()] for row in rows]


def test_an_empty_table_of_anomalies_has_the_usual_columns(api, model):
    some, none = (
        api.get(f"/v1/models/{model}/anomalies?format=csv&{option}").text.splitlines()
        for option in ("limit=1", "fdr=1e-300&user=u00&item=" + ITEMS[0])
    )
    assert none == some[:1]


def test_labels_come_back_as_they_were_sent(api):
    labels = ["007", "NA", "null", "1e5", "=1+1", "<b>", "お茶", "a/b"]
    ids = [2**63 - 1, 2**63 - 2, -1]
    cells = [{"a/b": label, "id": i, "value": 0.5 + n} for n, label in enumerate(labels) for i in ids]
    model = api.fit(api.upload(json.dumps(cells).encode(), format="json"), {"kind": "cp", "rank": 1})
    rows = body(api.get(f"/v1/models/{model}/completed?format=json"))["items"]
    assert {(row["a/b"], row["id"]) for row in rows} == {(label, i) for label in labels for i in ids}
    assert api.ask(model, "score", cells=cells, unknown="error")["results"]
    assert '"\'=1+1"' in api.get(f"/v1/models/{model}/factors/a%2Fb?format=csv").text


def test_numbers_stay_numbers_when_an_update_brings_text(api):
    def upload(ids):
        cells = [{"id": i, "day": day, "value": 0.5 + day * len(str(i))} for i in ids for day in range(9)]
        return api.upload(json.dumps(cells).encode(), format="json")

    model = api.fit(upload([1, 20, 300]), {"kind": "bayesian_cp", "rank": 2, "time": {"mode": "day"}})
    for ids in ["guest", "007"], [4000]:
        model = api.fit(upload(ids), None, update=model)
    url, sent = f"/v1/models/{model}", {1, 20, 300, 4000, "guest", "007"}
    ranked = api.ask(model, "recommend", given={"day": 1}, mode="id", exclude_seen=False)["items"]
    assert {item["label"] for item in ranked} == sent
    for view in "factors/id", "anomalies?mode=id":
        assert {item["label"] for item in body(api.get(f"{url}/{view}"))["items"]} == sent
    assert {result["cell"]["id"] for result in api.ask(model, "forecast", steps=1)["results"]} == sent
    for view in "completed", "factors/id", "anomalies":
        lines, table = (READERS[f](api.get(f"{url}/{view}?format={f}").content) for f in ("jsonl", "parquet"))
        assert {row["id"] for row in lines} == sent
        assert {row["id"] for row in table} == set(map(str, sent))
    assert api.ask(model, "impute", cells=[{"id": i, "day": 1} for i in [*sent, 20.0]], unknown="error")


@pytest.mark.parametrize(
    ("query", "content", "cause"),
    [
        ("impute", b"{", "json"),
        ("impute", b"[" * 100_000, "json"),
        ("impute", b'{"cells": [{"user": "u00"}]}', "item"),
        ("impute", b'{"cells": [], "level": 1}', "level"),
        ("impute", b'{"cells": [], "levle": 0.5}', "levle"),
        ("impute?levle=0.5", b'{"cells": []}', "levle"),
        ("score", json.dumps({"cells": [CELL]}), "value"),
        ("score", json.dumps({"cells": [CELL | {"value": float("inf")}]}), "value"),
        ("recommend", b'{"given": {}, "mode": "colour"}', "colour"),
        ("recommend?k=3", b'{"mode": "item"}', "json body"),
        ("similar", b'{"mode": "item", "label": "i00", "k": 1000000000}', "k"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_query_names_its_cause(api, model, query, content, cause):
    assert cause in problem(api.post(f"/v1/models/{model}/{query}", content=content), 422).lower()


@pytest.mark.parametrize(
    ("query", "field", "count", "status", "cause"),
    [
        ("impute", "cells", 10**6, 422, "cells.0"),
        ("recommend", "include", 10**6, 422, "include.0"),
        ("impute", "cells", 10**7, 413, "1,500,000"),
    ],
)
def test_a_body_that_is_wrong_a_million_times_is_refused_at_the_first(
    api, query, field, count, status, cause
):
    filler = b"null," if status == 422 else b"1,"
    content = b'{"mode": "hour", "%s": [%s1]}' % (field.encode(), filler * count)
    detail = problem(api.post(f"/v1/models/demo/{query}", content=content), status)
    assert (cause in detail, f"{field}.1" in detail) == (True, False)


@pytest.mark.parametrize("path", ["completed?colour=red", "factors/colour", "anomalies?mode=colour"])
def test_a_view_names_the_mode_that_does_not_exist(api, model, path):
    assert "colour" in problem(api.get(f"/v1/models/{model}/{path}"), 422)
