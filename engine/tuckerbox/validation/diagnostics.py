"""Figures that tell whether a fit can be trusted."""

from dataclasses import replace
from functools import reduce

import numpy as np

from tuckerbox.algebra.products import others
from tuckerbox.arrays import Floats
from tuckerbox.data.observations import Observations
from tuckerbox.likelihoods.slices import Slice
from tuckerbox.model.canonical import Canonical, canonical
from tuckerbox.model.kinds import Recipe
from tuckerbox.model.predictor import Predictor
from tuckerbox.planning.plan import Plan
from tuckerbox.report import Diagnostics, SliceReport
from tuckerbox.validation.figures import UnlistedZeros, root_mean_square, slice_labels

CELLS = 20_000
CANCELLING = -0.85  # the congruence of two components below which they are taken to cancel
UNSEEN = 0.5  # a component's mean square at the observed cells, over that at all, if it hides in the gaps


def diagnose(predictor: Predictor, plan: Plan) -> Diagnostics:
    observations, form = plan.observations, canonical(predictor.ensemble.factorization(0), plan.recipe)
    labels, share = slice_labels(observations, predictor.by), observations.observed_share
    return Diagnostics(
        explained_variance=None
        if observations.absence.ranks
        else _explained_variance(replace(predictor, further_terms=()), observations),
        effective_rank=effective_rank(form, predictor, cell_variance(predictor, observations) / share),
        slices=[
            SliceReport(
                label=label,
                likelihood=s.name,
                offset=s.offset,
                scale=s.scale,
                dispersion=s.dispersion,
                support=(s.low, s.high),
            )
            for label, s in zip(labels, predictor.slices, strict=False)
        ],
        degenerate=_degenerate(form, observations.sample(CELLS), plan.recipe) if form.core is None else None,
    )


def effective_rank(form: Canonical, predictor: Predictor, noise: float) -> list[int]:
    """By mode, the components that stand above the strongest that pure noise would give."""
    sizes, ranks = predictor.ensemble.sizes, predictor.ensemble.ranks
    if form.core is None:
        edges = np.full(len(sizes), np.sqrt(sizes).sum())
    else:
        edges = np.sqrt(sizes) + np.sqrt(np.prod(ranks, dtype=float) / ranks)
    pairs = zip(edges, form.weights, strict=True)
    bars = [max(1.3 * edge * noise**0.5, 1e-6 * weights[0]) for edge, weights in pairs]
    return [int((weights > bar).sum()) for weights, bar in zip(form.weights, bars, strict=True)]


def mode_ranks(form: Canonical, predictor: Predictor, noise: float) -> list[int]:
    """For CP, the directions of each mode that stand above the noise: the ranks that a Tucker model needs."""
    grams = [factor.T @ factor for factor in form.factors]
    weights, ranks = np.outer(form.weights[0], form.weights[0]), []
    for mode, size in enumerate(predictor.ensemble.sizes):
        rest = weights * np.prod([grams[other] for other in others(mode, len(grams))], axis=0)
        bar = (1.3 * (size**0.5 + len(weights) ** 0.5)) ** 2 * noise
        ranks.append(int((np.linalg.eigvals(grams[mode] @ rest).real > bar).sum()))
    return ranks


def cell_variance(predictor: Predictor, observations: Observations) -> float:
    """How well one typical cell pins down its linear predictor, on average over the slices."""
    slices = list(predictor.slices if predictor.by is None else predictor.slices[:-1])
    cells = observations.sample(CELLS)
    for number, places in predictor.slices_of(cells.index):
        if slices[number].family.binary:  # whose learned offset is far from any typical cell
            slices[number] = Slice.of(slices[number].name, cells.values[places])
    return float(np.mean([_variance_at_offset(part) for part in slices]))


def _variance_at_offset(part: Slice) -> float:
    m = np.array([part.offset])
    expected = part.family.expected(part.family.mean(m, 0.0, part.dispersion), m, 0.0, part.dispersion)
    return 1 / float(expected.curvature[0] + 1e-300)


def _explained_variance(predictor: Predictor, observations: Observations) -> float:
    cells = observations.sample(CELLS)
    if not len(cells.values):
        return 1.0
    fitted = predictor.means(cells.index)
    if observations.has_unlisted_zeros:
        zeros = UnlistedZeros(predictor, observations)
        error = zeros.rmse(root_mean_square(cells.values - fitted))
        mean = zeros.listed_share * cells.values.mean()
        spread = zeros.rmse(root_mean_square(cells.values - mean), mean)
        return 1 - min(error / spread, 1e6) ** 2 if spread else 1.0
    shares = [_explained(cells.values[at], fitted[at]) for _, at in predictor.slices_of(cells.index)]
    return float(np.mean(shares))


def _explained(values: Floats, fitted: Floats) -> float:
    spread = root_mean_square(values - values.mean())
    return 1 - min(root_mean_square(values - fitted) / spread, 1e6) ** 2 if spread else 1.0


def _degenerate(form: Canonical, cells: Observations, recipe: Recipe) -> bool:
    strong = form.weights[0] > 0.01 * form.weights[0][0]
    factors = [factor[:, strong] for factor in form.factors]
    congruence = np.prod([factor.T @ factor for factor in factors], axis=0)
    if (congruence < CANCELLING).any():
        return True
    if recipe.learned_priors or recipe.singular or not cells.absence.unknown:
        return False
    seen = [factor[np.unique(labels)] for factor, labels in zip(factors, cells.index, strict=True)]
    everywhere = np.prod([np.mean(factor**2, axis=0) for factor in seen], axis=0)
    at_cells = reduce(np.multiply, (f[labels] ** 2 for f, labels in zip(factors, cells.index, strict=True)))
    return bool((at_cells.mean(axis=0) < UNSEEN * everywhere).any())
