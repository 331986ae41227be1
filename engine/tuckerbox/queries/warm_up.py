"""Readies a process that serves queries, by running each kernel on a model of two labels by two."""

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from tuckerbox.algebra.sparse import group, table_width
from tuckerbox.data.label_cells import LabelCells
from tuckerbox.likelihoods import logistic
from tuckerbox.likelihoods.slices import Slice
from tuckerbox.model.ensemble import SPECIAL_ROWS, Ensemble, covariance_width
from tuckerbox.model.low_rank import LowRank
from tuckerbox.model.predictor import Predictor
from tuckerbox.queries.fold_in import solve_members
from tuckerbox.queries.monitor.course import WINDOWS, fit_courses, follow
from tuckerbox.queries.monitor.panel import Panel
from tuckerbox.queries.monitor.seasons import seasonal
from tuckerbox.queries.next_item import distinct, summed_by_item
from tuckerbox.queries.shortlist import scan


def warm_up() -> None:
    """Compile, or load from the cache, the kernels of small queries, so that no request waits for it."""
    threadpool_limits(1, "blas")  # queries bring their own threads, and BLAS's would spin against them
    pa.array([0])  # the first imports pandas, where that is installed
    ranks, rows = (1, 1), 2 * (2 + SPECIAL_ROWS)
    for dtype in np.float32, np.float64:
        table = np.zeros((rows, 1, table_width(ranks)), dtype)
        covariances = np.zeros((1, 1, covariance_width(ranks)), dtype)
        for cores in None, np.zeros((1, *ranks), dtype):
            floats = Ensemble(ranks, (2, 2), table, covariances, np.zeros(rows, np.int32), cores)
            for ensemble in [floats, floats.quantized()] if dtype is np.float32 else [floats]:
                slices = (Slice("gaussian", 0.0, 1.0, 1.0),)
                predictor = Predictor(LowRank(ensemble, np.ones(rows, bool)), slices, np.ones(rows))
                predictor.means(np.array([[0, -1]] * 2))
        designs = [(slice(None), table[:1].copy())]
        solve_members(
            designs, np.ones(1), np.ones(1), np.ones((1, 1, 1)), np.ones((1, 1, 1)), np.zeros(1, int)
        )
    scan(np.zeros(4, np.float32), np.zeros((4, 1), np.int8), *np.zeros((3, 1), np.float32))
    distinct(np.zeros(0, np.int64))
    summed_by_item(np.zeros(0, np.int64), np.zeros((1, 1), np.float32), np.zeros((1, 1)))
    group(np.zeros(1, np.int32), 1)
    LabelCells.of(np.zeros(1, np.int32), np.ones(1, np.int64))
    logistic.expectations(np.zeros(1), 0.0)
    _follow_a_series()  # last, since it takes the longest to compile


def _follow_a_series() -> None:
    steps, every, one = np.arange(16.0), np.ones(16, bool), np.ones(1)
    panel = Panel(np.zeros(16, np.intp), np.arange(16), steps, steps, steps, (4,))
    seasonal(panel, steps, every)
    courses = fit_courses(panel, steps, every, one, one)
    follow(panel, courses, steps, steps, ~every, np.full((1, len(WINDOWS)), np.inf), patience=1)
