"""The default sampler and leave-one-out, against answers that owe nothing to them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from tests.engine.planted import fit, imputed, listed, plant, rms
from tuckerbox.algebra.sparse import SparseLayout
from tuckerbox.inference.blocks import Blocks, Rows
from tuckerbox.inference.general_cells import GeneralCells, Sample
from tuckerbox.inference.noise import LabelNoise
from tuckerbox.inference.priors.normal import MEAN_WEIGHT, SCALE_SHAPE, LearnedPrior
from tuckerbox.inference.sweep import State, Sweep
from tuckerbox.likelihoods.gaussian import LABEL_SHAPE
from tuckerbox.likelihoods.slices import Slice
from tuckerbox.validation.held_out import HeldOut

SHAPE, RANK, PHI = (3, 2, 2), 2, 4.0
INDEX = np.indices(SHAPE, np.int32).reshape(3, -1)[:, 2:].copy()


def prior_draw(rng):
    """Rows, their priors and the labels' noise, straight from the model's definition."""
    rows, priors = [], []
    for size in SHAPE:
        usual = LearnedPrior.around(RANK, 0.05)
        scales = rng.gamma(SCALE_SHAPE, usual.usual_scale / SCALE_SHAPE, RANK)
        precision = stats.wishart.rvs(RANK + 2, np.diag(1 / scales), random_state=rng)
        mean = rng.multivariate_normal(np.zeros(RANK), np.linalg.inv(MEAN_WEIGHT * precision))
        rows.append(Rows(rng.multivariate_normal(mean, np.linalg.inv(precision), size)))
        priors.append(replace(usual, mean=mean, precision=precision, scales=scales))
    noise = tuple(1 / rng.gamma(LABEL_SHAPE, 1 / LABEL_SHAPE, size) for size in SHAPE)
    return Blocks(tuple(rows), None, np.zeros(1)), tuple(priors), noise


def at_cells(arrays):
    return np.prod([array[labels] for array, labels in zip(arrays, INDEX, strict=True)], axis=0)


def statistics(blocks, priors, noise):
    prior, row = priors[0], blocks.rows[0].mean[1]
    deviation = row - prior.mean
    sizes = [row @ row, deviation @ prior.precision @ deviation, prior.mean @ prior.mean, prior.scales[0]]
    signal = np.mean(at_cells(blocks.means.factors).sum(axis=1) ** 2)
    return np.log([*sizes, np.linalg.det(prior.precision), signal, noise[0][1], noise[2][0]])


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_gibbs_steps_keep_the_joint_distribution(family):
    """Geweke's (2004) test: with data drawn given the unknowns, a right sampler keeps their prior."""
    rng, layout, changes = np.random.default_rng(0), SparseLayout(SHAPE, INDEX), []
    for _ in range(400):
        blocks, priors, noise = prior_draw(rng)
        before = statistics(blocks, priors, noise)
        for _ in range(3):
            errors = (
                rng.standard_t(4, INDEX.shape[1])
                if family == "student_t"
                else rng.normal(size=INDEX.shape[1])
            )
            y = at_cells(blocks.means.factors).sum(axis=1) + errors * np.sqrt(PHI * at_cells(noise))
            sample, labels = Sample(layout, y, [slice(None)], drawn=True), LabelNoise(INDEX, noise)
            cells = GeneralCells(sample, (Slice(family, 0.0, 1.0, PHI),), labels, np.zeros(1)).at(
                blocks, 0, float
            )
            state, _ = Sweep("draw", "draw", None, rng).on(
                cells.equations(blocks, float, rng), State(blocks, priors, 1, cells), blocks
            )
            blocks, priors = state.blocks, state.with_learned_priors(rng).priors
            if family == "gaussian":  # phi has a flat prior, which cannot be drawn from, so it is held
                squares = (y - at_cells(blocks.means.factors).sum(axis=1)) ** 2 / (PHI * at_cells(noise))
                noise = labels.learned(squares, None, rng).variances
        changes.append(statistics(blocks, priors, noise) - before)
    changes = np.array(changes)[:, : None if family == "gaussian" else -2]
    assert (changes.std(axis=0) > 0.2).all()  # the chain moves
    assert np.abs(stats.ttest_1samp(changes, 0).statistic).max() < 3.3


def test_the_drawn_noise_is_the_conjugate_posterior():
    rng, y = np.random.default_rng(0), np.random.default_rng(1).normal(0, 2, INDEX.shape[1])
    zero = Blocks(tuple(Rows(np.zeros((size, 1))) for size in SHAPE), None, np.zeros(1))
    sample = Sample(SparseLayout(SHAPE, INDEX), y, [slice(None)], drawn=True)
    cells = GeneralCells(sample, (Slice("gaussian", 0.0, 1.0, 0.3),), None, np.zeros(1)).at(zero, 0, float)
    draws = [cells.learned(rng).slices[0].dispersion for _ in range(2000)]
    assert stats.kstest(draws, stats.invgamma(len(y) / 2, scale=y @ y / 2).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("family", "spec"),
    [
        ("gaussian", {"kind": "cp"}),
        ("gaussian", {"kind": "etf"}),
        ("poisson", {"kind": "cp"}),
        ("gaussian", {"kind": "bayesian_cp", "inference": "moments"}),
        ("gaussian", {"kind": "bayesian_cp", "members": 256, "max_sweeps": 400}),
    ],
)
def test_leave_one_out_is_what_a_refit_without_the_cell_says(family, spec):
    cells, spec = (
        plant(family, (12, 10, 8), observed=0.7).observations,
        spec | {"likelihood": family, "rank": 2},
    )
    model = fit(cells, **spec)
    left_out, fitted = HeldOut.left_out(model.predictor, cells).expected, imputed(model, cells.index)["mean"]
    chosen, refitted = np.argsort(-np.abs(cells.values - fitted))[:8], []
    for cell in chosen:
        others = listed(cells.shape, np.delete(cells.index, cell, axis=1), np.delete(cells.values, cell))
        refitted.append(imputed(fit(others, **spec), cells.index[:, [cell]])["mean"][0])
    assert rms(left_out[chosen] - refitted) < 0.3 * rms(fitted[chosen] - refitted)
