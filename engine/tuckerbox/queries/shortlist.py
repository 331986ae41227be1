"""Rough scores for all the labels of a mode, at a fraction of the cost of the members' exact mean."""

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.ensemble import FIRST_EXTRA, ExtraRows
from tuckerbox.model import Model
from tuckerbox.modes import UNKNOWN
from tuckerbox.queries.derived import derived, slice_metrics

SKETCH_ROWS = 4000


def rough_scores(
    model: Model, target: int, context: Ints, extra: ExtraRows | None, times: Floats | None
) -> Floats:
    """The linear predictor of each label in this context, as float32."""
    index = context[:, None]
    rows = model.predictor.rows(np.where(index <= FIRST_EXTRA, UNKNOWN, index) if extra else index)
    ensemble, cells = model.predictor.placed(index, rows, extra, times)
    design = ensemble.designs(cells, target)[0, :, : ensemble.ranks[target]].astype(np.float32).ravel()
    columns, reduction = _compressed(model, target)
    return np.asarray((design if reduction is None else reduction @ design) @ columns)


@derived
def _compressed(model: Model, mode: int) -> tuple[Floats, Floats | None]:
    """(D, I) columns, and the map from the members' stacked designs to D numbers.

    The members' mean is a matrix of rank members x R, but draws of one posterior agree, so that its leading
    singular vectors carry the ranking. They are found from a sample of the rows, in the slices' metric.
    """
    factor = model.predictor.ensemble.factor(mode)
    size, members, rank = factor.shape
    if members == 1:
        return np.ascontiguousarray(factor[:, 0].T, np.float32), None
    values, vectors = np.linalg.eigh(slice_metrics(model, mode))
    lengths = np.sqrt(np.maximum(values, 1e-8 * values.max(axis=1, keepdims=True) + 1e-300))[:, None, :]
    sample = np.einsum("isr,srq->isq", factor[:: size // SKETCH_ROWS + 1], vectors * lengths, optimize=True)
    sample = sample.reshape(len(sample), -1)
    basis = np.random.default_rng(0).standard_normal((members * rank, min(2 * rank + 8, members * rank)))
    for _ in range(3):
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    basis = basis.reshape(members, rank, -1)
    into, out_of = (
        ((vectors * scale) @ basis).reshape(members * rank, -1) for scale in (lengths, 1 / lengths)
    )
    blocks = [
        factor[start : start + 4096].reshape(-1, members * rank) @ into for start in range(0, size, 4096)
    ]
    return np.ascontiguousarray(np.vstack(blocks).T, np.float32), np.ascontiguousarray(out_of.T, np.float32)
