"""How far off a row is that a fixed ridge has shrunk.

Its covariance S = (G + L)^-1 is its error only if rows really come from the ridge's prior N(0, L^-1). If
their second moment is M, the error is S G S + S L M L S: noise, and what the ridge takes away. That is
S + S W S with W = L M L - L, which differs from S where a label has few cells.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from tuckerbox.algebra import query_kernels
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.model.ensemble import Ensemble

SLIGHT = 0.1  # a row is left alone if its variance changes by less, or is less than this share of the noise
ROUNDING = 1e-4  # below this share of S, the difference that is left cannot be trusted


@dataclass(frozen=True, eq=False)
class Shrinkage:
    excess: Floats
    """(order, R, R): each mode's W, padded to the largest rank."""
    loose: Mask
    """The rows of the ensemble's table that it matters for."""

    def __post_init__(self) -> None:
        self.loose.flags.writeable = False  # as when mapped from a file, so one compiled kernel serves

    @classmethod
    def of(
        cls, ensemble: Ensemble, precisions: Mapping[int, Floats], informed: list[Mask], index: Ints
    ) -> Self | None:
        """From L for the modes that have a ridge. None if it matters for no row."""
        excess = np.zeros((len(ensemble.ranks), max(ensemble.ranks), max(ensemble.ranks)))
        loose = np.zeros(len(ensemble.table), bool)
        for mode, precision in precisions.items():
            rank, rows = ensemble.ranks[mode], ensemble.firsts[mode] + np.flatnonzero(informed[mode])
            diagonal = np.cumsum(np.arange(1, rank + 1)) - 1
            traces = ensemble.covariances[ensemble.slots[rows, None], 0, diagonal].sum(axis=1, dtype=float)
            moment = _second_moment(ensemble.table[rows, 0, :rank], traces)
            excess[mode, :rank, :rank] = precision @ moment @ precision - precision
            counts = np.bincount(index[mode], minlength=ensemble.sizes[mode])[informed[mode]]
            loose[rows] = (traces * np.linalg.norm(excess[mode], 2) > SLIGHT) & (rank > SLIGHT * counts)
        return cls(excess, loose) if loose.any() else None

    def touches(self, rows: Ints) -> bool:
        return query_kernels.any_marked(self.loose, rows)

    def parts(self, ensemble: Ensemble, rows: Ints, cells: Ints) -> Floats:
        """a' S W S a, laid out as the parts of `ensemble.moments(cells)`. `rows` are the model's own."""
        parts, loose = np.zeros((len(cells), cells.shape[1] + 1)), self.loose[rows]
        for mode in np.flatnonzero(loose.any(axis=0)).tolist():
            own, rank = cells[loose[:, mode]], ensemble.ranks[mode]
            designs = ensemble.designs(own, mode)[:, 0, :rank].astype(np.float64)
            moves = query_kernels.times_covariances(
                designs, ensemble.covariances, ensemble.slots[own[:, mode]]
            )
            parts[loose[:, mode], mode] = (moves @ self.excess[mode, :rank, :rank] * moves).sum(axis=1)
        return parts


def with_bias(variances: Floats, corrections: Floats) -> Floats:
    return np.asarray(np.maximum(variances + corrections, ROUNDING * variances))


def _second_moment(rows: Floats, traces: Floats) -> Floats:
    """Well-known rows count most: the others are shrunk, and noisy."""
    weights = 1 / np.maximum(traces, 1e-30)
    return np.asarray((rows.T * (weights / weights.sum())) @ rows)
