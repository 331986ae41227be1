"""Rough scores for all the labels of a mode, at a fraction of the cost of the members' exact mean."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Floats, Ints
from tuckerbox.model import Model
from tuckerbox.queries.cache import derived, slice_metrics

SKETCH_ROWS = 4000
BLOCK = 2048
_NO_OFFSETS = np.empty(0, np.float32)


@dataclass(frozen=True, eq=False)
class Codes:
    """The map from a design to D weights, and each label as D bytes and a length, to scan quickly."""

    reduction: Floats
    codes: Ints
    lengths: Floats

    @classmethod
    def of(cls, columns: Floats, reduction: Floats) -> Self:
        """From the labels' numbers (D, I)."""
        spare = (0, -len(columns) % 4), (0, 0)
        columns = np.pad(columns - columns.mean(axis=1, keepdims=True), spare)
        units = columns.std(axis=1, keepdims=True) + 1e-30
        lengths = np.abs(columns / units).max(axis=0) / 127 + 1e-30
        codes = np.rint(columns / units / lengths).astype(np.int8, order="C")
        return cls((np.pad(reduction, spare) * units).astype(np.float32), codes, lengths.astype(np.float32))

    def scores(self, design: Floats, offsets: Floats = _NO_OFFSETS) -> Floats:
        scores = np.empty(len(self.lengths), np.float32)
        scan(self.reduction @ design.astype(np.float32), self.codes, self.lengths, offsets, scores)
        return scores


def rough_scores(model: Model, target: int, designs: Floats) -> Floats:
    """Each label's linear predictor, up to a constant, given what its row multiplies: (members, padded R)."""
    design = designs[:, : model.predictor.ensemble.ranks[target]].ravel() / len(designs)
    return _codes(model, target).scores(design)


@kernel
def scan(weights: Floats, codes: Ints, lengths: Floats, offsets: Floats, out: Floats) -> None:
    """out = lengths * (weights @ codes) + any offsets, for codes (D, I) with D a multiple of 4."""
    for start in range(0, len(out), BLOCK):
        sums = out[start : start + BLOCK]
        sums[:] = 0
        for d in range(0, len(weights), 4):
            a, b, c, e = codes[d, start:], codes[d + 1, start:], codes[d + 2, start:], codes[d + 3, start:]
            p, q, r, s = weights[d], weights[d + 1], weights[d + 2], weights[d + 3]
            for i in range(len(sums)):
                sums[i] += (
                    p * np.float32(a[i]) + q * np.float32(b[i]) + r * np.float32(c[i]) + s * np.float32(e[i])
                )
        scales, more = lengths[start:], offsets[start : start + BLOCK]
        for i in range(len(sums)):
            sums[i] *= scales[i]
        for i in range(len(more)):
            sums[i] += more[i]


@derived
def _codes(model: Model, mode: int) -> Codes:
    return Codes.of(*_compressed(model, mode))


def _compressed(model: Model, mode: int) -> tuple[Floats, Floats]:
    """(D, I) columns, and the map from the members' stacked designs to D numbers.

    The members' mean is a matrix of rank members x R, but draws of one posterior agree, so that its leading
    singular vectors carry the ranking. They are found from a sample of the rows, in the slices' metric.
    """
    ensemble = model.predictor.ensemble
    size, members, rank = ensemble.sizes[mode], ensemble.members, ensemble.ranks[mode]
    if members == 1:
        return np.ascontiguousarray(ensemble.factor(mode, member=0).T, np.float32), np.eye(rank)
    values, vectors = np.linalg.eigh(slice_metrics(model, mode))
    lengths = np.sqrt(np.maximum(values, 1e-8 * values.max(axis=1, keepdims=True) + 1e-300))[:, None, :]
    sample = ensemble.factor(mode, slice(None, None, size // SKETCH_ROWS + 1))
    sample = np.einsum("isr,srq->isq", sample, vectors * lengths, optimize=True).reshape(len(sample), -1)
    basis = np.random.default_rng(0).standard_normal((members * rank, min(2 * rank + 8, members * rank)))
    for _ in range(3):
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    basis = basis.reshape(members, rank, -1)
    into = ((vectors * lengths) @ basis).reshape(members * rank, -1)
    out_of = ((vectors * (1 / lengths)) @ basis).reshape(members * rank, -1)
    blocks = [block.reshape(-1, members * rank) @ into for _, block in ensemble.blocks(mode)]
    return np.ascontiguousarray(np.vstack(blocks).T, np.float32), np.ascontiguousarray(out_of.T, np.float32)
