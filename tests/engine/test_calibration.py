"""Intervals and p-values where leave-one-out on the usual cell is no guide."""

import numpy as np
import pytest

from tests.engine.planted import (
    coverage,
    cp_tensor,
    dense,
    fit,
    imputed,
    listed,
    plant,
    rms,
    scored,
    variances,
)
from tuckerbox import fitting
from tuckerbox.archive import load_model, save_model
from tuckerbox.model import outliers
from tuckerbox.queries.anomalies import anomalous_cells

SHAPE = (500, 12, 8)
RARE, UNKNOWN = slice(0, 100), slice(100, 250)


def judged(model, values, cells):
    """The coverage of 90% intervals, and the share with p < 0.01."""
    index = np.array(cells.nonzero())
    rare = np.mean(scored(model, index, values[cells])["p_value"] < 0.01)
    return coverage(imputed(model, index), values[cells]), rare


def assert_calibrated(*figures):
    covered, rare = np.mean(figures, axis=0)
    assert 0.87 <= covered <= 0.93
    assert 0.005 <= rare <= 0.02


def uneven(offset=0.0, freedom=1000, seed=0):
    """Some labels have about two cells, and some have none."""
    rng = np.random.default_rng(seed)
    signal = cp_tensor([rng.standard_normal((size, 3)) for size in SHAPE])
    shares = np.full((SHAPE[0], 1, 1), 0.5)
    shares[RARE], shares[UNKNOWN] = 2 / 96, 0
    return offset + signal / signal.std() + 0.3 * rng.standard_t(freedom, SHAPE), rng.random(SHAPE) < shares


def only(labels, cells):
    chosen = np.zeros_like(cells)
    chosen[labels] = cells[labels]
    return chosen


@pytest.mark.parametrize(
    ("kind", "offset"), [("cp", 0), ("cp", 5), ("tucker", 0), ("ptucker", 0), ("etf", 0), ("bayesian_cp", 5)]
)
def test_rare_labels_are_calibrated(kind, offset):
    figures = []
    for seed in range(3):
        values, train = uneven(offset, seed=seed)
        model = fit(dense(values, train), kind=kind, rank=4 if offset else 3, max_sweeps=100)
        figures.append(judged(model, values, only(RARE, ~train & train.any(axis=(1, 2), keepdims=True))))
    assert_calibrated(*figures)


@pytest.mark.parametrize(
    "spec", [{"kind": "cp"}, {"kind": "bayesian_cp"}, {"kind": "dynamic", "time": {"mode": "c"}}], ids=str
)
def test_unknown_labels_do_not_take_the_tails_of_the_noise(spec):
    values, train = uneven(freedom=2.5)
    model = fit(dense(values, train), rank=3, max_sweeps=100, **spec)
    assert_calibrated(judged(model, values, only(UNKNOWN, ~train)))


def test_two_unknown_labels_at_once_are_calibrated():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((400, 2)) @ rng.standard_normal((2, 400)) + rng.normal(0, 0.3, (400, 400))
    train, new = np.zeros((2, 400, 400), bool)
    train[:200, :200], new[200::2, 200:] = rng.random((200, 200)) < 0.3, True
    assert_calibrated(judged(fit(dense(values, train), kind="cp", rank=2), values, new))


@pytest.fixture(scope="module")
def with_rare_labels():
    return fit(dense(*uneven()), kind="tucker", rank=3)


def test_a_cell_gets_the_same_answer_alone_among_others_and_from_a_file(with_rare_labels, tmp_path):
    index = np.array([[0, 1, 120, 300, 121, 301], [0, 1, 2, 3, 99, 99], [0, 1, 2, 3, 4, 5]])
    save_model(with_rare_labels, tmp_path / "model")
    together = imputed(with_rare_labels, np.tile(index, 20))
    for number, cell in enumerate(index.T):
        alone = imputed(load_model(tmp_path / "model"), cell[:, None])
        assert {name: own[0] for name, own in alone.items()} == pytest.approx(
            {name: own[number] for name, own in together.items()}
        )


@pytest.mark.parametrize("kind", ["cp", "etf", "bayesian_cp"])
def test_a_few_hundred_cells_are_calibrated(kind):
    data = [plant(shape=(40, 12, 8), seed=seed, observed=0.1) for seed in range(5)]
    models = [fit(own.observations, kind=kind, rank=3) for own in data]
    assert_calibrated(*(judged(m, own.values, ~own.train) for m, own in zip(models, data, strict=True)))


@pytest.mark.parametrize(
    "spec", [{"kind": "cp"}, {"kind": "bayesian_cp", "likelihood": "student_t"}], ids=str
)
@pytest.mark.parametrize(("share", "deviations"), [(0.01, 6), (0.05, 5)])
def test_a_cluster_of_outliers_is_discovered(spec, share, deviations):
    planted, rng = plant(), np.random.default_rng(0)
    bad = planted.train & (rng.random(planted.mean.shape) < share)
    planted.values += 0.3 * deviations * bad * rng.choice([-1, 1], bad.shape)
    model = fit(planted.observations, rank=2, **spec)
    hits = [
        bad[tuple(item["cell"].values())] for item in anomalous_cells(model, limit=999, filters={}, fdr=0.05)
    ]
    assert sum(hits) >= 0.85 * max(bad.sum(), len(hits))
    assert_calibrated(judged(model, planted.values, ~planted.train))


@pytest.mark.parametrize("count", [300, 3000, 40_000])
def test_a_heavy_tail_is_not_taken_for_a_cluster(count):
    rng = np.random.default_rng(0)
    for z in (
        rng.standard_t(4, count),
        rng.laplace(size=count),
        rng.standard_normal(count) * rng.choice([1, 3], count, p=[0.9, 0.1]),
    ):
        assert outliers.gross(z).sum() <= 2


def replicated(planted, times, own_noise):
    """Each training cell several times. Its planted noise is an effect that they share."""
    index = np.repeat(planted.train.nonzero(), times, axis=1)
    noise = own_noise * np.random.default_rng(1).standard_normal(index.shape[1])
    return listed(planted.mean.shape, index, planted.values[tuple(index)] + noise)


@pytest.mark.parametrize(
    "spec", [{"kind": "bayesian_cp", "rank": 12}, {"kind": "cp", "rank": 2}, {"kind": "auto"}], ids=str
)
@pytest.mark.parametrize("own_noise", [0, 0.1])
def test_an_error_that_repeats_share_is_not_taken_for_structure(spec, own_noise):
    planted = plant(observed=0.25)
    once, thrice = fit(planted.observations, **spec), fit(replicated(planted, 3, own_noise), **spec)
    assert planted.error(thrice) < 1.25 * planted.error(once)
    fresh = planted.values + own_noise * np.random.default_rng(2).standard_normal(planted.mean.shape)
    assert_calibrated(judged(thrice, fresh, ~planted.train))


def test_independent_replicates_count_in_full():
    planted, spec = plant(observed=0.25, noise=0), {"kind": "bayesian_cp", "rank": 3}
    once, often = (fit(replicated(planted, times, 0.5), **spec) for times in (1, 9))
    assert planted.error(often) == pytest.approx(planted.error(once) / 3, rel=0.35)
    sds = [rms(variances(m, planted.test) ** 0.5) for m in (once, often)]
    assert sds[1] == pytest.approx(sds[0] / 3, rel=0.25)


def test_sending_the_same_rows_again_leaves_the_model_no_surer():
    planted = plant(observed=0.25)
    parent = fit(planted.observations, kind="bayesian_cp", rank=12)
    child = fitting.update(parent, planted.observations, threads=1)
    assert len(child.observations.values) == 2 * planted.train.sum()
    assert planted.error(child) < 1.25 * planted.error(parent)
    assert_calibrated(judged(child, planted.values, ~planted.train))


def test_a_tucker_rank_above_the_labels_that_have_cells_fits():
    model = fit(listed((3, 3), [[0], [0]], [5.0]), kind="tucker", rank=2)
    assert np.isfinite(imputed(model, [[0, 1], [0, 1]])["upper"]).all()


def test_two_likes_give_the_same_intervals_whatever_their_size():
    small, large = (
        imputed(
            fit(listed((3, 3), [[0, 1], [0, 1]], [size, size], "implicit"), kind="cp", rank=1), [[0], [1]]
        )
        for size in (1.0, 1e200)
    )
    assert large["sd"] == pytest.approx(small["sd"])


@pytest.mark.parametrize("moved", [0, 6])
def test_replicates_tell_the_effect_of_a_label_that_has_just_one_cell(moved):
    rng, classes = np.random.default_rng(0), np.r_[:100, :moved]
    cells = np.array([classes, np.arange(len(classes)) // 20 % 6])
    means = np.exp(1 + rng.standard_normal(100))[classes]
    counts = rng.poisson(means[:, None], (len(means), 4))
    observations = listed((100, 6), np.repeat(cells, 4, axis=1), counts.ravel())
    model = fit(observations, kind="bayesian_cp", rank=3, likelihood="negative_binomial")
    assert rms(imputed(model, cells)["mean"] - means) < 1.2 * rms(counts.mean(axis=1) - means)
