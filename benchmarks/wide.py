"""Every kind, likelihood, layout and order at two sizes, to find what is out of line. No peers."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks.planted import cp_at
from benchmarks.suite import Line, Options, Table
from benchmarks.timing import timed
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations
from tuckerbox.fitting import fit
from tuckerbox.spec import parse_spec

SWEEPS = 10
CELLS = 50_000
CORE = 512
DENSITY = {"complete": 1.0, "gappy": 0.7, "sparse": 0.001, "skewed": 0.001}
KINDS = ["cp", "tucker", "hosvd", "ptucker", "etf", "betf", "bayesian_cp", "bayesian_tucker", "dynamic"]
FAMILIES = ["student_t", "bernoulli", "poisson", "negative_binomial", "gamma", "sqrt_gaussian"]


def cells_of(count: int, order: int, layout: str, family: str) -> Observations:
    rng, side = np.random.default_rng(0), round((count / DENSITY[layout]) ** (1 / order))
    if layout in ("complete", "gappy"):
        index = np.array((rng.random((side,) * order) < DENSITY[layout]).nonzero())
    else:
        index = (side * rng.random((order, count)) ** (4 if layout == "skewed" else 1)).astype(int)
    f = cp_at([rng.standard_normal((side, 4)) for _ in range(order)], index) / 2
    values = f + 0.3 * rng.standard_normal(len(f))
    if family == "bernoulli":
        values = values > 0
    elif family in ("poisson", "negative_binomial", "gamma", "sqrt_gaussian"):
        values = 1 + rng.poisson(np.exp(1 + np.tanh(f)))
    return Observations.from_cells(
        tuple(Mode(f"m{m}", pa.array(range(side))) for m in range(order)), index, values
    )


def row(kind: str, order: int, layout: str, family: str, options: Options) -> Iterator[Line]:
    rank = 16 if "cp" in kind else 8 if kind == "dynamic" else min(16, round(CORE ** (1 / order)))
    fields = {"kind": kind, "rank": rank, "likelihood": family, "max_sweeps": SWEEPS}
    spec = parse_spec(fields | ({"time": {"mode": "m0"}} if kind == "dynamic" else {}))
    small, large = (
        cells_of(round(CELLS * times * options.scale), order, layout, family) for times in (1, 10)
    )
    run = partial(fit, threads=options.threads)
    run(large, spec.model_copy(update={"max_sweeps": 1}))  # loads the kernels
    run(small, spec)
    seconds = [timed(partial(run, cells, spec))[1].cpu for cells in (small, large)]
    yield [rank, *seconds, seconds[1] / seconds[0]]


SETTINGS = [
    *((kind, 3, layout, "gaussian") for kind in KINDS for layout in DENSITY),
    *(
        (kind, order, layout, "gaussian")
        for kind in ("cp", "tucker", "betf", "bayesian_cp")
        for order in (2, 4, 6)
        for layout in ("gappy", "sparse")
    ),
    *((kind, 3, "gappy", family) for kind in ("betf", "bayesian_cp") for family in FAMILIES),
]

TABLES = [
    Table(
        "wide",
        f"CPU seconds of a whole fit of {SWEEPS} sweeps, in-process. One run each.",
        ["rank", f"{CELLS:,} cells", f"{10 * CELLS:,} cells", "ratio"],
        {" ".join(map(str, setting)): partial(row, *setting) for setting in SETTINGS},
    )
]
