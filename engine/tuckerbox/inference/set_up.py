"""From a plan's observations to the cell set that a fit works on, in the quicker layout."""

import math
from dataclasses import replace

import numpy as np

from tuckerbox import spill
from tuckerbox.algebra import packed
from tuckerbox.algebra.dense import DenseLayout, balanced_split
from tuckerbox.algebra.layout import Layout
from tuckerbox.algebra.sparse import SparseLayout
from tuckerbox.arrays import Floats, Ints, Places
from tuckerbox.data.implicit import Confidence
from tuckerbox.data.modes import mode_number
from tuckerbox.data.observations import Observations, first_of_each_cell
from tuckerbox.inference.cell_set import FIRST_NOISE, LEAST_NOISE
from tuckerbox.inference.general_cells import GeneralCells, Sample
from tuckerbox.inference.least_squares_cells import LeastSquaresCells
from tuckerbox.inference.noise import LabelNoise
from tuckerbox.inference.normal_equations import Sites
from tuckerbox.inference.repeats import Repeats
from tuckerbox.inference.roughness import roughness
from tuckerbox.inference.sharded.cluster import Cluster, cluster_for
from tuckerbox.inference.sharded.general_cells import ShardedGeneralCells
from tuckerbox.inference.sharded.least_squares_cells import ShardedLeastSquaresCells
from tuckerbox.likelihoods.by_slice import slice_values
from tuckerbox.likelihoods.slices import Slice, have_fixed_sites
from tuckerbox.model.kinds import MAX_POSTERIOR_CORE, Recipe, unknowns
from tuckerbox.planning.plan import Plan

FIRST_DISPERSION = 0.1
MAX_DENSE_CELLS = 300_000_000
MAX_PARTIAL = 100_000_000  # numbers in the dense layout's largest intermediate product


def cell_set_of(plan: Plan) -> LeastSquaresCells | GeneralCells | ShardedGeneralCells:
    observations, families, recipe, ranks = plan.observations, plan.families, plan.recipe, plan.ranks
    cluster = cluster_for(plan)
    if families.plain and (not recipe.centred or not observations.all_listed):
        return _least_squares(plan, cluster)
    index, values, by = observations.index, observations.values, families.by
    slices, first_noise = [], _first_noise(observations, recipe, ranks)
    for name, own in zip(families.names, slice_values(observations, by), strict=True):
        part = Slice.of(name, own if len(own) else np.ones(1))
        first = first_noise if part.family.additive else FIRST_DISPERSION
        slices.append(replace(part, dispersion=first if part.family.dispersed else 0.0))
    labelled = recipe.label_noise and any(part.family.latent_noise for part in slices)
    repeats = Repeats.of(index) if recipe.learned_priors else None
    if repeats:
        repeats = repeats.started(_departures(observations, repeats.probes, slices, by))
    if cluster:
        return ShardedGeneralCells.of(cluster, plan, tuple(slices), labelled, repeats)
    layout = _layout(observations, index, recipe, ranks, weighted=True, separable=have_fixed_sites(slices))
    sample = Sample.of(layout, values, slices, recipe.drawn, by)
    if plan.spec.time and recipe.drawn:  # the noise of smooth series would take a short chain to come down
        time = mode_number(observations.modes, plan.spec.time.mode, "spec.time.mode")
        most = roughness(index, observations.shape, time, sample.y)
        slices = [replace(s, dispersion=min(s.dispersion, most)) if s.family.additive else s for s in slices]
    labels = LabelNoise.even(index, observations.shape) if labelled else None
    return GeneralCells(sample, tuple(slices), labels, np.zeros(len(slices)), repeats=repeats)


def _departures(observations: Observations, places: Ints, slices: list[Slice], by: int | None) -> Floats:
    """Of these cells from the mean of all, in their slices' units."""

    def standard(cells: Places) -> Floats:
        layout = SparseLayout(observations.shape, observations.index[:, cells])
        return Sample.of(layout, observations.values[cells], slices, False, by).y

    count = len(observations.values)
    return np.asarray(standard(places) - sum(standard(piece).sum() for piece in spill.pieces(count)) / count)


def _first_noise(observations: Observations, recipe: Recipe, ranks: tuple[int, ...]) -> float:
    """A chain that starts by passing through every cell takes hundreds of sweeps to let go of them."""
    if not recipe.drawn:
        return FIRST_NOISE
    freedom = unknowns(observations.shape, ranks, recipe.core is not None) / max(len(observations.values), 1)
    return max(FIRST_NOISE, 0.3 * min(freedom, 2.0 if len(ranks) == 2 else 1.0))


def _least_squares(plan: Plan, cluster: Cluster | None) -> LeastSquaresCells:
    observations, recipe, ranks = plan.observations, plan.recipe, plan.ranks
    y, implicit = observations.targets, observations.absence.ranks
    weights = np.broadcast_to(1.0, len(y))
    if implicit:
        confidence = Confidence.of(observations, plan.spec)
        weights = spill.computed(confidence.weights, observations.index, observations.values)
    targets = spill.computed(np.multiply, y, weights) if implicit else y
    unit, summed, total = _sums(targets, y)
    index, sites, count = _weighted(observations, targets, weights)
    size = math.sqrt(total / count) or 1.0
    mean = summed / size / count
    # A large mean is no noise: measured against it, the prior would shrink all the variation away.
    first_noise = max(FIRST_NOISE * (1 - mean**2), LEAST_NOISE)
    layout: Layout = SparseLayout(observations.shape, index)
    if not cluster:
        weighted = sites.weights is not None
        layout = _layout(observations, index, recipe, ranks, weighted, separable=bool(sites.by_label))
    cell_set = LeastSquaresCells(layout, sites, size * unit, mean, count, total / size**2, first_noise)
    if cluster:
        cell_set = ShardedLeastSquaresCells.of(cluster, cell_set)
    if implicit:
        # Its errors are nothing like noise of one variance: a learned one would fall as the rank overfits.
        cell_set = replace(cell_set, variance=1.0 if len(ranks) == 2 else FIRST_NOISE, fixed=True)
    return cell_set


def _sums(targets: Floats, y: Floats) -> tuple[float, float, float]:
    """A unit that keeps the squares within range, and in it the sums of `targets` and of `targets * y`."""
    unit = 1.0
    with np.errstate(all="ignore"):
        if not 1e-200 < (total := targets @ y) < 1e200:
            unit = float(np.abs(y).max(initial=0.0)) or 1.0
            total = (targets := targets / unit) @ (y / unit)
    return unit, float(targets.sum()), float(total)


def _weighted(observations: Observations, targets: Floats, weights: Floats) -> tuple[Ints, Sites, float]:
    """The cells to lay out, their sites, and the weight of all the observations, listed or not."""
    index, gaps = observations.index, observations.gaps
    if not observations.absence.ranks and len(targets) == observations.size == observations.distinct:
        return index, Sites(targets, None, background=1.0), len(targets)
    if observations.all_listed:
        return index, Sites(targets, weights, by_label=tuple(map(np.ones, observations.shape))), len(targets)
    # A weight on the whole tensor costs only Gram matrices; the listed cells then carry the difference.
    extra = spill.computed(np.subtract, weights, first_of_each_cell(index))
    if count := gaps.shape[1]:
        index, targets = spill.concatenated(index, gaps), spill.concatenated(targets, np.zeros(count))
        extra = spill.concatenated(extra, np.full(count, -1.0))
    sites = Sites(targets, extra if extra.any() else None, background=1.0)
    return index, sites, observations.size + float(extra.sum())


def _layout(
    observations: Observations,
    index: Ints,
    recipe: Recipe,
    ranks: tuple[int, ...],
    weighted: bool,
    separable: bool,
) -> Layout:
    """Whichever is quicker. The costs are nanoseconds a sweep, and only their ratio matters."""
    shape, listed = observations.shape, index.shape[1]
    size, order, distinct = math.prod(shape), len(shape), listed == observations.distinct
    width = packed.width(max(ranks)) if weighted else max(ranks)
    split_at = balanced_split(shape)
    partial = max(math.prod(shape[:split_at]), math.prod(shape[split_at:])) * width
    if recipe.core is not None:
        partial = size // max(shape) * width
        fits = not weighted or (math.prod(ranks) <= MAX_POSTERIOR_CORE and partial <= MAX_PARTIAL)
        dense = fits and listed > 0.1 * size
    else:
        moments = weighted and recipe.rows == "moments"
        by_cell = order * (order + 1) * 0.04 * width + 10 if moments else order * (4 + 0.015 * width)
        dense_cost = size * (2 + 0.04 * width) + 3 * partial
        fits = partial <= max(MAX_PARTIAL, 2 * listed)
        dense = fits and dense_cost * (1.5 if moments else 1) < listed * by_cell
        if separable and not moments and size / 2 <= listed <= size and distinct:
            dense = dense or size * (2 + 0.05 * max(ranks)) + (size - listed) * by_cell < listed * by_cell
    dense = dense and size <= MAX_DENSE_CELLS
    return DenseLayout(shape, index, distinct) if dense else SparseLayout(shape, index)
