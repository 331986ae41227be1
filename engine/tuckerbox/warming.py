"""Small, short jobs, which compile or load the kernels that jobs with no spec need."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tuckerbox import fitting
from tuckerbox.data.events import Events
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations
from tuckerbox.spec import parse_spec


def _job(shape: tuple[int, ...], count: int, log: bool = False, **spec: Any) -> None:
    """On distinct cells: events, or values of rank one with a little noise."""
    rng = np.random.default_rng(0)
    modes = tuple(Mode(name, pa.array(range(size))) for name, size in zip("abc", shape, strict=False))
    index = np.array(np.unravel_index(rng.choice(np.prod(shape), count, replace=False), shape), np.int32)
    if log:
        events = Events.in_order(index, np.ones(count), np.arange(float(count)))
        cells = replace(Observations.from_cells(modes, index, np.ones(count), "implicit"), events=events)
    else:
        values = (2 + np.sin(index * np.pi / 2 + 1)).prod(axis=0) + 0.1 * rng.standard_normal(count)
        cells = Observations.from_cells(modes, index, values)
    for array in cells.index, cells.values:  # as in a mapped file, for which a kernel is compiled apart
        array.setflags(write=False)
    fitting.fit(cells, parse_spec({"max_sweeps": 2} | spec), threads=1)


STEPS: tuple[Callable[[], None], ...] = (
    partial(_job, (12, 12, 12), 200),
    partial(_job, (400, 400, 400), 32_000, kind="bayesian_cp", rank=16),  # large enough for float32
    partial(_job, (6, 6, 6), 180, kind="bayesian_tucker", rank=2),
    partial(_job, (4, 32), 120, time={"mode": "b"}),
    partial(_job, (40, 40), 300, log=True),
    partial(_job, (140, 140), 8000, log=True, kind="cp", rank=64),
)
"""The most often needed first."""
