"""Chains and variational restarts: pooled, run elsewhere, and resumed."""

import numpy as np
import pytest

from tests.engine.planted import dense, everywhere, fit, imputed, low_rank, plant, variances
from tuckerbox import fitting
from tuckerbox.archive import load_model, save_model
from tuckerbox.spec import parse_spec
from tuckerbox.training.checkpoint import Checkpoint

SPECS = [
    {"kind": "bayesian_cp", "rank": 16, "chains": 3, "members": 20},
    {"kind": "bayesian_cp", "rank": 3, "chains": 3, "members": 20, "time": {"mode": "a", "seasons": [4]}},
    {"kind": "bayesian_tucker", "rank": 2, "chains": 3, "members": 20},
    {"kind": "bayesian_cp", "rank": 3, "inference": "moments", "members": 3},
    {"kind": "bayesian_tucker", "rank": 2, "inference": "moments", "members": 3},
]


@pytest.fixture(autouse=True)
def no_report_is_made_again(monkeypatch):
    monkeypatch.setattr("tuckerbox.inference.watch.SILENCE", np.inf)


def sweeps(reports):
    return sum(progress.objective is not None for progress in reports)


@pytest.mark.parametrize("fields", SPECS)
def test_restarts_run_elsewhere_give_the_same_model(fields, tmp_path):
    planted, spec = plant(), parse_spec(fields | {"max_sweeps": 100, "tolerance": 0})
    cells, files, reports = planted.observations, {number: tmp_path / str(number) for number in (2, 0, 1)}, []
    for number, resolved in enumerate(fitting.planned_restarts(cells, spec, [])):
        fitting.run_restart(cells, resolved, number, files[number])
    files[1].write_bytes(files[1].read_bytes()[:-9])
    shared, alone = fitting.fit(cells, spec, reports.append, restarts=files), fitting.fit(cells, spec)
    np.testing.assert_array_equal(everywhere(shared), everywhere(alone))
    assert sweeps(reports) == 1 + (100 if "inference" in fields else 33)  # only the damaged one ran
    assert reports[-1].sweep == shared.report.convergence.sweeps == 100
    save_model(shared, tmp_path / "model")
    assert load_model(tmp_path / "model").predictor.ensemble.members == fields["members"]
    assert planted.error(shared) < 0.1


def test_chains_do_not_widen_the_intervals_by_disagreeing_on_the_offset():
    planted = plant()
    one, four = (fit(planted.observations, kind="bayesian_cp", rank=16, chains=count) for count in (1, 4))
    totals = [variances(model, planted.test).sum() for model in (one, four)]
    assert totals[1] < 1.3 * totals[0]


def test_sparse_data_without_main_effects_get_one_long_chain():
    planted = plant(shape=(60, 50, 40), rank=5, observed=0.02, noise=0.1)
    model = fit(planted.observations, kind="bayesian_cp", rank=32, max_sweeps=400)
    assert model.report.spec.chains == 1
    assert planted.error(model) < 0.1
    planted.values += np.linspace(-2, 2, 40)
    assert fit(planted.observations, kind="bayesian_cp", rank=32, max_sweeps=400).report.spec.chains > 1


def test_chains_are_no_more_than_the_sweeps_and_the_members():
    cells = plant().observations
    assert fit(cells, kind="bayesian_cp", rank=2, chains=9, max_sweeps=3).report.convergence.sweeps == 3
    assert fit(cells, kind="bayesian_cp", rank=2, chains=9, members=2).report.members == 2


@pytest.mark.parametrize("fields", SPECS)
def test_a_checkpoint_keeps_the_finished_restarts(fields, tmp_path):
    planted, spec, reports = plant(), parse_spec(fields | {"max_sweeps": 90, "tolerance": 0}), []
    each = 90 if "inference" in fields else 30

    def die_in_the_last(progress):
        reports.append(progress)
        if sweeps(reports) == 2 * each + 11:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fitting.fit(planted.observations, spec, die_in_the_last, checkpoint=Checkpoint(tmp_path / "c", 0))
    reports.clear()
    model = fitting.fit(planted.observations, spec, reports.append, checkpoint=Checkpoint(tmp_path / "c"))
    assert sweeps(reports) == each - 10 + 1
    assert planted.error(model) < 0.1


@pytest.mark.parametrize("shape", [(30, 17, 8), (25, 20)])
def test_intervals_hold_where_the_model_can_pass_through_every_cell(shape):
    covered = []
    for seed in range(3 if len(shape) == 3 else 8):
        rng = np.random.default_rng(seed)
        values = np.exp(low_rank(shape, 12, seed) / 2) + 0.01 * rng.standard_normal(shape)
        seen = rng.random(shape) < 0.6
        model = fit(dense(values, seen), kind="bayesian_cp", rank=32, likelihood="gaussian", max_sweeps=200)
        answers = imputed(model, np.array((~seen).nonzero()))
        covered += list((answers["lower"] <= values[~seen]) & (values[~seen] <= answers["upper"]))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.04)


def test_a_handful_of_cells_is_given_no_flattering_validation():
    values = np.array([[5, 1, np.nan], [np.nan, 2, 4], [3, np.nan, 1]])
    assert fit(dense(values, ~np.isnan(values))).report.validation is None
