"""Contractions, solves and the chain smoother, against dense brute force."""

from functools import reduce

import numpy as np
import pytest
from scipy import linalg, optimize

from tuckerbox import parallel
from tuckerbox.algebra import cholesky, kalman, nonnegative, packed
from tuckerbox.algebra.dense import DenseLayout
from tuckerbox.algebra.sparse import SparseLayout
from tuckerbox.inference.blocks import Blocks, Core, Rows
from tuckerbox.inference.normal_equations import Equations, Sites

SHAPES = [(7, 5), (4, 6, 3), (3, 2, 4, 3), (2, 3, 2, 2, 3)]


def covariances(rng, count, rank):
    roots = rng.standard_normal((count, rank, rank)) / rank
    return roots @ roots.transpose(0, 2, 1) + 0.1 * np.eye(rank)


def random_blocks(rng, shape, form, uncertain):
    ranks = [3, 2, 4, 2, 2][: len(shape)] if form == "tucker" else [18 if len(shape) == 2 else 3] * len(shape)
    rows = tuple(
        Rows(
            rng.standard_normal((size, rank)),
            packed.pack(covariances(rng, size, rank)) if uncertain else None,
        )
        for size, rank in zip(shape, ranks, strict=True)
    )
    core = Core(
        rng.standard_normal(ranks), covariances(rng, 1, int(np.prod(ranks)))[0] if uncertain else None
    )
    return Blocks(rows, core if form == "tucker" else None, np.zeros(1)), ranks


def moments(blocks, ranks):
    """Each row's E[u u'], and the core's mean and E[c c'], with CP's core written out."""
    seconds = [
        np.einsum("ir,is->irs", r.mean, r.mean) + (0 if r.covariance is None else packed.unpack(r.covariance))
        for r in blocks.rows
    ]
    core = np.zeros(ranks)
    if blocks.core:
        core = blocks.core.mean
    else:
        np.fill_diagonal(core, 1)
    spread = blocks.core.covariance if blocks.core and blocks.core.covariance is not None else 0
    return seconds, core.ravel(), np.outer(core, core) + spread


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("layout", [DenseLayout, SparseLayout])
@pytest.mark.parametrize("form", ["cp", "tucker"])
@pytest.mark.parametrize("uncertain", [False, True])
@pytest.mark.parametrize("background", [0.0, 0.7])
def test_normal_equations_equal_sums_over_cells(shape, layout, form, uncertain, background):
    rng = np.random.default_rng(len(shape))
    index = rng.integers(shape, size=(150, len(shape)), dtype=np.int32).T.copy()  # with repeats, unsorted
    weights, targets = rng.random(150), rng.standard_normal(150)
    blocks, ranks = random_blocks(rng, shape, form, uncertain)
    equations = Equations(layout(shape, index), Sites(targets, weights, background), np.float64)
    seconds, core, core_second = moments(blocks, ranks)
    cells = [
        *zip(index.T, weights, targets, strict=True),
        *((cell, background, 0.0) for cell in np.ndindex(shape)),
    ]

    def kronecker(parts, cell, mode=None, stand_in=None):
        return reduce(np.kron, [stand_in if m == mode else parts[m][i] for m, i in enumerate(cell)])

    means = [rows.mean for rows in blocks.rows]
    mode, rank = len(shape) // 2, ranks[len(shape) // 2]
    grams, rights, basis = np.zeros((shape[mode], rank, rank)), np.zeros((shape[mode], rank)), np.eye(rank)
    for cell, weight, target in cells:
        rights[cell[mode]] += target * kronecker([m[:, None] for m in means], cell, mode, basis) @ core
        rest = kronecker(seconds, cell, mode, np.ones((rank, rank))) * core_second
        grams[cell[mode]] += weight * np.moveaxis(
            rest.reshape(ranks * 2), (mode, mode + len(shape)), (0, 1)
        ).reshape(rank, rank, -1).sum(-1)
    systems = equations.rows(blocks, mode)
    own, right = systems.whole()
    np.testing.assert_allclose(packed.unpack(own + systems.shared), grams, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(right, rights, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(
        equations.layout.expand(blocks.means, np.float64),
        [kronecker(means, c) @ core for c in index.T],
        atol=1e-9,
    )
    squares = [np.vdot(kronecker(seconds, cell), core_second) for cell in index.T]
    np.testing.assert_allclose(equations.layout.expand(blocks.squares, np.float64), squares, rtol=1e-9)
    if form == "tucker":
        precision = sum(weight * kronecker(seconds, cell) for cell, weight, _ in cells)
        np.testing.assert_allclose(equations.core_precision(blocks), precision, rtol=1e-9, atol=1e-9)
        if not uncertain:
            product = equations.core_product(blocks, blocks.core.mean)
            np.testing.assert_allclose(product.ravel(), precision @ core, rtol=1e-9)


@pytest.mark.parametrize("form", ["cp", "tucker"])
def test_float32_layouts_agree_in_many_pieces_on_any_number_of_threads(form):
    rng, shape = np.random.default_rng(0), (150, 70, 40)
    index = np.array((rng.random(shape) < 0.5).nonzero(), np.int32)
    ranks = (20, 20, 20) if form == "cp" else (17, 5, 18)
    rows = tuple(Rows(rng.standard_normal(size)) for size in zip(shape, ranks, strict=True))
    blocks = Blocks(rows, Core(rng.standard_normal(ranks)) if form == "tucker" else None, np.zeros(1))
    sites = Sites(rng.standard_normal(index.shape[1]), rng.random(index.shape[1]))

    def systems(layout, dtype, threads):
        with parallel.threads(threads):
            equations = Equations(layout(shape, index), sites, dtype)
            return np.concatenate(
                [part.ravel() for mode in range(3) for part in equations.rows(blocks, mode).whole()]
            )

    exact = systems(DenseLayout, np.float64, 1)
    for layout in DenseLayout, SparseLayout:
        alone = systems(layout, np.float32, 1)
        np.testing.assert_allclose(alone, exact, atol=2e-5 * np.abs(exact).max())
        np.testing.assert_array_equal(systems(layout, np.float32, 3), alone)


@pytest.mark.parametrize(("count", "rank"), [(1, 1), (16, 2), (37, 7), (5, 33)])
def test_batched_solve_equals_lapack(count, rank):
    rng = np.random.default_rng(rank)
    own, shared, right, noise = (
        covariances(rng, count, rank),
        covariances(rng, 1, rank)[0],
        *rng.standard_normal((2, count, rank)),
    )
    mean, covariance, matrices = (
        np.empty((count, rank)),
        np.empty((count, packed.width(rank))),
        shared + 2 * own,
    )
    log_determinant = cholesky.solve(
        packed.pack(shared), 2.0, packed.pack(own), right, noise, mean, covariance
    )
    shocks = [linalg.solve_triangular(linalg.cholesky(m), e) for m, e in zip(matrices, noise, strict=True)]
    np.testing.assert_allclose(mean, np.linalg.solve(matrices, right[..., None])[..., 0] + shocks, rtol=1e-9)
    np.testing.assert_allclose(packed.unpack(covariance), np.linalg.inv(matrices), atol=1e-11)
    assert log_determinant == pytest.approx(-np.linalg.slogdet(matrices)[1].sum())


def test_nonnegative_descent_reaches_scipys_answer():
    rng = np.random.default_rng(0)
    design, values, row = rng.standard_normal((30, 6)), rng.standard_normal(30), np.ones((1, 6))
    for _ in range(10):
        nonnegative.descend((design.T @ design)[None], (design.T @ values)[None], row)
    np.testing.assert_allclose(row[0], optimize.nnls(design, values)[0], atol=1e-8)


def joint_precision(grams, links, decays, drift):
    count, rank = len(grams), len(drift)
    steps = np.kron(np.eye(count) - np.diag(decays[1:], -1), np.eye(rank))
    sites = linalg.block_diag(*packed.unpack(grams))
    return sites + steps.T @ np.diag(np.outer(links, 1 / drift).ravel()) @ steps, steps


def two_chains(rank):
    rng = np.random.default_rng(0)
    grams, links = packed.pack(covariances(rng, 9, rank)), np.array([0, 1, 0.5, 2, 1, 0, 1, 0.1, 1])
    grams[3] = 0  # a step with no data
    return grams, rng.standard_normal((9, rank)), links, rng.uniform(0.5, 1, 9), rng.uniform(0.1, 2, rank)


@pytest.mark.parametrize("rank", [1, 3, 16, 35])
def test_smoother_equals_the_joint_gaussian(rank):
    grams, rights, links, decays, drift = chains = two_chains(rank)
    precision, steps = joint_precision(grams, links, decays, drift)
    joint, smoothed = np.linalg.inv(precision), kalman.smooth(*chains, covariances=True)
    np.testing.assert_allclose(smoothed.mean.ravel(), joint @ rights.ravel(), atol=1e-9)
    blocks = np.einsum("nrns->nrs", joint.reshape(9, rank, 9, rank))
    np.testing.assert_allclose(packed.unpack(smoothed.covariance), blocks, atol=1e-9)
    innovations = np.einsum("n,nrns->rs", links, (steps @ joint @ steps.T).reshape(9, rank, 9, rank))
    np.testing.assert_allclose(smoothed.innovations, innovations, atol=1e-9)
    assert smoothed.log_determinant == pytest.approx(np.linalg.slogdet(joint)[1])


@pytest.mark.parametrize("rank", [3, 18])
def test_chain_draws_have_the_joint_covariance(rank):
    grams, _, links, decays, drift = chains = two_chains(rank)
    rng, joint = np.random.default_rng(1), np.linalg.inv(joint_precision(grams, links, decays, drift)[0])
    draws = [kalman.smooth(*chains, rng=rng).mean.ravel() for _ in range(4000)]
    np.testing.assert_allclose(np.cov(draws, rowvar=False), joint, atol=0.08 * joint.max())


@pytest.mark.parametrize("rank", [1, 6, 35])
def test_products_of_packed_matrices_equal_those_of_full_ones(rank):
    rng = np.random.default_rng(0)
    full, left, vectors = covariances(rng, 5, rank), rng.normal(size=(rank, rank)), rng.normal(size=(5, rank))
    found = packed.unpack(kalman.congruent(left, packed.pack(full)))
    np.testing.assert_allclose(found, left @ full @ left.T, atol=1e-12)
    found = kalman.applied(packed.pack(full), vectors)
    np.testing.assert_allclose(found, np.einsum("nrs,ns->nr", full, vectors), atol=1e-12)


@pytest.mark.parametrize("drift", [1e-10, 1e-2, 1e4])
def test_smoother_stays_positive_definite_over_ten_thousand_steps(drift):
    rng = np.random.default_rng(0)
    designs = rng.standard_normal((10_000, 4)) * [1e3, 1, 1, 1e-3] * (rng.random((10_000, 1)) < 0.3)
    grams, links = np.einsum("nr,ns->nrs", designs, designs), np.r_[0.0, np.ones(9999)]
    grams[0] += np.eye(4)
    smoothed = kalman.smooth(
        packed.pack(grams), designs, links, np.ones(10_000), np.full(4, drift), covariances=True
    )
    assert np.isfinite(smoothed.mean).all()
    assert np.linalg.eigvalsh(packed.unpack(smoothed.covariance)).min() > 0
