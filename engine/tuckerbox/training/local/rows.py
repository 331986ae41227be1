"""A copy of a predictor's rows, with room for new labels, in which chosen rows are solved again."""

from dataclasses import replace
from functools import partial

import numpy as np

from tuckerbox.algebra import batches, packed
from tuckerbox.algebra.sparse import aligned_zeros
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask
from tuckerbox.data.label_cells import LabelCells, whole_labels
from tuckerbox.data.observations import Observations, first_of_each_cell
from tuckerbox.data.timeline import Timeline
from tuckerbox.likelihoods.slices import have_fixed_sites
from tuckerbox.model import Model
from tuckerbox.model.ensemble import SPECIAL_ROWS, Ensemble, first_rows
from tuckerbox.model.label_priors import LabelPriors
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.terms import Moments
from tuckerbox.model.time_rows import TrendRows
from tuckerbox.queries.fold_in import Evidence, prior_of, solve_members, with_background
from tuckerbox.training.local.time_rows import time_prior


class Table:
    """The predictor sees the arrays that are written here through read-only views."""

    def __init__(
        self,
        parent: Model,
        cells: Observations,
        places: list[Ints],
        touched: list[Mask],
        rng: np.random.Generator,
    ) -> None:
        before, low_rank, ensemble = parent.predictor, parent.predictor.low_rank, parent.predictor.ensemble
        self.cells, self._report, self._recipe, self._rng = cells, parent.report, parent.recipe, rng
        self.counts = cells.counts
        sources, firsts = _sources(ensemble, places, cells.shape), first_rows(cells.shape)
        self._rows = [slice(first, first + size) for first, size in zip(firsts, cells.shape, strict=True)]
        self._table = aligned_zeros((len(sources), *ensemble.table.shape[1:]), ensemble.table.dtype)
        ensemble.table.take(sources, axis=0, out=self._table, mode="clip")  # "raise" would copy
        if found := ensemble.quantization:
            self._steps = found.steps[sources]
            ensemble = replace(ensemble, quantization=replace(found, steps=self._steps.view()))
        self._slots, self._informed = ensemble.slots[sources], low_rank.informed[sources]
        fitted = (low_rank.informed & ~low_rank.new)[sources]
        self.fresh = [mask & ~fitted[rows] for mask, rows in zip(touched, self._rows, strict=True)]
        """By mode, the labels that get their first cells."""
        self._covered = [bool((self._slots[rows][fitted[rows]] >= 0).any()) for rows in self._rows]
        self._covariances = self._with_own_slots(ensemble.covariances)
        arrays = {"table": self._table, "covariances": self._covariances, "slots": self._slots}
        ensemble = replace(ensemble, sizes=cells.shape, **{name: a.view() for name, a in arrays.items()})  # type: ignore[arg-type]
        priors = tuple(_grown(p, places[p.mode], cells.shape[p.mode]) for p in low_rank.label_priors)
        trend, covariates = before.time_rows, before.covariates
        self.line = Timeline.on(cells.modes[trend.mode], trend.calendar) if trend else None
        if covariates and self.line:
            order = replace(covariates.order, shape=cells.shape, times=self.line.times)
            covariates = replace(covariates, order=order)
        self._predictor = replace(
            before,
            covariates=covariates,
            low_rank=replace(low_rank, ensemble=ensemble, informed=self._informed, label_priors=priors),
            noise=before.noise[sources],
            noise_evidence=None if before.noise_evidence is None else before.noise_evidence[sources],
        )

    @property
    def predictor(self) -> Predictor:
        """As the rows stand, with nothing cached from before. Its trend is still the parent's."""
        return replace(self._predictor, low_rank=replace(self._predictor.low_rank))

    def solve(self, mode: int, chosen: Mask) -> None:
        """These labels' rows, each from all its cells."""
        if not len(labels := np.flatnonzero(chosen & (self.counts[mode] > 0))):
            return
        cells = LabelCells.of(self.cells.index[mode], self.counts[mode] * chosen)
        model = Model(self.cells, self.predictor, self._report)
        each = 32 * len(self._table[0]) * packed.width(model.predictor.ensemble.ranks[mode])
        for batch in (labels[run] for run in batches.cut(np.full(len(labels), each))):
            precision, pull = self._prior(model, mode, batch)
            precision = np.broadcast_to(precision, (*pull.shape[:2], precision.shape[2]))
            noise = self._rng.standard_normal(pull.shape) if self._recipe.drawn else None
            for run in whole_labels(self.counts[mode][batch]):
                prior, own_noise = (
                    (precision[:, run], pull[:, run]),
                    None if noise is None else noise[:, run].copy(),
                )
                self._solve(model, mode, batch[run], cells, prior, own_noise)
        self._informed[self._rows[mode]][labels] = True
        if priors := model.predictor.low_rank.priors_of(mode):
            priors.new[labels] = False

    def _solve(
        self,
        model: Model,
        mode: int,
        labels: Ints,
        cells: LabelCells,
        prior: tuple[Floats, Floats],
        noise: Floats | None,
    ) -> None:
        low_rank = model.predictor.low_rank
        *earlier, last = cells.pieces(labels[0], labels[-1] + 1)
        for places in earlier:  # of a label with so many cells that its row hardly moves
            evidence, owners, start = self._evidence(model, mode, labels, places)
            prior = evidence.added_to(*prior, owners, start)
        evidence, owners, start = self._evidence(model, mode, labels, last)
        solve = partial(solve_members, precision=prior[0], pull=prior[1], owners=owners, noise=noise)
        means, covariances = evidence.solved(solve, owners, start)
        rows = self._rows[mode].start + labels
        padded = np.zeros((len(rows), *self._table.shape[1:]), low_rank.ensemble.dtype)
        padded[:, :, : means.shape[2]] = means.swapaxes(0, 1)
        if found := low_rank.ensemble.quantization:
            self._table[rows], self._steps[rows] = found.encoded(padded, mode)
        else:
            self._table[rows] = padded
        if self._covered[mode]:
            self._covariances[self._slots[rows], :, : covariances.shape[2]] = covariances.swapaxes(0, 1)
        else:
            self._slots[rows] = -1

    def _evidence(
        self, model: Model, mode: int, labels: Ints, places: Ints
    ) -> tuple[Evidence, Ints, Moments | None]:
        """With each cell's number among the labels, and where Newton's steps start."""
        low_rank, index = model.predictor.low_rank, self.cells.index.take(places, axis=1)
        located, owners, copies = low_rank.locate(index), np.searchsorted(labels, index[mode]), None
        if model.predictor.repeat_correlation:
            cell = np.cumsum(first_of_each_cell(index))
            copies = np.bincount(cell)[cell]
        start = None
        if not (have_fixed_sites(model.predictor.slices) or low_rank.without_cells(located)[:, mode].any()):
            start = low_rank.moments(located)
            start = start._replace(variance=start.variance * (self._recipe.rows != "point"))
        return Evidence(model, mode, located, self.cells.values[places], copies), owners, start

    def _prior(self, model: Model, mode: int, labels: Ints) -> tuple[Floats, Floats]:
        trend = model.predictor.time_rows
        if not (isinstance(trend, TrendRows) and trend.mode == mode and self.line):
            return prior_of(model, mode, labels)
        means, precisions = time_prior(trend, self.line.times, labels)
        pull = np.einsum("isrq,isq->sir", precisions, means)
        return packed.pack(with_background(model, mode, precisions)).swapaxes(0, 1), pull

    def _with_own_slots(self, covariances: Floats) -> Floats:
        """Fresh labels have shared their prior's covariance. Their own go last, so that no other moves."""
        parts = zip(self._rows, self.fresh, self._covered, strict=True)
        rows = np.concatenate(
            [rows.start + np.flatnonzero(fresh & covered) for rows, fresh, covered in parts]
        )
        covariances, first = np.concatenate([covariances, covariances[self._slots[rows]]]), len(covariances)
        self._slots[rows] = first + np.arange(len(rows))
        return covariances


def _sources(ensemble: Ensemble, places: list[Ints], shape: tuple[int, ...]) -> Ints:
    """For each row of the new table, its row in the old one. A new label starts from the prior's."""
    blocks = []
    for first, old, size in zip(ensemble.firsts, places, shape, strict=True):
        labels = np.full(size, first + UNKNOWN)
        labels[old] = first + np.arange(len(old))
        blocks += [np.arange(first - SPECIAL_ROWS, first), labels]
    return np.concatenate(blocks)


def _grown(priors: LabelPriors, places: Ints, size: int) -> LabelPriors:
    """The new labels have no attributes, and so no shift."""
    new, shifts = np.zeros(size, bool), np.zeros((size, *priors.shifts.shape[1:]), priors.shifts.dtype)
    new[places], shifts[places] = priors.new, priors.shifts
    return replace(priors, new=new, shifts=shifts)
