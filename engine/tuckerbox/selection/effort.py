"""How long a chain runs and how many draws it keeps by default: from sizes, never from a clock."""

import math

import numpy as np

from tuckerbox.algebra import packed
from tuckerbox.algebra.sparse import table_width
from tuckerbox.planning import ranks_of, unknowns
from tuckerbox.recipe import SPARE_RANK
from tuckerbox.spec import AnySpec, BayesianCpSpec, BayesianTuckerSpec, PerSlice

WORK = 8e9  # roughly nanoseconds; cheap sweeps are worth running for longer
SWEEPS = (200, 1200)
MEMBERS = (48, 128)
MOST_CHAINS = 12
LEAST_MEMBERS = 8
TABLE_BYTES = 200e6
FEW_CELLS = 20_000
TRIAL_SWEEPS = 60
TRIAL_MEMBERS = 24
RANKING_SWEEPS = 6


def with_effort(spec: AnySpec, cells: int, shape: tuple[int, ...]) -> AnySpec:
    if not isinstance(spec, BayesianCpSpec | BayesianTuckerSpec) or spec.inference != "draws":
        return spec
    ranks = ranks_of(spec, len(shape))
    affordable = min(WORK / sweep_cost(spec, cells, shape), cells / 3)
    sweeps = spec.max_sweeps or int(np.clip(affordable, *SWEEPS)) // 50 * 50
    members = np.clip(sweeps // 12, *MEMBERS) if isinstance(spec, BayesianCpSpec) else 32
    members = max(min(members, TABLE_BYTES // (4 * sum(shape) * table_width(ranks))), LEAST_MEMBERS)
    chains = spec.chains or _chains(spec, sweeps, cells, shape)
    return spec.model_copy(
        update={"max_sweeps": sweeps, "members": spec.members or int(members), "chains": chains}
    )


def _chains(
    spec: BayesianCpSpec | BayesianTuckerSpec, sweeps: int, cells: int, shape: tuple[int, ...]
) -> int:
    """One chain stays near one of CP's many good solutions, so several short ones average better."""
    ranks = ranks_of(spec, len(shape))
    if isinstance(spec, BayesianTuckerSpec) or ranks[0] < SPARE_RANK:
        return 1
    names = spec.likelihood.families.values() if isinstance(spec.likelihood, PerSlice) else [spec.likelihood]
    if len(shape) == 2 or set(names) == {"bernoulli"}:
        length = 500  # a matrix's solutions are all alike, and flags say so little that factors grow slowly
    else:
        length = 100 if unknowns(shape, ranks, False) > cells else 200
    in_time = min(sweeps, (spec.time_limit or math.inf) * 1e9 / sweep_cost(spec, cells, shape))
    return int(np.clip(in_time // length, 1, MOST_CHAINS))


def shortened(spec: AnySpec, cells: int, shape: tuple[int, ...]) -> AnySpec:
    """The spec as a trial: just long enough to tell it from the others."""
    full = with_effort(spec, cells, shape)
    if full is spec:
        sweeps = RANKING_SWEEPS if spec.confidence else TRIAL_SWEEPS
        return spec.model_copy(
            update={"max_sweeps": min(spec.max_sweeps or sweeps, sweeps), "tolerance": 1e-4}
        )
    assert isinstance(full, BayesianCpSpec | BayesianTuckerSpec)
    assert full.max_sweeps
    assert full.members
    # On few cells one short chain can go far astray, which the final fit's several would not.
    chains = min(full.chains or 1, 2 if cells < FEW_CELLS else 1)
    sweeps = min(full.max_sweeps, TRIAL_SWEEPS * (2 if cells < FEW_CELLS else 1))
    members = min(full.members, max(TRIAL_MEMBERS, sweeps // 3))
    return full.model_copy(update={"max_sweeps": sweeps, "members": members, "chains": chains})


def sweep_cost(spec: AnySpec, cells: int, shape: tuple[int, ...]) -> float:
    """In rough nanoseconds on one core."""
    ranks = ranks_of(spec, len(shape))
    width = packed.width(max(ranks))
    size = math.prod(shape)
    visited = size - cells if spec.likelihood == "gaussian" and cells <= size < 2 * cells else cells
    cost = (
        1e6
        + cells * (15 if spec.likelihood == "gaussian" else 50)
        + visited * len(shape) * (5 + 0.015 * width)
    )
    cost += sum(shape) * width * (1 + max(ranks) / 100) + len(shape) * max(ranks) ** 3
    core = float(np.prod(ranks, dtype=float)) if isinstance(spec, BayesianTuckerSpec) else 0.0
    cost += max(shape) * max(ranks) ** 2 * 30 if spec.time else 0
    return float(cost + cells * core / 3 + core**3 / 100)
