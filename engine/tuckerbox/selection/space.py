"""The data and the spec that a search is for, and which specs are within its reach."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from tuckerbox.data.gaps import possible_orders
from tuckerbox.data.observations import Observations
from tuckerbox.data.roles import users_and_items
from tuckerbox.data.user_sample import of_whole_labels
from tuckerbox.model.kinds import recipe_for, unknowns
from tuckerbox.planning.plan import Plan, generous_rank, useful_rank
from tuckerbox.selection import candidates, implicit_search
from tuckerbox.selection.budget import RANKING_SWEEPS, SWEEPS, TRIAL_SWEEPS, Budget
from tuckerbox.spec import AnySpec, Time, ranks_of

SAMPLE = 2_000_000  # cells that the search for a cluster's fit goes by
LARGEST_RANK = 128
LARGEST_CORE = 1000
ALWAYS_QUICK_RANK = 32
MOST_UNKNOWNS_A_CELL = 4  # beyond it a long chain drifts into fitting the noise, which a trial does not show
MOST_SECONDS = 120.0  # of a final fit, by the rough cost of a sweep
MOST_MEMORY = 4e9  # unless the smallest candidate needs more
LEAST_GROWTH = 1.2  # a trial cannot tell closer ranks apart
HURRIED_SWEEPS = 50
HURRIED_RANKS = (16, 32, 48, 64, 96, 128)  # below 16, a sweep costs no less and the start costs more


@dataclass(frozen=True, eq=False)
class SearchSpace:
    plan: Plan
    whole: Plan | None = None
    """If the fit is for a cluster: its plan. This one then has a sample of the cells, and tries only CP."""

    @classmethod
    def for_cluster(cls, whole: Plan) -> Self:
        cells, by = whole.observations, whole.families.by
        if "auto" not in (whole.spec.kind, whole.spec.rank):
            return cls(whole, whole)
        if cells.absence.ranks:
            mode = users_and_items(cells, whole.spec)[0]
        else:
            mode = max((mode for mode in range(len(cells.modes)) if mode != by), key=cells.shape.__getitem__)
        sample = of_whole_labels(cells, mode, SAMPLE, whole.spec.seed)
        # It may be dense enough to be tried as series, though the whole is not.
        spec = whole.spec.model_copy(update={"order": []}) if possible_orders(sample) else whole.spec
        return cls(Plan(sample, spec, whole.families), whole)

    @property
    def observations(self) -> Observations:
        return self.plan.observations

    @property
    def spec(self) -> AnySpec:
        return self.plan.spec

    @property
    def shrinks_spare_rank(self) -> bool:
        recipe = self.plan.recipe
        return recipe.any_rank and not recipe.walks and (recipe.learned_priors or self.ranking)

    @property
    def ranking(self) -> bool:
        """Implicit feedback: spare rank is harmless, and the measure is too noisy to cut it by."""
        return self.observations.absence.ranks

    @cached_property
    def time(self) -> Time | None:
        """For `auto`: as asked, or else a mode of dates."""
        return self.spec.time or candidates.dates(self.observations, self.plan.families)

    @cached_property
    def starting_specs(self) -> list[AnySpec]:
        """For `auto`: one for each plausible likelihood."""
        specs = candidates.starting_specs(self.plan, self.time) if self.spec.kind == "auto" else []
        return [self.generous(spec) for spec in specs]

    @cached_property
    def budget(self) -> Budget:
        return Budget(self.observations)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.budget.shape

    @cached_property
    def hurried(self) -> bool:
        """Whether the time limit is better spent on one fit than on a search."""
        if not self.spec.time_limit or self.spec.kind not in ("auto", "bayesian_cp"):
            return False
        trials = 50 if self.budget.few_cells else 10  # with their folds and chains
        sweeps = 10 * RANKING_SWEEPS if self.ranking and self.spec.kind == "auto" else trials * TRIAL_SWEEPS
        return self.budget.seconds(self.first_guess(), sweeps) > self.spec.time_limit

    def first_guess(self) -> AnySpec:
        """What is fitted when nothing is tried."""
        if self.spec.kind not in ("auto", "bayesian_cp"):
            return self.at_rank(2)
        spec: AnySpec = self.spec
        if spec.kind == "auto" and self.ranking:
            spec = implicit_search.starting_spec(self.observations, spec)
        elif spec.kind == "auto":
            specs = candidates.starting_specs(self.plan, self.time)
            spec = candidates.safest(specs)
        if spec.rank == "auto" and spec.time_limit and spec.kind == "bayesian_cp":
            return self._highest_within(spec, spec.time_limit)
        return self.generous(spec)

    def generous(self, spec: AnySpec) -> AnySpec:
        if spec.rank != "auto":
            return spec
        return spec.model_copy(update={"rank": generous_rank(self.observations)})

    def at_rank(self, rank: int) -> AnySpec:
        """The spec as asked, at the nearest rank that its kind and the modes' sizes allow."""
        shape, recipe = self.observations.shape, self.plan.recipe
        chosen: Any = min(rank, min(shape)) if len(shape) == 2 else rank
        if recipe.core:
            most = LARGEST_CORE * (30 if recipe.core == "point" and not recipe.centred else 1)
            while math.prod(chosen := [min(rank, size) for size in shape]) > most:
                rank -= 1
        return self.spec.model_copy(update={"rank": chosen})

    def scaled(self, spec: AnySpec, factor: float) -> AnySpec | None:
        """The spec at this multiple of its rank, if that is a clearly different rank and within reach."""
        assert isinstance(spec.rank, int)
        rank = min(int(spec.rank * factor), LARGEST_RANK, useful_rank(self.observations))
        scaled = spec.model_copy(update={"rank": rank})
        larger = rank >= LEAST_GROWTH * spec.rank and self._affordable(scaled)
        return scaled if larger or 0 < rank < spec.rank else None

    def unknowns(self, spec: AnySpec) -> int:
        ranks = ranks_of(spec, len(self.shape))
        return unknowns(self.shape, ranks, isinstance(spec.rank, list))

    def determined(self, spec: AnySpec, unknowns_a_cell: float = 1) -> bool:
        """Whether there are cells enough for the unknowns. A point estimate needs one for each."""
        cells = len(self.observations.values) if self.observations.absence.unknown else math.inf
        recipe = recipe_for(spec)
        tied = recipe.learned_priors and bool(recipe.walks or recipe.core)  # such rows are far from free
        return tied or self.unknowns(spec) <= unknowns_a_cell * cells

    def _affordable(self, spec: AnySpec) -> bool:
        sweeps = implicit_search.SWEEPS if self.ranking and self.spec.kind == "auto" else SWEEPS[0]
        quick = spec.rank == ALWAYS_QUICK_RANK or self.budget.seconds(spec, sweeps) <= MOST_SECONDS
        supported = self.determined(spec, MOST_UNKNOWNS_A_CELL)
        return quick and supported and self.plan.with_spec(spec).memory_bytes <= MOST_MEMORY

    def _highest_within(self, spec: AnySpec, seconds: float) -> AnySpec:
        cells = self.observations
        supported = max(generous_rank(cells), len(cells.values) / (2 * sum(self.shape)))
        largest = min(supported, useful_rank(cells))
        specs = [spec.model_copy(update={"rank": min(rank, int(largest))}) for rank in HURRIED_RANKS]
        in_time = (spec for spec in reversed(specs) if self.budget.seconds(spec, HURRIED_SWEEPS) <= seconds)
        return next(in_time, specs[0])
