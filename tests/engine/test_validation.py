"""A model's own figures tell how it will do, and `auto` does no worse than the mean."""

import numpy as np
import pytest

from tests.engine.planted import dense, everywhere, fit, imputed, listed, low_rank, plant, rms
from tuckerbox import archive, fitting
from tuckerbox.data.folds import GAPS, hold_out
from tuckerbox.planning.update import plan_update


def wandering(series=12, steps=300):
    """Smooth, so that a lone gap is far easier than an outage."""
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(series, steps + 9)).cumsum(axis=1)
    return np.array([np.convolve(walk, np.ones(10) / 10, "valid") for walk in walks])


def with_outages(shape, length=20):
    keep = np.random.default_rng(1).random((shape[0], shape[1] // length)) > 0.25
    keep[:, [0, -1]] = True
    return keep.repeat(length, axis=1)


@pytest.mark.parametrize("kind", ["auto", "bayesian_cp", "cp"])
def test_outages_are_held_out_as_runs_so_the_reported_error_is_the_true_one(kind):
    values = wandering(30, 400)
    keep = with_outages(values.shape)
    spec = {"time": {"mode": "b", "seasons": []}, "rank": 12, "likelihood": "gaussian"}
    model = fit(dense(values, keep), kind=kind, **spec)
    true = rms(imputed(model, (~keep).nonzero())["mean"] - values[~keep])
    assert true / 1.6 < model.report.validation.rmse < true * 1.6
    assert model.report.validation.by_gap["outage"].rmse == model.report.validation.rmse


def test_a_held_out_day_is_a_whole_day_as_the_lost_ones_are():
    values = wandering(30, 400)
    fold = next(hold_out(dense(values, with_outages(values.shape)), seed=0))
    series, steps = fold.hidden.index
    assert fold.along == 1
    assert set(np.bincount(series * 20 + steps // 20).tolist()) == {0, 20}


def test_unlisted_zeros_count_in_the_reported_error():
    rng, rates = np.random.default_rng(0), np.kron(np.eye(10), np.full((40, 40), 0.5))
    counts, fresh = (rng.poisson(rates) * 1.0 for _ in range(2))
    model = fit(dense(counts, counts > 0, "zero"), kind="cp", rank=10)
    assert model.report.validation.rmse == pytest.approx(rms(everywhere(model) - fresh), rel=0.1)
    assert model.report.validation.baseline_rmse == pytest.approx(rms(counts))


def test_lone_cells_and_runs_are_held_out_in_the_shares_that_the_gaps_have():
    values = wandering(40, 2000)
    lone = np.random.default_rng(2).random(values.shape) < 0.2
    keep = with_outages(values.shape) & ~lone
    fold = next(hold_out(dense(values, keep), seed=0))
    in_outages = (~with_outages(values.shape)).sum() / (~keep).sum()
    assert np.mean(fold.gaps == GAPS.index("outage")) == pytest.approx(in_outages, abs=0.15)


def test_gaps_at_random_and_late_starts_are_no_outages():
    keep = np.random.default_rng(2).random((12, 300)) < 0.6
    keep[:4, :150] = False
    assert next(hold_out(dense(wandering(), keep), seed=0)).along is None


def test_the_figures_of_a_whole_panel_are_for_forecasts_and_those_of_one_with_gaps_are_not():
    values, spec = (
        wandering(6, 120),
        {"time": {"mode": "b", "seasons": []}, "rank": 6, "likelihood": "gaussian"},
    )
    whole = fit(dense(values), **spec).report.validation
    holed = fit(dense(values, np.random.default_rng(2).random(values.shape) < 0.9), **spec).report.validation
    assert whole.rmse == whole.by_gap["ahead"].rmse > 2 * whole.by_gap["lone"].rmse
    assert holed.rmse == holed.by_gap["lone"].rmse < holed.by_gap["ahead"].rmse / 2


@pytest.mark.parametrize("seed", range(3))
def test_on_noise_auto_does_no_worse_than_the_mean(seed):
    rng = np.random.default_rng(seed)
    values, keep = np.exp(rng.normal(size=(30, 12))), rng.random((30, 12)) < 0.7
    report = fit(dense(values, keep)).report
    assert report.validation.rmse <= report.validation.baseline_rmse
    assert report.diagnostics.explained_variance > -1e-3


def test_a_model_that_found_nothing_chooses_again_once_it_has_more_cells():
    values = 5 + low_rank((60, 50), 3)
    few = np.random.default_rng(0).random(values.shape) < 0.03
    parent = fit(dense(values, few))
    assert parent.report.selection.reason == "no model did better than the mean"
    assert everywhere(parent) == pytest.approx(values[few].mean(), abs=0.01)
    child = fitting.update(parent, listed(values.shape, (~few).nonzero(), values[~few]))
    assert rms(everywhere(child) - values) < 0.05


def test_whole_stars_from_some_users_do_not_make_each_user_a_measure():
    stars = np.clip(np.rint(2 * (3 + plant(shape=(12, 80)).values)) / 2, 0.5, 5)
    stars[:4] = np.ceil(stars[:4])
    assert fit(dense(stars), kind="bayesian_cp", rank=2, max_sweeps=10).report.spec.likelihood == "gaussian"


def mean_only(draw, **spec):
    models = (fit(dense(draw(np.random.default_rng(seed)) * 1.0), **spec) for seed in range(30))
    return next(model for model in models if model.report.spec.kind == "etf")


@pytest.mark.parametrize(
    "spec", [{"likelihood": "poisson"}, {"likelihood": {"by": "b"}, "support": {"0": [0, 100]}}], ids=str
)
def test_a_model_that_found_nothing_chooses_again_within_what_was_asked(spec, tmp_path):
    parent = mean_only(lambda rng: rng.poisson(8, (20, 4)), **spec)
    archive.save_model(parent, tmp_path / "model")
    rows = listed((21, 4), [[20] * 4, range(4)], [7, 8, 9, 8])
    child = fitting.update(archive.load_model(tmp_path / "model"), rows)
    assert child.report.spec.likelihood == parent.report.spec.likelihood
    assert child.report.spec.support == parent.report.spec.support


def test_an_update_that_chooses_again_is_not_held_to_the_family_that_was_guessed():
    parent = mean_only(lambda rng: rng.random((20, 4)) < 0.5)
    assert parent.report.spec.likelihood == "bernoulli"
    assert plan_update(parent, listed((21, 4), [[20], [0]], [0.5])).plan.spec.kind == "auto"
