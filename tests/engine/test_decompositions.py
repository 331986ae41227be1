"""The classical kinds against SciPy, TensorLy and brute force."""

import numpy as np
import pytest
import tensorly
from scipy import linalg, stats
from tensorly import decomposition

from tests.engine.planted import cp_tensor, dense, everywhere, fit, imputed, listed, low_rank, plant, rms
from tuckerbox.queries import factors


def matrices(model):
    return [factors.factors(model, mode.name).matrix for mode in model.modes]


def rebuilt(model):
    document = factors.core(model).document()
    return tensorly.tucker_to_tensor((np.array(document["values"]), matrices(model))) + document["offset"]


@pytest.fixture
def noisy():
    return plant(shape=(14, 12, 10), rank=4, noise=0.5).values + 1


def test_svd_equals_scipys():
    matrix = np.random.default_rng(0).standard_normal((30, 12))
    left, values, right = linalg.svd(matrix)
    model = fit(dense(matrix), kind="svd", rank=4)
    np.testing.assert_allclose(model.report.diagnostics.singular_values[0], values)
    np.testing.assert_allclose(factors.factors(model, "a").weights, values[:4])
    np.testing.assert_allclose(np.abs(matrices(model)[0].T @ left[:, :4]), np.eye(4), atol=1e-9)
    np.testing.assert_allclose(everywhere(model), left[:, :4] * values[:4] @ right[:4], atol=1e-9)


def test_svd_with_gaps_is_orthonormal_and_finds_the_whole_matrixs_values():
    planted = plant(shape=(40, 30), rank=3, noise=0.0)
    model = fit(planted.observations, kind="svd", rank=3)
    for factor in matrices(model):
        np.testing.assert_allclose(factor.T @ factor, np.eye(3), atol=1e-9)
    np.testing.assert_allclose(
        model.report.diagnostics.singular_values[0], linalg.svdvals(planted.mean)[:3], rtol=1e-4
    )
    assert model.report.diagnostics.completed_iteratively


def test_hosvd_is_the_projection_on_each_unfoldings_singular_vectors(noisy):
    model = fit(dense(noisy), kind="hosvd", rank=[5, 4, 3])
    spectra = [linalg.svd(tensorly.unfold(noisy, mode), full_matrices=False) for mode in range(3)]
    projections = [
        vectors[:, :rank] @ vectors[:, :rank].T
        for (vectors, *_), rank in zip(spectra, (5, 4, 3), strict=True)
    ]
    np.testing.assert_allclose(
        everywhere(model), tensorly.tenalg.multi_mode_dot(noisy, projections), atol=1e-9
    )
    core = factors.core(model).core
    for mode, (_, values, _) in enumerate(spectra):
        np.testing.assert_allclose(model.report.diagnostics.singular_values[mode], values)
        gram = tensorly.unfold(core, mode) @ tensorly.unfold(core, mode).T
        np.testing.assert_allclose(gram, np.diag(gram.diagonal()), atol=1e-8)
    assert not model.report.diagnostics.completed_iteratively


def test_hosvd_finds_the_numerical_rank():
    tensor = tensorly.random.random_tucker((9, 8, 7), (4, 2, 3), full=True, random_state=0)
    model = fit(dense(tensor), kind="hosvd", tolerance=1e-9)
    assert model.report.diagnostics.numerical_rank == model.report.spec.rank == [4, 2, 3]


@pytest.mark.parametrize("tolerance", [0.0, 0.2, 0.5])
def test_hosvd_keeps_to_its_tolerance(noisy, tolerance):
    model = fit(dense(noisy), kind="hosvd", tolerance=tolerance)
    assert 0.3 * tolerance <= rms(everywhere(model) - noisy) / rms(noisy) <= tolerance + 1e-9


def test_tucker_equals_tensorlys_hooi(noisy):
    theirs = tensorly.tucker_to_tensor(decomposition.tucker(noisy, [5, 4, 3], n_iter_max=500, tol=1e-14))
    np.testing.assert_allclose(
        everywhere(fit(dense(noisy), kind="tucker", rank=[5, 4, 3], tolerance=1e-12)), theirs, atol=1e-3
    )


def test_cp_fits_as_well_as_tensorlys_als(noisy):
    theirs = tensorly.cp_to_tensor(
        decomposition.parafac(noisy, 5, n_iter_max=1000, tol=1e-12, random_state=0)
    )
    assert rms(everywhere(fit(dense(noisy), kind="cp", rank=5)) - noisy) <= 1.0001 * rms(theirs - noisy)


@pytest.mark.parametrize("kind", ["cp", "tucker", "hosvd"])
@pytest.mark.parametrize(("shape", "rank"), [((15, 14, 13), 3), ((15, 14, 13), 7), ((8, 7, 8, 7), 3)])
def test_exact_data_with_gaps_is_recovered_exactly(kind, rank, shape):
    planted = plant(shape=shape, rank=rank, noise=0.0, observed=0.8)
    assert planted.error(fit(planted.observations, kind=kind, rank=rank)) < 1e-4


@pytest.mark.parametrize("kind", ["cp", "tucker", "hosvd", "ptucker", "etf"])
def test_the_shown_factors_and_core_rebuild_the_predictions(noisy, kind):
    model = fit(dense(noisy, np.random.default_rng(0).random(noisy.shape) < 0.8), kind=kind, rank=3)
    np.testing.assert_allclose(rebuilt(model), everywhere(model), atol=1e-9)


@pytest.mark.parametrize("kind", ["cp", "tucker"])
@pytest.mark.parametrize("observed", [1.0, 0.7])
def test_nonnegative_fits_keep_their_sign_and_find_the_parts(kind, observed):
    rng = np.random.default_rng(0)
    mean = cp_tensor([rng.random((size, 3)) ** 3 for size in (20, 18, 16)])
    keep = rng.random(mean.shape) < observed
    model = fit(
        dense(mean + 0.1 * mean.std() * rng.standard_normal(mean.shape), keep),
        kind=kind,
        rank=3,
        nonnegative=True,
    )
    assert (
        min(part.min() for part in [*matrices(model), np.array(factors.core(model).document()["values"])])
        >= 0
    )
    assert rms(everywhere(model) - mean) < 0.05 * mean.std()


@pytest.mark.parametrize("kind", ["svd", "cp", "tucker", "hosvd"])
@pytest.mark.parametrize("gaps", [0, 300])
def test_absent_zeros_give_the_fit_of_the_written_out_tensor(kind, gaps):
    rng, shape = np.random.default_rng(0), (500, 400) if kind == "svd" else (70, 60, 50)
    tensor = cp_tensor([(1 + rng.random((size, 2))) * (rng.random((size, 2)) < 0.15) for size in shape])
    tensor += 0.3 * (rng.random(shape) < 0.002)
    tensor.flat[rng.choice(tensor.size, gaps, replace=False)] = np.nan
    ours, full = (
        fit(cells, kind=kind, rank=2) for cells in (dense(tensor, tensor != 0, "zero"), dense(tensor))
    )
    assert len(ours.observations.values) < tensor.size / 10
    np.testing.assert_allclose(everywhere(ours), everywhere(full), atol=2e-3)


def test_ptuckers_objective_is_the_marginal_likelihood():
    planted, ranks = plant(shape=(12, 10, 8), observed=0.8), (3, 2, 2)
    model = fit(
        planted.observations, kind="ptucker", rank=list(ranks), ridge=1, tolerance=1e-13, max_sweeps=20_000
    )
    rows, (part,), cells = (
        model.predictor.ensemble.factorization(0).factors,
        model.predictor.slices,
        model.observations,
    )
    design = np.einsum(
        "nq,nr,ns->nqrs", *(own[labels] for own, labels in zip(rows, cells.index, strict=True))
    ).reshape(len(cells.values), -1)
    y = cells.values / part.scale
    density = stats.multivariate_normal(
        np.full(len(y), part.offset), design @ design.T + part.dispersion * np.eye(len(y))
    )
    priors = (
        sum(rank * (own**2).sum() for own, rank in zip(rows, ranks, strict=True)) / 2
        + 0.05 * (part.offset - y.mean()) ** 2
    )
    assert model.report.convergence.objective[-1] - priors == pytest.approx(-density.logpdf(y), abs=1e-6)


def test_core_consistency_falls_when_the_rank_is_too_high():
    for observed in 1.0, 0.8:
        cells = plant(rank=3, noise=0.1, observed=observed).observations
        right, high = (fit(cells, kind="cp", rank=rank, ridge=0).report.diagnostics for rank in (3, 8))
        assert right.core_consistency > 99 > 80 > high.core_consistency
        assert right.explained_variance == pytest.approx(0.99, abs=0.002)
        assert not right.degenerate


def test_a_tensor_with_no_best_rank_two_fit_is_flagged_degenerate():
    (a, b), (c, d), (e, f) = np.random.default_rng(0).standard_normal((3, 2, 8))
    tensor = cp_tensor([np.array(columns).T for columns in ((b, a, a), (c, d, c), (e, e, f))])
    assert fit(dense(tensor), kind="cp", rank=2).report.diagnostics.degenerate


@pytest.mark.parametrize("inference", ["draws", "moments"])
def test_learned_priors_leave_spare_components_idle(inference):
    model = fit(plant(rank=3, noise=0.1).observations, kind="bayesian_cp", rank=12, inference=inference)
    assert model.report.diagnostics.effective_rank == [3, 3, 3]


@pytest.mark.parametrize("kind", ["etf", "betf", "bayesian_cp", "bayesian_tucker", "auto"])
def test_mixed_slices_each_get_their_family_and_scale(kind):
    rng, f = np.random.default_rng(0), low_rank((40, 30, 4), 2)
    means = np.stack(
        [1 / (1 + np.exp(-2 * f[..., 0])), np.exp(f[..., 1] - 0.5), 1e9 * (5 + f[..., 2]), 1e-2 * f[..., 3]],
        -1,
    )
    values = means + np.array([0, 0, 2e8, 2e-3]) * rng.standard_normal(means.shape)
    values[..., 0], values[..., 1] = rng.random((40, 30)) < means[..., 0], rng.poisson(means[..., 1])
    keep = rng.random(means.shape) < 0.8
    likelihood = "auto" if kind == "auto" else {"by": "c", "families": {"1": "poisson"}}
    model = fit(dense(values, keep), kind=kind, rank=2, likelihood=likelihood)
    assert [model.report.spec.likelihood.families[label] for label in "023"] == [
        "bernoulli",
        "gaussian",
        "gaussian",
    ]
    assert (
        np.sqrt(((everywhere(model) - means) ** 2).mean(axis=(0, 1))) < 0.35 * means.std(axis=(0, 1))
    ).all()
    assert np.isfinite(list(imputed(model, [[0], [0], [9]]).values())).all()


def test_counts_with_absent_zeros_are_fitted_as_if_listed():
    planted = plant("poisson", observed=1.0)
    counts = np.random.default_rng(0).poisson(planted.mean / 10).astype(float)
    sparse, full = listed(counts.shape, counts.nonzero(), counts[counts > 0], "zero"), dense(counts)
    spec = {"kind": "cp", "rank": 2, "likelihood": "poisson"}
    np.testing.assert_allclose(everywhere(fit(sparse, **spec)), everywhere(fit(full, **spec)))


@pytest.mark.parametrize("kind", ["svd", "cp", "tucker", "hosvd"])
@pytest.mark.parametrize("level", [5, 100, 1e4])
def test_a_large_mean_costs_one_component_and_no_more(kind, level):
    planted = plant(shape=(60, 40) if kind == "svd" else (30, 12, 6), noise=0.1)
    model = fit(dense(planted.values + level, planted.train), kind=kind, rank=3)
    assert rms(everywhere(model) - level - planted.mean) < 0.1


def test_absent_zeros_are_not_held_to_the_range_of_the_listed_values():
    rng = np.random.default_rng(0)
    cells = listed((500,) * 3, rng.integers(500, size=(3, 2000)), rng.integers(1, 6, 2000), "zero")
    assert (
        abs(imputed(fit(cells, kind="bayesian_cp", rank=2, max_sweeps=10), [[0], [0], [0]])["mean"][0]) < 0.1
    )
