"""Inputs that break other tools, over every kind that they apply to."""

import tracemalloc

import numpy as np
import pytest

from tests.engine.planted import (
    ANY_FAMILY,
    STATIC,
    WITH_OFFSET,
    ask,
    coverage,
    dense,
    everywhere,
    fit,
    imputed,
    listed,
    plant,
    rms,
    shape_for,
)
from tuckerbox import fitting
from tuckerbox.errors import InvalidInput
from tuckerbox.planning.plan import plan_fit
from tuckerbox.spec import parse_spec

KINDS = [*STATIC, "dynamic"]
TUCKER_KINDS = ["tucker", "hosvd", "ptucker", "etf", "betf", "bayesian_tucker"]


def quick(observations, kind, **spec):
    time = {"time": {"mode": "c"}} if kind == "dynamic" else {}
    return fit(observations, **{"kind": kind, "rank": 2, "max_sweeps": 40} | time | spec)


def small(kind):
    return plant(shape=shape_for(kind, (10, 9, 8)))


@pytest.mark.parametrize("kind", STATIC)
def test_nan_is_the_same_as_leaving_the_row_out(kind):
    planted = small(kind)
    padded = np.concatenate(
        [np.where(planted.train, planted.values, np.nan), np.full_like(planted.values[:1], np.nan)]
    )
    with_nan, without = quick(dense(padded), kind), quick(planted.observations, kind)
    np.testing.assert_allclose(everywhere(with_nan)[:-1], everywhere(without), atol=1e-9)
    cell = dict(zip("abc", [len(padded) - 1, 0, 0][: padded.ndim], strict=False))
    assert ask(with_nan, cell) == ask(with_nan, cell | {"a": "never seen"})
    assert ask(with_nan, cell)[0]["unknown"] == ["a"]


@pytest.mark.parametrize("kind", KINDS)
def test_row_order_changes_nothing(kind):
    given = small(kind).observations
    order = np.random.default_rng(0).permutation(len(given.values))
    shuffled = listed(given.shape, given.index[:, order], given.values[order])
    np.testing.assert_array_equal(everywhere(quick(shuffled, kind)), everywhere(quick(given, kind)))


@pytest.mark.parametrize("kind", [*KINDS, "auto"])
@pytest.mark.parametrize(("times", "plus"), [(1e9, 0), (1e-9, 0), (1, 1e6), (1e200, 0)])
def test_units_change_nothing(kind, times, plus):
    if plus and kind not in [*WITH_OFFSET, "dynamic", "auto"]:
        pytest.skip("this kind has no offset")
    planted = small(kind)
    plain = imputed(quick(planted.observations, kind), planted.test)
    moved = imputed(quick(dense(planted.values * times + plus, planted.train), kind), planted.test)
    for field in "mean", "upper":
        np.testing.assert_allclose((moved[field] - plus) / times, plain[field], atol=1e-4)


@pytest.mark.parametrize("kind", [*KINDS, "auto"])
@pytest.mark.parametrize("value", [1.0, 0.0, -2.5])
@pytest.mark.parametrize("cells", ["all", "most", "one", "thin"])
def test_a_constant_is_fitted(kind, value, cells):
    shape = {"one": (1, 1, 1), "thin": (7, 1, 9)}.get(cells, (5, 4, 6))[: 2 if kind == "svd" else 3]
    keep = np.random.default_rng(0).random(shape) < (0.8 if cells == "most" else 2)
    for rank in 1, "auto":
        model = quick(dense(np.full(shape, value), keep), kind, rank=rank)
        answers = imputed(model, np.indices(shape).reshape(len(shape), -1))
        assert np.isfinite(list(answers.values())).all()
        np.testing.assert_allclose(answers["mean"], value, atol=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_a_constant_slice_is_fitted(kind):
    planted = plant(shape=shape_for(kind), noise=0.05)
    planted.values[0] = 0.0
    assert np.abs(everywhere(quick(planted.observations, kind, rank=3))[0]).max() < 0.15


@pytest.mark.parametrize(
    "spec", [{"kind": "cp"}, {"kind": "bayesian_cp"}, {"kind": "bayesian_cp", "inference": "moments"}]
)
def test_cp_rank_above_every_modes_size(spec):
    planted = plant(shape=(12, 11, 10), noise=0.2)
    right, high = (planted.error(fit(planted.observations, rank=rank, **spec)) for rank in (2, 20))
    # Nothing shrinks a point estimate's spare components: 660 unknowns follow the noise of 924 cells.
    assert high < (3 * 0.2 if spec["kind"] == "cp" else right + 0.03)


@pytest.mark.parametrize("kind", TUCKER_KINDS)
def test_tucker_rank_above_a_modes_size_names_the_mode(kind):
    with pytest.raises(InvalidInput, match="rank 10 is above the size of the mode 'b'"):
        plan_fit(small(kind).observations, parse_spec({"kind": kind, "rank": [2, 10, 2]}))


@pytest.mark.parametrize("kind", ["cp", "tucker", "betf", "bayesian_cp", "auto"])
@pytest.mark.parametrize("absent", ["missing", "zero", "implicit"])
def test_mode_sizes_whose_product_passes_2_to_the_63(kind, absent):
    rng, shape = np.random.default_rng(0), (2000,) * 6
    index = rng.integers(2000, size=(6, 3000))
    model = quick(listed(shape, index, rng.random(3000), absent), kind, max_sweeps=3)
    assert np.isfinite(list(imputed(model, index[:, :5]).values())).all()


@pytest.mark.parametrize(("shape", "cells"), [((15_000, 15_000, 10_000), 100_000), ((512, 3, 3, 512), None)])
def test_memory_follows_cells_and_factors(shape, cells):
    rng = np.random.default_rng(0)
    index = rng.integers(shape, size=(cells, 3)).T if cells else np.indices(shape).reshape(4, -1)
    observations = listed(shape, index, rng.random(index.shape[1]))
    quick(small("tucker").observations, "tucker")  # so that compiling is not counted
    tracemalloc.start()
    quick(observations, "tucker", rank=[min(size, 10) for size in shape], max_sweeps=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150 * len(observations.values) + 3000 * sum(shape)


@pytest.mark.parametrize("kind", ["cp", "ptucker", "bayesian_cp"])
def test_the_same_seed_gives_the_same_model_on_any_number_of_threads(kind):
    planted = plant(shape=(90, 80, 40), observed=0.4)
    spec = {"kind": kind, "rank": 6, "max_sweeps": 8, "seed": 7}
    one, three = (everywhere(fitting.fit(planted.observations, parse_spec(spec), threads=n)) for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    assert (one != everywhere(fit(planted.observations, **spec | {"seed": 8}))).any()


@pytest.mark.parametrize("kind", ANY_FAMILY)
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "negative_binomial"])
def test_extremes_of_the_link_stay_finite(kind, family):
    signs = np.sign(plant(shape=(10, 9, 8), rank=1).mean)
    values = (signs > 0) * 1.0 if family == "bernoulli" else np.round(1e9 * np.exp(signs - 1))
    values[0] = 0
    model = quick(dense(values), kind, likelihood=family, rank=3, max_sweeps=100)
    answers = imputed(model, np.indices(values.shape).reshape(3, -1))
    assert np.isfinite(list(answers.values())).all()
    assert rms(answers["mean"] - values.ravel()) < 0.25 * values.std()


@pytest.mark.parametrize(
    ("family", "value"),
    [("bernoulli", 2), ("poisson", -1), ("poisson", 0.5), ("negative_binomial", 0.5), ("gamma", 0)],
)
def test_a_value_outside_the_support_names_the_first_such_cell(family, value):
    values = np.ones((3, 4, 5))
    values[1, 2, 3] = values[2, 0, 0] = value
    with pytest.raises(
        InvalidInput, match=rf"\{{'a': 1, 'b': 2, 'c': 3\}} has the value {value}, but under {family}"
    ):
        plan_fit(dense(values), parse_spec({"kind": "bayesian_cp", "likelihood": family}))


@pytest.mark.parametrize("kind", STATIC)
def test_a_cell_listed_twice_counts_twice(kind):
    planted = plant(shape=shape_for(kind), noise=0.0, observed=1.0)
    given = planted.observations
    twice = listed(given.shape, np.tile(given.index, 2), np.r_[given.values * 0.5, given.values * 1.5])
    assert (
        rms(everywhere(quick(twice, kind, **{"noise": "shared"} if "bayes" in kind else {})) - planted.mean)
        < 0.05
    )


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"rnak": 3}, "spec.rnak: .* the fields are"),
        ({"nonnegative": True}, r"for the kinds \['cp', 'tucker'\]"),
        ({"kind": "cp", "rank": [2, 2, 2]}, "Tucker kinds also take a list"),
        ({"kind": "pca"}, "'pca' is not one of"),
        ({"time": {"mod": "c"}}, "spec.time.mod"),
        ({"kind": "tucker", "rank": [2, 2]}, "2 ranks for 3 modes"),
        ({"kind": "svd"}, "use 'hosvd' or 'cp'"),
        ({"kind": "ptucker", "likelihood": "poisson"}, "kind 'betf' takes any"),
        ({"kind": "betf", "rank": [20, 20, 12]}, "at most 4,096"),
        ({"kind": "cp", "nonnegative": True, "likelihood": "gamma"}, "leave out `nonnegative`"),
        ({"likelihood": {"by": "z"}}, "no mode 'z'"),
        ({"likelihood": {"by": "c", "families": {"x": "poisson"}}}, "no label 'x'"),
        ({"kind": "hosvd", "time": {"mode": "c"}}, "no prior for time"),
        ({"kind": "dynamic"}, "which of .* is time"),
    ],
)
def test_a_spec_that_cannot_work_says_what_would(spec, message):
    with pytest.raises(InvalidInput, match=message):
        plan_fit(plant().observations, parse_spec(spec))


def test_counts_among_too_many_zeros_are_refused_at_submission():
    observations = listed((5000, 5000, 10), [[0], [1], [2]], [3], "zero")
    with pytest.raises(InvalidInput, match="use gaussian"):
        plan_fit(observations, parse_spec({"kind": "cp", "likelihood": "poisson"}))


@pytest.mark.parametrize("kind", [*KINDS[1:3], *KINDS[4:]])
def test_tolerance_zero_runs_every_sweep(kind):
    reports = []
    spec = {"kind": kind, "rank": 2, "tolerance": 0, "max_sweeps": 37} | (
        {"time": {"mode": "c"}} if kind == "dynamic" else {}
    )
    model = fitting.fit(plant(noise=0.0, observed=1.0).observations, parse_spec(spec), reports.append)
    assert reports[-1].sweep == model.report.convergence.sweeps == 37


@pytest.mark.parametrize("kind", ["cp", "tucker", "ptucker", "etf"])
@pytest.mark.parametrize("rank", [6, "auto"])
def test_more_unknowns_than_cells_still_give_honest_intervals(kind, rank):
    covered = []
    for seed in range(3):  # each is calibrated on only 360 cells
        planted = plant(shape=(40, 30, 20), observed=0.015, seed=seed)
        answers = imputed(fit(planted.observations, kind=kind, rank=rank), planted.test)
        covered.append(coverage(answers, planted.values[~planted.train]))
    assert 0.84 < np.mean(covered) < 0.95  # such fits are chaotic: this mean has a standard error of 0.025


@pytest.mark.parametrize("kind", ["cp", "etf", "auto"])
def test_one_or_two_rows_give_no_false_certainty(kind):
    for values in [0.5], [0.5, 0.8]:
        model = fit(listed((len(values),) * 2, [range(len(values))] * 2, values), kind=kind)
        assert ask(model, {"a": 0, "b": 0})[0]["sd"] > 0.1
