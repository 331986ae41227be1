"""A start for least-squares CP of a dense tensor: the CP of its Tucker core (Bro and Andersson 1998).

Singular vectors span the components but do not part them, and sweeps from there often end with two merged.
In the core a generalised eigenproblem parts them (Sanchez and Kowalski 1990), and sweeps cost little.
"""

import math
from operator import itemgetter
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.algebra import thin
from tuckerbox.algebra.dense import DenseLayout, DenseTensor
from tuckerbox.algebra.products import others
from tuckerbox.arrays import Floats
from tuckerbox.inference.cell_set import CellSet
from tuckerbox.inference.init_svd import dense_gram, subspace
from tuckerbox.inference.least_squares_cells import LeastSquaresCells

TRIES, SWEEPS = 4, 20
RIDGE = 1e-4  # of a component's own weight, which keeps two from cancelling
LEAST_SHRINKING = 20  # cells for each entry of the core


def factors(cells: CellSet, rank: int, dtype: DTypeLike, rng: np.random.Generator) -> list[Floats] | None:
    """With columns of mean square 1. None where the usual start must do."""
    if not (isinstance(cells, LeastSquaresCells) and isinstance(cells.layout, DenseLayout)):
        return None
    ranks = [min(rank, size) for size in cells.shape]
    spanning = [mode for mode, size in enumerate(cells.shape) if size >= rank]
    if len(ranks) < 3 or len(spanning) < 2 or rank < 2 or cells.listed < LEAST_SHRINKING * math.prod(ranks):
        return None
    (rng,) = rng.spawn(1)  # the usual start is then the same, whether or not this one was tried
    bases, core = _compressed(_filled(cells, dtype), ranks, rng)
    with np.errstate(all="ignore"):
        parts, explained = _decomposed(core, spanning[0], spanning[1], rng)
        products = np.prod([part.T @ part for part in parts], axis=0)
    # The weakest must outweigh the residual: spare components would fit the gaps, and hold on to them.
    if not np.isfinite(products).all() or np.linalg.eigvalsh(products)[0] <= np.vdot(core, core) - explained:
        return None
    found = (basis @ part for basis, part in zip(bases, parts, strict=True))
    return [factor / np.sqrt(np.mean(factor**2, axis=0)) for factor in found]


def _filled(cells: LeastSquaresCells, dtype: DTypeLike) -> Floats:
    """With 0 in the gaps, or else the mean, from which the other cells then depart more to make up."""
    if not cells.gaps_stand_out:
        return cast(DenseTensor, cells.laid_out(dtype).targets).array
    stretched = cells.departures() * (math.prod(cells.shape) / cells.listed)
    return cast(DenseTensor, cells.layout.tensor(stretched, dtype)).array + cells.mean


def _compressed(tensor: Floats, ranks: list[int], rng: np.random.Generator) -> tuple[list[Floats], Floats]:
    """The sequentially truncated HOSVD (Vannieuwenhoven et al. 2012). Each mode goes last once it is done."""
    bases = []
    for size, rank in zip(tensor.shape, ranks, strict=True):
        matrix = tensor.reshape(size, -1)
        start = rng.standard_normal((size, rank)).astype(tensor.dtype)
        bases.append(subspace(dense_gram(matrix), start))
        tensor = thin.matmul(matrix.T, bases[-1])
    return bases, tensor.reshape(ranks).astype(np.float64)


def _decomposed(
    core: Floats, first: int, second: int, rng: np.random.Generator
) -> tuple[list[Floats], float]:
    """Noise mixes the components whose eigenvalues lie close, so the best of several tries goes on."""
    modes = sorted(range(core.ndim), key=(first, second).__contains__)
    tries = (_swept(core, _parted(core, first, second, rng), modes) for _ in range(TRIES))
    return _swept(core, max(tries, key=itemgetter(1))[0], modes * SWEEPS)


def _parted(core: Floats, first: int, second: int, rng: np.random.Generator) -> list[Floats]:
    """Two slices are A D_1 B' and A D_2 B', so A has the eigenvectors of the one over the other."""
    rank = core.shape[first]
    slices = np.moveaxis(core, (first, second), (0, 1)).reshape(rank * rank, -1)
    mixtures = slices @ rng.standard_normal((slices.shape[1], 2))
    one, other = mixtures.T.reshape(2, rank, rank)
    values, vectors = np.linalg.eig(other @ np.linalg.pinv(one))
    parts = [rng.standard_normal((size, rank)) for size in core.shape]
    parts[first] = np.where(values.imag < 0, vectors.imag, vectors.real)  # a complex pair spans a plane
    parts[second] = (np.linalg.pinv(parts[first]) @ one).T
    return parts


def _swept(core: Floats, parts: list[Floats], modes: list[int]) -> tuple[list[Floats], float]:
    """Least squares for these modes in turn. Also gives the sum of squares that the result explains."""
    tensor, order = DenseTensor(core), core.ndim
    for mode in modes:
        gram = np.prod([parts[other].T @ parts[other] for other in others(mode, order)], axis=0)
        gram += np.diag(RIDGE * gram.diagonal() + 1e-100)
        right = tensor.mttkrp(parts, mode)(slice(None))
        parts[mode] = np.linalg.solve(gram, right.T).T
    return parts, float(np.vdot(right, parts[mode]))
