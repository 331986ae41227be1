"""Small updates: they change few rows, and a chain of them ends where a fresh fit does."""

from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

from tests.engine.planted import coverage, fit, imputed, listed, plant, rms
from tests.engine.test_attributes import SEEN, SHOP, error, reopened, shop_model
from tests.engine.test_time import ahead, seasonal
from tests.engine.test_updates import part, steps
from tuckerbox import fitting
from tuckerbox.data.duplicates import settled
from tuckerbox.data.events import Events
from tuckerbox.data.merge import merge
from tuckerbox.data.modes import Mode
from tuckerbox.queries.recommend import RecommendQuery, recommend
from tuckerbox.training.item_tables import item_tables

DRAWS = {"kind": "bayesian_cp", "rank": 3, "members": 16, "max_sweeps": 60}
PLANTED = plant(shape=(60, 40, 12))


@cache
def planted_model():
    return fit(replace(PLANTED.observations, duplicates="last"), **DRAWS)


def rows(labels, values, absent="missing", rule="keep", times=None):
    """Cells by their labels, as a reader would give them."""
    names, index = zip(*(np.unique(own, return_inverse=True) for own in labels), strict=True)
    index, values = np.array(index, np.int32), np.asarray(values, float)
    events = None if times is None else Events.in_order(index, values, np.asarray(times, float))
    modes = tuple(map(Mode, "abc", map(pa.array, names)))
    return replace(settled(modes, index, values, absent, rule), events=events)


def by_label(cells, chosen=slice(None)):
    return sorted((*cells.cell(n).values(), cells.values[n]) for n in np.arange(len(cells.values))[chosen])


@pytest.mark.parametrize("rule", ["keep", "last", "sum"])
def test_a_few_rows_are_merged_as_if_all_had_come_at_once(rule):
    rng = np.random.default_rng(0)
    labels, values, times = (
        rng.integers(9, size=(3, 620)) * 2,
        rng.integers(1, 4, 620),
        rng.integers(50, size=620),
    )
    labels[1, -3:] = -1, 5, 99
    old, new = (
        rows(labels[:, at], values[at], rule=rule, times=times[at]) for at in np.split(range(620), [600])
    )
    merged, seen = merge(old, new), defaultdict(list)
    for cell, value in zip(labels.T.tolist(), values.tolist(), strict=True):
        seen[tuple(cell)].append(value)
    settle = {"keep": sorted, "last": lambda given: given[-1:], "sum": lambda given: [sum(given)]}[rule]
    cells, expected = (
        merged.observations,
        [(*key, value) for key in sorted(seen) for value in settle(seen[key])],
    )
    assert [(*cells.cell(n).values(), value) for n, value in enumerate(cells.values)] == expected
    assert sorted(by_label(cells, ~merged.new) + by_label(merged.replaced)) == by_label(old)
    assert not set(by_label(cells, merged.new)) & set(by_label(merged.replaced))
    whole = rows(labels, values, times=times).events
    np.testing.assert_array_equal(cells.events.index, whole.index)
    np.testing.assert_array_equal(cells.events.times, whole.times)


def test_most_rows_stay_as_they_were_and_a_new_label_gets_one(tmp_path):
    parent, usual = planted_model(), PLANTED.test[:, ::400]
    like_first = np.array([[-1] * 12, range(12), range(12)])
    values = np.r_[PLANTED.values[tuple(usual)], PLANTED.values[0, range(12), range(12)]]
    child = reopened(fitting.update(parent, rows(np.c_[usual, like_first], values)), tmp_path)
    before, after = parent.predictor.ensemble, child.predictor.ensemble
    same = [
        (before.factor(m) == after.factor(m)[-size:]).all(axis=(1, 2)) for m, size in enumerate(before.sizes)
    ]
    assert np.concatenate(same).mean() > 0.85
    others = np.array([[-1] * 28, range(12, 40), np.arange(28) % 12])
    assert rms(imputed(child, others)["mean"] - PLANTED.mean[0, others[1], others[2]]) < 0.3
    assert (child.report.unswept, child.report.observed) == (
        len(values),
        parent.report.observed + len(values),
    )


def test_a_correction_tells_at_once():
    cells = PLANTED.observations
    theirs = cells.index[:, cells.index[0] == 0][:, :12]
    wrong = fitting.update(
        planted_model(), rows(theirs, PLANTED.values[tuple(theirs)] + 8 * PLANTED.mean[tuple(theirs)])
    )
    righted = fitting.update(wrong, rows(theirs, PLANTED.values[tuple(theirs)]))
    others = PLANTED.test[:, PLANTED.test[0] == 0]
    errors = [rms(imputed(m, others)["mean"] - PLANTED.mean[tuple(others)]) for m in (wrong, righted)]
    assert errors[1] < 0.1 < errors[0]


def test_corrections_alone_bring_a_sweep_that_learns_the_noise():
    model, cells, rng, unswept = planted_model(), PLANTED.observations, np.random.default_rng(0), []
    for places in np.split(rng.permutation(len(cells.values))[:2400], 4):
        model = fitting.update(
            model, rows(cells.index[:, places], cells.values[places] + rng.normal(0, 0.6, 600))
        )
        unswept.append(model.report.unswept)
    assert unswept == [600, 1200, 1800, 0]
    assert model.report.observed == len(cells.values)
    assert (
        model.report.diagnostics.slices[0].dispersion > 1.2 * planted_model().predictor.slices[0].dispersion
    )


@pytest.mark.parametrize(
    "spec",
    [
        DRAWS,
        DRAWS | {"likelihood": "poisson"},
        {"kind": "cp", "rank": 2},
        pytest.param(DRAWS | {"likelihood": "bernoulli"}, marks=pytest.mark.slow),
        pytest.param(DRAWS | {"inference": "moments", "members": 1}, marks=pytest.mark.slow),
        pytest.param({"kind": "betf", "rank": 2, "likelihood": "negative_binomial"}, marks=pytest.mark.slow),
    ],
    ids=lambda spec: "-".join(map(str, spec.values())),
)
def test_labels_that_come_a_few_cells_at_a_time_end_as_in_a_fresh_fit(spec):
    planted = plant(spec.get("likelihood", "gaussian"), (100, 20, 10), observed=0.25)
    turn = (
        np.random.default_rng(0).integers(1, 11, planted.train.shape)
        * (np.arange(100) % 13 == 0)[:, None, None]
    )
    model = fit(part(planted.values, planted.train & (turn == 0)), **spec)
    for number in range(1, 11):
        model = fitting.update(model, part(planted.values, planted.train & (turn == number)))
    assert model.report.unswept + len(model.set_aside) == (planted.train & (turn > 0)).sum()
    late = planted.test[:, planted.test[0] % 13 == 0]
    chain, fresh = (imputed(m, late) for m in (model, fit(planted.observations, **spec)))
    mean, values = planted.mean[tuple(late)], planted.values[tuple(late)]
    assert rms(chain["mean"] - values) < 1.02 * rms(fresh["mean"] - values)
    assert rms(chain["mean"] - mean) < 1.25 * rms(fresh["mean"] - mean)
    assert coverage(chain, values) == pytest.approx(coverage(fresh, values), abs=0.03)


@pytest.mark.parametrize("name", ["draws", "cp"])
def test_a_label_known_by_its_attributes_takes_its_first_cells(name, tmp_path):
    parent, items = shop_model(name), np.arange(SEEN, SEEN + 20)
    child = reopened(fitting.update(parent, rows(*SHOP.cells(items.repeat(8)))), tmp_path)
    later, unrated = SHOP.cells(items.repeat(30)), SHOP.cells(np.arange(SEEN + 20, SEEN + 60).repeat(10))
    assert child.report.unswept == 160
    assert error(child, later) < 0.9 * error(parent, later)
    assert error(child, unrated) < 1.05 * error(parent, unrated)


def test_the_figures_follow_the_errors_on_new_cells():
    index, parent = PLANTED.test[:, ::6], planted_model()
    values = PLANTED.values[tuple(index)] + np.random.default_rng(0).normal(0, 0.6, index.shape[1])
    without = replace(parent, report=parent.report.model_copy(update={"validation": None}))
    own, pooled = (
        fitting.update(model, rows(index, values)).report.validation for model in (without, parent)
    )
    assert own.method == "held_out"
    assert own.rmse == pytest.approx(rms(imputed(parent, index)["mean"] - values))
    assert 1.05 * parent.report.validation.rmse < pooled.rmse < own.rmse


def test_an_update_that_cannot_leave_cells_out_keeps_figures():
    planted = plant(shape=(60, 50), rank=4, observed=0.2)
    late = np.random.default_rng(0).random(planted.train.shape) < 0.2
    parent = fit(part(planted.values, planted.train & ~late), **DRAWS | {"rank": 6})
    child = fitting.update(parent, part(planted.values, planted.train & late))
    assert child.report.unswept == 0
    assert child.report.validation.cells > parent.report.validation.cells


def test_events_are_added_to_the_item_tables_as_a_fit_would_count_them(tmp_path):
    rng = np.random.default_rng(0)
    log = np.array(
        [rng.integers(150, size=1560), 2 * rng.integers(40, size=1560), rng.integers(2, size=1560)]
    )
    log[1, -20:], times = 33, np.r_[np.linspace(0, 1e6, 1500), 1e6 + 300 * np.arange(1, 61)]

    def events(at):
        return rows(log[:, at], np.ones(1560)[at], "implicit", "sum", times[at])

    model = parent = fit(
        events(slice(1500)), kind="cp", rank=4, pooled=["c"], roles={"user": "a", "item": "b"}
    )
    for start in range(1500, 1560, 10):
        model = fitting.update(model, events(slice(start, start + 10)))
    model, span = reopened(model, tmp_path), parent.report.signals.span
    added, counted = model.item_tables, item_tables(model.observations.events, [0, 1], 41, span)
    np.testing.assert_allclose(added.signals, counted.signals, atol=1e-3)
    np.testing.assert_allclose(np.sort(added.shares), np.sort(counted.shares)[:, 1:], atol=1e-6)
    assert (model.report.signals, model.report.ranking) == (parent.report.signals, parent.report.ranking)
    user = int(log[0, -1])
    assert 33 not in [
        item["label"] for item in recommend(model, RecommendQuery(given={"a": user}, mode="b", k=40))["items"]
    ]


def test_readings_move_the_forecasts_on_step_by_step_and_series_by_series(tmp_path):
    _, values = seasonal(215, drift=0.1, shape=(5, 4))
    values += np.random.default_rng(1).normal(0, 0.2, values.shape).cumsum(axis=2)
    every, spec = np.ones(values.shape, bool), DRAWS | {"time": {"mode": "c", "seasons": [12]}, "seed": 1}
    model = parent = fit(part(values, steps(every, 0, 200)), **spec)
    first = (np.arange(5) < 2)[:, None, None]
    for step in range(200, 212):
        for series in (first, ~first) if step % 2 else (every,):
            model = fitting.update(model, part(values, steps(every & series, step, step + 1)))
    model, fresh = reopened(model, tmp_path), fit(part(values, steps(every, 0, 212)), **spec)
    assert model.report.unswept == 12 * 20
    assert [term.kind for term in model.predictor.further_terms] == ["process", "forecast"]
    chain, refit, stale = ahead(model, 3, (5, 4)), ahead(fresh, 3, (5, 4)), ahead(parent, 15, (5, 4))
    assert rms(chain["mean"] - refit["mean"]) < 0.2 * rms(stale["mean"][..., 12:] - refit["mean"])
    assert chain["sd"].mean() == pytest.approx(refit["sd"].mean(), rel=0.1)
    lately = np.array(steps(every, 200, 212).nonzero())
    assert rms(imputed(model, lately)["mean"] - imputed(fresh, lately)["mean"]) < 0.15


def test_under_absent_zero_a_new_label_has_zeros_too():
    blocks = np.kron(np.eye(2), np.ones((30, 15)))
    parent = fit(
        listed((59, 30), blocks[:59].nonzero(), blocks[:59][blocks[:59] > 0], "zero"), kind="cp", rank=2
    )
    child = fitting.update(parent, rows([[59] * 15, range(15, 30)], [1] * 15, "zero"))
    assert child.report.unswept == 30
    np.testing.assert_allclose(imputed(child, [[59] * 30, range(30)])["mean"], blocks[59], atol=0.02)


def test_a_late_value_is_left_out_of_the_forecasts_only_if_its_season_does_not_explain_it():
    rng, times = np.random.default_rng(0), np.arange(240)
    peaks = np.outer(rng.uniform(1, 2, 20), times % 12 == 11)
    peaks[-1] += (times % 12 == 11) * np.maximum(times - 150, 0) / 200  # they outgrow the row of their series
    values = (peaks + rng.normal(0, 0.05, peaks.shape).cumsum(axis=1) / 5).reshape(5, 4, -1)
    values += rng.normal(0, 0.05, values.shape)
    values[3, 0, -1] += 0.6
    every, spec = np.ones(values.shape, bool), DRAWS | {"rank": 2, "time": {"mode": "c", "seasons": [12]}}
    model, first = fit(part(values, steps(every, 0, 239)), **spec), (np.arange(5) < 2)[:, None, None]
    for series in first, ~first:
        model = fitting.update(model, part(values, steps(every & series, 239, 240)))
    spikes = model.predictor.further_terms[-1].spikes
    assert spikes[:, spikes[2] == 239].T.tolist() == [[3, 0, 239]]


def test_a_zero_in_the_very_first_cell_counts_as_new():
    planted = plant("poisson", (100, 20, 10), observed=0.25)
    first = np.zeros_like(planted.train)
    first[0, 0, 0] = True
    model = fit(part(planted.values, planted.train & ~first), **DRAWS, likelihood="poisson")
    assert fitting.update(model, part(np.zeros_like(planted.values), first)).report.unswept == 1
