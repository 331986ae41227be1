"""Answers stay within the range that the values can take."""

import numpy as np
import pytest

from tests.engine.planted import ask, dense, fit, imputed, listed, scored
from tuckerbox import fitting
from tuckerbox.errors import InvalidInput

RNG = np.random.default_rng(0)
AMOUNTS = np.exp(1.5 * RNG.normal(size=(40, 1)) + 0.5 * RNG.normal(size=(40, 12)))
KEEP = RNG.random(AMOUNTS.shape) < 0.7
GAPS = (~KEEP).nonzero()


@pytest.mark.parametrize("kind", ["svd", "cp", "tucker", "ptucker", "etf", "bayesian_cp"])
def test_positive_data_get_no_negative_answer(kind):
    model = fit(dense(AMOUNTS, KEEP), kind=kind, rank=3, likelihood="gaussian")
    answers = imputed(model, GAPS)
    assert answers["lower"].min() == 0
    assert (answers["lower"] <= answers["mean"]).all()
    assert (answers["mean"] < answers["upper"]).all()
    assert model.report.diagnostics.slices[0].support == (0, None)


def test_a_falling_amount_is_forecast_to_stop_at_zero_where_zero_is_no_surprise():
    values = np.outer([1.0, 1.5, 2.0], np.arange(31.0, 1, -1)) + 0.1 * RNG.random((3, 30))
    model = fit(dense(values), kind="bayesian_cp", rank=2, likelihood="gaussian", time={"mode": "b"})
    assert imputed(model, [[0], [50]])["mean"] == 0
    assert scored(model, [[0], [50]], [0.0])["p_value"] > 0.5


def test_the_spec_can_open_the_range_and_auto_then_takes_a_family_with_room_for_it():
    model = fit(dense(AMOUNTS, KEEP), support=[None, None])
    assert model.report.diagnostics.slices[0].support == (None, None)
    assert imputed(model, GAPS)["lower"].min() < 0
    winter = fitting.update(model, listed(AMOUNTS.shape, np.array(GAPS)[:, :5], -np.arange(1, 6) / 10))
    assert winter.report.observed == KEEP.sum() + 5


def test_an_inferred_range_widens_with_an_update_and_a_given_one_refuses_it():
    cold = listed(AMOUNTS.shape, np.array(GAPS)[:, :1], [-0.1])
    inferred, given = (fit(dense(AMOUNTS, KEEP), kind="cp", rank=1, support=own) for own in (None, [0, 900]))
    assert fitting.update(inferred, cold).report.diagnostics.slices[0].support == (None, None)
    with pytest.raises(InvalidInput, match=r"has the value -0.1, but spec.support is from 0 to 900"):
        fitting.update(given, cold)


def test_each_slice_has_its_own_range():
    values = np.c_[
        RNG.uniform(90, 100, 60), RNG.uniform(1, 20, 60), RNG.normal(size=60), -RNG.uniform(1, 9, 60)
    ]
    support = {"0": [0, 100], "1": [None, None]}
    model = fit(dense(values), kind="bayesian_cp", rank=1, likelihood={"by": "b"}, support=support)
    found = [part.support for part in model.report.diagnostics.slices]
    assert found == [(0, 100), (None, None), (None, None), (None, 0)]
    assert ask(model, {"a": 99, "b": 0}, level=0.9999)[0]["upper"] == 100


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"support": [2, 1]}, r"spec.support: \[2, 1\] is not \[LOW, HIGH\]"),
        ({"support": "positive"}, "spec.support: 'positive' is not"),
        ({"support": {"0": [0, 1]}, "likelihood": "gaussian"}, "needs a likelihood for each label"),
        ({"support": {"x": [0, 1]}, "likelihood": {"by": "b"}}, "has no label 'x'"),
    ],
)
def test_a_wrong_support_is_refused(spec, message):
    with pytest.raises(InvalidInput, match=message):
        fit(dense(AMOUNTS, KEEP), **spec)
