"""Queries that make rows of their own work in batches: little memory, and the answers of one batch."""

import tracemalloc

import numpy as np
import pytest

from tests.engine.planted import ask, dense, fit, imputed, listed, plant, scored
from tuckerbox.queries.completed import completed
from tuckerbox.queries.forecast import ForecastQuery, forecast
from tuckerbox.queries.recommend import RecommendQuery, recommend

MOST_BYTES = 80 * 2**20
TIME = {"time": {"mode": "c"}}


def peak_bytes(query):
    tracemalloc.start()
    try:
        query()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def cells(model, times):
    rng, (a, b, _) = np.random.default_rng(0), model.observations.shape
    return np.array([rng.integers(0, a, len(times)), rng.integers(0, b, len(times)), rng.permutation(times)])


def history(model, times, owners=1):
    values = np.random.default_rng(1).poisson(3, len(times)).tolist()
    return [
        {"a": f"new {n % owners}", "b": b, "c": c, "value": values[n]}
        for n, (_, b, c) in enumerate(cells(model, times).T.tolist())
    ]


def folded_in(model, past, count):
    asked = [{name: cell[name] for name in "abc"} for cell in past[:count]]
    return [[answer["mean"], answer["sd"]] for answer in ask(model, *asked, history=past)]


@pytest.fixture(scope="module")
def draws():
    return fit(plant().observations, kind="bayesian_cp", rank=16, members=64, max_sweeps=130, **TIME)


@pytest.fixture(scope="module")
def dynamic():
    rng, shape = np.random.default_rng(0), (20, 12_000, 12)
    index = np.array([rng.integers(0, size, 30_000) for size in shape])
    return fit(listed(shape, index, rng.normal(size=30_000)), kind="dynamic", rank=32, max_sweeps=1, **TIME)


LARGE = {
    "forecast": lambda model: forecast(model, ForecastQuery(steps=1000, given={"a": 0, "b": 0})).numbers,
    "totals": lambda model: forecast(model, ForecastQuery(steps=20, sum_over=["a", "b"])).numbers,
    "impute ahead": lambda model: imputed(model, cells(model, np.arange(1000) + 12)),
    "score ahead": lambda model: scored(model, cells(model, np.arange(1000) + 12), np.zeros(1000)),
    "history": lambda model: folded_in(model, history(model, np.arange(20_000) % 12), 1),
    "history ahead": lambda model: folded_in(model, history(model, np.arange(1000) + 12), 1),
}
LARGE_IF_DYNAMIC = {
    "impute": lambda model: imputed(model, cells(model, np.arange(15_000) % 12)),
    "completed": lambda model: completed(model, only_missing=True, filters={"a": ["0"]}).read_all(),
    "total": lambda model: forecast(model, ForecastQuery(steps=1, sum_over=["a", "b"])).numbers,
    "recommend": lambda model: recommend(model, RecommendQuery(given={"a": 0, "c": 20}, mode="b")),
    "history": lambda model: folded_in(model, history(model, np.arange(8000)), 1),
}


@pytest.mark.parametrize("query", LARGE)
def test_a_large_query_takes_little_memory(draws, query):
    assert peak_bytes(lambda: LARGE[query](draws)) < MOST_BYTES


@pytest.mark.parametrize("query", LARGE_IF_DYNAMIC)
def test_so_does_one_of_a_dynamic_model(dynamic, query):
    assert peak_bytes(lambda: LARGE_IF_DYNAMIC[query](dynamic)) < MOST_BYTES


@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "cp", "likelihood": "gaussian"},
        {"kind": "bayesian_cp", "members": 3, "likelihood": "poisson"},
        {"kind": "bayesian_tucker", "inference": "moments", "likelihood": {"by": "b"}},
        {"kind": "dynamic", "likelihood": "gaussian"},
        {"kind": "dynamic", "likelihood": "poisson"},
    ],
    ids=lambda spec: spec["kind"],
)
def test_answers_do_not_depend_on_the_batches(spec, monkeypatch):
    planted = plant("poisson", shape=(24, 6, 12))
    planted.train[0, 1:] = False  # a row that the ridge shrinks
    model = fit(dense(planted.values, planted.train), rank=2, max_sweeps=20, **spec, **TIME)
    times = np.arange(120) % 40 - 5

    def answers():
        ranked = recommend(model, RecommendQuery(given={"b": 0, "c": 20}, mode="a", exclude_seen=False))
        return [
            list(imputed(model, cells(model, times)).values()),
            folded_in(model, history(model, times, owners=3), 50),
            [item["score"] for item in ranked["items"]],
            forecast(model, ForecastQuery(steps=2, given={"a": [0, 1, 2, 99]}, sum_over=["a"])).numbers,
        ]

    whole = answers()
    for size in 1, 1500, 20_000:
        monkeypatch.setattr("tuckerbox.algebra.batches.BATCH_BYTES", size)
        for found, expected in zip(answers(), whole, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-4)
