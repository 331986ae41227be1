"""One suite over every valid pair of kind and likelihood, on planted data."""

import json

import numpy as np
import pytest

from tests.engine.planted import ANY_FAMILY, STATIC, ask, coverage, fit, imputed, plant, scored, shape_for
from tuckerbox.archive import load_model, save_model
from tuckerbox.likelihoods import FAMILIES
from tuckerbox.queries import anomalies, completed, factors
from tuckerbox.queries.recommend import RecommendQuery, recommend
from tuckerbox.queries.similar import SimilarQuery, similar

OTHER_FAMILIES = [name for name in FAMILIES if name != "gaussian"]
SPECS = [
    *({"kind": kind, "likelihood": "gaussian"} for kind in STATIC),
    *({"kind": kind, "likelihood": name} for kind in ANY_FAMILY for name in OTHER_FAMILIES),
    *(
        {"kind": kind, "likelihood": name, "inference": "moments"}
        for kind in ANY_FAMILY[-2:]
        for name in FAMILIES
    ),
]


@pytest.fixture(scope="module", params=SPECS, ids=lambda spec: "-".join(spec.values()))
def fitted(request):
    spec = request.param
    planted = plant(spec["likelihood"], shape_for(spec["kind"]))
    return planted, fit(planted.observations, rank=2, max_sweeps=150, **spec)


def test_recovers_the_planted_mean(fitted):
    planted, model = fitted
    assert planted.error(model) < 0.25


def test_intervals_and_p_values_are_calibrated(fitted):
    planted, model = fitted
    values = planted.values[~planted.train]
    covered, rare = (
        coverage(imputed(model, planted.test), values),
        np.mean(scored(model, planted.test, values)["p_value"] < 0.01),
    )
    if FAMILIES[model.report.spec.likelihood].discrete:
        assert covered >= 0.87
        assert rare <= 0.02
    else:
        assert 0.87 <= covered <= 0.93
        assert 0.005 <= rare <= 0.02


def test_leave_one_out_error_is_near_the_held_out_one(fitted):
    planted, model = fitted
    held_out = np.sqrt(np.mean((imputed(model, planted.test)["mean"] - planted.values[~planted.train]) ** 2))
    assert model.report.validation.rmse == pytest.approx(held_out, rel=0.1)


def test_the_objective_never_rises(fitted):
    _, model = fitted
    trace = np.array(model.report.convergence.objective)
    if model.report.convergence.converged is None:
        early, late = np.array_split(
            trace[len(trace) // 4 :], 2
        )  # the draws that are kept wander around one level
        assert abs(late.mean() - early.mean()) < 2 * late.std()
    else:
        assert (np.diff(trace) <= 1e-9 * np.abs(trace[1:])).all()


def test_the_archive_gives_the_same_answers(fitted, tmp_path):
    planted, model = fitted
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    np.testing.assert_equal(imputed(loaded, planted.test), imputed(model, planted.test))
    assert loaded.report == model.report


def test_the_resolved_spec_gives_the_same_fit_again(fitted):
    planted, model = fitted
    again = fit(planted.observations, **json.loads(model.report.spec.model_dump_json()))
    np.testing.assert_equal(imputed(again, planted.test), imputed(model, planted.test))


def test_an_unknown_label_is_flagged_and_less_certain(fitted):
    planted, model = fitted
    cells = [dict(zip("abc", cell, strict=False)) for cell in planted.test.T[:200].tolist()]
    known, unknown = ask(model, *cells), ask(model, *(cell | {"a": -1} for cell in cells))
    assert {tuple(answer["unknown"]) for answer in known} == {()}
    assert {tuple(answer["unknown"]) for answer in unknown} == {("a",)}
    assert np.mean([answer["sd"] for answer in unknown]) > 1.1 * np.mean([answer["sd"] for answer in known])


def test_a_history_teaches_a_new_label_as_the_fit_taught_an_old_one(fitted):
    planted, model = fitted
    cells = [dict(zip("abc", (0, *rest), strict=False)) for rest in np.ndindex(planted.mean.shape[1:])]
    history = [
        c | {"a": "new", "value": planted.values[tuple(c.values())]}
        for c in cells
        if planted.train[tuple(c.values())]
    ]
    old, new = ask(model, *cells), ask(model, *(cell | {"a": "new"} for cell in cells), history=history)
    assert np.std([a["mean"] - b["mean"] for a, b in zip(old, new, strict=True)]) < 0.12 * planted.mean.std()
    assert not new[0]["unknown"]


def test_every_query_answers(fitted):
    planted, model = fitted
    context = dict(zip("ac", [3, 4][: planted.mean.ndim - 1], strict=False))
    ranked = recommend(model, RecommendQuery(given=context, mode="b", k=5, exclude_seen=False))["items"]
    means = [
        answer["mean"] for answer in ask(model, *(context | {"b": b} for b in range(planted.mean.shape[1])))
    ]
    assert [item["score"] for item in ranked] == pytest.approx(sorted(means, reverse=True)[:5])
    filled = completed.completed(model, only_missing=True, filters={}).read_all()
    np.testing.assert_allclose(filled["value"], imputed(model, planted.test)["mean"])
    documents = [
        similar(model, SimilarQuery(mode="a", label=0, k=3)),
        anomalies.anomalous_cells(model, limit=3, filters={}),
        anomalies.anomalous_labels(model, "b", limit=3),
        factors.factors(model, "a").items().to_pylist(),
        factors.core(model).document(),
    ]
    assert all(documents)
    json.dumps(documents, allow_nan=False)
