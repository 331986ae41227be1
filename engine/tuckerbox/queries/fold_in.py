"""Rows for new or changed labels, from their cells and the fitted rest of the model, for one request."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tuckerbox.algebra import cell_kernels, cholesky, packed
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.implicit import Confidence
from tuckerbox.data.labels import meaning
from tuckerbox.data.modes import UNKNOWN
from tuckerbox.errors import InvalidInput
from tuckerbox.likelihoods.slices import Selection, all_gaussian
from tuckerbox.model import Model
from tuckerbox.model.ensemble import FIRST_EXTRA, ExtraRows
from tuckerbox.model.kinds import learns_priors
from tuckerbox.model.time_rows import WalkRows
from tuckerbox.queries import pooled
from tuckerbox.queries.cache import derived, slice_metrics, training_cells
from tuckerbox.queries.cells import Cells, check_values, from_records
from tuckerbox.queries.designs import Designs
from tuckerbox.queries.times import times_of
from tuckerbox.queries.unknown import unknown_in_history
from tuckerbox.queries.walks import Walk

MAX_LABELS = 100
NEWTON_STEPS = 12
TIE_BREAK = 1e-3  # a ridge shrinks a row to zero; the usual row only orders what that leaves equal
_ANY_TIME = np.zeros(1)


def read(model: Model, history: Sequence[Mapping[str, Any]]) -> Cells:
    cells = from_records(model.modes, history, with_values=True, field="history")
    check_values(model, cells)
    return cells


def for_cells(
    model: Model, cells: Cells, history: Sequence[Mapping[str, Any]]
) -> tuple[Ints, ExtraRows, Mask]:
    """The cells' index, pointing at new rows for the labels that the history is about.

    The mask (n, order) has the modes in which a cell's history has an unknown label.
    """
    past = read(model, history)
    mode = _subject(model, past, cells)
    theirs, asked = _identities(past, mode), _identities(cells, mode)
    numbers = {identity: number for number, identity in enumerate(dict.fromkeys(theirs))}
    if len(numbers) > MAX_LABELS:
        raise InvalidInput(
            f"history: it is about {len(numbers)} labels of {model.modes[mode].name!r} and may be about "
            f"{MAX_LABELS}; send that many rows as an update"
        )
    owner = np.array([numbers[identity] for identity in theirs])
    askers = np.array([numbers.get(identity, -1) for identity in asked])
    index, times, rows = cells.index.copy(), times_of(model, cells), list[ExtraRows]()
    strangers = unknown_in_history(model, past, mode, cells.refuse_unknown)
    unknown = np.zeros(index.T.shape, bool)
    for n in range(len(numbers)):
        own = askers == n
        unknown[own] = strangers[owner == n].any(axis=0)
        at, which = times_asked(model, index[:, own], None if times is None else times[own])
        index[mode, own] = FIRST_EXTRA - sum(len(r.means) for r in rows) - which
        rows.append(row(model, mode, past, at, owner == n))
    extra = ExtraRows(np.vstack([r.means for r in rows]), np.vstack([r.covariances for r in rows]))
    return index, extra, unknown


def times_asked(model: Model, index: Ints, times: Floats | None) -> tuple[Floats, Ints | int]:
    """The times at which these cells need a label's row, and which each needs. One serves if rows stay."""
    if isinstance(time_rows := model.predictor.time_rows, WalkRows):
        return np.unique(time_rows.cell_times(index, times), return_inverse=True)
    return _ANY_TIME, 0


def row(model: Model, mode: int, past: Cells, at: Floats, own: Mask | slice = slice(None)) -> ExtraRows:
    """One label's posterior in each member. Its training cells count too, unless they are restated."""
    index, values, times = _with_training(model, mode, past, own)
    if pooled.only_scales(model, mode):
        return pooled.standing_row(model, mode, index)
    model, mode, index, values, times = pooled.narrowed(model, mode, index, values, times)
    predictor, rank = model.predictor, model.predictor.ensemble.ranks[mode]
    ensemble, designs = predictor.ensemble, Designs(predictor, mode, index, times)
    precision, pull = _prior(model, mode)
    exact = all_gaussian(predictor.slices)
    f, time_rows = None, predictor.time_rows
    walk = (
        Walk(time_rows, mode, time_rows.cell_times(index, times), at)
        if isinstance(time_rows, WalkRows)
        else None
    )
    solve = walk.solve if walk else solve_members
    for _ in range(NEWTON_STEPS):
        if _has_background(model):
            weights, targets = _sites_over_background(model, mode, index, values)
        else:
            weights, targets = _sites(model, index, designs.rows, values, f, designs.doubt)
        means, covariances = solve(designs, weights, targets, precision, pull)
        if exact:
            break
        fitted = np.empty(len(values))
        for cells, design in designs:
            by_cell = means[None, walk.of_cells[cells]] if walk else means[:, None]
            fitted[cells] = np.einsum("snr,snr->n", design[:, :, :rank], by_cell) / ensemble.members
        f = fitted if f is None else f + np.clip(fitted - f, -1.0, 1.0)
    if walk:
        return ensemble.extra_rows(means[walk.asked, None], covariances[:, None])
    return ensemble.extra_rows(means[None], covariances[None])


def solve_members(
    designs: Iterable[tuple[Selection, Floats]],
    weights: Floats,
    targets: Floats,
    precision: Floats,
    pull: Floats,
) -> tuple[Floats, Floats]:
    """Means and covariances, from batches of `Designs`, sites (n,) and a prior by member."""
    for cells, design in designs:
        grams, rights = _systems(design, weights[cells], targets[cells], pull.shape[1])
        precision, pull = grams + precision, rights + pull
    means, covariances = np.empty(pull.shape), np.empty(precision.shape)
    cholesky.solve(np.zeros(precision.shape[1]), 1.0, precision, pull, cholesky.NOTHING, means, covariances)
    return means, covariances


def _systems(designs: Floats, weights: Floats, targets: Floats, rank: int) -> tuple[Floats, Floats]:
    """What these cells add to each member's packed precision, and to its precision times mean."""
    members, count, width = designs.shape
    grams, rights = (np.empty((members, size), designs.dtype) for size in (packed.width(rank), rank))
    table = designs.transpose(1, 0, 2).reshape(-1, width)  # as they lie in memory
    cells = np.arange(len(table), dtype=np.int32).reshape(count, members).T.ravel()[:, None]
    w, h = sites = np.empty((2, members * count), designs.dtype)
    sites.reshape(2, members, count)[:] = np.array([weights, targets])[:, None]
    cell_kernels.cp_systems(table, cells, np.arange(members + 1) * count, w, h, grams, rights)
    return grams, rights


def _sites(
    model: Model, index: Ints, rows: Ints, values: Floats, f: Floats | None, doubt: Floats
) -> tuple[Floats, Floats]:
    weights, targets = np.empty(len(values)), np.empty(len(values))
    for cells, predictive in model.predictor.by_slice(index, rows, 0 * doubt if f is None else f, doubt):
        part, m = predictive.slice, predictive.m
        y = part.standard(values[cells])
        if f is None and not all_gaussian([part]):
            (m, weight), slope = part.family.start(y, part.offset), np.zeros(1)
        else:
            _, slope, weight = part.family.expected(y, m, 0.0, predictive.phi)
            weight = part.family.steadied(slope, weight)
        kept = 1 / (1 + weight * predictive.v)
        weights[cells], targets[cells] = kept * weight, kept * (weight * (m - part.offset) + slope)
    return weights, targets


def _sites_over_background(model: Model, mode: int, index: Ints, values: Floats) -> tuple[Floats, Floats]:
    """The prior counts every cell as a zero of weight 1, so a listed cell brings only the difference."""
    [part], weight = model.predictor.slices, np.ones(len(values))
    if model.observations.absent == "implicit":
        weight, values = _confidence(model).weights(index, values, mode), values > 0
    return (weight - 1) / part.dispersion, weight * values / part.scale / part.dispersion


@derived
def _confidence(model: Model) -> Confidence:
    return Confidence.of(model.observations, model.report.spec)


def _has_background(model: Model) -> bool:
    """Whether the cells that a history leaves out count as zeros."""
    first = model.predictor.slices[0]
    plain = model.predictor.by is None and first.name == "gaussian" and not first.offset
    return plain and model.observations.absent != "missing"


@derived
def _prior(model: Model, mode: int) -> tuple[Floats, Floats]:
    """Each member's packed precision and precision times mean, the absent zeros included."""
    mean, covariance = model.predictor.ensemble.prior(mode)
    precision = cholesky.inverse(covariance)
    pull = np.einsum("srq,sq->sr", precision, mean)
    if model.observations.absent == "implicit" and not learns_priors(model.report.spec):
        pull *= TIE_BREAK
    if _has_background(model):
        precision += slice_metrics(model, mode) / model.predictor.slices[0].dispersion
    return packed.pack(precision), pull


def _with_training(
    model: Model, mode: int, past: Cells, chosen: Mask | slice
) -> tuple[Ints, Floats, Floats | None]:
    index, values, times = past.index[:, chosen], past.values[chosen], times_of(model, past)
    own = training_cells(model, mode, index[mode, 0])
    own = own[~model.wild[own]] if len(model.set_aside) else own
    if len(own):
        restated = set(map(tuple, index.T.tolist()))
        own = own[[tuple(cell) not in restated for cell in model.observations.index[:, own].T.tolist()]]
    return (
        np.concatenate([index, model.observations.index[:, own]], axis=1),
        np.concatenate([values, model.observations.values[own]]),
        None if times is None else np.append(times[chosen], np.full(len(own), np.nan)),
    )


def _subject(model: Model, past: Cells, cells: Cells) -> int:
    """The mode that a history is about: one with new labels, else one whose labels the query shares."""

    def fitness(mode: int) -> tuple[bool, float, int]:
        theirs, asked = set(_identities(past, mode)), _identities(cells, mode)
        new = any(isinstance(identity, tuple) and identity in theirs for identity in asked)
        shared = sum(identity in theirs for identity in asked)
        return new, shared / len(theirs), len(model.modes[mode]) > 10

    time_rows = model.predictor.time_rows
    taken = model.predictor.by, time_rows.mode if time_rows else None
    free = [mode for mode in range(len(model.modes)) if mode not in taken]
    if not free:
        raise InvalidInput(
            "history: this model has only a time mode and a mode of measurements; send an update"
        )
    return max(free, key=fitness)


def _identities(cells: Cells, mode: int) -> list[Any]:
    """What tells labels apart: their position, or for those that the model lacks, their meaning."""
    identities: list[Any] = cells.index[mode].tolist()
    unknown = np.flatnonzero(cells.index[mode] == UNKNOWN)
    for number, label in zip(unknown.tolist(), cells.labels(mode, unknown), strict=True):
        identities[number] = (meaning(label),)
    return identities
