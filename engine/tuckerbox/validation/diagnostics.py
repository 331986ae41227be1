"""Figures that tell whether a fit can be trusted."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np
from scipy import special

from tuckerbox.algebra.products import Factorization, others
from tuckerbox.arrays import Floats, Mask
from tuckerbox.data.folds import AHEAD, GAPS, Fold, pooled
from tuckerbox.data.observations import Observations
from tuckerbox.inference.blocks import Blocks
from tuckerbox.inference.problem import Problem
from tuckerbox.likelihoods.slices import Slice
from tuckerbox.model.canonical import Canonical, canonical
from tuckerbox.model.leave_one_out import sampled
from tuckerbox.model.predictor import Predictor
from tuckerbox.report import Diagnostics, Figures, SliceReport, Validation
from tuckerbox.spec import AnySpec
from tuckerbox.validation import absent_zeros

MAX_CONSISTENCY_CORE = 20_000
MAX_CONSISTENCY_CELLS = 10_000_000
CANCELLING = -0.85  # the congruence of two components below which they are taken to cancel
UNSEEN = 0.5  # a component's mean square at the observed cells, over that at all, if it hides in the gaps


def diagnose(predictor: Predictor, observations: Observations, spec: AnySpec, share: float) -> Diagnostics:
    form = canonical(predictor.ensemble.factorization(0), spec)
    labels = _slice_labels(predictor, observations)
    return Diagnostics(
        explained_variance=_explained_variance(predictor, observations),
        effective_rank=effective_rank(form, predictor, share),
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
        degenerate=_degenerate(form, sampled(observations), spec) if form.core is None else None,
    )


def effective_rank(form: Canonical, predictor: Predictor, share: float) -> list[int]:
    """By mode, the components that stand above the strongest that pure noise would give."""
    sizes, ranks = predictor.ensemble.sizes, predictor.ensemble.ranks
    noise = _noise(predictor) / share
    if form.core is None:
        edges = np.full(len(sizes), np.sqrt(sizes).sum())
    else:
        edges = np.sqrt(sizes) + np.sqrt(np.prod(ranks, dtype=float) / ranks)
    bars = [
        max(1.3 * edge * noise**0.5, 1e-6 * own[0]) for edge, own in zip(edges, form.weights, strict=True)
    ]
    return [int((own > bar).sum()) for own, bar in zip(form.weights, bars, strict=True)]


def mode_ranks(form: Canonical, predictor: Predictor, share: float) -> list[int]:
    """For CP, the directions of each mode that stand above the noise: the ranks that a Tucker model needs."""
    grams = [factor.T @ factor for factor in form.factors]
    weights, ranks = np.outer(form.weights[0], form.weights[0]), []
    for mode, size in enumerate(predictor.ensemble.sizes):
        rest = weights * np.prod([grams[other] for other in others(mode, len(grams))], axis=0)
        bar = (1.3 * (size**0.5 + len(weights) ** 0.5)) ** 2 * _noise(predictor) / share
        ranks.append(int((np.linalg.eigvals(grams[mode] @ rest).real > bar).sum()))
    return ranks


def _noise(predictor: Predictor) -> float:
    slices = predictor.slices if predictor.by is None else predictor.slices[:-1]
    return float(np.mean([_cell_variance(part) for part in slices]))


def _cell_variance(part: Slice) -> float:
    """How well one typical cell pins down its linear predictor, as a variance."""
    m = np.array([part.offset])
    expected = part.family.expected(part.family.mean(m, 0.0), m, 0.0, part.dispersion)
    return 1 / float(expected.curvature[0] + 1e-300)


def observed_share(observations: Observations) -> float:
    return len(observations.values) / observations.size if observations.absent == "missing" else 1.0


def core_consistency(problem: Problem, blocks: Blocks) -> float | None:
    """Bro and Kiers's CORCONDIA, with the fit standing in for the missing cells. For least squares CP."""
    factors = blocks.means.factors
    rank, order = factors[0].shape[1], len(factors)
    if (
        rank**order > MAX_CONSISTENCY_CORE
        or problem.index.shape[1] > MAX_CONSISTENCY_CELLS
        or rank > min(map(len, factors))
    ):
        return None
    equations = problem.cell_set.equations(blocks, np.float64, None)
    sites, inverses = equations.sites, tuple(np.linalg.pinv(factor).T for factor in factors)
    residual = sites.targets
    if sites.weights is not None:
        residual = residual - sites.weights * problem.layout.expand(Factorization(factors), np.float64)
    excess = equations.project(problem.layout.tensor(residual, np.float64), inverses)
    excess[(np.arange(rank),) * order] -= sites.background
    return float(np.nan_to_num(100 * (1 - np.vdot(excess, excess) / rank), nan=-1e300, neginf=-1e300))


def validation(
    predictor: Predictor,
    cells: Observations,
    expected: Floats,
    baseline: Floats,
    method: Literal["leave_one_out", "held_out"],
) -> Validation | None:
    if not len(cells.values):
        return None
    labels, by_slice = _slice_labels(predictor, cells), {}
    for number, own in predictor.slices_of(cells.index):
        flags = predictor.slices[number].name == "bernoulli"
        by_slice[str(labels[number])] = _figures(cells.values[own], expected[own], baseline[own], flags)
    if predictor.by is None:
        [figures] = by_slice.values()
        return Validation(method=method, **figures.model_dump())
    pooled = _figures(cells.values, expected, baseline, flags=False)
    return Validation(method=method, slices=by_slice, **pooled.model_dump())


def left_out_validation(
    predictor: Predictor, observations: Observations, cells: Observations, expected: Floats
) -> Validation | None:
    """Of `cells`, a sample of the observations."""
    baseline = np.zeros(len(expected))
    for _, own in () if absent_zeros.are_unlisted(observations) else predictor.slices_of(cells.index):
        values = cells.values[own]
        baseline[own] = values.mean() + (values.mean() - values) / max(len(values) - 1, 1)  # of the others
    return validation(predictor, cells, expected, baseline, "leave_one_out")


def held_out_validation(predictor: Predictor, folds: Sequence[Fold], expected: Floats) -> Validation | None:
    """The figures are for cells like those that the data lack: in their gaps or, without any, ahead."""
    cells, gaps = pooled(folds), np.concatenate([fold.gaps for fold in folds])
    baseline = np.concatenate([fold.baseline(predictor.by) for fold in folds])
    # A label that a fold has hidden whole is an artefact of hiding: the data's own gaps have known labels.
    known = np.concatenate(
        [fold.known(predictor.time_rows.mode if predictor.time_rows else None) for fold in folds]
    )

    def of(chosen: Mask) -> Validation | None:
        chosen = chosen & known if (chosen & known).any() else chosen
        return validation(predictor, cells.only(chosen), expected[chosen], baseline[chosen], "held_out")

    by_gap = {gap: found for number, gap in enumerate(GAPS) if (found := of(gaps == number))}
    ahead = gaps == AHEAD
    whole = of(ahead if ahead.all() or (ahead.any() and folds[0].complete) else ~ahead)
    figures = {gap: Figures(**own.model_dump()) for gap, own in by_gap.items()}
    return whole and whole.model_copy(update={"by_gap": figures})


def with_zeros(listed: Validation, predictor: Predictor, observations: Observations) -> Validation:
    """Over the unlisted zeros too. The baseline then predicts 0."""
    errors, share = absent_zeros.predicted(predictor, observations), absent_zeros.listed_share(observations)
    return Validation(
        method=listed.method,
        cells=listed.cells,
        rmse=absent_zeros.overall_rmse(listed.rmse, root_mean_square(errors), observations),
        mae=share * listed.mae + (1 - share) * float(np.abs(errors).mean()),
        baseline_rmse=absent_zeros.overall_rmse(listed.baseline_rmse, 0.0, observations),
    )


def log_loss(flags: Floats, probabilities: Floats) -> float:
    p = np.clip(probabilities, 1e-15, 1 - 1e-15)
    return float(-np.mean(special.xlogy(flags, p) + special.xlogy(1 - flags, 1 - p)))


def _figures(values: Floats, expected: Floats, baseline: Floats, flags: bool) -> Figures:
    return Figures(
        cells=len(values),
        rmse=root_mean_square(values - expected),
        mae=float(np.abs(values - expected).mean()),
        baseline_rmse=root_mean_square(values - baseline),
        log_loss=log_loss(values, expected) if flags else None,
        baseline_log_loss=log_loss(values, baseline) if flags else None,
    )


def root_mean_square(errors: Floats) -> float:
    unit = float(np.abs(errors).max()) or 1.0
    return unit * float(np.sqrt(np.mean((errors / unit) ** 2)))


def _explained_variance(predictor: Predictor, observations: Observations) -> float:
    cells = sampled(observations, 20_000)
    if not len(cells.values):
        return 1.0
    fitted = predictor.means(cells.index)
    if absent_zeros.are_unlisted(observations):
        zeros = root_mean_square(absent_zeros.predicted(predictor, observations))
        error = absent_zeros.overall_rmse(root_mean_square(cells.values - fitted), zeros, observations)
        mean = absent_zeros.listed_share(observations) * cells.values.mean()
        spread = absent_zeros.overall_rmse(root_mean_square(cells.values - mean), mean, observations)
        return 1 - min(error / spread, 1e6) ** 2 if spread else 1.0
    shares = [_explained(cells.values[own], fitted[own]) for _, own in predictor.slices_of(cells.index)]
    return float(np.mean(shares))


def _explained(values: Floats, fitted: Floats) -> float:
    spread = root_mean_square(values - values.mean())
    return 1 - min(root_mean_square(values - fitted) / spread, 1e6) ** 2 if spread else 1.0


def _degenerate(form: Canonical, cells: Observations, spec: AnySpec) -> bool:
    strong = form.weights[0] > 0.01 * form.weights[0][0]
    factors = [factor[:, strong] for factor in form.factors]
    congruence = np.prod([factor.T @ factor for factor in factors], axis=0)
    if (congruence < CANCELLING).any():
        return True
    if spec.kind != "cp" or cells.absent != "missing":
        return False
    seen = [factor[np.unique(labels)] for factor, labels in zip(factors, cells.index, strict=True)]
    everywhere = np.prod([np.mean(factor**2, axis=0) for factor in seen], axis=0)
    at_cells = reduce(np.multiply, (f[labels] ** 2 for f, labels in zip(factors, cells.index, strict=True)))
    return bool((at_cells.mean(axis=0) < UNSEEN * everywhere).any())


def _slice_labels(predictor: Predictor, observations: Observations) -> list[str | None]:
    if predictor.by is None:
        return [None]
    return [str(label) for label in observations.modes[predictor.by].labels.to_pylist()]
