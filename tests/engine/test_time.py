"""Time: labels as times, seasons, forecasts and the dynamic model."""

from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from scipy import signal

from tests.engine.planted import (
    ask,
    columns,
    coverage,
    dense,
    everywhere,
    fit,
    imputed,
    listed,
    plant,
    rms,
    scored,
    variances,
)
from tuckerbox import fitting
from tuckerbox.algebra import packed
from tuckerbox.archive import load_model, save_model
from tuckerbox.data.modes import Mode
from tuckerbox.data.seasonality import find_seasons
from tuckerbox.data.timeline import Timeline
from tuckerbox.errors import DamagedArchive, InvalidInput
from tuckerbox.formats import container
from tuckerbox.model.series_process import SeriesProcess
from tuckerbox.queries.forecast import ForecastQuery, forecast
from tuckerbox.queries.recommend import RecommendQuery, recommend

WITH_PRIORS = ["cp", "ptucker", "etf", "betf", "bayesian_cp", "bayesian_tucker"]


def seasonal(steps, periods=(12,), drift=0.03, seed=0, shape=(10, 8)):
    rng = np.random.default_rng(seed)
    rows = np.cumsum(drift * rng.standard_normal((steps, 2)), axis=0) + np.array([1, -1])
    for period in periods:
        rows += rng.standard_normal((period, 2))[np.arange(steps) % period]
    mean = np.einsum("ir,jr,tr->ijt", *(rng.standard_normal((size, 2)) for size in shape), rows)
    return mean, mean + 0.3 * rng.standard_normal(mean.shape)


def drifting(shape=(30, 25, 60), drift=0.1, seed=0):
    rng = np.random.default_rng(seed)
    u, v = (
        rng.standard_normal((size, 1, 3)) + np.cumsum(drift * rng.standard_normal((size, shape[2], 3)), 1)
        for size in shape[:2]
    )
    mean = np.einsum("itr,jtr->ijt", u, v)
    return mean, mean + 0.5 * rng.standard_normal(shape), rng.random(shape) < 0.3


def ahead(model, steps, shape):
    answers = columns(forecast(model, ForecastQuery(steps=steps)))
    return {name: np.moveaxis(values.reshape(steps, *shape), 0, -1) for name, values in answers.items()}


@pytest.mark.parametrize(
    ("labels", "times", "following"),
    [
        ([9, 10, 13], [0, 1, 4], [14, 15]),
        (["8", "10", "14"], [0, 1, 3], ["16", "18"]),
        (["08", "09"], [0, 1], ["10", "11"]),
        ([0.1, 0.2, 0.4], [0, 1, 3], [0.5, 0.6]),
        ([20240130, 20240131, 20240202], [0, 1, 3], [20240203, 20240204]),
        ([2020], [0], [2021, 2022]),
        (["2024-02-27", "2024-02-28"], [0, 1], ["2024-02-29", "2024-03-01"]),
        (["2023-11", "2023-12"], [0, 1], ["2024-01", "2024-02"]),
        ([date(2023, 11, 30), date(2023, 12, 31)], [0, 1], [date(2024, 1, 31), date(2024, 2, 29)]),
        ([date(2022, 1, 1), date(2023, 1, 1)], [0, 1], [date(2024, 1, 1), date(2025, 1, 1)]),
        (["2024-01-01 22:00", "2024-01-01 23:00"], [0, 1], ["2024-01-02 00:00", "2024-01-02 01:00"]),
        (
            ["2024-01-01T22:00:00Z", "2024-01-01T22:30:00Z"],
            [0, 1],
            ["2024-01-01T23:00:00Z", "2024-01-01T23:30:00Z"],
        ),
        (
            ["2024-01-01T01:00-05:00", "2024-01-01T02:00-05:00"],
            [0, 1],
            ["2024-01-01T03:00-05:00", "2024-01-01T04:00-05:00"],
        ),
        (
            [datetime(2024, 1, 1, h, tzinfo=UTC) for h in (1, 2)],
            [0, 1],
            [datetime(2024, 1, 1, h, tzinfo=UTC) for h in (3, 4)],
        ),
    ],
)
def test_labels_are_times_by_value_and_go_on_in_their_own_spelling(labels, times, following):
    line = Timeline.of(Mode("t", pa.array(labels)))
    np.testing.assert_allclose(line.times, times)
    assert line.labels_after(2).to_pylist() == following
    assert line.times_of(following) == pytest.approx([times[-1] + 1, times[-1] + 2])
    assert np.isnan(line.times_of(["soon"])).all()


def test_a_mode_of_names_cannot_be_time():
    with pytest.raises(InvalidInput, match="such as 'Mon', are not all numbers"):
        Timeline.of(Mode("day", pa.array(["Mon", "Tue"])))


@pytest.mark.parametrize("periods", [(), (7,), (24,), (5, 12)])
def test_seasons_are_found_and_none_is_made_up(periods):
    found = find_seasons(dense(seasonal(300, periods, drift=0.2)[1]), 2, np.arange(300.0))
    assert np.lcm.reduce([1, *found]) == np.lcm.reduce([1, *periods])


@pytest.mark.parametrize("kind", WITH_PRIORS)
def test_forecasts_follow_the_season_with_intervals_that_widen(kind, tmp_path):
    mean, values = seasonal(264)
    save_model(
        fit(dense(values[..., :240]), kind=kind, rank=2, time={"mode": "c"}, max_sweeps=150), tmp_path / "m"
    )
    model = load_model(tmp_path / "m")
    answers = ahead(model, 24, (10, 8))
    assert model.report.spec.time.seasons == [12]
    assert rms(answers["mean"] - mean[..., 240:]) < 0.15 * mean.std()
    assert 0.87 < coverage(answers, values[..., 240:]) < 0.94
    assert answers["sd"][..., 12:].mean() > answers["sd"][..., :12].mean()
    assert ask(model, {"a": 1, "b": 2, "c": 245})[0]["mean"] == pytest.approx(answers["mean"][1, 2, 5])
    live = scored(model, [[1, 1], [2, 2], [240, 240]], mean[1, 2, 240] + np.array([0, 10]))
    assert live["p_value"][0] > 0.1 > 1e-4 > live["p_value"][1]


def test_a_gap_in_time_is_bridged_and_widens_the_interval():
    mean, values = seasonal(200, drift=0.1)
    kept = np.r_[0:100, 130:200]
    observations = dense(values[..., kept])
    observations = replace(observations, modes=(*observations.modes[:2], Mode("c", pa.array(kept))))
    model = fit(observations, kind="bayesian_cp", rank=2, time={"mode": "c", "seasons": [12]})
    answers = {
        t: imputed(model, [*np.indices((10, 8)).reshape(2, -1), np.full(80, t)]) for t in (100, 115, 129)
    }
    assert rms(answers[100]["mean"] - mean[..., 100].ravel()) < 0.2 * mean.std()
    assert answers[115]["sd"].mean() > max(answers[100]["sd"].mean(), answers[129]["sd"].mean())


def test_auto_notices_dates_and_forecasts_them():
    observations, days = dense(seasonal(100, (7,))[1]), [date(2024, 1, 1) + timedelta(n) for n in range(100)]
    model = fit(
        replace(observations, modes=(*observations.modes[:2], Mode("c", pa.array(days)))),
        rank=3,
        max_sweeps=40,
    )
    assert model.report.spec.time.seasons == [7]
    (answer,) = forecast(model, ForecastQuery(steps=1, given={"a": 1, "b": "2"})).records()
    assert (answer["cell"], answer["unknown"]) == ({"a": 1, "b": 2, "c": date(2024, 4, 10)}, [])


def test_a_model_without_time_says_how_to_get_one():
    with pytest.raises(InvalidInput, match=r'"time": \{"mode": NAME'):
        forecast(fit(plant().observations, kind="cp", rank=1), ForecastQuery(steps=1))


def test_dynamic_beats_static_fits_and_does_not_overfit_at_high_rank():
    mean, values, seen = drifting()
    low, high = (fit(dense(values, seen), kind="dynamic", rank=rank, time={"mode": "c"}) for rank in (3, 20))
    static = fit(dense(values, seen), kind="bayesian_cp", rank=20, max_sweeps=100)
    errors = [rms((everywhere(model) - mean)[~seen]) for model in (low, high, static)]
    assert errors[0] < 0.8 * errors[2]
    assert errors[1] < 1.15 * errors[0]
    assert 0.87 < coverage(imputed(low, (~seen).nonzero()), values[~seen]) < 0.93


def test_dynamic_forecasts_from_the_last_state_and_widens(tmp_path):
    mean, values, seen = drifting()
    seen[0, :, :40] = seen[1, :, 20:] = False  # one label comes late and one goes quiet
    save_model(
        fit(dense(values[..., :50], seen[..., :50]), kind="dynamic", rank=3, time={"mode": "c"}),
        tmp_path / "m",
    )
    model = load_model(tmp_path / "m")
    answers = ahead(model, 10, (30, 25))
    assert rms(answers["mean"][2:, :, 0] - mean[2:, :, 50]) < 0.3 * mean.std()
    assert (np.diff(answers["sd"].mean(axis=(0, 1))) > 0).all()
    assert answers["sd"][1].mean() > answers["sd"][2:].mean()
    assert 0.87 < coverage(answers, values[..., 50:]) < 0.93
    assert (
        len(model.predictor.time_rows.keys)
        == seen[..., :50].any(axis=1).sum() + seen[..., :50].any(axis=0).sum()
    )
    for given, column in ({"a": 3, "c": 5}, everywhere(model)[3, :, 5]), ({"a": 3}, answers["mean"][3, :, 0]):
        assert (
            recommend(model, RecommendQuery(given=given, mode="b", k=1, exclude_seen=False))["items"][0][
                "label"
            ]
            == column.argmax()
        )


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "student_t"])
def test_dynamic_takes_other_likelihoods(family):
    (f, _, _), rng = drifting(), np.random.default_rng(1)
    mean = {"bernoulli": 1 / (1 + np.exp(-f)), "poisson": np.exp(1 + f / 4), "student_t": f}[family]
    values = {
        "bernoulli": rng.random(f.shape) < mean,
        "poisson": rng.poisson(np.abs(mean)),
        "student_t": f + rng.standard_t(3, f.shape),
    }[family]
    model = fit(
        dense(values * 1.0), kind="dynamic", rank=3, time={"mode": "c"}, likelihood=family, max_sweeps=50
    )
    assert rms(everywhere(model) - mean) < 0.35 * mean.std()


def test_a_season_of_few_cycles_leaves_the_level_free_to_drift():
    _, values = seasonal(120, periods=(40,), drift=0.1)
    time = {"mode": "c", "seasons": [40]}
    model = fit(dense(values), kind="bayesian_cp", rank=6, max_sweeps=600, time=time)
    drifts = packed.unpack(model.predictor.time_rows.drift)
    assert np.linalg.eigvalsh(drifts).min() > 1e-8


@pytest.mark.parametrize("kind", WITH_PRIORS)
def test_growth_goes_on_while_a_disturbance_fades(kind, tmp_path):
    rng, steps = np.random.default_rng(0), np.arange(92)
    disturbance = signal.lfilter([1], [1, -0.6], np.r_[0.3 * rng.standard_normal(79), 1.2, np.zeros(12)])
    rows = np.c_[0.1 * steps - 4, disturbance]
    mean = np.einsum("ir,jr,tr->ijt", *(rng.standard_normal((size, 2)) for size in (10, 8)), rows)
    values = mean + 0.1 * rng.standard_normal(mean.shape)
    model = fit(dense(values[..., :80]), kind=kind, rank=2, time={"mode": "c"}, max_sweeps=200)
    assert model.report.spec.time.seasons == []
    save_model(model, tmp_path / "model")
    answers = ahead(load_model(tmp_path / "model"), 12, (10, 8))
    assert rms(answers["mean"] - mean[..., 80:]) < 0.35 * rms(values[..., 79:80] - mean[..., 80:])
    assert coverage(answers, values[..., 80:]) > 0.87


def test_a_smooth_weekend_is_found_beside_the_day():
    rng, hours = np.random.default_rng(0), np.arange(4 * 168)
    day = np.sin(hours * np.pi / 24) ** 2
    rows = np.c_[day + 0.3 * rng.standard_normal(24)[hours % 24], 0.4 * day * (hours % 168 >= 120)]
    values = rng.random((12, 2)) @ rows.T + 0.05 * rng.standard_normal((12, len(hours)))
    assert find_seasons(dense(values), 1, hours * 1.0) == [24, 168]


@pytest.mark.parametrize("kind", ["cp", "betf", "bayesian_cp", "dynamic"])
def test_a_forecast_starts_from_each_series_own_lasting_residual(kind, tmp_path):
    mean, _ = seasonal(62, periods=())
    rng = np.random.default_rng(1)
    values = mean + np.cumsum(0.1 * rng.standard_normal(mean.shape), axis=2)
    keep = rng.random((10, 8, 60)) < 0.9
    save_model(fit(dense(values[..., :60], keep), kind=kind, rank=2, time={"mode": "c"}), tmp_path / "model")
    model = load_model(tmp_path / "model")
    means = ahead(model, 2, (10, 8))["mean"]
    without = replace(model, predictor=replace(model.predictor, further_terms=()))
    assert rms(means - values[..., 60:]) < 0.5 * rms(ahead(without, 2, (10, 8))["mean"] - values[..., 60:])
    assert rms(means - values[..., 60:]) < 1.2 * rms(values[..., 59:60] - values[..., 60:])
    best = recommend(model, RecommendQuery(given={"a": 3, "c": 60}, mode="b", k=8, exclude_seen=False))
    assert [item["score"] for item in best["items"]] == pytest.approx(np.sort(means[3, :, 0])[::-1])


def test_plain_noise_is_not_carried_forward():
    _, values = seasonal(60)
    terms = fit(dense(values), kind="bayesian_cp", rank=2, time={"mode": "c"}).predictor.further_terms
    assert not any(isinstance(term, SeriesProcess) for term in terms)


@pytest.mark.parametrize("kind", ["bayesian_cp", "dynamic"])
def test_a_last_wild_value_is_not_carried_forward_but_a_shift_is(kind):
    mean, _ = seasonal(61, periods=())
    values = mean + signal.lfilter([0.1], [1, -0.8], np.random.default_rng(1).standard_normal(mean.shape))
    seen = values[..., :60].copy()
    seen[0, 0, -1] += 20
    seen[1, 1, -3:] += 3
    model = fit(dense(seen), kind=kind, rank=2, likelihood="student_t", time={"mode": "c"})
    errors = ahead(model, 1, (10, 8))["mean"][..., 0] - values[..., 60]
    assert abs(errors[0, 0]) < 1
    assert errors[1, 1] > 2


@pytest.mark.parametrize("kind", ["cp", "bayesian_cp"])
def test_last_times_without_cells_change_no_forecast(kind):
    _, values = seasonal(85, periods=(), drift=0.3)
    spec = {"kind": kind, "rank": 2, "time": {"mode": "c", "seasons": []}}
    keep = np.broadcast_to(np.arange(80) < 60, (10, 8, 80))
    padded = ahead(fit(dense(values[..., :80], keep), **spec), 5, (10, 8))
    plain = ahead(fit(dense(values[..., :60]), **spec), 25, (10, 8))
    assert padded["sd"].mean() == pytest.approx(plain["sd"][..., 20:].mean(), rel=0.15)
    assert rms(padded["mean"] - plain["mean"][..., 20:]) < 0.2 * rms(padded["sd"])


def test_the_forward_filter_counts_independent_replicates_in_full():
    mean, _ = seasonal(40, periods=(), drift=0.2)
    index = np.repeat(np.indices(mean.shape).reshape(3, -1), 8, axis=1)
    values = mean[tuple(index)] + 1.5 * np.random.default_rng(1).standard_normal(index.shape[1])
    old, spec = index[2] < 30, {"kind": "dynamic", "rank": 2, "time": {"mode": "c"}}
    parent = fit(listed((10, 8, 30), index[:, old], values[old]), **spec)
    child = fitting.update(parent, listed(mean.shape, index[:, ~old], values[~old]), threads=1)
    whole = fit(listed(mean.shape, index, values), **spec)
    last = np.ascontiguousarray(index[:, index[2] == 39], np.int32)
    totals = [variances(model, last).sum() for model in (child, whole)]
    assert totals[0] == pytest.approx(totals[1], rel=0.15)


def test_a_file_whose_forecast_arrays_do_not_fit_is_refused(tmp_path):
    values = np.cumsum(np.random.default_rng(0).standard_normal((6, 5, 40)), axis=2)
    save_model(fit(dense(values), kind="cp", rank=2, time={"mode": "c"}), tmp_path / "model")
    whole = container.read(tmp_path / "model", "model")
    predictor = whole["predictor"]
    parts = [predictor["low_rank"]["time_rows"]["forecast"], *predictor["further_terms"]]
    parts += [parts[1]["residual"], parts[1]["alone"]]
    arrays = [(part, name) for part in parts for name in part if isinstance(part[name], np.ndarray)]
    arrays = [(part, name) for part, name in arrays if name != "spikes"]  # of which there may be any number
    assert len(arrays) == 33
    for part, name in arrays:
        intact, part[name] = part[name], part[name][..., 1:].copy()
        container.write(tmp_path / "cut", "model", whole)
        part[name] = intact
        with pytest.raises(DamagedArchive, match="do not fit together"):
            load_model(tmp_path / "cut")


def test_last_times_without_cells_are_forecast_like_times_that_are_no_labels():
    rng, steps = np.random.default_rng(0), np.arange(50)
    mean = np.einsum("i,j,t->ijt", rng.random(10) + 1, rng.random(8) + 1, 0.1 * steps)
    values = mean + 0.1 * rng.standard_normal(mean.shape)
    keep = np.broadcast_to(steps < 40, mean.shape)
    model = fit(dense(values, keep), kind="bayesian_cp", rank=2, time={"mode": "c"}, max_sweeps=200)
    means = imputed(model, np.array((~keep).nonzero()))["mean"]
    assert rms(means - mean[~keep]) < 0.25 * rms(mean[..., 39:40] - mean[..., 40:])


def test_a_day_that_slowly_changes_its_shape_is_one_season():
    hours, rng = np.arange(24 * 100), np.random.default_rng(0)
    day = np.sin(2 * np.pi * hours / 24) * (3 + 2 * np.sin(2 * np.pi * hours / 1128))
    series = dense((day + rng.normal(0, 0.05, len(hours)))[None])
    assert find_seasons(series, 1, hours * 1.0, (24, 168)) == [24]


def test_gaps_in_series_that_grow_do_not_hide_their_season():
    rng, steps = np.random.default_rng(0), np.arange(240)
    values = steps + np.sin(2 * np.pi * steps / 12) + rng.normal(0, 0.1, (3, 240))
    assert find_seasons(dense(values, rng.random(values.shape) > 0.2), 1, steps * 1.0) == [12]
