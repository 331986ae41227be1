"""Which series a forecast gives, their quantiles, and their totals."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats

from tests.engine.planted import columns, coverage, dense, fit, listed, plant
from tuckerbox.algebra import packed
from tuckerbox.arrays import UNKNOWN
from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.model.calibration import Calibration
from tuckerbox.queries.forecast import ForecastQuery, forecast, row_count
from tuckerbox.queries.shared_variance import excess_variance

TIME = {"time": {"mode": "c", "seasons": []}}
PAIRS = [(0, 0), (0, 1), (1, 2), (1, 3), (2, 4)]  # as states and their regions


def ahead(model, steps=1, **fields):
    query = ForecastQuery(steps=steps, **fields)
    answers = forecast(model, query)
    assert row_count(model, query) == len(answers.unknown)
    return answers


def series_of(answers):
    return [(result["cell"]["a"], result["cell"]["b"]) for result in answers.records()]


@pytest.fixture(scope="module", params=["missing", "zero"])
def nested(request):
    index = np.array([(*pair, time) for pair in PAIRS for time in range(12)]).T
    values = np.random.default_rng(0).normal(10 + index[1])
    return fit(listed((3, 6, 12), index, values, request.param), kind="cp", rank=2, max_sweeps=10, **TIME)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, PAIRS),
        ({"a": [1, 0, 1]}, [(1, 2), (1, 3), (0, 0), (0, 1), (1, 2), (1, 3)]),
        ({"a": [0, 1], "b": [3, 0]}, [(0, 0), (1, 3)]),
        ({"a": [0, 1], "b": [4]}, [(0, 4), (1, 4)]),
        ({"a": [1, 2], "b": [0, 1]}, []),
        ({"a": []}, []),
        ({"a": 0, "b": 4}, [(0, 4)]),
        ({"a": 0, "b": [4, 1]}, [(0, 4), (0, 1)]),
        ({"b": [77, 2, 5]}, [(0, 77), (0, 5), (1, 77), (1, 2), (1, 5), (2, 77), (2, 5)]),
        ({"a": [88, 2], "b": [77, 0]}, [(88, 77), (88, 0), (2, 77)]),
    ],
)
def test_a_forecast_has_the_series_that_exist_or_are_named(nested, given, expected):
    assert series_of(ahead(nested, 2, given=given)) == 2 * expected
    totals = ahead(nested, given=given, sum_over=["b"]).table()
    assert set(totals["a"].to_pylist()) == {a for a, _ in expected}


def test_a_total_is_the_sum_of_its_series_and_a_lone_series_is_its_own_total(nested):
    series, totals = (ahead(nested, 3, sum_over=over, quantiles=[0.3]) for over in ([], ["b"]))
    expected = series.table().to_pandas().groupby(["c", "a"])["mean"].sum()
    assert totals.table().to_pandas().set_index(["c", "a"])["mean"].to_dict() == pytest.approx(
        expected.to_dict()
    )
    assert totals.numbers[:, 2::3] == pytest.approx(series.numbers[:, 4::5], rel=1e-5)
    twice, once = (
        ahead(nested, given={"b": b}, sum_over=["a", "b"]).records() for b in ([1, "1", 2], [1, 2])
    )
    assert twice == once


def test_totals_say_what_is_unknown_and_bad_requests_are_named(nested):
    [total] = ahead(nested, given={"b": [0, 77]}, sum_over=["a", "b"]).records()
    assert (total["cell"], total["unknown"]) == ({"c": 12}, ["b"])
    with pytest.raises(InvalidInput, match="label 77"):
        ahead(nested, given={"b": [0, 77]}, sum_over=["b"], unknown="error")
    for mode, cause in ("c", "time mode"), ("z", "no mode 'z'"):
        with pytest.raises(InvalidInput, match=f"sum_over.*{cause}"):
            ahead(nested, sum_over=[mode])


def test_limits_count_what_is_answered(nested, monkeypatch):
    many = {name: list(range(10, 20_010)) for name in "ab"}
    for over in [], ["a", "b"]:
        with pytest.raises(TooLarge, match="400,000,000"):
            ahead(nested, given=many, sum_over=over)
    monkeypatch.setattr("tuckerbox.queries.forecast.MAX_ROWS", 10)
    assert [len(ahead(nested, 2).records()), len(ahead(nested, 10, sum_over=["a", "b"]).records())] == [
        10,
        10,
    ]
    with pytest.raises(TooLarge, match="15 rows"):
        ahead(nested, 3)


@pytest.mark.parametrize("family", ["gaussian", "sqrt_gaussian", "poisson", "gamma", "bernoulli", "ordinal"])
def test_quantiles_rise_and_are_the_ends_of_the_intervals(family):
    model = fit(
        plant(family, (6, 5, 12)).observations, kind="betf", rank=2, max_sweeps=10, likelihood=family, **TIME
    )
    for over in [], ["a"]:
        answers = ahead(model, 2, level=0.8, sum_over=over, quantiles=[1e-300, 0.1, 0.4, 0.5, 0.9])
        (_, _, lower, upper), quantiles = np.split(answers.numbers, [4])
        assert quantiles[[1, 4]] == pytest.approx(np.array([lower, upper]))
        assert (np.diff(quantiles, axis=0) >= 0).all()
        assert family == "gaussian" or quantiles.min() >= 0
        assert family != "poisson" or (quantiles % 1 == 0).all()


def test_without_a_calibration_a_gaussian_forecast_has_normal_quantiles():
    model = fit(plant(shape=(6, 5, 12)).observations, kind="betf", rank=2, max_sweeps=10, **TIME)
    model = replace(model, predictor=replace(model.predictor, calibration=Calibration()))
    for over in [], ["a"]:
        mean, sd, _, _, *quantiles = ahead(model, sum_over=over, quantiles=[0.02, 0.7]).numbers
        assert np.array(quantiles) == pytest.approx(stats.norm.ppf([[0.02], [0.7]], mean, sd), abs=1e-3)


@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "bayesian_cp", "members": 40, "max_sweeps": 80},
        {"kind": "ptucker"},
        {"kind": "dynamic"},
    ],
    ids=lambda spec: spec["kind"],
)
def test_the_shared_variance_is_that_of_simulated_rows(spec):
    model = fit(plant(shape=(6, 5, 12)).observations, rank=2, **{"max_sweeps": 10} | spec, **TIME)
    low_rank, rng = model.predictor.low_rank, np.random.default_rng(0)
    index = np.array([*product(range(6), range(5), [UNKNOWN])], np.int32).T
    cells, weights = low_rank.locate(index, None, np.full(30, 13.0)), rng.random(30)
    ensemble, rows = low_rank.placed(cells)
    members = rng.integers(ensemble.members, size=10_000)
    means = ensemble.table[:, members, :2].astype(float)
    covariances = packed.unpack(
        ensemble.covariances[ensemble.slots, :, :3] * (ensemble.slots >= 0)[:, None, None]
    )
    roots = np.linalg.cholesky(covariances + 1e-9 * np.eye(2))[:, members]
    errors = (roots @ rng.standard_normal((*means.shape, 1)))[..., 0]
    cores = np.eye(2)[:, None] * np.eye(2) if ensemble.cores is None else ensemble.cores[members]

    def simulated(moved):
        factors = [means[of] + (mode == moved) * errors[of] for mode, of in enumerate(rows.T)]
        return weights[:, None] * np.einsum(
            "nsi,nsj,nsk,sijk->ns", *factors, np.broadcast_to(cores, (10_000, 2, 2, 2))
        )

    centre = simulated(None)
    values = centre + sum(
        simulated(mode) - centre for mode in range(3)
    )  # as a cell's variance, to first order
    excess = excess_variance(low_rank, cells, index, np.zeros(30, int), weights)
    assert excess + values.var(axis=1).sum() == pytest.approx(values.sum(axis=0).var(), rel=0.06)


def with_shocks(source, steps=400):
    """No step says anything of the next, so each one ahead is a trial of its own."""
    rng, shape = np.random.default_rng(0), (12, 8, steps)
    level = rng.uniform(1, 2, (12, 1, 1)) * rng.uniform(1, 2, (8, 1))
    if source == "residuals":  # each label of `a` has shocks of its own, and rank 1 cannot hold them
        return 10 * level + rng.normal(size=(12, 1, steps)) + rng.normal(size=shape)
    mean = level * (5 + rng.normal(0, 0.7 * (source != "nothing"), steps))
    return rng.poisson(mean) * 1.0 if source == "counts" else mean + rng.normal(size=shape)


@pytest.mark.parametrize("source", ["nothing", "factors", "residuals", "counts"])
def test_totals_have_the_spread_of_the_true_totals_whatever_their_series_share(source):
    past, future = np.split(with_shocks(source), [150], axis=2)
    family, rank = ("poisson", 3) if source == "counts" else ("gaussian", 1)
    model = fit(
        dense(past), kind="bayesian_cp", rank=rank, members=8, max_sweeps=40, likelihood=family, **TIME
    )
    totals, truth = columns(ahead(model, 250, sum_over=["b"])), future.sum(axis=1).T
    assert totals["sd"].mean() == pytest.approx(truth.std(axis=0).mean(), rel=0.2)
    assert 0.8 < coverage(totals, truth.ravel()) < 0.96
