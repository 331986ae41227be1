"""A large matrix times one of few columns. BLAS first repacks the large one, which takes as long again."""

import numpy as np
from llvmlite import binding

from tuckerbox import parallel
from tuckerbox.algebra.cell_kernels import TILE, add_tile
from tuckerbox.algebra.simd import LANES, kernel, prefetch
from tuckerbox.algebra.sparse import aligned_zeros, stack
from tuckerbox.arrays import Floats

LEAST_SIZE = 1_000_000  # a smaller matrix stays in the cache, where BLAS does as well
ROWS = 2048  # of the result or of `right`, that stay in the cache
STREAMS = 32  # rows of a transposed matrix that are read side by side
AHEAD = 4 * LANES
WIDE_REGISTERS = binding.get_host_cpu_features().get("avx512f", False)  # in others, a tile's sums do not fit


def matmul(left: Floats, right: Floats) -> Floats:
    """`left @ right`. `left` may be the transpose of a contiguous matrix."""
    rank, tiles = right.shape[1], len(left) // TILE
    suited = left.dtype == np.float32 and left.flags.forc and left.size >= LEAST_SIZE and rank <= LANES
    if not (suited and WIDE_REGISTERS):
        return parallel.matmul(left, right)
    padded, out = stack([right], np.float32), aligned_zeros((len(left), LANES), np.float32)
    across = not left.flags.c_contiguous
    pieces = parallel.spans(tiles, TILE * len(right), shortest=LANES if across else 1)

    def fill(span: slice) -> None:
        for start in range(TILE * span.start, TILE * span.stop, ROWS):
            _tiles(left.T, padded, start, min(start + ROWS, TILE * span.stop), across, out)

    parallel.each(fill, pieces)
    out[TILE * tiles :] = left[TILE * tiles :] @ padded
    return out[:, :rank]


@kernel
def _tiles(left: Floats, right: Floats, start: int, stop: int, across: bool, out: Floats) -> None:
    """out[start:stop] = left[:, start:stop]' right. `across` says that a row of `left` is contiguous."""
    depth = STREAMS if across else ROWS
    for first in range(0, len(right), depth):
        count, these, those = min(depth, len(right) - first), left[first:], right[first:]
        for r in range(start, stop, TILE):
            ahead = r + AHEAD if r + AHEAD < stop else depth * left.shape[1] + r + AHEAD - (stop - start)
            for n in range(count if across and r % LANES == 0 else 0):
                prefetch(these, n * left.shape[1] + ahead)
            add_tile(these, those, count, r, 0, out, first == 0)
