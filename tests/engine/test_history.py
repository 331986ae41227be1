"""Whose history it is, and when: fold-in and recommendations beside a context or a time."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest

from tests.engine.planted import ask, dense, fit, listed, plant, rms
from tests.engine.test_time import drifting
from tuckerbox.data.modes import Mode
from tuckerbox.errors import InvalidInput
from tuckerbox.queries.cells import from_records
from tuckerbox.queries.forecast import ForecastQuery, forecast
from tuckerbox.queries.impute import impute
from tuckerbox.queries.recommend import RecommendQuery, recommend
from tuckerbox.queries.score import score


def ranked(model, **query):
    return {item["label"]: item["score"] for item in recommend(model, RecommendQuery(**query))["items"]}


def with_days(observations, date_format=None):
    days = pa.array([date(2024, 1, 1) + timedelta(n) for n in range(observations.shape[2])])
    return replace(observations, modes=(*observations.modes[:2], Mode("c", days, date_format)))


@pytest.mark.parametrize("likelihood", ["gaussian", "student_t"])
def test_a_history_drifts_under_the_dynamic_model(likelihood):
    mean, values, seen = drifting(shape=(20, 25, 40), drift=0.2)
    model = fit(
        dense(values[:18], seen[:18]), kind="dynamic", rank=3, time={"mode": "c"}, likelihood=likelihood
    )

    def cells(chosen):
        return [{"a": a + 18, "b": b, "c": c} for a, b, c in np.argwhere(chosen[18:]).tolist()]

    history = [cell | {"value": values[tuple(cell.values())]} for cell in cells(seen)]
    answers = ask(model, *cells(~seen), history=history)
    found = {name: np.array([answer[name] for answer in answers]) for name in ("mean", "lower", "upper")}
    hidden = values[18:][~seen[18:]]
    assert rms(found["mean"] - mean[18:][~seen[18:]]) < 0.25 * mean.std()
    assert 0.85 < np.mean((found["lower"] < hidden) & (hidden < found["upper"])) < 0.96
    own = [cell for cell in history if cell["a"] == 18]
    [(item, best)] = ranked(
        model, given={"a": 18, "c": 3}, mode="b", k=1, history=own, exclude_seen=False
    ).items()
    assert best == pytest.approx(ask(model, {"a": 18, "b": item, "c": 3}, history=own)[0]["mean"], rel=1e-4)


def test_a_history_is_the_users_even_if_there_are_more_contexts_than_users():
    planted = plant(shape=(8, 20, 15), noise=0.05)
    model = fit(planted.observations, kind="bayesian_cp", rank=2)
    history = [{"b": b, "c": c, "value": planted.values[0, b, c]} for b in range(10) for c in range(15)]
    for past in history, [cell for cell in history if cell["c"] == 4]:
        scores = ranked(model, given={"a": "new", "c": 4}, mode="b", history=past)
        assert sorted(scores) == list(range(10, 20))
        assert rms([scores[b] - planted.mean[0, b, 4] for b in scores]) < 0.2 * planted.mean.std()


def test_seen_means_seen_by_the_user_and_not_on_the_day():
    planted = plant(shape=(8, 20, 15))
    planted.train[0, 10:] = False
    model = fit(with_days(planted.observations), kind="cp", rank=2)
    assert sorted(ranked(model, given={"a": 0, "c": "2024-01-05"}, mode="b")) == list(range(10, 20))


def test_future_dates_and_new_labels_are_taken_as_the_caller_spells_them():
    model = fit(with_days(plant().observations, "%d/%m/%Y"), kind="cp", rank=2, time={"mode": "c"})
    spelled, iso = ask(model, {"a": 0, "b": 0, "c": "01/02/2024"}, {"a": 0, "b": 0, "c": "2024-02-01"})
    assert (spelled, iso["unknown"]) == (iso, [])
    answers = forecast(model, ForecastQuery(steps=1, given={"a": [1, 999], "b": 0})).records()
    assert [(answer["cell"]["a"], answer["unknown"]) for answer in answers] == [(1, []), (999, ["a"])]


@pytest.mark.parametrize("absent", ["missing", "implicit"])
@pytest.mark.parametrize("columns", ["abc", "cab", "acb"])
@pytest.mark.parametrize("named", [{}, {"c": "new"}, {"a": 0, "c": "new"}, {"c": 1}])
def test_a_history_in_a_new_context_is_still_the_users(absent, columns, named):
    planted, order = plant(shape=(30, 20, 4), observed=0.3), ["abc".index(name) for name in columns]
    planted.train[0, 10:] = False
    planted.train[0, :10, 0] = True
    cells = dense(np.abs(planted.values).transpose(order), planted.train.transpose(order), absent)
    modes = tuple(replace(mode, name=name) for mode, name in zip(cells.modes, columns, strict=True))
    model = fit(replace(cells, modes=modes), kind="cp", rank=2)
    history = [{"b": 10, "value": 1} | named]
    assert sorted(ranked(model, given={"a": 0, "c": "new"}, mode="b", k=20, history=history)) == [
        *range(11, 20)
    ]


def test_recommend_reports_the_unknown_items_of_a_history():
    model = fit(plant(shape=(30, 20)).observations, kind="cp", rank=2)
    history = [{"b": 3, "value": 1}, {"b": "typo", "value": 1}]

    def unknown(history, **query):
        return recommend(model, RecommendQuery(given={"a": "new"}, mode="b", history=history, **query))[
            "unknown"
        ]

    assert (unknown(history[:1], unknown="error"), unknown(history)) == ([], ["b"])
    with pytest.raises(InvalidInput, match=r"history\[1\]\.b: .* 'typo'"):
        unknown(history, unknown="error")


@pytest.mark.parametrize("query", [impute, score])
def test_cells_report_the_unknown_labels_of_their_own_history(query):
    model = fit(plant(shape=(30, 20)).observations, kind="cp", rank=2)
    history = [{"a": a, "b": b, "value": 1} for a, b in [("x", 3), ("y", 4), ("y", "typo")]]

    def unknown(history, users, refuse):
        records = [{"a": a, "b": 0, "value": 1} for a in users]
        cells = from_records(model.modes, records, with_values=True, refuse_unknown=refuse)
        return [answer["unknown"] for answer in query(model, cells, history=history).records()]

    assert unknown(history, ["x", "y", 0], False) == [[], ["b"], []]
    assert unknown(history[:2], ["x", "y"], True) == [[], []]
    with pytest.raises(InvalidInput, match=r"history\[2\]\.b: .* 'typo'"):
        unknown(history, ["x", "y"], True)


@pytest.mark.parametrize("copies", [True, False])
def test_repeats_in_a_history_count_as_they_do_in_the_fit(copies):
    """Copies tell nothing new, and independent replicates do."""
    planted, rng = plant(noise=0, observed=0.3), np.random.default_rng(0)
    index = np.repeat(planted.train.nonzero(), 4, axis=1)
    noise = np.repeat(rng.normal(size=index.shape[1] // 4), 4) if copies else rng.normal(size=index.shape[1])
    model = fit(
        listed(planted.mean.shape, index, planted.mean[tuple(index)] + noise), kind="bayesian_cp", rank=2
    )
    history = [{"a": "new", "b": b, "c": b, "value": planted.mean[0, b, b]} for b in range(3)]
    cells = [{"a": "new", "b": b, "c": 5} for b in range(20)]
    once, often = (
        np.array([answer["sd"] for answer in ask(model, *cells, history=history * n)]) for n in (1, 8)
    )
    assert (often / once).mean() == pytest.approx(1, abs=0.01) if copies else (often / once).mean() < 0.92
