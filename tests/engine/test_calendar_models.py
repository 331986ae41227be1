"""Models on a calendar: from a table to forecasts, queries and updates."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.engine.planted import ask, fit
from tests.readers.files import load, table_file
from tuckerbox import fitting
from tuckerbox.archive import load_model, save_model
from tuckerbox.queries.forecast import ForecastQuery, forecast

WEEK = np.array([100, 60, 50, 55, 140, 20, 10])
DAY = 100 + 80 * np.sin(np.arange(24) * np.pi / 12) + 30 * (np.arange(24) == 9)


def table(times, pattern, format="parquet"):
    """Three series that are multiples of the pattern."""
    values = np.outer([1, 2, 3], pattern) + np.random.default_rng(0).normal(0, 0.3, (3, len(times)))
    columns = {
        "series": np.repeat(["s0", "s1", "s2"], len(times)),
        "at": pa.concat_arrays([pa.array(times)] * 3),
    }
    return load(table_file(columns | {"value": values.ravel()}, format), modes="series,at").observations


def fitted(times, pattern, **time):
    spec = {"kind": "bayesian_cp", "likelihood": "gaussian", "rank": 2, "max_sweeps": 60}
    return fit(table(times, pattern), **spec, time={"mode": "at"} | time)


def following(model, steps):
    records = forecast(model, ForecastQuery(steps=steps, given={"series": "s0"})).records()
    assert not any(record["unknown"] for record in records)
    return [record["cell"]["at"] for record in records], [record["mean"] for record in records]


def at(model, time):
    return ask(model, {"series": "s0", "at": time})[0]


@pytest.fixture(scope="module")
def working_days():
    days = pd.bdate_range("2024-01-01", "2024-02-09")
    return fitted(days.date, WEEK[days.day_of_week])


@pytest.fixture(scope="module")
def melbourne():
    hours = pd.date_range("2024-03-29", "2024-04-10 23:00", freq="h", tz="Australia/Melbourne")
    return fitted(hours, DAY[hours.hour], seasons=["day"])


def test_working_days_go_on_with_monday_and_a_saturday_is_unknown(working_days, tmp_path):
    save_model(working_days, tmp_path / "model")
    model = load_model(tmp_path / "model")
    days, means = following(model, 7)
    assert days == list(pd.bdate_range("2024-02-12", periods=7).date)
    assert means == pytest.approx([100, 60, 50, 55, 140, 100, 60], abs=3)
    assert model.report.spec.time.seasons == [7]
    saturday, monday = at(model, "2024-02-10"), at(model, "2024-02-12")
    assert (saturday["unknown"], monday["unknown"]) == (["at"], [])
    assert saturday["lower"] < 55 < 125 < saturday["upper"]


def test_opening_hours_go_on_in_the_morning():
    hours = pd.date_range("2024-05-01", "2024-05-13", freq="h")
    hours = hours[(hours.hour >= 9) & (hours.hour < 17)]
    model = fitted(hours.strftime("%Y-%m-%d %H:%M"), DAY[hours.hour])
    assert following(model, 2) == (["2024-05-13 09:00", "2024-05-13 10:00"], pytest.approx(DAY[9:11], abs=3))
    assert at(model, "2024-05-13 04:00")["unknown"] == ["at"]


@pytest.mark.parametrize(
    ("frequency", "spelled", "cycle"),
    [("M", lambda p: p.year * 100 + p.month, 12), ("M", lambda p: p.strftime("%Y %b"), 12), ("Q", str, 4)],
    ids=["202401", "2024 Jan", "2024Q1"],
)
def test_months_and_quarters_keep_their_season_and_their_spelling(frequency, spelled, cycle):
    labels = [spelled(period) for period in pd.period_range("2018-01", periods=39, freq=frequency)]
    pattern = DAY[np.arange(39) % cycle * 2]
    assert following(fitted(labels[:36], pattern[:36]), 3) == (
        labels[36:],
        pytest.approx(pattern[36:], abs=3),
    )


def test_seasons_follow_the_wall_clock_and_so_does_a_query_without_a_zone(melbourne):
    assert following(melbourne, 24)[1] == pytest.approx(DAY, abs=4)
    for wall, instant in ("2024-04-11 09:00", "2024-04-10T23:00Z"), ("2024-12-01 09:00", "2024-11-30T22:00Z"):
        assert at(melbourne, wall) == at(melbourne, instant)
        assert at(melbourne, wall)["mean"] == pytest.approx(DAY[9], abs=6)


@pytest.mark.parametrize("in_utc", [True, False])
def test_the_specs_zone_finds_labels_too(in_utc):
    hours = pd.date_range("2024-07-01", periods=72, freq="h", tz="Europe/Oslo")
    labels = hours.tz_convert("UTC") if in_utc else hours.tz_localize(None)
    model = fitted(labels, DAY[hours.hour], timezone="Europe/Oslo", seasons=["day"])
    for time in "2024-07-02 09:00", "2024-07-02T07:00Z", "2024-07-04 09:00", "2024-07-04T07:00Z":
        assert at(model, time)["mean"] == pytest.approx(DAY[9], abs=6)


def test_an_update_without_a_zone_is_read_on_the_models_wall_clock(melbourne):
    hours = pd.date_range("2024-04-11", periods=9, freq="h")
    child = fitting.update(melbourne, table(hours.strftime("%Y-%m-%d %H:%M"), DAY[:9]), threads=1)
    nine = pd.Timestamp("2024-04-11 09:00", tz="Australia/Melbourne")
    assert following(child, 1) == ([nine], pytest.approx([DAY[9]], abs=4))


@pytest.mark.parametrize(
    ("days", "next_days"),
    [
        (["2023-12-28", "2024-02-12", "2024-02-16"], ["2024-02-19", "2024-02-20"]),
        (["2024-02-10"], ["2024-02-12", "2024-02-13"]),
        (pd.date_range("2024-02-10", "2024-02-23"), ["2024-02-24", "2024-02-25"]),
    ],
    ids=["working days", "one Saturday", "weekends from now on"],
)
def test_an_update_keeps_the_calendar_until_another_shows_and_keeps_every_row(working_days, days, next_days):
    days, next_days = pd.DatetimeIndex(days), pd.DatetimeIndex(next_days)
    child = fitting.update(working_days, table(days.date, WEEK[days.day_of_week]), threads=1)
    assert child.report.observed == working_days.report.observed + 3 * len(days)
    assert following(child, 2) == (list(next_days.date), pytest.approx(WEEK[next_days.day_of_week], abs=12))
    assert not any(at(child, str(day))["unknown"] for day in days.date)


def test_an_update_with_a_finer_step_keeps_the_length_of_the_seasons():
    hours, halves = (
        pd.date_range(start, periods=72, freq=f)
        for start, f in [("2024-07-01", "h"), ("2024-07-04", "30min")]
    )
    child = fitting.update(
        fitted(hours, DAY[hours.hour], seasons=[24]), table(halves, DAY[halves.hour]), threads=1
    )
    assert child.report.spec.time.seasons == [48]
    assert following(child, 2)[0] == [pd.Timestamp("2024-07-05 12:00"), pd.Timestamp("2024-07-05 12:30")]
