"""Fits at the true rank of few cells, where a start from singular vectors ends in a poor local minimum."""

from unittest.mock import patch

import numpy as np
import pytest

from tests.engine.planted import Planted, cp_tensor, dense, everywhere, fit, imputed, listed, plant, rms
from tuckerbox import fitting
from tuckerbox.inference import init_compressed
from tuckerbox.spec import parse_spec


@pytest.mark.parametrize("kind", ["cp", "tucker", "ptucker", "etf", "bayesian_cp", "bayesian_tucker"])
@pytest.mark.parametrize("seed", [0, 1])
def test_the_true_rank_finds_the_structure_in_few_cells(kind, seed):
    planted = plant(shape=(16, 15, 14, 13), rank=3, seed=seed, noise=0.1, observed=0.05)
    assert planted.error(fit(planted.observations, kind=kind, rank=3, max_sweeps=100)) < 0.06


@pytest.mark.parametrize("family", ["poisson", "bernoulli"])
def test_so_it_does_under_other_likelihoods(family):
    planted = plant(family, shape=(60, 50, 40), rank=3, observed=0.06)
    assert planted.error(fit(planted.observations, kind="cp", rank=3, likelihood=family)) < 0.35


@pytest.mark.parametrize("spec", [{"kind": "bayesian_cp", "rank": 4, "max_sweeps": 200}, {}])
def test_components_that_are_much_alike_are_told_apart(spec):
    rng = np.random.default_rng(0)
    mean = cp_tensor([rng.random((size, 4)) for size in (30, 25, 20)])
    values = mean + 0.02 * mean.std() * rng.standard_normal(mean.shape)
    planted = Planted(mean, values, rng.random(mean.shape) < 0.25)
    assert planted.error(fit(planted.observations, **spec)) < 0.007  # 3,750 cells allow about 0.0058


def test_auto_finds_a_few_components_in_few_cells():
    planted = plant(shape=(60, 50, 40), rank=4, noise=0.05, observed=0.02)
    least = 0.05 * (4 * (60 + 50 + 40 - 2) / planted.train.sum()) ** 0.5  # for as many unknowns, evenly seen
    assert planted.error(fit(planted.observations)) < 1.3 * least


def test_a_fit_can_be_cancelled_before_its_first_sweep():
    def cancel(progress):
        raise KeyboardInterrupt(progress.sweep)

    with pytest.raises(KeyboardInterrupt, match="0"):
        fitting.fit(plant(observed=0.2).observations, parse_spec({"kind": "cp", "rank": 2}), cancel)


def test_more_unknowns_than_cells_do_not_silence_the_noise():
    planted = plant(shape=(30, 20, 10), observed=0.06)
    model = fit(planted.observations, kind="bayesian_cp", rank=12, inference="moments")
    assert model.report.diagnostics.slices[0].dispersion > 0.01


@pytest.mark.parametrize(
    ("shape", "observed", "level"),
    [
        ((70, 60, 50), 1.0, 0.0),
        ((70, 60, 50), 0.8, 0.0),
        ((70, 60, 50), 0.8, 2.0),
        ((4, 40, 30, 25), 1.0, 0.0),
    ],
)
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_dense_tensors_components_are_parted_before_the_first_sweep(shape, observed, level, seed):
    rng, rank = np.random.default_rng(seed + 100), 8
    factors = [rng.standard_normal((size, rank)) for size in shape]
    for factor in factors if level else ():
        factor[:, 0] = level
    mean = cp_tensor(factors)
    values = mean + 0.1 * mean.std() * rng.standard_normal(shape)
    model = fit(dense(values, rng.random(shape) < observed), kind="cp", rank=rank, max_sweeps=3, seed=seed)
    assert rms(everywhere(model) - mean) < 0.02 * mean.std()  # the noise allows about 0.01


def test_spare_components_leave_the_start_as_it_was():
    cells = plant(shape=(70, 60, 50), rank=2, observed=0.8).observations
    tried = fit(cells, kind="cp", rank=8, max_sweeps=2)
    with patch.object(init_compressed, "factors", return_value=None):
        assert np.array_equal(everywhere(tried), everywhere(fit(cells, kind="cp", rank=8, max_sweeps=2)))


@pytest.mark.parametrize("seed", [0, 1])
def test_a_very_sparse_tensors_structure_is_found_in_a_few_sweeps(seed):
    rng, shape = np.random.default_rng(seed + 100), (300, 300, 300)
    factors = [rng.standard_normal((size, 4)) for size in shape]
    index = rng.integers(300, size=(3, 91_000))
    mean = np.prod([factor[labels] for factor, labels in zip(factors, index, strict=True)], axis=0).sum(
        axis=1
    )
    cells = listed(shape, index[:, 1000:], mean[1000:] + 0.5 * rng.standard_normal(90_000))
    model = fit(cells, kind="cp", rank=16, max_sweeps=6, seed=seed)
    assert rms(imputed(model, index[:, :1000])["mean"] - mean[:1000]) < 0.2 * mean.std()
