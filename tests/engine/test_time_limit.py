"""A fit keeps to its time limit and reports all along, on a clock that only pieces of work move."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from tests.engine.planted import dense, plant
from tuckerbox import fitting, local, supervision
from tuckerbox.archive import load_model, save_model
from tuckerbox.inference import monitor, watch
from tuckerbox.spec import parse_spec

PIECE, LIMIT = 0.02, 10  # seconds


@pytest.fixture
def clock(monkeypatch):
    clock, check = SimpleNamespace(now=0.0, monotonic=lambda: clock.now), supervision.check

    def after_a_piece():
        clock.now += PIECE
        check()

    monkeypatch.setattr(supervision, "check", after_a_piece)
    for module in fitting, monitor, watch:
        monkeypatch.setattr(module, "time", clock)
    return clock


def waves(period, outages=False):
    rng, steps = np.random.default_rng(0), np.arange(3 * period)
    values = np.sin(2 * np.pi * steps / period) + rng.normal(0, 0.1, (5, len(steps))).cumsum(axis=1)
    lost = (steps - 13 * np.arange(5)[:, None]) % 70 // 8 == 3
    return dense(values, ~lost if outages else None)


def seasonal(period):
    return {"kind": "bayesian_cp", "rank": 2, "time": {"mode": "b", "seasons": [period]}}


def log(ratings=False):
    rng = np.random.default_rng(0)
    users = rng.integers(300, size=4000)
    items = (users % 5 * 40 + 60 * rng.random(4000) ** 2).astype(int)
    rows = {"user": users, "item": items, "at": np.datetime64("2024-01-01T00:00:00") + 60 * np.arange(4000)}
    options = {"modes": ["user", "item"], "timestamp": "at", "absent": "implicit"}
    if ratings:
        rows["stars"] = np.minimum(rng.integers(1, 8, 4000), 5)
        options |= {"absent": "missing", "value": "stars", "duplicates": "last"}
    return local._read(pa.table(rows), options).observations


CASES = {
    "a search": (lambda: plant().observations, {}),
    "a search for a rank": (lambda: plant().observations, {"kind": "tucker", "tolerance": 0}),
    "noise": (lambda: plant(noise=30.0, observed=0.3).observations, {}),
    "folds": (lambda: plant(observed=0.1).observations, {"kind": "cp", "rank": 6, "tolerance": 0}),
    "outages": (lambda: waves(40, outages=True), seasonal(40)),
    "a long season": (lambda: waves(400), seasonal(400)),
    "a log": (log, {"kind": "cp", "rank": 8, "tolerance": 0}),
    "ratings": (lambda: log(ratings=True), {"kind": "bayesian_cp", "rank": 2}),
}


@pytest.mark.parametrize("case", CASES)
def test_all_the_stages_share_the_limit_and_report(case, clock, tmp_path):
    (cells, fields), reports = CASES[case], []
    spec = parse_spec(fields | {"time_limit": LIMIT})
    model = fitting.fit(cells(), spec, lambda progress: reports.append((clock.now, progress)), threads=1)
    assert LIMIT / 2 < clock.now <= 1.25 * LIMIT
    times, fractions = [at for at, _ in reports], [progress.fraction for _, progress in reports]
    assert (times[0], reports[0][1].stage) == (0, "planning")
    assert max(later - at for at, later in pairwise([*times, clock.now])) < 0.5
    assert fractions == sorted(fractions)
    assert all(min(at / LIMIT, 0.9) <= progress.fraction < 1 for at, progress in reports)
    assert model.report.convergence.seconds == clock.now
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")  # which checks that it is sound
    assert np.isfinite(loaded.predictor.means(loaded.observations.index)).all()


def test_forecasts_that_cannot_end_in_time_are_left_out(clock):
    fields = seasonal(400) | {"max_sweeps": 10}
    whole, hurried = (
        fitting.fit(waves(400), parse_spec(fields | {"time_limit": limit}), threads=1) for limit in (None, 6)
    )
    assert [term.kind for term in whole.predictor.further_terms] == ["process", "forecast"]
    assert [term.kind for term in hurried.predictor.further_terms] == ["process"]
    assert [m.report.convergence.stopped_by for m in (whole, hurried)] == ["max_sweeps", "time_limit"]


def test_a_ranker_without_time_still_recommends(clock):
    model = fitting.fit(log(), parse_spec({"kind": "cp", "rank": 8, "time_limit": 2}), threads=1)
    assert model.report.ranking is None
    items = [found["label"] for found in local.recommend(model, given={"user": 2}, k=5)]
    assert all(80 <= item < 140 for item in items)  # those of the user's group


@pytest.mark.parametrize("stage", ["planning", "fitting", "calibrating", "ranking"])
def test_a_fit_without_a_limit_can_be_cancelled_in_each_stage(stage):
    def cancel(progress):
        if progress.stage == stage:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        fitting.fit(log(), parse_spec({"kind": "cp", "rank": 2, "max_sweeps": 2}), cancel)
