"""Implicit feedback with modes of context, and the search's guard against losing to the most popular."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from tests.engine.planted import ask, dense, fit
from tests.engine.test_history import ranked, with_days
from tuckerbox import fitting
from tuckerbox.archive import load_model, save_model
from tuckerbox.errors import InvalidInput
from tuckerbox.planning.plan import plan_fit
from tuckerbox.queries.forecast import ForecastQuery, forecast
from tuckerbox.selection import ranking, trial
from tuckerbox.selection.space import SearchSpace
from tuckerbox.spec import parse_spec
from tuckerbox.training.checkpoint import Checkpoint


def events(shape=(150, 100, 4), taste=1.5, context=0.0, seed=0):
    """Counts by user, item and context. Without `context`, a liked item recurs in any context."""
    rng, (users, items, contexts) = np.random.default_rng(seed), shape
    logits = taste * rng.normal(size=(users, 4)) @ rng.normal(size=(4, items)) / 2 + rng.normal(size=items)
    rates = np.exp(logits[..., None] + context * rng.normal(size=(items, contexts)))
    rates *= 20 / contexts / rates.sum(axis=1, keepdims=True)
    if context:
        return rng.poisson(rates) * 1.0
    return (rng.poisson(rates.sum(axis=2, keepdims=True)) > 0) * rng.poisson(2 / contexts, shape) * 1.0


def log(counts):
    return dense(counts, counts > 0, "implicit")


def split(counts):
    aside = np.random.default_rng(1).random((*counts.shape[:2], 1)) < 0.2
    return counts * ~aside, counts * aside > 0


def ndcg(model, wanted, depth=10):
    """Of what `recommend` serves. `wanted` is by user and item, and perhaps by context."""
    wanted = np.moveaxis(wanted, 1, -1)
    asked = np.argwhere(wanted.any(axis=-1))
    known = np.unique(model.observations.index[1]).tolist()  # a table names no item without a row
    places = np.zeros((len(asked), wanted.shape[-1]))
    for row, labels in zip(places, asked.tolist(), strict=True):
        given = dict(zip("ac", labels, strict=False))
        top = list(ranked(model, given=given, mode="b", k=depth, include=known))
        row[top] = depth - np.arange(len(top))
    return ndcg_score(wanted[tuple(asked.T)], places, k=depth)


def test_context_that_does_not_help_costs_nothing():
    kept, wanted = split(events())
    with_it, without = fit(log(kept)), fit(log(kept.sum(axis=2)))
    assert with_it.report.ranking.ndcg == pytest.approx(without.report.ranking.ndcg, rel=0.01)
    assert ndcg(with_it, wanted.any(axis=2)) == pytest.approx(ndcg(without, wanted.any(axis=2)), rel=0.01)
    assert with_it.report.spec.pooled == ["c"]


def test_context_that_helps_is_used_and_a_useless_one_beside_it_is_not():
    kept, wanted = split(events(taste=0.7, context=2.0))
    noise = np.random.default_rng(0).multinomial(kept.astype(int), [0.5, 0.3, 0.2]) * 1.0
    model, blind = fit(log(noise)), fit(log(kept), kind="cp", rank=8, pooled=["c"])
    assert model.report.spec.pooled == ["d"]
    assert ndcg(model, wanted) > 1.2 * ndcg(blind, wanted)


@pytest.mark.parametrize("taste", [0.0, 1.5])
def test_context_that_helps_costs_nothing_where_it_is_not_given(taste, tmp_path):
    counts, late = events((300, 100, 4), taste, context=3.0), log(np.eye(100)[:3, :, None])
    parent, matrix = fit(log(counts)), fit(replace(log(counts.sum(axis=2)), duplicates="sum"))
    assert parent.report.ranking.ndcg == pytest.approx(matrix.report.ranking.ndcg, rel=0.01)
    assert parent.report.ranking.context_gain > 1
    save_model(fitting.fit(parent.observations, parse_spec(parent.report.spec.model_dump())), tmp_path / "m")
    child = fitting.update(load_model(tmp_path / "m"), late)

    def shared(model, other, **context):
        lists = [
            (ranked(model, given={"a": a} | context, mode="b"), ranked(other, given={"a": a}, mode="b"))
            for a in range(50)
        ]
        return np.mean([len(ours.keys() & theirs.keys()) / 10 for ours, theirs in lists])

    assert min(shared(parent, matrix), shared(parent, matrix, c="new"), shared(child, matrix)) > 0.9
    assert max(shared(parent, matrix, c=0), shared(child, matrix, c=0)) < 0.7


@pytest.mark.parametrize("pooled", [None, ["c"]])
def test_the_reported_ndcg_is_that_of_what_recommend_serves(pooled):
    spec = parse_spec({"kind": "cp", "rank": 6, "max_sweeps": 6, "tolerance": 1e-4, "pooled": pooled})
    trials = trial.Trials(SearchSpace(plan_fit(log(events(context=1.0)), spec)))
    fold = trials.folds[0]
    kept, hidden = np.zeros((2, *fold.kept.shape), bool)
    kept[tuple(fold.kept.index)] = hidden[tuple(fold.hidden.index)] = True
    assert not (kept.any(axis=2) & hidden.any(axis=2)).any()
    model = fitting.fit(fold.kept, spec)
    found = ranking.ranking(fold, model.predictor, [0, 1])
    hidden &= kept.any(axis=(1, 2))[:, None, None] & kept.any(axis=(0, 2))[:, None]
    assert found.ndcg == pytest.approx(ndcg(model, hidden.any(axis=2), 30), rel=0.005)
    by_context = [hidden[..., c] for c in range(4)]
    untold = np.average([ndcg(model, own, 30) for own in by_context], weights=hidden.any(axis=1).sum(axis=0))
    assert found.context_gain == pytest.approx(ndcg(model, hidden, 30) / untold, rel=0.01)


SPEC = {"kind": "cp", "rank": 5, "damping": {"a": 0.5, "b": 0.2}}


def test_a_pooled_mode_only_scales_the_scores_by_its_share_of_the_likes(tmp_path):
    counts = events() * (np.random.default_rng(0).random((150, 100, 4)) < [1, 0.6, 0.3, 0.1])
    save_model(fit(log(counts), **SPEC, pooled=["c"]), tmp_path / "m")
    model, matrix = load_model(tmp_path / "m"), fit(log(counts.sum(axis=2)), **SPEC)
    shares = (counts > 0).sum(axis=(0, 1)) / (counts > 0).sum()
    past = [{"b": 3, "c": 0, "value": 1}, {"b": 3, "c": 1, "value": 2}, {"b": 7, "c": 2, "value": 1}]
    summed = [{"b": 3, "value": 3}, {"b": 7, "value": 1}]
    assert not counts[1, [3, 7]].any()
    for user, history, theirs in (1, [], []), (1, past, summed), ("new", past, summed):
        expected = ranked(matrix, given={"a": user}, mode="b", history=theirs)
        found = ranked(model, given={"a": user, "c": 1}, mode="b", history=history)
        assert found == pytest.approx({item: s * shares[1] for item, s in expected.items()}, rel=0.01)
    given = {"a": 1, "b": next(iter(found))}
    assert list(ranked(model, given=given, mode="c", exclude_seen=False)) == [0, 1, 2, 3]


def test_an_update_of_a_pooled_model_is_that_of_the_matrix():
    counts = events()
    early, late = counts[:120, :, :3], counts.copy()
    late[:120, :, :3] = 0
    child = fitting.update(fit(log(early), **SPEC, pooled=["c"]), log(late))
    matrix = fit(replace(log(early.sum(axis=2)), duplicates="sum"), **SPEC)
    matrix = fitting.update(matrix, log(late.sum(axis=2)))
    for user in 0, 140:
        assert list(ranked(child, given={"a": user, "c": 3}, mode="b")) == list(
            ranked(matrix, given={"a": user}, mode="b")
        )


def test_a_pooled_fit_resumes_from_its_checkpoint(tmp_path):
    cells, reports = log(events()), []
    spec = parse_spec(SPEC | {"pooled": ["c"], "max_sweeps": 40, "tolerance": 0})

    def die_midway(progress):
        if progress.sweep == 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fitting.fit(cells, spec, die_midway, checkpoint=Checkpoint(tmp_path / "c", seconds=0))
    model = fitting.fit(cells, spec, reports.append, checkpoint=Checkpoint(tmp_path / "c"))
    assert next(report.sweep for report in reports if report.sweep) == 20
    query = {"given": {"a": 0}, "mode": "b"}
    assert ranked(model, **query) == pytest.approx(ranked(fitting.fit(cells, spec), **query), rel=0.05)


def test_days_are_context_even_if_they_outnumber_the_users():
    counts = events((40, 100, 120))
    report = fit(with_days(log(counts))).report
    assert (report.ranking.mode, set(report.spec.damping), report.spec.pooled) == ("b", {"a", "b"}, ["c"])


@pytest.mark.parametrize("pooled", [["c"], ["d"], ["c", "d"], ["a", "b", "c", "d"]])
def test_time_goes_with_pooling(pooled, tmp_path):
    counts = np.random.default_rng(0).multinomial(events((40, 30, 12)).astype(int), [0.5, 0.5]) * 1.0
    counts = counts.transpose(0, 1, 3, 2)
    early, late = counts[..., :11], counts * (np.arange(12) == 11)
    parent = fit(log(early), kind="cp", rank=3, time={"mode": "d"}, pooled=pooled)
    save_model(fitting.update(parent, log(late)), tmp_path / "m")
    model = load_model(tmp_path / "m")
    answers = forecast(model, ForecastQuery(steps=1, given={"a": 0, "b": [*range(30)], "c": 0})).records()
    scores = ranked(model, given={"a": 0, "c": 0, "d": 12}, mode="b", k=30, exclude_seen=False)
    assert {answer["cell"]["b"]: answer["mean"] for answer in answers} == pytest.approx(scores, abs=1e-6)
    assert np.corrcoef([scores[b] for b in range(30)], (counts[0] > 0).sum(axis=(1, 2)))[0, 1] > 0.3
    history = [{"b": 2, "value": 1}]
    assert (
        len(set(ranked(model, given={"a": "new", "c": 0, "d": 14}, mode="b", k=30, history=history)) - {2})
        == 29
    )


@pytest.mark.parametrize("contexts", [1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_where_users_share_one_taste_they_get_the_most_popular(contexts, seed):
    counts = events((150, 100, contexts), taste=0.0, seed=seed)
    model, liked = fit(log(counts[..., 0] if contexts == 1 else counts)), counts.any(axis=2)
    assert model.report.ranking.ndcg >= model.report.ranking.baseline_ndcg * (1 - 1e-9)
    history = [{"b": 0, "value": 1} | ({} if contexts == 1 else {"c": 0})]
    for user, past, seen in (5, [], liked[5]), ("new", history, np.arange(100) == 0):
        top = list(ranked(model, given={"a": user}, mode="b", history=past))
        assert liked.sum(axis=0)[top].tolist() == sorted(liked.sum(axis=0)[~seen], reverse=True)[:10]
    again = fitting.fit(model.observations, model.report.spec)
    cell = dict.fromkeys("abc"[: len(model.modes)], 0)
    assert ask(again, cell) == ask(model, cell)


@pytest.mark.parametrize(
    ("absent", "pooled", "fault"), [("implicit", "day", "no mode 'day'"), ("zero", "c", "absent=implicit")]
)
def test_pooled_is_checked(absent, pooled, fault):
    with pytest.raises(InvalidInput, match=rf"spec\.pooled: .*{fault}"):
        fit(replace(log(events()), absent=absent), kind="cp", rank=2, pooled=[pooled])
