"""`auto`, and rank "auto"."""

import json
import time

import numpy as np
import pytest

from tests.engine.planted import STATIC, dense, everywhere, fit, imputed, listed, plant, shape_for
from tuckerbox import fitting
from tuckerbox.data.folds import hold_out
from tuckerbox.report import Candidate
from tuckerbox.selection.rounds import beats
from tuckerbox.spec import parse_spec


@pytest.mark.parametrize("kind", [kind for kind in STATIC if kind != "bayesian_cp"])
def test_rank_auto_finds_the_planted_rank(kind):
    model = fit(plant(shape=shape_for(kind), rank=3).observations, kind=kind)
    assert set(np.ravel(model.report.spec.rank)) == {3}


def test_rank_auto_finds_a_rank_for_each_mode():
    rng = np.random.default_rng(0)
    mean = np.einsum(
        "qrs,iq,jr,ks", *(rng.standard_normal(shape) for shape in [(5, 2, 4), (20, 5), (20, 2), (20, 4)])
    )
    assert fit(dense(mean + 0.2 * rng.standard_normal(mean.shape)), kind="tucker").report.spec.rank == [
        5,
        2,
        4,
    ]


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "negative_binomial", "gamma", "sqrt_gaussian"])
def test_auto_picks_the_family_and_its_resolved_spec_gives_the_same_fit(family):
    planted = plant(family)
    model = fit(planted.observations)
    assert model.report.spec.likelihood == family
    assert planted.error(model) < 0.25
    assert model.report.validation.rmse < model.report.validation.baseline_rmse
    assert min(candidate.loss for candidate in model.report.selection.candidates) < 1
    again = fit(planted.observations, **json.loads(model.report.spec.model_dump_json()))
    np.testing.assert_array_equal(everywhere(again), everywhere(model))


def test_auto_takes_a_core_where_the_data_have_one():
    rng = np.random.default_rng(0)
    parts = (rng.standard_normal(shape) for shape in [(4, 4, 4), (40, 4), (30, 4), (20, 4)])
    mean = np.einsum("qrs,iq,jr,ks", *parts)
    noisy = mean + 0.5 * mean.std() * rng.standard_normal(mean.shape)
    spec = fit(dense(noisy, rng.random(mean.shape) < 0.2), max_sweeps=200).report.spec
    assert spec.kind == "bayesian_tucker"
    assert min(spec.rank) >= 4


def test_counts_under_a_gaussian_are_not_predicted_below_zero():
    counts = np.random.default_rng(0).poisson(np.geomspace(4, 400, 30)[:, None], (30, 20))
    model = fit(dense(counts + 1), kind="bayesian_cp", rank=2, likelihood="gaussian", noise="shared")
    assert imputed(model, [[0], [0]])["lower"] == 0


def test_auto_turns_robust_when_there_are_outliers():
    planted, rng = plant(), np.random.default_rng(0)
    planted.values += 20 * rng.standard_normal(planted.mean.shape) * (rng.random(planted.mean.shape) < 0.05)
    assert planted.error(fit(planted.observations)) < 0.1


def test_candidates_tried_elsewhere_give_the_same_model():
    observations, spec, outcomes = plant("poisson").observations, parse_spec({"max_sweeps": 20}), []
    while waiting := fitting.next_candidates(observations, spec, outcomes):
        sent = [
            fitting.try_candidate(observations, spec, candidate).model_dump_json() for candidate in waiting
        ]
        outcomes += map(Candidate.model_validate_json, sent)
    shared, alone = fitting.fit(observations, spec, candidates=outcomes), fitting.fit(observations, spec)
    assert shared.report.selection == alone.report.selection
    np.testing.assert_array_equal(everywhere(shared), everywhere(alone))


def test_validation_hides_whole_fibres_when_the_gaps_are_whole_fibres():
    planted = plant()
    days = np.broadcast_to(planted.train[:, :, :1], planted.train.shape)
    holdout, second, *_ = hold_out(dense(planted.values, days), seed=0)
    assert holdout.along == 2
    assert set(np.unique(holdout.hidden.index[:2], axis=1, return_counts=True)[1]) == {12}
    assert not set(map(tuple, holdout.hidden.index.T)) & set(map(tuple, second.hidden.index.T))
    assert next(hold_out(planted.observations, seed=0)).along is None


def test_repeats_of_a_cell_are_hidden_together():
    cells = plant().observations
    twice = listed(cells.shape, np.tile(cells.index, 2), np.tile(cells.values, 2))
    holdout = next(hold_out(twice, seed=0))
    assert not set(map(tuple, holdout.hidden.index.T)) & set(map(tuple, holdout.kept.index.T))


def test_a_time_limit_gives_the_best_model_so_far():
    planted = plant()
    spec = parse_spec({"time_limit": 0.5, "max_sweeps": 100_000})
    model = fitting.fit(planted.observations, spec, lambda _: time.sleep(0.002))
    assert model.report.convergence.stopped_by == "time_limit"
    assert planted.error(model) < 0.5


def test_auto_takes_ordinal_for_stars_whose_steps_are_uneven():
    planted = plant("ordinal", noise=0.15)
    model = fit(planted.observations)
    assert model.report.spec.likelihood == "ordinal"
    assert planted.error(model) < 0.7 * planted.error(fit(planted.observations, likelihood="gaussian"))
    answers = imputed(model, planted.test)
    assert {*answers["lower"], *answers["upper"]} == {1, 2, 3, 4, 5}


def test_a_difference_counts_only_if_it_stands_above_its_standard_error():
    spec, wobble = parse_spec({"kind": "cp", "rank": 1}), 0.01 * (-1) ** np.arange(20)
    holder = Candidate(spec=spec, loss=0.5, sweeps=1, jackknife=(0.5 + wobble).tolist())
    steady, lucky = (
        holder.model_copy(update={"loss": 0.498, "jackknife": [*(0.498 + w)]}) for w in (wobble, -wobble)
    )
    assert beats(steady, holder)
    assert not beats(lucky, holder)
