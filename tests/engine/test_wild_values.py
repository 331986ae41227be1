"""A wild value is kept and flagged, and changes nothing else. A change of level is followed."""

from dataclasses import replace

import numpy as np
import pytest

from tests.engine.planted import dense, everywhere, fit, imputed, listed, low_rank, plant, rms
from tuckerbox import archive, fitting
from tuckerbox.queries.anomalies import anomalous_cells
from tuckerbox.queries.cells import from_records
from tuckerbox.queries.completed import completed
from tuckerbox.queries.impute import impute

SPECS = {
    "cp": {"kind": "cp", "rank": 2},
    "tucker": {"kind": "tucker", "rank": 2},
    "draws": {"kind": "bayesian_cp", "rank": 3, "max_sweeps": 100, "members": 48},
    "moments": {"kind": "bayesian_cp", "rank": 3, "inference": "moments"},
    "dynamic": {"kind": "dynamic", "rank": 2, "time": {"mode": "c"}, "max_sweeps": 20},
}
PLANTED = plant()


def worst(model, count=1):
    return anomalous_cells(model, limit=count, filters={})


def new_rows(planted, first=None):
    index = planted.test[:, ::17]
    values = planted.values[tuple(index)]
    values[0] = values[0] if first is None else first
    return listed(planted.values.shape, index, values)


@pytest.mark.parametrize("name", SPECS)
def test_a_wild_row_in_an_update_is_flagged_and_leaves_the_other_answers(name):
    parent = fit(PLANTED.observations, **SPECS[name])
    clean = PLANTED.error(fitting.update(parent, new_rows(PLANTED)))
    for wild in 30.0, -9999.0, 1e300:
        child = fitting.update(parent, new_rows(PLANTED, wild))
        [item] = worst(child)
        assert PLANTED.error(child) == pytest.approx(clean, rel=0.03)
        assert (item["value"], child.report.diagnostics.set_aside) == (wild, 1)
        assert item["p_value"] < 1e-10
        assert abs(item["expected"] - PLANTED.mean[tuple(PLANTED.test[:, 0])]) < 1
        assert child.report.observed == parent.report.observed + len(new_rows(PLANTED).values)


@pytest.mark.parametrize("name", ["cp", "tucker", "moments", "dynamic"])
@pytest.mark.parametrize("wild", [[9999.0], [1e300], [-9999.0] * 6, [400.0, -700.0, 2500.0]], ids=str)
def test_wild_rows_in_a_first_fit_are_flagged_and_leave_the_other_answers(name, wild):
    values = PLANTED.values.copy()
    places = np.flatnonzero(PLANTED.train)[5::601][: len(wild)]
    values.flat[places] = wild
    model = fit(dense(values, PLANTED.train), **SPECS[name])
    without = fit(dense(values, PLANTED.train & ~np.isin(values, wild)), **SPECS[name])
    assert everywhere(model) == pytest.approx(everywhere(without))
    assert sorted(item["value"] for item in worst(model, len(wild))) == sorted(wild)


@pytest.mark.parametrize(("shape", "share", "code"), [((12, 40), 0.08, 9999), ((200, 300), 0.3, -200)])
def test_a_code_is_set_aside_however_many_cells_it_fills(shape, share, code):
    rng = np.random.default_rng(0)
    mean = rng.normal(20, 2, (shape[0], 1)) + rng.normal(0, 2, shape[1])
    coded = rng.random(shape) < share
    model = fit(dense(np.where(coded, code, rng.normal(mean, 0.3))), kind="cp", rank=2)
    assert model.report.diagnostics.set_aside == coded.sum()
    assert rms(everywhere(model) - mean) < 0.3


def test_the_zeros_of_closed_days_are_no_code():
    rng = np.random.default_rng(0)
    sales, days = rng.normal(1000, 20, (30, 140)), np.arange(140)
    sales[:, (days % 7 == 6) | np.isin(days, [17, 18, 80])] = 0
    assert fit(dense(sales), kind="cp", rank=1).report.diagnostics.set_aside == 0


def test_a_code_does_not_decide_what_kind_of_values_these_are():
    flags = plant("bernoulli", shape=(30, 20))
    values = flags.values.copy()
    values.flat[np.flatnonzero(flags.train)[0]] = -999
    model = fit(dense(values, flags.train))
    assert model.report.spec.likelihood == "bernoulli"
    assert worst(model)[0]["value"] == -999
    assert worst(fitting.update(model, new_rows(flags, 9999.0)), 2)[0]["value"] in (9999, -999)


def test_a_value_is_wild_for_its_own_sensor_although_another_reads_higher():
    rng = np.random.default_rng(0)
    values = np.array([[1.0], [30.0], [20_000.0]]) * (
        2 + np.sin(np.arange(200) / 5) + rng.random((3, 200)) / 9
    )
    values[0, 77] = 9999
    model = fit(dense(values), kind="bayesian_cp", rank=2, max_sweeps=40)
    assert model.report.diagnostics.set_aside == 1
    assert worst(model)[0]["cell"] == {"a": 0, "b": 77}


def test_a_label_that_is_far_larger_than_the_others_is_no_wild_value():
    values = np.outer(np.r_[1000.0, np.linspace(1, 2, 59)], np.linspace(1, 2, 12))
    keep = np.random.default_rng(0).random(values.shape) < 0.8
    model = fit(dense(values, keep), kind="cp", rank=1)
    assert model.report.diagnostics.set_aside == 0
    assert everywhere(model) == pytest.approx(values, rel=0.01)


def test_the_decomposition_of_a_whole_matrix_takes_it_as_it_is():
    values = low_rank((30, 20), 2)
    values[3, 4] = 9999
    found = fit(dense(values), kind="svd", rank=3).report.diagnostics.singular_values[0]
    assert found[:3] == pytest.approx(np.linalg.svd(values)[1][:3])


def test_a_wild_value_stays_through_a_file_and_an_update_and_out_of_a_history(tmp_path):
    child = fitting.update(fit(PLANTED.observations, **SPECS["cp"]), new_rows(PLANTED, 9999.0))
    archive.save_model(child, tmp_path / "model")
    index = PLANTED.test[:, 1::17]
    later = fitting.update(
        archive.load_model(tmp_path / "model"),
        listed(PLANTED.values.shape, index, PLANTED.values[tuple(index)]),
    )
    assert completed(later, only_missing=False, filters={}).read_all()["value"].to_numpy().max() == 9999
    assert PLANTED.error(later) < 0.1
    label = int(PLANTED.test[0, 0])
    history = [{"a": label, "b": 0, "c": 0, "value": PLANTED.values[label, 0, 0]}]
    [answer] = impute(
        later, from_records(later.modes, [{"a": label, "b": 1, "c": 1}]), history=history
    ).records()
    assert answer["mean"] == pytest.approx(PLANTED.mean[label, 1, 1], abs=0.3)


def sensors(steps):
    rng = np.random.default_rng(0)
    return (
        100 + np.outer(rng.uniform(1, 3, 6), np.sin(np.arange(steps) / 3)) + 0.2 * rng.normal(size=(6, steps))
    )


def streamed(values, first):
    model = fit(dense(values[:, :first]), kind="bayesian_cp", rank=4, time={"mode": "b"}, members=16)
    for step in range(first, values.shape[1]):
        model = fitting.update(model, listed((6, step + 1), [range(6), [step] * 6], values[:, step]))
    return model


@pytest.mark.parametrize("noisy", [True, False], ids=["shifted", "stopped"])
def test_a_change_of_level_that_comes_a_row_at_a_time_is_followed(noisy):
    values = sensors(100)
    values[0, 80:] = values[0, 80:] - 30 if noisy else 0
    model = streamed(values, 80)
    assert model.report.diagnostics.set_aside == 0
    assert imputed(model, [[0], [100]])["mean"] == pytest.approx(
        values[0, -1], abs=0.3 * (100 - values[0, -1])
    )


def test_a_code_that_comes_again_and_again_is_never_taken_for_a_level():
    values = sensors(100)
    truth = values[:, -1].copy()
    values[0, [10, 30, 50, 82, 85, 88, 89, 90, 91, 92, 93, 99]] = 9999
    model = streamed(values, 80)
    assert model.report.diagnostics.set_aside == 12
    assert rms(imputed(model, [range(6), [99] * 6])["mean"] - truth) < 0.5


def test_a_shifted_label_is_followed_but_not_a_wild_value_among_its_rows():
    planted = plant(shape=(400, 30), observed=0.3)
    parent = fit(planted.observations, kind="cp", rank=3)
    index = planted.test[:, planted.test[1] == 0]
    values = planted.values[tuple(index)] + 20
    values[5] = 9999
    child = fitting.update(parent, listed(planted.values.shape, index, values))
    assert [child.observations.values[place] for place in child.set_aside] == [9999]
    assert np.mean(imputed(child, index)["mean"] - planted.mean[tuple(index)]) > 12


def test_an_enormous_value_that_is_fitted_does_not_break_an_update():
    values = low_rank((30, 20), 2)
    parent = fit(dense(values), kind="cp", rank=2)
    child = fitting.update(parent, listed((31, 20), [[30] * 20, range(20)], [1e300] * 20))
    assert np.isfinite(everywhere(child)).all()


def test_an_update_that_replaces_every_value_is_fitted():
    parent = fit(replace(dense(5 + low_rank((6, 4), 1)), duplicates="last"), kind="cp", rank=2)
    child = fitting.update(parent, dense(np.full((6, 4), 9999.0)))
    assert child.report.diagnostics.set_aside == 0
    assert everywhere(child) == pytest.approx(9999, rel=0.05)


def test_glitches_of_one_label_do_not_add_up_over_updates():
    planted, rng = plant(shape=(600, 30), observed=0.4), np.random.default_rng(0)
    model, later = fit(planted.observations, kind="cp", rank=2), planted.test[:, planted.test[1] == 0]
    later = rng.permutation(later, axis=1)
    for start in range(0, 300, 50):
        usual, glitch = later[:, start : start + 49], later[:, start + 49, None]
        model = fitting.update(model, listed((600, 30), usual, planted.values[tuple(usual)]))
        model = fitting.update(model, listed((600, 30), glitch, [rng.uniform(5e3, 1e4)]))
    assert model.report.diagnostics.set_aside == 6
    assert planted.error(model) < 0.2


def test_a_spike_that_comes_every_month_is_fitted_and_forecast():
    values = 15 + np.random.default_rng(0).normal(size=(4, 390))
    values[0, ::30] = 1000
    model = fit(dense(values[:, :360]), kind="bayesian_cp", rank=3, time={"mode": "b", "seasons": [30]})
    assert imputed(model, [[0], [360]])["mean"] == pytest.approx(1000, rel=0.1)
    later = np.indices((4, 30)).reshape(2, -1) + np.c_[[0, 360]]
    assert not len(fitting.update(model, listed(values.shape, later, values[tuple(later)])).set_aside)


def test_a_measure_that_was_constant_may_start_to_vary():
    rng, wave = np.random.default_rng(0), np.sin(np.arange(100) / 3)
    mean = np.c_[20 + 2 * wave, 1000 + 5 * wave, 3 * wave, 0 * wave]
    values = mean + rng.normal(size=mean.shape) * [0.2, 0.5, 0.3, 0]
    values[[81, 82, 86, 91, 93, 99], 3] = 1
    model = fit(dense(values[:80]), kind="bayesian_cp", rank=2, likelihood={"by": "b"}, time={"mode": "a"})
    for step in range(80, 100):
        model = fitting.update(model, listed((step + 1, 4), [[step] * 4, range(4)], values[step]))
    assert model.report.diagnostics.set_aside == 0
    assert rms((everywhere(model) - mean)[:, :3]) < 0.4
    assert imputed(model, [[100], [3]])["sd"] > 0.02


def test_a_lone_low_rating_is_no_wild_value():
    stars = np.random.default_rng(0).choice([4.0, 5.0, 5.0], (10, 8))
    stars[2, 3] = 1
    assert not len(fit(dense(stars), kind="cp", rank=1).set_aside)


def test_the_spec_can_ask_for_every_value_to_be_fitted():
    model = fit(PLANTED.observations, kind="cp", rank=3, wild_values="fit")
    child = fitting.update(model, new_rows(PLANTED, 500.0))
    assert not len(child.set_aside)
    assert imputed(child, PLANTED.test[:, :1])["mean"] > 100
