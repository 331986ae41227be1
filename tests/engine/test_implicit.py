import numpy as np
import pytest

from tests.engine.planted import dense, everywhere, fit
from tuckerbox.algebra.sparse import SparseLayout
from tuckerbox.errors import InvalidInput
from tuckerbox.inference import normal_equations
from tuckerbox.queries.recommend import RecommendQuery, recommend


def clicks(shape, groups, within, between):
    """Each label of the first two modes belongs to a group, and likes its own group's."""
    rng = np.random.default_rng(0)
    same = np.equal.outer(*(np.arange(size) % groups for size in shape[:2]))
    seen = rng.random(shape) < np.where(same, within, between).reshape(*shape[:2], *[1] * (len(shape) - 2))
    return dense(np.ones(shape), seen, "implicit")


@pytest.mark.parametrize("shape", [(30, 20), (30, 8, 5)])
@pytest.mark.parametrize("rank", [3, 24, 70])
def test_repeated_gradient_steps_reach_the_exact_rows(shape, rank):
    rng = np.random.default_rng(0)
    factors = [rng.standard_normal((size, rank)) / rank**0.25 for size in shape]
    index = np.array(
        (rng.random(shape) < np.linspace(0, 0.8, 30).reshape(-1, *[1] * (len(shape) - 1))).nonzero()
    )
    weights, targets = rng.random((2, index.shape[1]))
    shared = np.cov(rng.standard_normal((rank, 3 * rank))) + 3 * np.eye(rank)
    layout, rows = SparseLayout(shape, index.astype(np.int32)), np.zeros((30, rank))
    improve = layout.tensor(weights, np.float64).descent(
        layout.tensor(targets, np.float64), factors, 0, shared
    )
    for _ in range(150):
        misfit = improve(slice(0, 30), rows)
    designs = np.prod([factor[labels] for factor, labels in zip(factors[1:], index[1:], strict=True)], axis=0)
    for row, own in enumerate(index[0] == np.arange(30)[:, None]):
        a = designs[own]
        exact = np.linalg.solve(shared + (a.T * weights[own]) @ a, targets[own] @ a)
        assert rows[row] == pytest.approx(exact, abs=1e-8)
    fitted = np.einsum("nr,nr->n", designs, rows[index[0]])
    assert misfit == pytest.approx(
        weights @ (fitted - targets / weights) ** 2 - targets @ (targets / weights)
    )


@pytest.mark.parametrize("shape", [(300, 400), (200, 150, 6)])
def test_gradient_steps_end_where_exact_solves_do(shape, monkeypatch):
    cells = clicks(shape, 10, 0.2, 0.003)
    stepped = fit(cells, kind="cp", rank=32, max_sweeps=40).report.convergence.objective
    monkeypatch.setattr(normal_equations, "LEAST_DESCENT_RANK", 1000)
    exact = fit(cells, kind="cp", rank=32, max_sweeps=40).report.convergence.objective
    assert stepped != exact
    assert stepped[-1] == pytest.approx(exact[-1], rel=1e-3)


def test_auto_eases_the_ridge_where_many_weak_components_are_real():
    tried = fit(clicks((600, 300), 100, 0.9, 0.01)).report
    assert tried.ranking.ndcg > 5 * tried.ranking.baseline_ndcg
    assert tried.spec.ridge < tried.selection.candidates[2].spec.ridge


def uneven_clicks():
    """Counts from users whose activity differs a hundredfold."""
    rng = np.random.default_rng(0)
    taste = np.exp(0.5 * rng.standard_normal((400, 6)) @ rng.standard_normal((6, 600)) + rng.normal(size=600))
    counts = rng.poisson(taste / taste.sum(axis=1, keepdims=True) * np.geomspace(8, 800, 400)[:, None]) * 1.0
    return counts * (rng.random(counts.shape) >= 0.2)


def top(model, user, **query):
    answer = recommend(model, RecommendQuery(given={"a": user}, mode="b", **query))
    return {item["label"]: item["score"] for item in answer["items"]}


@pytest.mark.parametrize("damping", [{}, {"a": 0.5, "b": 0.3}])
def test_a_newcomer_with_a_users_history_gets_that_users_scores(damping):
    counts = uneven_clicks()
    spec = {"kind": "cp", "rank": 6, "ridge": 0.5, "tolerance": 1e-9, "damping": damping}
    model = fit(dense(counts, counts > 0, "implicit"), **spec)
    for user in 3, 200, 399:
        history = [{"b": int(item), "value": counts[user, item]} for item in counts[user].nonzero()[0]]
        assert top(model, "new", history=history) == pytest.approx(top(model, user), rel=0.01)


def test_damping_moves_weight_from_busy_users_to_quiet_ones():
    liked = uneven_clicks() > 0
    cells, spec = dense(liked, liked, "implicit"), {"kind": "cp", "rank": 6}
    plain, damped = (everywhere(fit(cells, **spec, damping=damping)) for damping in ({}, {"a": 0.5}))
    quiet, busy = (
        damped[users][liked[users]].mean() / plain[users][liked[users]].mean()
        for users in np.split(np.arange(400), 4)[::3]
    )
    assert quiet > 1.3
    assert busy < 0.95
    assert set(fit(cells).report.spec.damping) == {"a", "b"}


def test_damping_names_the_mode_that_it_cannot_find():
    with pytest.raises(InvalidInput, match=r"spec\.damping: there is no mode 'user'"):
        fit(clicks((30, 20), 2, 0.5, 0.1), damping={"user": 0.5})


def test_a_user_who_has_liked_nothing_gets_the_popular_items():
    counts = uneven_clicks()
    shown = counts > 0
    counts[399] = 0
    model, popular = fit(dense(counts, shown, "implicit")), np.argsort(-(counts > 0).sum(axis=0))[:30]
    assert set(top(model, 399)) <= set(popular)
    assert set(top(model, "new", history=[{"b": 5, "value": 0}])) <= set(popular)
