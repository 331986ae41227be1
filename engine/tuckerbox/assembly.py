"""From the members of a run to a predictor, not yet calibrated."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuckerbox.algebra import packed
from tuckerbox.algebra.sparse import aligned_zeros
from tuckerbox.arrays import Floats, Mask
from tuckerbox.calibration import Calibration
from tuckerbox.ensemble import SPECIAL_ROWS, Ensemble, covariance_width, table_width
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.member import Member
from tuckerbox.inference.run import Run
from tuckerbox.modes import UNKNOWN
from tuckerbox.observations import Observations
from tuckerbox.predictor import Predictor
from tuckerbox.priors.normal import LearnedPrior, NormalPrior
from tuckerbox.slices import Slice, standardised


def assemble(run: Run, observations: Observations, by: int | None) -> Predictor:
    members = sorted(run.members, key=lambda member: member.loss)
    informed = _informed(observations)
    ensemble = _ensemble(members, informed, np.dtype(run.dtype))
    slices = _slices(members, observations, informed, by)
    predictor = Predictor(
        ensemble,
        np.concatenate([np.r_[True, False, mask] for mask in informed]),
        np.concatenate([_noise(members, mode, mask) for mode, mask in enumerate(informed)]),
        by,
        slices,
        (Calibration(),) * len(slices),
        run.core_variance,
        interaction_variance=0.0,
    )
    return replace(predictor, interaction_variance=_interaction_variance(predictor, observations))


def _informed(observations: Observations) -> list[Mask]:
    zeros_inform = observations.absent == "zero"
    return [
        (np.bincount(labels, minlength=size) > 0) | zeros_inform | (not len(labels))
        for labels, size in zip(observations.index, observations.shape, strict=True)
    ]


def _ensemble(members: Sequence[Member], informed: list[Mask], dtype: np.dtype) -> Ensemble:
    first = members[0].blocks
    ranks, sizes = tuple(rows.mean.shape[1] for rows in first.rows), tuple(map(len, informed))
    # A row's own covariance is kept if it has one; the prior's always is, and the average has none.
    covered = np.concatenate(
        [np.r_[False, True, np.full(len(r.mean), r.covariance is not None)] for r in first.rows]
    )
    table = aligned_zeros((len(covered), len(members), table_width(ranks)), dtype)
    covariances = np.zeros((covered.sum(), len(members), covariance_width(ranks)), dtype)
    for number, member in enumerate(members):
        row = slot = 0
        for rows, prior, mask in zip(member.blocks.rows, member.priors, informed, strict=True):
            means, spreads = _block(rows, prior, mask)
            table[row : row + len(means), number, : means.shape[1]] = means
            covariances[slot : slot + len(spreads), number, : spreads.shape[1]] = spreads
            row, slot = row + len(means), slot + len(spreads)
    cores = [member.blocks.core for member in members if member.blocks.core]
    folded = [packed.fold_core(core.covariance, ranks) for core in cores if core.covariance is not None]
    return Ensemble(
        ranks,
        sizes,
        table,
        covariances,
        np.where(covered, np.cumsum(covered) - 1, -1).astype(np.int32),
        np.array([core.mean for core in cores], dtype) if cores else None,
        np.array(folded, dtype) if folded else None,
    )


def _block(rows: Rows, prior: NormalPrior, informed: Mask) -> tuple[Floats, Floats]:
    """One member's rows of one mode, after its average and its prior; and the covariances that they have."""
    known = rows.mean if informed.all() else rows.mean[informed]
    centre = average = known.mean(axis=0, dtype=np.float64)
    if isinstance(prior, LearnedPrior):
        centre, spread = prior.mean, np.linalg.inv(prior.precision)
    else:
        spread = (known - centre).T @ (known - centre) / max(len(known) - 1, 1)
    means = np.vstack([average, centre, np.where(informed[:, None], rows.mean, centre)])
    spreads = packed.pack(spread)[None]
    if rows.covariance is not None:
        spreads = np.vstack([spreads, rows.covariance], dtype=rows.covariance.dtype).clip(-1e30, 1e30)
    return means, spreads


def _noise(members: Sequence[Member], mode: int, informed: Mask) -> Floats:
    if not members[0].label_noise:
        return np.ones(len(informed) + SPECIAL_ROWS)
    factors = np.mean([member.label_noise[mode] for member in members], axis=0)
    return np.r_[np.full(SPECIAL_ROWS, factors[informed].mean()), factors]


def _slices(
    members: Sequence[Member], observations: Observations, informed: list[Mask], by: int | None
) -> tuple[Slice, ...]:
    slices = tuple(
        replace(
            parts[0],
            offset=float(np.mean([part.offset for part in parts])),
            dispersion=float(np.mean([part.dispersion for part in parts])),
        )
        for parts in zip(*(member.slices for member in members), strict=True)
    )
    if by is None:
        return slices
    # Of a measurement never seen, not even the units are known: all values are pooled to answer for it.
    pooled = replace(standardised("gaussian", observations.values), dispersion=1.0)
    return (*(part if seen else pooled for part, seen in zip(slices, informed[by], strict=True)), pooled)


def _interaction_variance(predictor: Predictor, observations: Observations) -> float:
    """A cell of unknown labels only should vary as much as the fitted cells do."""
    ensemble, step = predictor.ensemble, len(observations.values) // 2000 + 1
    if not len(observations.values):
        return 0.0
    fitted, _ = ensemble.moments(predictor.rows(observations.index[:, ::step]))
    _, parts = ensemble.moments(ensemble.firsts[None] + UNKNOWN)
    return max(float(fitted.var() - parts.sum()), 0.0)
