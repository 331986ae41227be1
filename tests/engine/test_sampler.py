"""The sampler's short cuts leave its posterior as it is."""

import numpy as np
import pytest

from tests.engine.planted import cp_tensor, dense, fit, imputed, listed, plant, rms
from tuckerbox import fitting
from tuckerbox.algebra import packed
from tuckerbox.algebra.dense import DenseLayout
from tuckerbox.inference.augmentation import Augmentation
from tuckerbox.inference.blocks import Blocks, Rows
from tuckerbox.inference.normal_equations import Equations, RowSystems, Sites
from tuckerbox.inference.priors.normal import LearnedPrior, NormalPrior
from tuckerbox.inference.solve import Solver
from tuckerbox.inference.thinning import thinned
from tuckerbox.spec import AutoSpec


def test_an_overshooting_draw_keeps_the_conditional_and_lands_on_its_far_side():
    rng, count = np.random.default_rng(0), 40_000
    gram, right = np.array([[3.0, 2.0], [2.0, 5.0]]), np.array([1.0, -4.0])
    covariance = np.linalg.inv(gram + np.eye(2))
    old = rng.multivariate_normal(covariance @ right, covariance, count)
    systems = RowSystems(
        [slice(0, count)], packed.pack(gram), lambda _: (np.empty((0, 3)), np.tile(right, (count, 1)))
    )
    solver = Solver("draw", 1.0, rng, overshoot=0.8)
    new = NormalPrior(np.zeros(2), np.eye(2)).update(systems, solver, old)[1].mean
    assert new.mean(axis=0) == pytest.approx(covariance @ right, abs=0.01)
    assert np.cov(new.T) == pytest.approx(covariance, abs=0.01)
    assert np.corrcoef(new[:, 0], old[:, 0])[0, 1] == pytest.approx(-0.8, abs=0.01)


def test_drawn_priors_scatter_around_the_rows_own_mean_and_covariance():
    rng = np.random.default_rng(0)
    rows = rng.multivariate_normal([1, -2, 0], [[2, 1, 0], [1, 1, 0], [0, 0, 0.5]], 2000)
    drawn = [LearnedPrior.around(3, 1.0).learned(Rows(rows), rng) for _ in range(2000)]
    means = np.array([prior.mean for prior in drawn])
    precisions = np.array([prior.precision for prior in drawn])
    assert means.mean(axis=0) == pytest.approx(rows.mean(axis=0), abs=0.005)
    assert np.cov(means.T) * len(rows) == pytest.approx(np.cov(rows.T), abs=0.2)
    assert precisions.mean(axis=0) == pytest.approx(np.linalg.inv(np.cov(rows.T)), abs=0.03)
    assert precisions[:, 0, 0].std() / precisions[:, 0, 0].mean() == pytest.approx(1000**-0.5, rel=0.1)


def blocks_of(factors):
    return Blocks(tuple(map(Rows, factors)), None, np.zeros(1))


def test_drawing_the_gaps_gives_a_row_the_posterior_of_its_own_cells():
    rng, shape, rank = np.random.default_rng(0), (40, 40, 3), 18
    factors = [rng.standard_normal((size, rank)) for size in shape]
    by_label, seen = tuple(rng.uniform(0.5, 2, size) for size in shape), rng.random(shape) < 0.7
    seen[0] &= rng.random(shape[1:]) < 0.1  # too few cells for its gaps to be drawn
    index = np.array(seen.nonzero(), np.int32)
    weights = cp_tensor([factor[:, None] for factor in by_label])[seen]
    sites = Sites(weights * rng.standard_normal(len(weights)), weights, by_label=by_label)
    equations, blocks = (
        Equations(DenseLayout(shape, index, distinct=True), sites, np.float64),
        blocks_of(factors),
    )
    augmentation = Augmentation.of(equations, blocks)
    assert set(augmentation.layout.gaps.index[0]) == {0}
    widened, draws = augmentation.widened(equations), []
    solver, prior = Solver("draw", 1.0, rng, overshoot=0.5), NormalPrior(np.zeros(rank), np.eye(rank))
    for _ in range(1500):
        systems = augmentation.redrawn(widened, blocks, rng).rows(blocks, 0)
        blocks = blocks.with_rows(0, prior.update(systems, solver, blocks.rows[0].mean)[1])
        draws.append(blocks.rows[0].mean)
    for row in 0, 1:
        own, drawn = index[0] == row, np.array(draws)[100:, row]
        design = factors[1][index[1, own]] * factors[2][index[2, own]]
        covariance = np.linalg.inv(design.T * weights[own] @ design + np.eye(rank))
        spread = np.sqrt(covariance.diagonal())
        assert np.abs((drawn.mean(axis=0) - covariance @ design.T @ sites.targets[own]) / spread).max() < 0.15
        assert drawn.std(axis=0) == pytest.approx(spread, rel=0.12)


def test_the_gaps_of_an_outage_are_not_drawn():
    rng, shape = np.random.default_rng(0), (30, 30, 40)
    seen = rng.random(shape) < 0.9
    seen[3, 5] = False
    index = np.array(seen.nonzero(), np.int32)
    sites = Sites(np.ones(seen.sum()), np.ones(seen.sum()), by_label=tuple(map(np.ones, shape)))
    equations = Equations(DenseLayout(shape, index, distinct=True), sites, np.float64)
    blocks = blocks_of([rng.standard_normal((size, 18)) for size in shape])
    left = Augmentation.of(equations, blocks).layout.gaps.index
    assert left.T.tolist() == [[3, 5, step] for step in range(40)]


def test_thinned_sites_sum_to_what_all_do():
    rng, shape = np.random.default_rng(0), (3, 300, 300)
    index = np.indices(shape, np.int32).reshape(3, -1)
    weights, f = np.exp(rng.normal(-7, 2, index.shape[1])), np.full(index.shape[1], -5.0)
    every = Equations(DenseLayout(shape, index, distinct=True), Sites(weights * (f - 1), weights), np.float64)
    few, blocks = thinned(every, f, rng), blocks_of([rng.uniform(1, 2, (size, 2)) for size in shape])
    assert few.layout.index.shape[1] < 0.3 * len(f)
    for found, expected in zip(few.rows(blocks, 0).whole(), every.rows(blocks, 0).whole(), strict=True):
        assert found == pytest.approx(expected, rel=0.02)


def test_a_short_chain_finds_the_components_of_a_sparse_tensor():
    rng, shape = np.random.default_rng(1), (1500, 300, 20)
    factors = [rng.standard_normal((size, 6)) for size in shape]
    index = np.array([rng.integers(size, size=80_000) for size in shape])
    truth = np.prod([factor[at] for factor, at in zip(factors, index, strict=True)], axis=0).sum(axis=1) / 2.5
    cells = listed(shape, index[:, 2000:], truth[2000:] + 0.3 * rng.standard_normal(78_000))
    model = fit(cells, kind="bayesian_cp", rank=16, max_sweeps=50)
    assert rms(imputed(model, index[:, :2000])["mean"] - truth[:2000]) < 0.25


def test_rare_flags_have_components_above_the_noise():
    rng, shape = np.random.default_rng(0), (40, 40, 12)
    groups = [np.eye(4)[np.arange(size) % 4] for size in shape]
    flags = dense(cp_tensor(groups), rng.random(shape) < 0.9)
    model = fit(flags, kind="bayesian_cp", rank=16, max_sweeps=120)
    assert 3 <= model.report.diagnostics.effective_rank[0] <= 6


def test_a_trial_is_the_same_with_or_without_the_factors_of_an_earlier_one():
    planted = plant(shape=(6, 5, 120), noise=0.05)
    planted.values += 0.1 * np.random.default_rng(0).standard_normal(planted.values.shape).cumsum(axis=2)
    spec = AutoSpec(likelihood="gaussian", rank=2, max_sweeps=20)
    last = fitting.fit(planted.observations, spec, threads=1).report.selection.candidates[-1]
    assert last.spec.order == ["c"]
    assert fitting.try_candidate(planted.observations, spec, last.spec, threads=1).loss == last.loss
