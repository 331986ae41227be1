"""Non-negative least squares from the normal equations."""

import numpy as np

from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Floats

PASSES = 20


@kernel
def descend(matrices: Floats, rights: Floats, rows: Floats) -> None:
    """Lower u' A_i u / 2 - b_i' u over u >= 0 by coordinate descent, in place from rows[i].

    matrices (I, R, R), or (1, R, R) for one that all rows share; rights and rows (I, R).
    """
    rank = rows.shape[1]
    slope = np.empty(rank)
    for i in range(len(rows)):
        matrix, row = matrices[min(i, len(matrices) - 1)], rows[i]
        for r in range(rank):
            slope[r] = -rights[i, r]
            for s in range(rank):
                slope[r] += matrix[r, s] * row[s]
        first_gain = 0.0
        for _ in range(PASSES):
            gain = 0.0
            for r in range(rank):
                step = max(-slope[r] / matrix[r, r], -row[r]) if matrix[r, r] > 0 else 0.0
                if step != 0:
                    row[r] += step
                    gain += step * step * matrix[r, r]
                    for s in range(rank):
                        slope[s] += step * matrix[r, s]
            first_gain = max(first_gain, gain)
            if gain <= 1e-4 * first_gain:
                break
