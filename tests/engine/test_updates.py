"""Continuing a model with new cells, labels and times; and resuming from a checkpoint."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from tests.engine.planted import STATIC, ask, dense, everywhere, fit, imputed, listed, plant, rms, shape_for
from tests.engine.test_time import ahead, drifting, seasonal
from tuckerbox import fitting
from tuckerbox.archive import load_model, save_model
from tuckerbox.data.merge import merge, novel
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations
from tuckerbox.errors import InvalidInput
from tuckerbox.planning.update import plan_update
from tuckerbox.spec import parse_spec
from tuckerbox.training.checkpoint import Checkpoint

SPECS = [
    *({"kind": kind, "likelihood": "gaussian"} for kind in STATIC),
    *(
        {"kind": kind, "likelihood": name}
        for kind in ("betf", "bayesian_cp")
        for name in ("bernoulli", "negative_binomial", "student_t")
    ),
    {"kind": "bayesian_cp", "likelihood": "poisson", "inference": "moments", "members": 2},
]


def part(values, chosen):
    """The chosen cells, with only the labels that they use."""
    labels, index = zip(*(np.unique(own, return_inverse=True) for own in chosen.nonzero()), strict=True)
    return Observations.from_cells(
        tuple(map(Mode, "abc", map(pa.array, labels))), np.array(index), values[chosen]
    )


def steps(chosen, start, stop):
    return chosen & (start <= np.arange(chosen.shape[2])) & (np.arange(chosen.shape[2]) < stop)


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: "-".join(map(str, spec.values())))
def test_an_update_is_as_good_as_a_refit_and_leaves_its_parent_alone(spec, tmp_path):
    planted = plant(spec["likelihood"], shape_for(spec["kind"]))
    late = np.random.default_rng(0).random(planted.train.shape) < 0.05
    late[3] = True  # a new label, amid the old ones
    save_model(fit(part(planted.values, planted.train & ~late), rank=2, **spec), tmp_path / "m")
    parent = load_model(tmp_path / "m")
    child = fitting.update(parent, part(planted.values, planted.train & late))
    refit = fit(planted.observations, rank=2, **spec)
    assert planted.error(child) < 1.15 * planted.error(refit)
    np.testing.assert_array_equal(child.observations.values, refit.observations.values)
    assert child.report.spec == parent.report.spec
    cell = dict(zip("abc", (3, 0, 0)[: late.ndim], strict=False))
    assert (ask(parent, cell)[0]["unknown"], ask(child, cell)[0]["unknown"]) == (["a"], [])


def test_many_small_updates_do_not_drift_from_a_refit():
    planted = plant(noise=1.0)
    turn = np.random.default_rng(0).integers(-30, 30, planted.train.shape).clip(0)
    model = fit(part(planted.values, planted.train & (turn == 0)), kind="bayesian_cp", rank=4, members=32)
    for number in range(1, 30):
        model = fitting.update(model, part(planted.values, planted.train & (turn == number)))
    assert planted.error(model) < 1.1 * planted.error(
        fit(planted.observations, kind="bayesian_cp", rank=4, members=32)
    )


@pytest.mark.parametrize("kind", ["bayesian_cp", "ptucker"])
def test_new_time_steps_move_the_forecast_on(kind):
    mean, values = seasonal(260, drift=0.1)
    everything = np.ones(values.shape, bool)
    parent = fit(
        part(values, steps(everything, 5, 200)), kind=kind, rank=2, time={"mode": "c"}, max_sweeps=150
    )
    child = fitting.update(parent, part(values, steps(everything, 0, 5) | steps(everything, 200, 255)))
    stale, fresh = ahead(parent, 60, (10, 8))["mean"][..., 55:], ahead(child, 5, (10, 8))["mean"]
    assert rms(fresh - mean[..., 255:]) < min(0.15 * mean.std(), rms(stale - mean[..., 255:]))


def test_dynamic_filters_steps_one_by_one_as_it_does_all_at_once():
    mean, values, seen = drifting()
    seen[0, :, :52] = False
    parent = fit(part(values, steps(seen, 0, 50)), kind="dynamic", rank=3, time={"mode": "c"})
    batch, stepwise = fitting.update(parent, part(values, steps(seen, 50, 60))), parent
    for time in range(50, 60):
        stepwise = fitting.update(stepwise, part(values, steps(seen, time, time + 1)))
    np.testing.assert_allclose(everywhere(stepwise)[1:], everywhere(batch)[1:], atol=0.02)
    assert rms((everywhere(batch) - mean)[..., 55:]) < 0.22 * mean.std()


def test_dynamic_takes_cells_that_arrive_late():
    mean, values, seen = drifting()
    late = np.random.default_rng(0).random(seen.shape) < 0.4
    parent = fit(part(values, seen & ~late), kind="dynamic", rank=3, time={"mode": "c"})
    child = fitting.update(parent, part(values, seen & late))
    assert rms(everywhere(child) - mean) < 0.9 * rms(everywhere(parent) - mean)


def test_a_new_slice_gets_a_family_of_its_own():
    planted = plant(shape=(24, 20, 4))
    planted.values[..., 3] = planted.values[..., 3] > 0
    parent = fit(
        part(planted.values, steps(planted.train, 0, 3)), kind="bayesian_cp", rank=2, likelihood={"by": "c"}
    )
    child = fitting.update(parent, part(planted.values, steps(planted.train, 3, 4)))
    assert child.report.spec.likelihood.families["3"] == "bernoulli"
    assert np.mean((everywhere(child)[..., 3] > 0.5) == (planted.mean[..., 3] > 0)) > 0.85


@pytest.mark.parametrize("absent", ["zero", "implicit"])
def test_updates_fill_cells_that_were_absent(absent):
    blocks = np.kron(np.eye(2), np.ones((20, 15)))
    late = np.random.default_rng(0).random(blocks.shape) < 0.5
    parent = fit(dense(blocks, (blocks > 0) & ~late, absent), kind="cp", rank=2)
    child = fitting.update(parent, dense(blocks, (blocks > 0) & late, absent))
    np.testing.assert_allclose(
        everywhere(child), everywhere(fit(dense(blocks, blocks > 0, absent), kind="cp", rank=2)), atol=0.01
    )


def test_merging_matches_modes_by_name_and_labels_by_meaning():
    old = listed((2, 3), [[0, 0, 1], [1, 1, 2]], [5, 5, 6])
    modes = Mode("b", pa.array(["1", "x"])), Mode("a", pa.array(["0", "10"]))
    merged = merge(old, Observations.from_cells(modes, np.array([[0, 1], [0, 1]]), np.array([5.0, 7])))
    assert [mode.labels.to_pylist() for mode in merged.observations.modes] == [
        [0, 1, 10],
        ["0", "1", "2", "x"],
    ]
    assert merged.observations.values.tolist() == [5, 5, 5, 6, 7]
    assert novel(merged.observations, merged.positions, old).tolist() == [False, False, True, False, True]


def test_an_update_that_cannot_work_is_refused():
    parent = fit(plant("bernoulli").observations, kind="cp", rank=1, max_sweeps=2)
    two = listed((1, 1, 1), [[0], [0], [0]], [2])
    for rows, message in (
        (two, "under bernoulli"),
        (listed((1, 1), [[0], [0]], [1]), "must be the same"),
        (replace(two, absent="zero"), "absent=missing"),
    ):
        with pytest.raises(InvalidInput, match=message):
            plan_update(parent, rows)


@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "auto"},
        {"kind": "cp", "rank": 2, "tolerance": 0},
        {"kind": "betf", "rank": 2, "tolerance": 0},
        {"kind": "dynamic", "rank": 2, "tolerance": 0, "time": {"mode": "c"}},
    ],
)
def test_a_fit_resumes_from_its_checkpoint(spec, tmp_path):
    planted, spec, reports = plant("poisson"), parse_spec(spec | {"max_sweeps": 60}), []

    def die_midway(progress):
        if progress.stage == "fitting" and progress.sweep == 30:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fitting.fit(planted.observations, spec, die_midway, checkpoint=Checkpoint(tmp_path / "c", seconds=0))
    model = fitting.fit(planted.observations, spec, reports.append, checkpoint=Checkpoint(tmp_path / "c"))
    swept = {(report.stage, report.sweep) for report in reports if report.objective is not None}
    assert swept == {("fitting", sweep) for sweep in range(30, 61)}
    assert planted.error(model) < 1.2 * planted.error(fitting.fit(planted.observations, spec))


@pytest.mark.parametrize(("rule", "values"), [("keep", [2, 3]), ("sum", [5]), ("last", [2]), ("mean", [2.5])])
@pytest.mark.parametrize("absent", ["missing", "zero", "implicit"])
def test_an_update_settles_a_repeated_cell_by_the_models_rule(rule, values, absent, tmp_path):
    first = replace(listed((2, 2), [[0, 1], [0, 1]], [3, 1], absent), duplicates=rule)
    save_model(fit(first, kind="cp", rank=1), tmp_path / "m")
    cells = fitting.update(load_model(tmp_path / "m"), listed((1, 1), [[0], [0]], [2], absent)).observations
    assert cells.values[~cells.index.any(axis=0)].tolist() == values


@pytest.mark.parametrize("stars", [[4.0, 5.0], [4.5, 6.0]])
def test_an_ordinal_model_learns_the_levels_that_an_update_brings(stars):
    planted = plant("ordinal")
    parent = fit(planted.observations, kind="bayesian_cp", rank=2, likelihood="ordinal", max_sweeps=60)
    cells = planted.test[:, planted.mean[~planted.train] > 4.5]
    child = fitting.update(parent, listed(planted.mean.shape, cells, np.resize(stars, cells.shape[1])))
    assert imputed(child, cells, level=0.99)["upper"].max() == stars[1]
    assert (child.report.convergence.sweeps == 60 and not child.report.unswept) == (stars[0] == 4.5)


@pytest.mark.parametrize("levels", [1, 2, 500])
def test_ordinal_takes_any_number_of_levels(levels):
    planted = plant(noise=0)
    values = np.floor(stats.rankdata(planted.mean).reshape(planted.mean.shape) / 5761 * levels)
    model = fit(
        dense(values, planted.train), kind="bayesian_cp", rank=2, likelihood="ordinal", max_sweeps=100
    )
    assert rms(imputed(model, planted.test)["mean"] - values[~planted.train]) <= 0.4 * values.std()


def without_first(cells, mode):
    kept = [np.arange(size) >= (number == mode) for number, size in enumerate(cells.shape)]
    return cells.only(cells.index[mode] > 0).with_labels(kept)


@pytest.mark.parametrize(
    ("spec", "mode"),
    [
        ({"kind": "cp", "rank": 3}, 0),
        ({"kind": "bayesian_cp", "rank": 3, "members": 16, "max_sweeps": 100}, 1),
        ({"kind": "cp", "rank": 2, "time": {"mode": "c"}, "max_sweeps": 30}, 2),
        ({"kind": "cp", "rank": 2, "likelihood": {"by": "c"}, "max_sweeps": 30}, 2),
    ],
)
def test_relearning_without_a_label_is_as_a_fit_without_it(spec, mode):
    cells = plant().observations
    rest = without_first(cells, mode)
    model, fresh = fitting.relearn(fit(cells, **spec), rest), fit(rest, **spec)
    np.testing.assert_array_equal(model.observations.values, rest.values)
    assert rms(everywhere(model) - everywhere(fresh)) < 0.1 * cells.values.std()
    assert "0" not in model.report.validation.slices
