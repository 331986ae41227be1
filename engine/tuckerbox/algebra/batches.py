"""Work whose memory grows with a request is cut into batches, here and nowhere else."""

import numpy as np

from tuckerbox import supervision
from tuckerbox.arrays import Ints

BATCH_BYTES = 32 * 2**20


def fits(size: int) -> bool:
    return size <= BATCH_BYTES


def cut(sizes: Ints) -> list[slice]:
    """Runs of items, given the bytes that each needs. A run passes BATCH_BYTES by at most its last item."""
    supervision.reserve("batch", 2 * min(int(sizes.sum()), BATCH_BYTES))  # one is made while the last is held
    numbers = (np.cumsum(sizes) - sizes) // BATCH_BYTES
    starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
    return [slice(*ends) for ends in zip(starts, [*starts[1:], len(sizes)], strict=True)]
