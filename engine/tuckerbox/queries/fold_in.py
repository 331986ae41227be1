"""Rows for new or changed labels, from their cells and the fitted rest of the model.

A request folds in one label's history. An update solves many labels of a mode at once, by the same rule.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from tuckerbox import supervision
from tuckerbox.algebra import cell_kernels, cholesky, packed
from tuckerbox.algebra.products import others
from tuckerbox.arrays import Floats, Ints, Mask, Places
from tuckerbox.data.implicit import Confidence
from tuckerbox.likelihoods.slices import have_fixed_sites, repeat_shares
from tuckerbox.model import Model
from tuckerbox.model.ensemble import Ensemble, ExtraRows
from tuckerbox.model.low_rank import LowRank
from tuckerbox.model.terms import Located, Moments
from tuckerbox.model.time_rows import WalkRows
from tuckerbox.queries import pooled
from tuckerbox.queries.cache import derived, slice_metrics, training_cells
from tuckerbox.queries.cells import Cells, distinct_cells
from tuckerbox.queries.times import times_of
from tuckerbox.queries.walks import Walk

MOST_NEWTON_STEPS = 12
SETTLED = 0.1  # in the linear predictor: from near the answer, a step this small is the last
TIE_BREAK = 1e-3  # a ridge shrinks a row to zero; the usual row only orders what that leaves equal


class Designs:
    """What the row multiplies: yields each batch's cells and their designs (members, n, padded R)."""

    def __init__(self, low_rank: LowRank, mode: int, cells: Located) -> None:
        self._low_rank, self._mode, self._cells = low_rank, mode, cells
        self.variance = np.zeros(len(cells.rows))
        """From the other rows. It acts as more noise. Draws show theirs by differing, unless a row is new."""
        *self._earlier, last = low_rank.batches(cells, len(cells.index) * low_rank.ensemble.row_bytes)
        for batch in *self._earlier, last:
            ensemble, rows = low_rank.placed(cells, batch)
            if ensemble.slots[rows[:, others(mode, len(cells.index))]].max() >= 0:
                self.variance[batch] = np.delete(ensemble.moments(rows)[1][:, :-1], mode, axis=1).sum(axis=1)
        self._last = last, self._designs(ensemble, rows)  # kept, since most histories are one batch

    def __iter__(self) -> Iterator[tuple[Places, Floats]]:
        for batch in self._earlier:
            supervision.check()
            yield batch, self._designs(*self._low_rank.placed(self._cells, batch))
        yield self._last

    def _designs(self, ensemble: Ensemble, rows: Ints) -> Floats:
        return ensemble.designs(rows, self._mode).transpose(1, 0, 2)


Solve: TypeAlias = Callable[[Designs, Floats, Floats], tuple[Floats, Floats]]
"""From the sites' weights and targets to the rows' means (members, rows, R), and their covariances."""


def fold_in(
    model: Model, mode: int, past: Cells, at: Floats, chosen: Mask | slice = slice(None)
) -> ExtraRows:
    """One label's posterior in each member. Its training cells count too, unless they are restated."""
    index, values, times = _with_training(model, mode, past, chosen)
    if pooled.only_scales(model, mode):
        return pooled.standing_row(model, mode, index)
    model, mode, index, values, times = pooled.narrowed(model, mode, index, values, times)
    predictor, time_rows = model.predictor, model.predictor.time_rows
    located, ensemble = predictor.low_rank.locate(index, None, times), predictor.ensemble
    copies = None
    if predictor.repeat_correlation:
        _, cell = distinct_cells(index, mode)
        copies = np.bincount(cell)[cell]
    evidence = Evidence(model, mode, located, values, copies, mode)
    precision, pull = prior_of(model, mode, index[mode, :1])
    if isinstance(time_rows, WalkRows):
        walk = Walk(time_rows, mode, time_rows.cell_times(index, times), at)

        def along_path(designs: Designs, weights: Floats, targets: Floats) -> tuple[Floats, Floats]:
            means, covariances = walk.solve(designs, weights, targets, precision[:, 0], pull[:, 0])
            return means[None], covariances

        means, covariances = evidence.solved(along_path, walk.of_cells)
        return ensemble.extra_rows(means[0, walk.asked, None], covariances[:, None])
    owners = np.zeros(len(values), np.intp)
    solve = partial(solve_members, precision=precision, pull=pull, owners=owners)
    return ensemble.extra_rows(*(part.swapaxes(0, 1) for part in evidence.solved(solve, owners)))


@dataclass(frozen=True, eq=False)
class Evidence:
    """What some cells say of their rows in one mode."""

    model: Model
    mode: int
    cells: Located
    values: Floats
    copies: Ints | None
    """How many values each one's cell has, if repeats are correlated."""
    subject: int | None = None
    """As `Confidence.weights` takes it."""

    def solved(self, solve: Solve, owners: Ints, start: Moments | None = None) -> tuple[Floats, Floats]:
        """By Newton's steps, from the values or from `start`. Cell n has row owners[n] of those solved."""
        designs, values, f, v = self._at(start)
        for _ in range(MOST_NEWTON_STEPS):
            supervision.check()
            means, covariances = solve(designs, *self._sites(values, f, v, designs.variance))
            if have_fixed_sites(self.model.predictor.slices):
                break
            fitted = np.empty(len(values))
            for batch, design in designs:
                rows = means[:, owners[batch]] if means.shape[1] > 1 else means
                fitted[batch] = np.einsum("snr,snr->n", design[:, :, : rows.shape[2]], rows) / len(design)
            if start and f is not None and np.abs(fitted - f).max() < SETTLED:
                break
            f = fitted if f is None else f + np.clip(fitted - f, -1.0, 1.0)
        return means, covariances

    def added_to(
        self, precision: Floats, pull: Floats, owners: Ints, start: Moments | None
    ) -> tuple[Floats, Floats]:
        """The rows' prior with these cells in it. Their sites stay those of the first of Newton's steps."""
        designs, values, f, v = self._at(start)
        return _with_sites(designs, *self._sites(values, f, v, designs.variance), precision, pull, owners)

    def _at(self, start: Moments | None) -> tuple[Designs, Floats, Floats | None, Floats]:
        """The designs, the values, and the mean and the variance at which their sites are first taken."""
        predictor = self.model.predictor
        f, v = (start.mean, start.variance) if start else (None, np.zeros(len(self.values)))
        return (
            Designs(predictor.low_rank, self.mode, self.cells),
            predictor.adjusted(self.cells, self.values),
            f,
            v,
        )

    def _sites(self, values: Floats, f: Floats | None, v: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The fit's own, each weakened by the `variance` that the other rows put on its cell."""
        predictor = self.model.predictor
        if _has_background(self.model):
            return _sites_over_background(self.model, self.subject, self.cells.index, values)
        weights, targets = np.empty((2, len(values)))
        for places, at in predictor.by_slice(self.cells, 0 * v if f is None else f, v):
            site = at.slice.site(at.slice.standard(values[places]), None if f is None else at.m, at.v, at.phi)
            kept = 1 / (1 + site.weight * variance[places])
            if self.copies is not None:
                kept *= repeat_shares(self.copies[places], predictor.repeat_correlation)
            weights[places], targets[places] = kept * site.weight, kept * site.target
        return weights, targets


def solve_members(
    designs: Iterable[tuple[Places, Floats]],
    weights: Floats,
    targets: Floats,
    precision: Floats,
    pull: Floats,
    owners: Ints,
    noise: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Means (members, rows, R) and packed covariances, from batches of `Designs`, sites (n,) and a prior.

    `owners` (n,) are the cells' rows, ascending. With standard normal `noise`, it gives draws alone.
    """
    precision, pull = _with_sites(designs, weights, targets, precision, pull, owners)
    means, covariances = np.empty(pull.shape), np.empty(precision.shape if noise is None else (0, 0, 1))
    arrays = precision, pull, np.empty((0, 0, 1)) if noise is None else noise, means, covariances
    cholesky.solve(np.zeros(precision.shape[2]), 1.0, *(a.reshape(-1, a.shape[2]) for a in arrays))
    return means, covariances


def _with_sites(
    designs: Iterable[tuple[Places, Floats]],
    weights: Floats,
    targets: Floats,
    precision: Floats,
    pull: Floats,
    owners: Ints,
) -> tuple[Floats, Floats]:
    precision, pull = np.broadcast_to(precision, (*pull.shape[:2], precision.shape[2])).copy(), pull.copy()
    for cells, design in designs:
        own = owners[cells]
        edges = np.searchsorted(own, np.arange(own[0], own[-1] + 1))
        grams, rights = _systems(design, weights[cells], targets[cells], edges, pull.shape[2])
        precision[:, own[0] : own[-1] + 1] += grams
        pull[:, own[0] : own[-1] + 1] += rights
    return precision, pull


def _systems(
    designs: Floats, weights: Floats, targets: Floats, edges: Ints, rank: int
) -> tuple[Floats, Floats]:
    """What the cells from each edge on add to a row's packed precision, and to its precision times mean."""
    members, count, width = designs.shape
    grams, rights = (np.empty((members * len(edges), n), designs.dtype) for n in (packed.width(rank), rank))
    table = designs.transpose(1, 0, 2).reshape(-1, width)  # as they lie in memory
    cells = np.arange(len(table), dtype=np.int32).reshape(count, members).T.ravel()[:, None]
    w, h = sites = np.empty((2, members * count), designs.dtype)
    sites.reshape(2, members, count)[:] = np.array([weights, targets])[:, None]
    starts = np.append(np.arange(members)[:, None] * count + edges, members * count)
    cell_kernels.cp_systems(table, cells, starts, w, h, grams, rights)
    return grams.reshape(members, len(edges), -1), rights.reshape(members, len(edges), -1)


def _sites_over_background(
    model: Model, subject: int | None, index: Ints, values: Floats
) -> tuple[Floats, Floats]:
    """The prior counts every cell as a zero of weight 1, so a listed cell brings only the difference."""
    [part], weight = model.predictor.slices, np.ones(len(values))
    if model.observations.absence.ranks:
        weight, values = _confidence(model).weights(index, values, subject), values > 0
    return (weight - 1) / part.dispersion, weight * values / part.scale / part.dispersion


@derived
def _confidence(model: Model) -> Confidence:
    return Confidence.of(model.observations, model.report.spec)


def _has_background(model: Model) -> bool:
    """Whether the cells that a history leaves out count as zeros, as they do in a fit without an offset."""
    cells, spec = model.observations, model.report.spec
    plain = spec.likelihood == "gaussian" and not model.predictor.slices[0].offset
    return plain and not cells.absence.unknown


def prior_of(model: Model, mode: int, positions: Ints) -> tuple[Floats, Floats]:
    """The packed precision (members, 1, P) that these labels share, and precision times mean by label."""
    priors = model.predictor.low_rank.priors_of(mode) if positions.min() >= 0 else None
    precision, pull = _prior(model, mode, priors is not None)
    pulls = np.repeat(pull[:, None], len(positions), axis=1)
    if priors:
        pulls += np.einsum("srq,isq->sir", _precision(model, mode, True), priors.of(positions))
    return precision[:, None], pulls


@derived
def _precision(model: Model, mode: int, described: bool) -> Floats:
    """Of a row's prior, whose variance is less where the label's attributes are known."""
    priors = model.predictor.low_rank.priors_of(mode) if described else None
    return cholesky.inverse(priors.covariance() if priors else model.predictor.ensemble.prior(mode)[1])


@derived
def _prior(model: Model, mode: int, described: bool) -> tuple[Floats, Floats]:
    """With the absent zeros included, and without the shift that attributes give."""
    mean, precision = model.predictor.ensemble.prior(mode)[0], _precision(model, mode, described)
    pull = np.einsum("srq,sq->sr", precision, mean)
    if model.observations.absence.ranks and not model.recipe.learned_priors:
        pull *= TIE_BREAK
    return packed.pack(with_background(model, mode, precision)), pull


def with_background(model: Model, mode: int, precision: Floats) -> Floats:
    """A prior's (..., members, R, R), with what the absent zeros add."""
    if not _has_background(model):
        return precision
    return np.asarray(precision + slice_metrics(model, mode) / model.predictor.slices[0].dispersion)


def _with_training(
    model: Model, mode: int, past: Cells, chosen: Mask | slice
) -> tuple[Ints, Floats, Floats | None]:
    index, values, times = past.index[:, chosen], past.values[chosen], times_of(model, past)
    trained = training_cells(model, mode, index[mode, 0])
    supervision.reserve("folded-in cells", 200 * len(trained))
    trained = trained[~model.is_wild(trained)] if len(model.set_aside) else trained
    if len(trained):
        restated = set(map(tuple, index.T.tolist()))
        trained = trained[
            [tuple(cell) not in restated for cell in model.observations.index[:, trained].T.tolist()]
        ]
    return (
        np.concatenate([index, model.observations.index[:, trained]], axis=1),
        np.concatenate([values, model.observations.values[trained]]),
        None if times is None else np.append(times[chosen], np.full(len(trained), np.nan)),
    )
