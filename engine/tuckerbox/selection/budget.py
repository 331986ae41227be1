"""How long a chain runs and how many draws it keeps by default: from the data, never from a clock."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tuckerbox import spill
from tuckerbox.algebra import packed
from tuckerbox.algebra.sparse import table_width
from tuckerbox.data.observations import Observations
from tuckerbox.inference import augmentation
from tuckerbox.likelihoods import FAMILIES
from tuckerbox.model.kinds import SPARE_RANK, unknowns
from tuckerbox.spec import (
    AnySpec,
    Bayesian,
    BayesianCpSpec,
    BayesianTuckerSpec,
    family_names,
    ranks_of,
)

WORK = 1.2e9  # roughly nanoseconds; cheap sweeps are worth running for longer
SWEEPS = (100, 600)
ON_FEW_CELLS = 200
SLOW_TO_START = 2  # times the sweeps, for a chain that has to find its structure or its scale
MEMBERS = (48, 128)
MOST_CHAINS = 12
LEAST_MEMBERS = 8
TABLE_BYTES = 200e6
FEW_CELLS = 20_000
TRIAL_SWEEPS = 40
SLOW_TRIAL_SWEEPS = 60  # of a descent, or with a time mode: neither is over-relaxed
TRIAL_MEMBERS = 24
RANKING_SWEEPS = 6
CONTEXT_SWEEPS = 15  # with a third mode, too strong a ridge takes this long to show that it kills components


@dataclass(frozen=True, eq=False)
class Budget:
    observations: Observations

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.observations.used_shape

    @property
    def few_cells(self) -> bool:
        return self._cells < FEW_CELLS

    def full(self, spec: AnySpec) -> AnySpec:
        if not isinstance(spec, Bayesian) or spec.inference != "draws":
            return spec
        sweeps = spec.max_sweeps or self._sweeps(spec)
        members = np.clip(sweeps // 6, *MEMBERS) if isinstance(spec, BayesianCpSpec) else 32
        member_bytes = 4 * sum(self.shape) * table_width(ranks_of(spec, len(self.shape)))
        members = spec.members or int(max(min(members, TABLE_BYTES // member_bytes), LEAST_MEMBERS))
        chains = spec.chains or self._chains(spec, sweeps)
        return spec.model_copy(update={"max_sweeps": sweeps, "members": members, "chains": chains})

    def shortened(self, spec: AnySpec) -> AnySpec:
        """The spec as a trial: just long enough to tell it from the others."""
        full = self.full(spec)
        if not (isinstance(full, Bayesian) and full.max_sweeps and full.members and full.chains):
            most = SLOW_TRIAL_SWEEPS
            if self.observations.absence.ranks and spec.kind == "cp":
                most = RANKING_SWEEPS if len(self.shape) - len(spec.pooled or ()) <= 2 else CONTEXT_SWEEPS
            return spec.model_copy(
                update={"max_sweeps": min(spec.max_sweeps or most, most), "tolerance": 1e-4}
            )
        # On few cells one short chain can go far astray, which the final fit's several would not.
        # With a time mode it starts near its end, and one is enough.
        times = 2 if self.few_cells and not spec.time else 1
        sweeps = min(full.max_sweeps, (SLOW_TRIAL_SWEEPS if spec.time else TRIAL_SWEEPS) * times)
        members = min(full.members, max(TRIAL_MEMBERS, sweeps // 3))
        return full.model_copy(
            update={"max_sweeps": sweeps, "members": members, "chains": min(full.chains, times)}
        )

    def seconds(self, spec: AnySpec, sweeps: int) -> float:
        return sweeps * self._sweep_cost(spec) / 1e9

    def _chains(self, spec: Bayesian, sweeps: int) -> int:
        """One chain stays near one of CP's many good solutions, so several short ones average better."""
        ranks = ranks_of(spec, len(self.shape))
        if isinstance(spec, BayesianTuckerSpec) or ranks[0] < SPARE_RANK or self._unguided(spec):
            return 1
        # A matrix's solutions are all alike, and flags say so little that their factors grow slowly.
        length = 250 if len(self.shape) == 2 or _binary(spec) else 50 if self._freedom(spec) > 1 else 100
        in_time = min(sweeps, (spec.time_limit or math.inf) / self.seconds(spec, 1))
        return int(np.clip(in_time // length, 1, MOST_CHAINS))

    def _sweeps(self, spec: Bayesian) -> int:
        affordable = min(WORK / self._sweep_cost(spec), max(self._cells / 3, ON_FEW_CELLS))
        least, most = SWEEPS
        if _binary(spec) or self._unguided(spec):
            affordable, most = SLOW_TO_START * affordable, SLOW_TO_START * most
        if _binary(spec) or spec.time:  # neither is over-relaxed
            least *= SLOW_TO_START
        return int(np.clip(affordable, least, most)) // 20 * 20

    def _unguided(self, spec: Bayesian) -> bool:
        """Nothing leads a chain to the structure, so it may need all the sweeps to find any."""
        return self._freedom(spec) > 0.25 and self._main_effects < 0.1

    def _freedom(self, spec: Bayesian) -> float:
        return unknowns(self.shape, ranks_of(spec, len(self.shape)), False) / self._cells

    @cached_property
    def _main_effects(self) -> float:
        """The share of the variance between the labels of each mode, beyond chance, summed over the modes."""
        cells, values, share = self.observations, self.observations.values, 0.0
        unit = max(values.max(initial=0.0), -values.min(initial=0.0)) or 1.0
        mean = sum((values[piece] / unit).sum() for piece in spill.pieces(len(values))) / self._cells
        deviations = spill.computed(lambda y: y / unit - mean, values)
        for labels, counts, size in zip(cells.index, cells.counts, self.shape, strict=True):
            sums = spill.totals(labels, len(counts), deviations.__getitem__)
            between = np.sum(sums**2 / np.maximum(counts, 1))
            share += between / (deviations @ deviations or 1.0) - (size - 1) / len(values)
        return share

    @property
    def _cells(self) -> int:
        return max(len(self.observations.values), 1)

    def _sweep_cost(self, spec: AnySpec) -> float:
        """In rough nanoseconds on one core."""
        cells, shape = self._cells, self.shape
        gaussian = all(FAMILIES[name].fixed_sites for name in family_names(spec))
        ranks, size = ranks_of(spec, len(shape)), math.prod(shape)
        width = packed.width(max(ranks))
        visited = size - cells if gaussian and cells <= size < 2 * cells else cells
        if visited < cells and isinstance(spec, BayesianCpSpec) and augmentation.pays(max(ranks)):
            visited = 0 if spec.inference == "draws" else visited
        cost = 1e6 + cells * (15 if gaussian else 50) + visited * len(shape) * (5 + 0.015 * width)
        cost += sum(shape) * width * (1 + max(ranks) / 100) + len(shape) * max(ranks) ** 3
        core = float(np.prod(ranks, dtype=float)) if isinstance(spec, BayesianTuckerSpec) else 0.0
        cost += max(shape) * max(ranks) ** 2 * 30 if spec.time else 0
        return float(cost + cells * core / 3 + core**3 / 100)


def _binary(spec: AnySpec) -> bool:
    return all(FAMILIES[name].binary for name in family_names(spec))
