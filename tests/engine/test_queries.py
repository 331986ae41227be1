"""Anomalies, recommendations, similarity and the completed tensor."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tests.engine.planted import ask, cp_tensor, dense, everywhere, fit, imputed, listed, plant
from tuckerbox.archive import load_model, save_model
from tuckerbox.data.modes import Mode
from tuckerbox.errors import DamagedArchive, InvalidInput
from tuckerbox.formats import container
from tuckerbox.queries.anomalies import anomalous_cells, anomalous_labels, as_table
from tuckerbox.queries.cells import from_records
from tuckerbox.queries.completed import completed
from tuckerbox.queries.impute import impute
from tuckerbox.queries.recommend import RecommendQuery, recommend
from tuckerbox.queries.similar import SimilarQuery, similar


def labels(model, **query):
    return [item["label"] for item in recommend(model, RecommendQuery(**query))["items"]]


@pytest.fixture(scope="module")
def ratings():
    planted = plant(shape=(60, 900), rank=3, observed=0.3)
    planted.train[0] = True
    return planted, fit(planted.observations, kind="bayesian_cp", rank=8, max_sweeps=100)


@pytest.fixture(scope="module")
def clicks():
    rng = np.random.default_rng(0)
    liked = np.kron(np.eye(4), np.ones((50, 100))) > 0
    seen = rng.random(liked.shape) < np.where(liked, 0.15, 0.002)
    return fit(dense(rng.integers(1, 5, liked.shape) * 1.0, seen, "implicit"), max_sweeps=40)


@pytest.mark.parametrize("kind", ["cp", "betf", "bayesian_cp"])
@pytest.mark.parametrize("share", [0.002, 0.05])
def test_planted_outliers_lead_and_few_discoveries_are_false(kind, share):
    planted, rng = plant(observed=1.0), np.random.default_rng(0)
    bad = rng.random(planted.mean.shape) < share
    model = fit(dense(planted.values + 3.5 * bad * rng.choice([-1, 1], bad.shape)), kind=kind, rank=2)
    found = anomalous_cells(model, limit=1000, filters={}, fdr=0.05)
    hits = [bad[tuple(item["cell"].values())] for item in found]
    assert sum(hits) >= 0.95 * bad.sum()
    assert np.mean(hits) >= 0.85
    assert [item["score"] for item in found] == sorted((item["score"] for item in found), reverse=True)
    assert {item["cell"]["c"] for item in anomalous_cells(model, limit=50, filters={"c": ["3", "4"]})} == {
        3,
        4,
    }


@pytest.mark.parametrize(("share", "size"), [(0.01, 3), (0.05, 3), (0.05, 1.9)])
def test_a_robust_fit_discovers_its_outliers_and_keeps_clean_cells_calibrated(share, size):
    planted, rng = plant(), np.random.default_rng(0)
    bad = planted.train & (rng.random(planted.mean.shape) < share)
    planted.values += size * bad * rng.choice([-1, 1], bad.shape)
    model = fit(planted.observations, kind="bayesian_cp", rank=3, likelihood="student_t")
    found = anomalous_cells(model, limit=1000, filters={}, fdr=0.05)
    assert sum(bad[tuple(item["cell"].values())] for item in found) >= 0.95 * max(bad.sum(), 0.9 * len(found))
    answers, clean = imputed(model, planted.test), planted.values[~planted.train]
    assert np.mean((answers["lower"] <= clean) & (clean <= answers["upper"])) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("kind", ["cp", "bayesian_cp"])
def test_an_outlier_of_a_rare_label_cannot_hide_itself(kind):
    planted = plant(noise=0.1)
    planted.train[0], planted.train[0, :5, 0] = False, True
    planted.values[0, 2, 0] += 3
    worst = anomalous_cells(fit(planted.observations, kind=kind, rank=2), limit=1, filters={})[0]
    assert worst["cell"] == {"a": 0, "b": 2, "c": 0}
    assert worst["expected"] == pytest.approx(planted.mean[0, 2, 0], abs=0.7)


@pytest.mark.parametrize("kind", ["cp", "tucker", "bayesian_cp"])
def test_labels_stand_out_by_distance_or_by_misfit(kind):
    rng = np.random.default_rng(0)
    days = 1 + 0.1 * rng.standard_normal((50, 2))
    days[7] = [2.5, 0]
    values = cp_tensor(
        [days, rng.standard_normal((15, 2)), rng.standard_normal((12, 2))]
    ) + 0.1 * rng.standard_normal((50, 15, 12))
    values[20] += 0.3 * rng.standard_normal((15, 12))
    top = anomalous_labels(fit(dense(values), kind=kind, rank=2), "a", limit=2)
    assert {item["label"]: item["reason"] for item in top} == {7: "distance", 20: "misfit"}
    assert all(cell["cell"]["a"] == item["label"] for item in top for cell in item["cells"])


def test_recommend_equals_ranking_every_label(ratings):
    planted, model = ratings
    means = np.where(planted.train, -np.inf, everywhere(model))
    for user in range(1, 60):
        assert labels(model, given={"a": user}, mode="b") == np.argsort(-means[user])[:10].tolist()
    assert labels(model, mode="b", k=3) == np.argsort(-everywhere(model).mean(axis=0))[:3].tolist()


def test_recommend_gives_exactly_the_eligible_labels(ratings):
    planted, model = ratings
    unseen = np.flatnonzero(~planted.train[1]).tolist()
    assert sorted(labels(model, given={"a": 1}, mode="b", k=5000)) == unseen
    assert (
        labels(model, given={"a": 0}, mode="b") == labels(model, given={"a": 1}, mode="b", include=[]) == []
    )
    chosen = labels(
        model, given={"a": 1}, mode="b", include=[*unseen[:4], str(unseen[0]), "new"], exclude=[unseen[1]]
    )
    assert sorted(chosen) == [unseen[0], *unseen[2:4]]
    assert set(labels(model, given={"a": 1}, mode="b", include=list(range(0, 900, 2)))) <= set(unseen) & set(
        range(0, 900, 2)
    )


def test_recommend_for_unknown_and_for_many(ratings):
    _, model = ratings
    many = recommend(model, RecommendQuery(given=[{"a": 5}, {"a": "new"}], mode="b"))["results"]
    assert many == [recommend(model, RecommendQuery(given={"a": label}, mode="b")) for label in (5, "new")]
    assert [result["unknown"] for result in many] == [[], ["a"]]
    with pytest.raises(InvalidInput, match="no observation of the label 'new'"):
        labels(model, given={"a": "new"}, mode="b", unknown="error")


def test_a_history_changes_a_known_label_without_counting_a_cell_twice(ratings):
    planted, model = ratings
    history = [{"a": 1, "b": int(b), "value": planted.values[1, b]} for b in np.flatnonzero(planted.train[1])]
    cell = {"a": 1, "b": 0}
    whole, partial = (ask(model, cell, history=past)[0] for past in (history, history[:1]))
    assert (whole["mean"], whole["sd"]) == pytest.approx((partial["mean"], partial["sd"]))
    flipped = [past | {"value": -past["value"]} for past in history]
    assert ask(model, cell, history=flipped)[0]["mean"] == pytest.approx(-planted.mean[1, 0], abs=0.2)


def test_implicit_feedback_recommends_the_users_own_group(clicks):
    assert (
        np.mean(
            [
                [label // 100 == user // 50 for label in labels(clicks, given={"a": user}, mode="b")]
                for user in range(200)
            ]
        )
        > 0.97
    )
    history = [{"b": item, "value": 1} for item in range(200, 206)]
    assert set(labels(clicks, given={"a": "new"}, mode="b", history=history)) <= set(range(206, 300))
    assert {item["label"] // 100 for item in similar(clicks, SimilarQuery(mode="b", label=150))["items"]} == {
        1
    }


@pytest.mark.parametrize("spec", [{}, {"kind": "cp", "rank": 2}, {"kind": "ptucker", "rank": 2}])
def test_labels_with_almost_no_ratings_do_not_crowd_the_top(spec):
    rng = np.random.default_rng(0)
    quality = np.r_[0.6 * rng.standard_normal(60), np.zeros(400)]
    values = np.clip(np.round(3.3 + quality + rng.standard_normal((150, 460))), 1, 5)
    seen = rng.random(values.shape) < np.r_[np.full(60, 0.5), np.full(400, 0.007)]
    model = fit(dense(values, seen), max_sweeps=100, **spec)
    top = np.array([labels(model, given={"a": user}, mode="b", k=3) for user in range(150)])
    assert np.mean(seen.sum(axis=0)[top] <= 2) < 0.1
    if not spec:
        assert np.mean(top < 60) > 0.8
        assert 1 <= everywhere(model).min() < everywhere(model).max() <= 5


def test_similar_does_not_depend_on_the_basis():
    values = plant(shape=(30, 40), rank=3).values
    answers = [
        similar(fit(dense(values), kind=kind, rank=3), SimilarQuery(mode="a", label=4))["items"]
        for kind in ("svd", "cp", "tucker")
    ]
    for other in answers[1:]:
        assert [item["label"] for item in other] == [item["label"] for item in answers[0]]
        assert [item["score"] for item in other] == pytest.approx(
            [item["score"] for item in answers[0]], abs=1e-3
        )


def test_completed_keeps_what_was_observed_and_filters_by_label():
    model = fit(listed((2, 3), [[0, 0, 0, 1, 1], [0, 0, 2, 1, 2]], [1, 3, 5, 7, np.nan]), kind="cp", rank=1)
    whole = completed(model, only_missing=False, filters={}).read_all().to_pydict()
    assert whole["observed"] == [True, False, True, False, True, False]
    np.testing.assert_allclose(
        whole["value"], np.where(whole["observed"], [2, 0, 5, 0, 7, 0], everywhere(model).ravel())
    )
    rows = completed(model, only_missing=True, filters={"b": ["2", "0"]}).read_all().to_pylist()
    assert [(row["a"], row["b"]) for row in rows] == [(1, 0), (1, 2)]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ({"a": 1}, "'b' is missing"),
        ({"a": 1, "b": 1, "z": 1}, "unknown field 'z'"),
        ({"a": None, "b": 1}, r"cells\[0\].a: .* not null"),
        (7, "an object"),
    ],
)
def test_a_malformed_cell_is_named(ratings, cell, message):
    with pytest.raises(InvalidInput, match=message):
        ask(ratings[1], cell)


def test_numbers_out_of_range_are_unknown_and_can_be_refused(ratings):
    _, model = ratings
    assert [answer["unknown"] for answer in ask(model, {"a": -1, "b": 0}, {"a": 60, "b": 2**64})] == [
        ["a"],
        ["a", "b"],
    ]
    with pytest.raises(InvalidInput, match=r"cells\[0\].a: .* label -1"):
        impute(model, from_records(model.modes, [{"a": -1, "b": 0}], refuse_unknown=True))


def test_a_damaged_or_inconsistent_archive_is_refused(ratings, tmp_path):
    path = tmp_path / "model"
    save_model(ratings[1], path)
    whole, contents = path.read_bytes(), container.read(path, "model")
    ensemble = contents["predictor"]["low_rank"]["ensemble"]
    ensemble["table"] = ensemble["table"][:5]
    container.write(tmp_path / "short", "model", contents)
    (tmp_path / "cut").write_bytes(whole[:-100])
    (tmp_path / "flipped").write_bytes(whole[:9999] + bytes([whole[9999] ^ 1]) + whole[10_000:])
    (tmp_path / "empty").touch()
    for name in "short", "cut", "flipped", "empty":
        with pytest.raises(DamagedArchive):
            load_model(tmp_path / name)


@pytest.mark.parametrize("kind", ["auto", "cp"])
def test_implicit_feedback_in_context(kind):
    rng, users = np.random.default_rng(0), np.repeat(np.arange(45), 9)
    index = [users, users // 15 * 10 + rng.integers(10, size=len(users)), rng.integers(4, size=len(users))]
    model = fit(listed((45, 30, 4), index, np.ones(len(users)), "implicit"), kind=kind)
    own = [
        labels(model, given={"a": user, "c": 1}, mode="b", k=1)[0] // 10 == user // 15 for user in range(45)
    ]
    assert np.mean(own) > 0.9


def test_anomalies_as_a_table_keep_64_bit_labels():
    cells, ids = plant().observations, pa.array(np.arange(24, dtype=np.uint64) + 2**63)
    model = fit(replace(cells, modes=(Mode("a", ids), *cells.modes[1:])), kind="cp", rank=2)
    worst, labelled = anomalous_cells(model, limit=3, filters={}), anomalous_labels(model, "a", limit=3)
    assert as_table(model, worst)["a"].to_pylist() == [item["cell"]["a"] for item in worst]
    assert as_table(model, labelled, "a")["label"].to_pylist() == [item["label"] for item in labelled]
