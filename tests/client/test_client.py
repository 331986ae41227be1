import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from tests.support.samples import CELL, ENDLESS, HIDDEN, NOISE, QUICK, TRUTH, as_cell
from tuckerbox_client import ApiError, Client, ClientError, JobFailed

CELLS = [as_cell(cell) for cell in HIDDEN]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, list])
def test_imputations_come_in_the_form_of_the_question(model, make):
    cells = make(CELLS)
    answer = model.impute(cells)
    assert type(answer) is type(cells)
    means = np.array([row["mean"] for row in answer] if make is list else answer["mean"])
    assert np.sqrt(np.mean((means - [TRUTH[cell] for cell in HIDDEN]) ** 2)) < 2 * NOISE


def test_a_frame_keeps_its_index_and_other_columns(model, api):
    cells = pd.DataFrame(CELLS[:3], index=[9, 9, 4]).assign(note=["a", 2, None], mean=0)
    answer = model.impute(cells, 0.5)
    expected = api.ask(model.name, "impute", cells=CELLS[:3], level=0.5)["results"]
    assert list(answer.index) == [9, 9, 4]
    assert list(answer["note"]) == ["a", 2, None]
    for name in ("mean", "upper"):
        assert list(answer[name]) == pytest.approx([result[name] for result in expected])
    assert list(cells["mean"]) == [0, 0, 0]
    assert model.impute(cells[:0]).empty


@pytest.mark.parametrize("make", [pl.from_pandas, pa.Table.from_pandas])
def test_answers_follow_the_library_of_the_fitted_frame(client, ratings, make):
    frame = make(ratings)
    fitted = client.fit(frame, QUICK)
    assert type(fitted.anomalies(3)) is type(fitted.similar("item", "i00")) is type(frame)


def test_a_lone_label_stands_for_each_row(model):
    items = ["i00", "i01", "i02"]  # as many as the user's label has letters
    answer = model.impute(CELL | {"item": items})
    expected = model.impute([CELL | {"item": item} for item in items])
    assert list(answer["user"]) == [CELL["user"]] * 3
    assert list(answer["mean"]) == pytest.approx([each["mean"] for each in expected])


def test_a_lazy_frame_is_collected(model):
    assert model.impute(pl.LazyFrame(CELLS)).equals(model.impute(pl.DataFrame(CELLS)))


def test_files_are_named_by_text_too(model, tmp_path):
    model.completed(only_missing=True, output=(gaps := str(tmp_path / "gaps.parquet")))
    answer = model.answer_file("impute", gaps)
    assert len(answer) == len(HIDDEN)
    assert list(answer["mean"]) == pytest.approx(list(pd.read_parquet(gaps)["value"]), rel=1e-4)


def test_only_a_named_index_is_data(client, ratings):
    for frame in (ratings.sample(frac=0.9, random_state=0), ratings.groupby(list(CELL))["value"].mean()):
        assert [mode["name"] for mode in client.upload(frame, dry_run=True)["modes"]] == list(CELL)


def test_a_wide_frame_with_awkward_columns(client):
    wide = pd.DataFrame({"name, in full": ["007", 8], 2020: [1.5, None], 2021: [2.5, 3.5]})
    dataset = client.upload(wide, modes=["name, in full"], values=[2020, 2021], dry_run=True)
    assert [list(map(str, mode["sample"])) for mode in dataset["modes"]] == [["007", "8"], ["2020", "2021"]]
    assert (dataset["observed"], dataset["missing"]) == (3, 1)
    by_index = client.upload(wide, modes=wide.columns[:1], values=wide.columns[1:], dry_run=True)
    assert by_index["modes"] == dataset["modes"]


def test_periods_and_intervals_keep_their_meaning(client):
    months, ages = pd.period_range("2024-01", periods=2, freq="M"), pd.cut([5, 50], [0, 18, 99])
    dataset = client.upload(pd.DataFrame({"month": months, "age": ages, "value": [1.5, 2.5]}), dry_run=True)
    assert [label[:10] for label in dataset["modes"][0]["sample"]] == ["2024-01-01", "2024-02-01"]
    assert dataset["modes"][1]["sample"] == ["(0, 18]", "(18, 99]"]


def test_arrays_in_and_out(client):
    truth = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).uniform(0.5, 1.5, (3, 12, 2)))[:, :11, :5]
    hidden = np.random.default_rng(1).random(truth.shape) < 0.2
    fitted = client.fit(np.ma.array(np.where(hidden, 99, truth), mask=hidden), QUICK)
    assert fitted.to_array() == pytest.approx(truth, abs=0.2)
    assert list(fitted.impute(np.argwhere(hidden))["mean"]) == pytest.approx(truth[hidden], abs=0.2)
    assert list(fitted.score(np.array([[0, 0, 0, 99.5]]))["p_value"] < 1e-6) == [True]
    assert client.upload(sparse.eye_array(4, format="csr"), dry_run=True)["absent"] == "zero"
    assert client.upload([[1, None], [2, 3]], dry_run=True)["missing"] == 1


def test_labels_come_back_as_sent(client):
    ids, days = [2**63 + 1, 2**63 + 2, 7], [date(2024, 3, day) for day in range(1, 7)]
    rows = [(id, day, 1.0 + n * day.day) for n, id in enumerate(ids) for day in days]
    frame = pd.DataFrame(rows, columns=["a/b?", "limit", "value"]).astype({"a/b?": "uint64"})
    fitted = client.fit(frame, QUICK)
    assert list(fitted.factors("a/b?")["a/b?"]) == sorted(ids)
    assert set(fitted.similar("a/b?", np.uint64(7))["label"]) == set(ids[:2])
    assert list(fitted.completed(where={"limit": days[1], "a/b?": np.array([7])})["value"]) == [5]
    assert fitted.impute({"a/b?": ids[0], "limit": pd.Timestamp(days[0])})["unknown"] == []


def test_rankings(model, api):
    expected = api.ask(model.name, "recommend", mode="item", given={"user": "u03"}, k=3, exclude_seen=False)
    labels = [item["label"] for item in expected["items"]]
    assert list(model.recommend("item", {"user": "u03"}, 3, exclude_seen=False)["label"]) == labels
    many = model.recommend("item", pd.DataFrame({"user": ["nobody", "u03"]}), 3, exclude_seen=False)
    assert list(many.query("context == 1")["label"]) == labels
    assert list(many["unknown"]) == ["user"] * 3 + [""] * 3
    assert list(model.recommend("item", include={"i01"})["label"]) == ["i01"]
    assert model.recommend("item", include=[])["label"].empty


def test_history_folds_in_a_new_user(model, ratings):
    own = ratings.query("user == 'u00'").assign(user="new")
    answer = model.impute(own, history=own)
    assert np.abs(answer["mean"] - own["value"]).mean() < 3 * NOISE


def test_a_refusal_carries_the_problem(client, model, ratings):
    with pytest.raises(ApiError, match="rnak") as raised:
        client.fit(ratings, {"rnak": 2})
    assert raised.value.status == 422
    assert raised.value.request_id
    with pytest.raises(ApiError, match="nobody"):
        model.impute(pd.DataFrame([CELL | {"user": "nobody"}]), unknown="error")
    for name in ("..", "x?limit=1"):
        with pytest.raises(ApiError):
            client.model(name).describe()
    with pytest.raises(ValueError, match="no label"):
        model.completed(where={"user": []})
    with pytest.raises(ClientError, match="http://"):
        Client("localhost:8000")


def test_mistaken_arguments_are_named(client, model, ratings):
    with pytest.raises(TypeError, match=r"fit\(data, {'kind': 'cp', 'rank': 2}\)"):
        client.fit(ratings, kind="cp", rank=2)
    with pytest.raises(TypeError, match="one dict"):
        client.fit(ratings, "cp")
    with pytest.raises(TypeError, match="not str"):
        model.impute("cells.csv")
    with pytest.raises(ValueError, match="panda'"):
        Client(frames="panda")
    with pytest.raises(ClientError, match="port"):
        Client("http://127.0.0.1:PORT")
    for key in ("secret\nsecret", "secret\u200b"):
        with pytest.raises(ClientError, match="API key") as raised:
            Client(key=key)
        assert "secret" not in str(raised.value)


@pytest.mark.parametrize(("key", "left"), [(None, 0), ("the-callers-own", 1)])
def test_a_refused_fit_leaves_no_dataset_behind(client, ratings, key, left):
    with pytest.raises(ApiError, match="rnak"):
        client.fit(ratings, {"rnak": 2}, name=f"refused-{key}", idempotency_key=key)
    assert [each["name"] for each in client.datasets()].count(f"refused-{key}") == left


def test_fit_passes_on_signs_of_trouble(client, ratings, caplog):
    client.fit(ratings.assign(user=ratings["user"].replace("u00", "U01")), QUICK)
    assert "U01" in caplog.text


def test_waiting_and_canceling(client, ratings):
    job = client.submit(client.upload(ratings), ENDLESS)
    try:
        with pytest.raises(TimeoutError):
            job.wait(0.1)
    finally:
        job.cancel()
    with pytest.raises(JobFailed, match="canceled"):
        job.wait()


def test_the_progress_bar_goes_to_standard_error(client, ratings, capsys):
    client.fit(ratings, QUICK, progress=True)
    shown = capsys.readouterr()
    assert "100%" in shown.err
    assert not shown.out


def test_export_import_switch_and_delete(client, model, tmp_path):
    model.export(tmp_path / "saved")
    with pytest.raises(ApiError):
        client.model("nothing").export(tmp_path / "saved")
    copy = client.import_model(tmp_path / "saved")
    assert copy.impute(CELL) == model.impute(CELL)
    client.set_alias("client.live", model)
    live = client.model("client.live")
    assert client.set_alias("client.live", copy, if_at=model)["previous"] == model.name
    assert live.describe()["id"] == copy.name
    with pytest.raises(ApiError) as raised:
        client.set_alias("client.live", model, if_at=model)
    assert raised.value.status == 412
    client.delete_alias("client.live")
    client.delete_model(copy)
    assert {each["id"] for each in client.models()} & {model.name, copy.name} == {model.name}


def test_listings_follow_their_pages(client, api):
    for _ in range(3):
        api.upload()
    assert list(client._connection.listing("datasets", limit=2)) == api.everything("datasets")


def test_the_client_and_its_help_load_no_numerical_library():
    script = """import sys
from tuckerbox_client.cli import app
app(["--help"], standalone_mode=False)
assert not {"numpy", "pyarrow", "pandas", "numba", "pydantic", "tuckerbox"} & set(sys.modules)
import tuckerbox.frames
assert not {"numba", "scipy"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("with_history", [False, True])
def test_score_takes_a_value_column_of_any_name(model, ratings, with_history):
    plain, stars = ratings[:5], ratings[:5].rename(columns={"value": "stars"})
    expected = list(model.score(plain, history=plain if with_history else None)["score"])
    options = {"value": "stars", "history": stars if with_history else None}
    scored = model.score(stars.assign(value=-99), **options)
    assert list(scored["stars"]) == list(plain["value"])
    assert list(scored["score"]) == pytest.approx(expected)
    rows = model.score(stars.to_dict("records"), **options)
    assert [row["score"] for row in rows] == pytest.approx(expected)


def test_a_nan_cannot_be_scored(model, ratings):
    with pytest.raises(ApiError, match=r"cells\[1\].value is empty; fill it in"):
        model.score(ratings[:2].assign(value=[1, np.nan]))


def test_json_cells_have_no_value_column_to_name(model):
    with pytest.raises(ApiError, match="value: this is for a body of CSV"):
        model._connection.send(
            "POST",
            f"models/{model.name}/score",
            params={"value": "stars"},
            json={"cells": [CELL | {"stars": 1}]},
        )


def test_waiting_warns_of_an_alias_that_the_job_left_alone(client, api, caplog):
    job = api.overruled_job("client-overruled")
    assert client.job(job["id"]).wait().name == job["model"]
    assert f"{job['id']} made {job['model']}, but {job['alias_conflict']}" in caplog.messages
