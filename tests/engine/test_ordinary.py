"""What must hold on any small table with no spec, on planted ones: a small `benchmarks ordinary`."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import shortfalls
from tests.engine.planted import dense, fit, imputed, rms


def table(values, *names):
    """Of an array whose last mode, if that is `ts`, has hourly times."""
    rows = pd.DataFrame(dict(zip(names, np.indices(values.shape).reshape(values.ndim, -1), strict=True)))
    if "ts" in names:
        rows["ts"] = pd.Timestamp("2024-03-04") + pd.to_timedelta(rows.ts, "h")
    return rows.assign(value=values.ravel().astype(float))


def counters(rng, days=8):
    """Three counts, each with a daily shape of its own, so that the rank is the number of series."""
    hours = np.arange(24 * days)
    shapes = np.sin(2 * np.pi * hours / 24 + np.c_[[0, 1, 2.5]]) + np.sin(
        4 * np.pi * hours / 24 + np.c_[[2, 0, 1]]
    )
    return table(rng.poisson(np.exp(4 + shapes + 0.1 * rng.normal(size=shapes.shape))), "sensor", "ts")


def amounts(rng):
    sizes = 1.5 * rng.normal(size=(40, 1)) + 0.5 * rng.normal(size=12)
    return table(np.exp(sizes + 0.2 * rng.normal(size=sizes.shape)), "shop", "product")


def measures(rng):
    traits = rng.normal(size=(60, 1)) + 0.4 * rng.normal(size=(60, 4))
    values = np.c_[1013 + traits[:, 0] / 30, 1e6 * np.exp(traits[:, 1] / 2), traits[:, 2], traits[:, 3] > 0]
    return table(values, "site", "measure")


def ratings(rng):
    tastes = rng.normal(size=(50, 2)) @ rng.normal(size=(2, 30)) / 2 + 0.6 * rng.normal(size=(50, 30))
    return table(np.clip(np.rint(3.5 + tastes), 1, 5), "user", "item").sample(frac=0.4, random_state=0)


def short(runs):
    return list(shortfalls.shortfalls(list(runs)))


@pytest.mark.parametrize("plant", [counters, amounts, measures, ratings])
def test_nothing_falls_short_with_gaps(plant):
    assert short(shortfalls.with_gaps(plant(np.random.default_rng(0)), {}, seeds=range(3))) == []


@pytest.mark.parametrize("days", [3, 8])
def test_nothing_falls_short_with_the_last_day_hidden(days):
    rows = counters(np.random.default_rng(0), days)
    assert short(shortfalls.with_last_steps(rows, "ts", 24, {}, seeds=[0])) == []


@pytest.mark.parametrize("likelihood", ["gaussian", "sqrt_gaussian"])
def test_moments_keep_their_noise_at_a_rank_of_one_for_each_series(likelihood):
    rows = counters(np.random.default_rng(0))
    spec = {"kind": "bayesian_cp", "inference": "moments", "rank": 3, "likelihood": likelihood}
    spec |= {"time": {"mode": "ts", "seasons": [24]}}
    assert short(shortfalls.with_gaps(rows, spec)) == []
    [run] = shortfalls.with_last_steps(rows, "ts", 24, spec, seeds=[0])
    assert short([run]) == []
    assert run.report.diagnostics.slices[0].dispersion > 1e-4


def test_the_checks_catch_a_model_that_is_wrong_and_sure_of_it():
    rows = amounts(np.random.default_rng(0))
    [run] = shortfalls.with_gaps(rows, {"kind": "cp", "rank": 1}, seeds=[0])
    wrong = run.judged.assign(mean=-100.0, lower=-101.0, upper=-99.0, p_value=0.0)
    assert len(short([run._replace(judged=wrong)])) == 5


def test_two_cycles_of_a_season_are_fitted_by_a_long_chain_and_forecast():
    rng, steps = np.random.default_rng(0), np.arange(3 * 168)
    days = rng.normal(size=(20, 24))[:, steps % 24] * np.where(steps % 168 < 48, 0.3, 1)
    shapes = days + 0.05 * rng.normal(size=days.shape).cumsum(axis=1)
    values = np.exp(rng.normal(size=(40, 1))) * (rng.normal(size=(40, 20)) / np.arange(1, 21) @ shapes + 3)
    values += 0.1 * rng.normal(size=values.shape)
    time = {"mode": "b", "seasons": [24, 168]}
    model = fit(
        dense(values[:, :336]), kind="bayesian_cp", rank=32, max_sweeps=400, chains=1, members=8, time=time
    )
    ahead = np.indices((40, 168)).reshape(2, -1) + np.c_[[0, 336]]
    last_week = rms(values[:, 168:336] - values[:, 336:])
    assert rms(imputed(model, ahead)["mean"] - values[tuple(ahead)]) < 1.1 * last_week


def test_forecasts_are_widened_where_those_of_the_last_steps_were_too_sure():
    rng = np.random.default_rng(0)
    curves = rng.normal(size=(40, 16)).cumsum(axis=1).cumsum(axis=1) / 10 + 1000 * rng.normal(size=(40, 1))
    found = shortfalls.figures(
        list(shortfalls.with_last_steps(table(curves, "firm", "year"), "year", 2, {}, [0]))
    )
    assert found["alarms"] < 0.02
    assert found["coverage"] > 0.7


def test_a_hurried_fit_gives_small_amounts_their_own_size():
    rows = amounts(np.random.default_rng(0))
    [run] = shortfalls.with_gaps(rows, {"time_limit": 0.5}, seeds=[0])
    assert (run.report.selection, run.report.spec.likelihood) == (None, "sqrt_gaussian")
    assert run.judged["mean"].min() > 0
