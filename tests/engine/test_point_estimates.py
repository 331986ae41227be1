"""The default ridge holds the rows of a large mode, which have few cells each."""

import numpy as np
import pytest
from tensorly import cp_to_tensor, datasets
from tensorly.decomposition import parafac

from tests.engine.planted import dense, everywhere, fit, low_rank, plant, rms
from tuckerbox.queries.anomalies import anomalous_cells

SEROLOGY = np.asarray(datasets.load_covid19_serology().tensor)  # Tan et al. 2021, as TensorLy ships it
KEEP = np.random.default_rng(0).random(SEROLOGY.shape) >= 0.2


@pytest.mark.parametrize("seed", range(4))
def test_cp_does_not_run_off_into_the_gaps_of_a_tall_tensor(seed):
    model = fit(dense(SEROLOGY, KEEP), kind="cp", rank=6, seed=seed)
    peer = parafac(np.where(KEEP, SEROLOGY, 0), 6, mask=KEEP, init="random", random_state=seed)
    errors, peers = ((own - SEROLOGY)[~KEEP] for own in (everywhere(model), cp_to_tensor(peer)))
    assert rms(errors) < 1.06 * rms(peers)
    assert np.abs(errors).max() < np.ptp(SEROLOGY)
    assert not model.report.diagnostics.degenerate


def test_a_component_that_has_run_off_into_the_gaps_is_called_degenerate():
    model = fit(dense(SEROLOGY, KEEP), kind="cp", rank=6, seed=2, ridge=1)
    assert np.abs(everywhere(model) - SEROLOGY).max() > 2 * np.ptp(SEROLOGY)
    assert model.report.diagnostics.degenerate


@pytest.mark.parametrize("time", [None, {"mode": "b", "seasons": []}], ids=["static", "time"])
@pytest.mark.parametrize("kind", ["cp", "etf", "betf"])
def test_a_rare_label_gets_an_ordinary_mean_under_a_log_link(kind, time):
    rng, mean = np.random.default_rng(0), np.exp(1.5 + 0.6 * low_rank((300, 30, 8), 2))
    keep = rng.random(mean.shape) < 0.3
    keep[:100] = False
    keep[np.arange(100), rng.integers(30, size=100), rng.integers(8, size=100)] = True
    model = fit(dense(rng.poisson(mean), keep), kind=kind, rank=2, likelihood="poisson", time=time)
    rare = everywhere(model)[:100]
    assert rare.mean() == pytest.approx(mean[:100].mean(), rel=0.1)
    assert rms(rare - mean[:100]) < 1.1 * mean.std()


@pytest.mark.parametrize("seed", [15, 18, 30])
def test_rows_that_a_ridge_has_emptied_are_left_so_under_a_time_prior(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(5, 2, 2)) * (rng.random((5, 2, 2)) < 0.4)
    time = {"mode": "b", "seasons": []}
    model = fit(dense(values), kind="etf", rank=1, ridge=1e9, max_sweeps=20, time=time, order=[])
    assert everywhere(model) == pytest.approx(values.mean(), abs=0.01)


@pytest.mark.parametrize(("family", "shape"), [("poisson", (60, 20, 12)), ("negative_binomial", (300, 8, 6))])
def test_sparse_counts_report_their_true_error_and_raise_no_alarm(family, shape):
    planted = plant(family, shape, seed=3, observed=0.08)
    model = fit(planted.observations, kind="cp", rank=3, likelihood=family)
    true = rms(everywhere(model)[~planted.train] - planted.values[~planted.train])
    assert model.report.validation.rmse == pytest.approx(true, rel=0.25)
    assert len(anomalous_cells(model, limit=10, filters={}, fdr=0.05)) <= 1
