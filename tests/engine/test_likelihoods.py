"""Every family against scipy.stats, finite differences and numerical integration."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from tuckerbox.likelihoods import FAMILIES, logistic
from tuckerbox.likelihoods.slices import Slice
from tuckerbox.model.calibration import Curve
from tuckerbox.model.predictive import Predictive

PHI = 0.3
REFERENCE = {
    "gaussian": lambda eta: stats.norm(eta, PHI**0.5),
    "student_t": lambda eta: stats.t(4, eta, PHI**0.5),
    "bernoulli": lambda eta: stats.bernoulli(special.expit(eta)),
    "poisson": lambda eta: stats.poisson(np.exp(eta)),
    "negative_binomial": lambda eta: stats.nbinom(1 / PHI, 1 / (1 + PHI * np.exp(eta))),
    "gamma": lambda eta: stats.gamma(1 / PHI, scale=PHI * np.exp(eta)),
}
ETA = np.linspace(-2.5, 4, 14)
LEVELS, CUTS = np.array([1, 2, 3.5, 5]), np.array([-1, 0.2, 2.0])


@pytest.fixture(params=REFERENCE)
def name(request):
    return request.param


def setting(name):
    family = FAMILIES[name]
    return family, REFERENCE[name](ETA).rvs(random_state=1).astype(float), PHI if family.dispersed else 0.0


def log_density(name, y, eta):
    reference = REFERENCE[name](eta)
    return reference.logpmf(y) if FAMILIES[name].discrete else reference.logpdf(y)


def test_density_and_derivatives(name):
    family, y, phi = setting(name)
    low, middle, high = (log_density(name, y, ETA + step) for step in (-1e-4, 0, 1e-4))
    expected = family.expected(y, ETA, 0.0, phi)
    np.testing.assert_allclose(expected.log_density, middle, atol=1e-7)
    np.testing.assert_allclose(expected.slope, (high - low) / 2e-4, atol=1e-6)
    if name != "student_t":  # its weight is the mixture's, which is always positive
        np.testing.assert_allclose(expected.curvature, (2 * middle - high - low) / 1e-8, rtol=1e-3, atol=1e-5)


def test_expectations_over_the_predictor(name):
    family, y, phi = setting(name)
    integral = integrate.quad_vec(lambda x: log_density(name, y, ETA + 0.8 * x) * stats.norm.pdf(x), -8, 8)[0]
    expected = family.expected(y, ETA, np.full(len(y), 0.64), phi).log_density
    assert (expected <= integral).all() if name == "student_t" else np.allclose(expected, integral, atol=1e-6)


def test_predictive_without_variance_is_the_distribution(name):
    family, y, phi = setting(name)
    moments, reference = (ETA, np.zeros(len(y)), phi), REFERENCE[name](ETA)
    np.testing.assert_allclose(family.mean(*moments), reference.mean(), rtol=1e-8)
    np.testing.assert_allclose(family.variance(*moments), reference.var(), rtol=1e-7)
    np.testing.assert_allclose(
        family.tails(y, *moments), [reference.cdf(y), reference.sf(y)], rtol=1e-3, atol=1e-9
    )
    for p in 0.001, 0.05, 0.6, 0.999:
        np.testing.assert_allclose(family.quantile(p, *moments), reference.ppf(p), rtol=1e-6)


def test_predictive_moments_with_variance(name):
    family, _, phi = setting(name)
    rng = np.random.default_rng(0)
    draws = REFERENCE[name](0.7 + 0.5 * rng.standard_normal(400_000)).rvs(random_state=rng)
    assert family.mean(np.array([0.7]), np.array([0.25]), phi)[0] == pytest.approx(draws.mean(), rel=0.01)
    assert family.variance(np.array([0.7]), np.array([0.25]), phi)[0] == pytest.approx(draws.var(), rel=0.04)


@pytest.mark.parametrize("variance", [0.01, 4.9, 10, 21, 25, 400])
def test_logistic_quadrature_holds_for_wide_gaussians(variance):
    means = np.array([-9.0, -1.0, 0.0, 3.0])

    def integrand(z):
        x = means + variance**0.5 * z
        up, down = special.expit(x), special.expit(-x)
        return np.array([np.logaddexp(0, x), up, down, up * down]) * stats.norm.pdf(z)

    np.testing.assert_allclose(
        logistic.expectations(means, variance), integrate.quad_vec(integrand, -9, 9)[0], rtol=0.01
    )


def test_a_logit_of_800_and_counts_near_a_billion_stay_finite(name):
    family, _, phi = setting(name)
    y = np.array([0.0, 1, 1, 0] if name == "bernoulli" else [1e9, 1, 1e9, 1])
    moments = np.array([800.0, -800, 20.7, 20.7]), np.array([0.0, 50, 1e-9, 3]), phi
    results = [*family.expected(y, *moments), family.variance(*moments), family.quantile(0.95, *moments)]
    assert np.isfinite([*results, family.normal_score(y, *moments)]).all()


def test_sqrt_gaussian_is_the_square_of_a_gaussian():
    part, root = Slice("sqrt_gaussian", 0.0, 2.0, PHI), stats.norm(2 * 6, 2 * (PHI + 0.2) ** 0.5)
    predictive = Predictive(0, part, Curve(), np.array([6.0]), np.array([0.2]), PHI)
    mean, sd = root.moment(2), (root.moment(4) - root.moment(2) ** 2) ** 0.5
    np.testing.assert_allclose(
        np.ravel(predictive.summary(0.9)), [mean, sd, *np.square(root.interval(0.9))], rtol=1e-5
    )
    assert special.ndtr(predictive.normal_scores(np.array([170.0]))[1]) == pytest.approx(root.cdf(170**0.5))


def ordinal_log_density(y, eta, cuts=CUTS):
    level, ends = np.searchsorted(LEVELS, y), np.r_[-np.inf, cuts, np.inf]
    return np.log(stats.norm(eta, PHI**0.5).cdf(ends[level + 1]) - stats.norm(eta, PHI**0.5).cdf(ends[level]))


def ordinal_draws(eta):
    return LEVELS[np.digitize(np.random.default_rng(0).normal(eta, PHI**0.5), CUTS)]


def test_ordinal_density_and_derivatives():
    family, y = FAMILIES["ordinal"].given((*LEVELS, *CUTS)), ordinal_draws(ETA)
    low, middle, high = (ordinal_log_density(y, ETA + step) for step in (-1e-4, 0, 1e-4))
    differences = middle, (high - low) / 2e-4, (2 * middle - high - low) / 1e-8
    np.testing.assert_allclose(family.expected(y, ETA, 0.0, PHI), differences, atol=1e-5)
    integral = integrate.quad_vec(lambda x: ordinal_log_density(y, ETA + 0.3 * x) * stats.norm.pdf(x), -6, 6)[
        0
    ]
    np.testing.assert_allclose(
        family.expected(y, ETA, np.full(len(y), 0.09), PHI).log_density, integral, atol=1e-3
    )
    assert np.isfinite(
        family.expected(LEVELS, np.array([800.0, -800, 800, -800]), np.full(4, 50.0), PHI)
    ).all()


def test_ordinal_predictions_are_those_of_simulated_ratings():
    family, moments = FAMILIES["ordinal"].given((*LEVELS, *CUTS)), (np.array([0.7]), np.array([0.8]), PHI)
    draws = ordinal_draws(np.random.default_rng(1).normal(0.7, 0.8**0.5, 400_000))
    assert family.mean(*moments)[0] == pytest.approx(draws.mean(), rel=0.003)
    assert family.variance(*moments)[0] == pytest.approx(draws.var(), rel=0.01)
    for y in 0.0, 2.0, 3.0, 5.0:
        assert family.tails(np.array([y]), *moments)[0][0] == pytest.approx(np.mean(draws <= y), abs=0.003)
    for p in 0.02, 0.2, 0.5, 0.95:
        assert family.quantile(p, *moments)[0] == np.quantile(draws, p, method="inverted_cdf")


def test_ordinal_cuts_climb_to_the_maximum_likelihood():
    eta = np.random.default_rng(1).normal(0.5, 1.5, 3000)
    y = ordinal_draws(eta)
    parameters = FAMILIES["ordinal"].first_parameters(y)
    for _ in range(20):
        parameters = FAMILIES["ordinal"].given(parameters).learned_parameters(y, eta, 0.0, PHI)
    best = optimize.minimize(
        lambda cuts: -ordinal_log_density(y, eta, cuts).sum(), CUTS, method="Nelder-Mead"
    ).x
    np.testing.assert_allclose(parameters, [*LEVELS, *best], atol=1e-3)
