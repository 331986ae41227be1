import numpy as np
import pyarrow as pa
import pytest

from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations


def modes_of(shape):
    return tuple(Mode(f"m{number}", pa.nulls(size)) for number, size in enumerate(shape))


@pytest.mark.parametrize("count", [0, 1, 2, 1000, 300_000])
@pytest.mark.parametrize(
    "shape", [(1, 1), (5, 4, 3), (3000, 2000), (2**31 - 1,) * 3, (2, 2**30, 7, 2**30, 2**30)]
)
def test_cells_are_sorted_as_lexsort_sorts_them(shape, count):
    random = np.random.default_rng(0)
    index = np.array([random.choice(random.integers(0, size, 200), count) for size in shape])
    values = random.integers(-3, 3, count) / 2
    order = np.lexsort((values, *index[::-1]))
    for given in (slice(None), order):
        data = Observations.from_cells(modes_of(shape), index[:, given], values[given])
        np.testing.assert_array_equal(data.index, index[:, order])
        np.testing.assert_array_equal(data.values, values[order])


def test_a_gap_is_a_cell_with_no_value_at_all():
    index = np.array([[1, 0, 1, 0, 1], [1, 0, 1, 0, 0]])
    values = np.array([np.nan, np.nan, np.nan, 4, 5])
    zeros = Observations.from_cells(modes_of((2, 2)), index, values, "zero")
    assert zeros.index.T.tolist() == [[0, 0], [1, 0]]
    assert zeros.gaps.T.tolist() == [[1, 1]]
    assert Observations.from_cells(modes_of((2, 2)), index, values).gaps.shape == (2, 0)
