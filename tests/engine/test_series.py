"""Each series' own process and forecast, against exact answers and what one would do without a model."""

from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import signal, stats

from tests.engine.planted import coverage, dense, fit, imputed, listed, rms, scored
from tuckerbox import fitting, local
from tuckerbox.algebra import autoregression
from tuckerbox.archive import load_model, save_model
from tuckerbox.data.folds import AHEAD, OUTAGE, hold_out
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations
from tuckerbox.data.seasonality import find_seasons
from tuckerbox.errors import InvalidInput
from tuckerbox.report import Widening
from tuckerbox.spec import Time

SHORT = {"kind": "bayesian_cp", "rank": 2, "max_sweeps": 60, "members": 16}
TIME = {"time": {"mode": "b"}}


def wandering(shape, seed=0):
    """One shared shock a step, and each series' own slow course."""
    rng = np.random.default_rng(seed)
    own = signal.lfilter([0.3], [1, -0.95], rng.standard_normal(shape))
    return own + np.outer(rng.normal(size=shape[0]), rng.normal(0, 2, shape[1])), rng.random(shape) < 0.8


def interpolated(values, kept):
    return pd.DataFrame(np.where(kept, values, np.nan).T).interpolate(limit_direction="both").to_numpy().T


def ahead(model, steps):
    count, length = model.observations.shape
    answers = imputed(model, np.indices((count, steps)).reshape(2, -1) + np.array([[0], [length]]))
    return {name: numbers.reshape(count, steps) for name, numbers in answers.items()}


@pytest.mark.parametrize("shape", [(0.8, 0.5, 1), (0.95, 0.3, 0.4), (np.exp(-1 / 9), np.exp(-1 / 3), 1.5)])
def test_the_scalar_smoother_is_the_gaussian_posterior(shape):
    rng, starts, shapes = np.random.default_rng(0), np.array([0, 5, 55]), np.array([shape, shape])
    times = np.r_[np.arange(5), np.cumsum(rng.choice([0.5, 1, 1, 4], 50))]
    y, noise = rng.normal(size=55), rng.uniform(0.01, 1, 55)

    def covariance(a, b):
        lags = np.abs(np.subtract.outer(a, b))
        return shape[2] * shape[0] ** lags + (1 - shape[2]) * shape[1] ** lags

    nodes, own = (starts, times, y, noise, shapes), slice(5, None)
    asked, kept = np.r_[-2, times[own], times[own] + 0.3], autoregression.checkpoints(*nodes)
    for left_out in False, True:
        found = autoregression.posterior(*nodes, kept, np.ones(101, int), asked, left_out)
        for time, moments in zip(asked, found[:2].T, strict=True):
            used = 5 + np.flatnonzero((times[own] != time) | (not left_out))
            cross = covariance(times[used], time)
            gains = np.linalg.solve(covariance(times[used], times[used]) + np.diag(noise[used]), cross)
            np.testing.assert_allclose(moments, [gains @ y[used], 1 - gains @ cross], atol=1e-9)
    squares, logs = autoregression.innovations(*nodes, np.array([0.4, 1]))
    joint = stats.multivariate_normal(cov=covariance(times[own], times[own]) + 0.4 * np.diag(noise[own]))
    assert -(squares + logs + 50 * np.log(2 * np.pi))[1, 0] / 2 == pytest.approx(joint.logpdf(y[own]))


def test_nodes_that_say_nothing_keep_a_finite_likelihood():
    y, noise = np.random.default_rng(0).standard_normal(40) * 1e15, np.full(40, 1e30)
    squares, logs = autoregression.innovations(
        np.array([0, 40]), np.arange(40.0), y, noise, np.array([[0.9, 0.5, 1.0]]), np.ones(1)
    )
    expected = stats.norm.logpdf(y, scale=1e15).sum()
    assert -(squares + logs + 40 * np.log(2 * np.pi)).item() / 2 == pytest.approx(expected)


@pytest.mark.parametrize("spec", [SHORT, {"kind": "cp", "rank": 1}, SHORT | {"likelihood": "student_t"}])
def test_gaps_beat_interpolation_and_the_factors_alone_with_intervals_that_hold(spec):
    values, kept = wandering((40, 200))
    model, hidden = fit(dense(values, kept), **spec, **TIME), (~kept).nonzero()
    answers, alone = (
        imputed(model, hidden),
        imputed(fit(dense(values, kept), **spec, **TIME, order=[]), hidden),
    )
    errors = [
        rms(guess - values[~kept])
        for guess in (answers["mean"], alone["mean"], interpolated(values, kept)[~kept])
    ]
    assert errors[0] < 0.6 * min(errors[1:])
    assert 0.87 < coverage(answers, values[~kept]) < 0.93
    assert 0.004 < np.mean(scored(model, hidden, values[~kept])["p_value"] < 0.01) < 0.02


def test_counts_have_a_process_too():
    log_means, kept = wandering((40, 200))
    means = np.exp(2 + log_means / 3)
    cells = dense(np.random.default_rng(1).poisson(means) * 1.0, kept)
    models = [
        fit(cells, **SHORT, **TIME, likelihood="negative_binomial", order=order) for order in (None, [])
    ]
    errors = [rms(np.log(imputed(model, (~kept).nonzero())["mean"] / means[~kept])) for model in models]
    assert errors[0] < 0.75 * errors[1]


def test_runs_of_like_flags_are_no_process():
    rng = np.random.default_rng(0)
    flags = rng.logistic(size=(60, 80)) < 3 * np.outer(rng.normal(size=60), 1 + rng.normal(size=80) / 4)
    assert fit(dense(flags * 1.0), **SHORT, **TIME, likelihood="bernoulli").predictor.further_terms == ()


def test_a_spike_stands_out_from_its_neighbours_and_does_not_blame_them():
    values, _ = wandering((40, 200))
    values[3, 100] += 2.5  # far for one step, and ordinary for the series
    first, *others = local.anomalies(fit(dense(values), **SHORT, **TIME), 8000)
    assert first["cell"] == {"a": 3, "b": 100}
    beside = [cell for cell in others if cell["cell"] in ({"a": 3, "b": 99}, {"a": 3, "b": 101})]
    assert first["p_value"] < 1e-5 < 1e-2 < min(cell["p_value"] for cell in beside)


def test_auto_finds_a_time_that_is_split_over_two_modes():
    values, kept = wandering((15, 240))
    cells = dense(values.reshape(15, 20, 12), kept.reshape(15, 20, 12))
    model = fit(cells, rank=16, max_sweeps=30, likelihood="gaussian")  # rank 64 would not need the order
    assert model.report.spec.order == ["b", "c"]
    assert model.report.validation.rmse < model.report.validation.series_baseline_rmse


@pytest.mark.parametrize(("order", "message"), [(["z"], "no mode 'z'"), (["a", "a"], "twice")])
def test_a_bad_order_is_refused(order, message):
    with pytest.raises(InvalidInput, match=f"spec.order.*{message}"):
        fit(dense(np.ones((3, 3))), order=order)


def test_intervals_of_random_walks_hold_at_every_horizon():
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(300, 130)).cumsum(axis=1) * rng.uniform(0.5, 5, (300, 1))
    answers = ahead(fit(dense(walks[:, :100]), **SHORT, **TIME), 30)
    assert rms(answers["mean"] - walks[:, 100:]) < 1.08 * rms(walks[:, 99:100] - walks[:, 100:])
    inside = (answers["lower"] < walks[:, 100:]) & (walks[:, 100:] < answers["upper"])
    assert all(0.85 < part.mean() < 0.96 for part in np.split(inside, [2, 10], axis=1))


@pytest.mark.parametrize("family", ["negative_binomial", "sqrt_gaussian", "gaussian"])
def test_intermittent_demand_keeps_its_rate_and_a_discontinued_series_stays_at_zero(family):
    rng = np.random.default_rng(0)
    demand = (rng.random((30, 120)) < 0.15) * rng.integers(1, 6, (30, 120)) * 1.0
    demand[0] = rng.poisson(60, 120) * (np.arange(120) < 90)
    means = ahead(fit(dense(demand), **SHORT, **TIME, likelihood=family, wild_values="fit"), 14)["mean"]
    assert means[1:].mean() == pytest.approx(0.45, rel=0.3)
    assert means[0].mean() < 0.1 * 60


def test_series_that_start_late_or_stop_are_stored_and_updated(tmp_path):
    values, kept = wandering((12, 100))
    kept[0, 40:] = kept[1, :97] = False
    model = fit(dense(values, kept), **SHORT, **TIME)
    save_model(model, tmp_path / "model")
    np.testing.assert_equal(ahead(load_model(tmp_path / "model"), 40), ahead(model, 40))
    shifted = values[2, 99] + np.array([3.0, 4, 4, 4])
    child = fitting.update(model, listed((12, 104), [[2] * 4, range(100, 104)], shifted))
    assert imputed(child, [[2], [104]])["mean"][0] > ahead(model, 5)["mean"][2, 4] + 1.5


def test_a_single_series_is_valid_input_and_its_missing_times_are_bridged():
    rng, hours = np.random.default_rng(0), np.arange(1200)
    level = signal.lfilter([1], [1, -1.8, 0.81], rng.normal(size=1200))
    rows = pd.DataFrame(
        {
            "ds": pd.date_range("2024-01-01", periods=1200, freq="h"),
            "y": level + 20 * np.sin(hours * np.pi / 6),
        }
    )
    kept = (rng.random(1200) < 0.9) | (hours % 1199 == 0)
    model = local.fit(rows[kept], SHORT | {"time": {"mode": "ds", "seasons": [12, "week"]}})
    answers = local.impute(model, rows[~kept][["ds"]])
    assert rms(answers["mean"] - rows.y[~kept]) < 0.7 * rms(
        (rows.y.where(kept).interpolate() - rows.y)[~kept]
    )
    assert coverage(answers, rows.y[~kept]) > 0.85
    assert local.forecast(model, 3)["variable"].to_pylist() == ["y"] * 3


def in_runs(shape, length, seed=0):
    """A tenth of the runs of this length, but neither the first nor the last."""
    runs = np.random.default_rng(seed).random((shape[0], shape[1] // length)) < 0.1
    runs[:, [0, -1]] = False
    return runs.repeat(length, axis=1)


@pytest.mark.parametrize("outages", [1, 20], ids=["blackouts", "outages"])
def test_smooth_series_beat_a_straight_line_with_intervals_that_hold_at_every_depth(outages):
    values = signal.lfilter([1], [1, -1.8, 0.81], np.random.default_rng(0).normal(size=(20, 800)))
    hidden = in_runs((outages, 800), 8) & np.ones((20, 1), bool)
    answers = imputed(fit(dense(values, ~hidden), **SHORT, **TIME), hidden.nonzero())
    assert rms(answers["mean"] - values[hidden]) < 0.85 * rms(
        (interpolated(values, ~hidden) - values)[hidden]
    )
    inside = (answers["lower"] < values[hidden]) & (values[hidden] < answers["upper"])
    at_edge = np.isin(hidden.nonzero()[1] % 8, [0, 7])
    assert all(0.85 < inside[part].mean() < 0.96 for part in (at_edge, ~at_edge))


def test_outages_are_bridged_even_where_spare_components_have_taken_over_the_walks():
    values, hidden = np.random.default_rng(0).normal(size=(40, 200)).cumsum(axis=1), in_runs((40, 200), 8)
    answers = imputed(fit(dense(values, ~hidden), **SHORT | {"rank": 16}, **TIME), hidden.nonzero())
    assert rms(answers["mean"] - values[hidden]) < 1.08 * rms(
        (interpolated(values, ~hidden) - values)[hidden]
    )
    assert 0.84 < coverage(answers, values[hidden]) < 0.96


def test_auto_leaves_unrelated_walks_to_their_own_process():
    values, hidden = np.random.default_rng(0).normal(size=(40, 200)).cumsum(axis=1), in_runs((40, 200), 8)
    answers = imputed(
        fit(dense(values, ~hidden), likelihood="gaussian", max_sweeps=60, **TIME), hidden.nonzero()
    )
    assert rms(answers["mean"] - values[hidden]) < 1.05 * rms(
        (interpolated(values, ~hidden) - values)[hidden]
    )


def test_folds_hide_whole_times_where_the_data_lack_some_and_roll_their_origin():
    times = np.flatnonzero(~in_runs((1, 400), 5)[0])
    modes = Mode("s", pa.array(range(3))), Mode("t", pa.array(times))
    cells = Observations.from_cells(
        modes, np.indices((3, len(times))).reshape(2, -1), np.ones(3 * len(times))
    )
    folds = list(islice(hold_out(cells, 0, Time(mode="t")), 3))
    assert len({(fold.gaps == AHEAD).sum() for fold in folds}) == 3
    for fold in folds:
        assert (fold.gaps == OUTAGE).sum() > 100
        assert not np.isin(fold.hidden.index[1, fold.gaps == OUTAGE], fold.kept.index[1]).any()


def test_a_level_moves_through_the_closed_hours():
    rng, stamps = np.random.default_rng(0), pd.date_range("2024-01-01", periods=24 * 60, freq="h")
    level = np.cumsum(rng.normal(size=len(stamps)))[stamps.hour // 8 == 1]
    rows = pd.DataFrame({"ts": stamps[stamps.hour // 8 == 1], "y": level})
    model = local.fit(rows, SHORT | {"time": {"mode": "ts", "seasons": []}})
    time_rows = model.predictor.time_rows
    np.testing.assert_array_equal((time_rows.times + time_rows.closed)[6:10], [6, 7, 24, 25])


def test_an_update_keeps_what_the_backtest_and_the_outages_showed():
    values, hidden = wandering((10, 120))[0], in_runs((10, 120), 8)
    model = fit(dense(values, ~hidden), likelihood="gaussian", rank=2, max_sweeps=40, **TIME)
    child = fitting.update(model, listed((10, 121), [range(10), [120] * 10], values[:, -1])).predictor
    assert child.calibration.widening == model.predictor.calibration.widening != Widening()
    assert child.calibration.deepening == model.predictor.calibration.deepening is not None


def daily(values):
    return pd.DataFrame({"ds": pd.date_range("2024-01-01", periods=len(values)), "y": values})


@pytest.mark.parametrize("spec", [{}, SHORT | {"time": {"mode": "ds"}}], ids=["auto", "given"])
def test_a_forecast_starts_from_a_level_that_has_just_shifted(spec):
    values = np.repeat([10.0, 30.0], [92, 8]) + np.random.default_rng(0).normal(0, 0.3, 100)
    answers = local.forecast(local.fit(daily(values), spec), 10).to_pandas()
    assert answers["mean"][0] == pytest.approx(30, abs=2.5)
    assert ((answers.lower < 30) & (answers.upper > 30)).all()


def test_intervals_of_a_single_walk_go_on_growing():
    walks, inside = 500 + np.random.default_rng(1).normal(size=(25, 400)).cumsum(axis=1), []
    for walk in walks:
        model = local.fit(daily(walk[:200]), SHORT | {"time": {"mode": "ds", "seasons": []}})
        answers = local.forecast(model, 200).to_pandas()
        inside.append((answers.lower < walk[200:]) & (walk[200:] < answers.upper))
    assert all(part.mean() > 0.8 for part in np.split(np.array(inside), [5, 32], axis=1))


def test_a_gap_whose_ends_disagree_is_wider_than_one_whose_ends_agree():
    values = np.repeat([5.0, 9, 4, 7, 2, 12], 40) + np.random.default_rng(0).normal(0, 0.1, 240)
    rows = daily(values)
    model = local.fit(
        rows.drop([*range(55, 65), *range(195, 205)]), SHORT | {"time": {"mode": "ds", "seasons": []}}
    )
    calm, jump = local.impute(model, rows.loc[[60, 200], ["ds"]])["sd"]
    assert jump > 2 * calm


def test_a_constant_series_has_no_anomalies():
    model = local.fit(daily(np.full(50, 7.5)), SHORT | {"time": {"mode": "ds"}})
    assert local.anomalies(model, 9, fdr=0.05) == []


def test_two_days_of_hours_have_just_the_day_as_a_season():
    rng, angles = np.random.default_rng(0), np.arange(48) * np.pi / 12
    values = (
        np.sin(angles + np.c_[[0, 1, 2.5]])
        + np.sin(2 * angles + np.c_[[2, 0, 1]])
        + rng.normal(0, 0.15, (3, 48))
    )
    assert find_seasons(dense(np.exp(values)), 1, np.arange(48.0), [24, 168]) == [24]
