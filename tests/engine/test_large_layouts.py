"""The routes that only large inputs take, against NumPy's plain answers."""

import numpy as np
import pytest

from tests.engine.planted import listed
from tuckerbox import parallel
from tuckerbox.algebra import thin
from tuckerbox.algebra.dense import DenseLayout


@pytest.mark.parametrize("shape", [(5, 220_003), (203, 5001), (9001, 131)])
@pytest.mark.parametrize("rank", [1, 16])
def test_a_thin_product_is_the_matrix_product_on_any_number_of_threads(shape, rank, monkeypatch):
    monkeypatch.setattr(thin, "WIDE_REGISTERS", True)
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal(shape, np.float32)
    for left in matrix, matrix.T:
        right = rng.standard_normal((left.shape[1], rank), np.float32)
        exact = left.astype(float) @ right
        with parallel.threads(1):
            alone = thin.matmul(left, right)
        np.testing.assert_allclose(alone, exact, atol=2e-5 * np.abs(exact).max())
        with parallel.threads(3):
            np.testing.assert_array_equal(thin.matmul(left, right), alone)


def test_distinct_cells_and_their_gaps_are_laid_out_in_pieces():
    rng = np.random.default_rng(0)
    tensor = rng.random((90, 70, 50)) * (rng.random((90, 70, 50)) < 0.7)
    layout = DenseLayout(tensor.shape, np.array(tensor.nonzero(), np.int32), distinct=True)
    assert np.array_equal(layout.tensor(tensor[tensor > 0], np.float64).array, tensor)
    assert np.array_equal(layout.gaps.index, (tensor == 0).nonzero())


def test_many_cells_are_counted_with_their_repeats_and_rare_labels():
    rng = np.random.default_rng(0)
    index = rng.integers([[90], [90], [90]], size=(3, 300_000))
    index[0, 0] = 91
    cells = listed((93, 90, 90), index, rng.random(300_000))
    assert cells.distinct == len(np.unique(np.ravel_multi_index(index, cells.shape)))
    assert np.flatnonzero(~cells.used_labels[0]).tolist() == [90, 92]
    assert np.array_equal(cells.counts[1], np.bincount(index[1]))
