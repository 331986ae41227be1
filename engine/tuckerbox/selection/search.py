"""Which specs to try, and in what order."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

from tuckerbox import planning
from tuckerbox.families import Families
from tuckerbox.inference.problem import lists_every_observation
from tuckerbox.observations import Observations
from tuckerbox.recipe import recipe_for
from tuckerbox.report import Candidate
from tuckerbox.selection import feedback, options
from tuckerbox.selection.effort import SWEEPS, TRIAL_SWEEPS, Effort
from tuckerbox.selection.rounds import Search
from tuckerbox.spec import AnySpec, BayesianTuckerSpec

LADDER = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32, 48, 64)
MARGIN = 0.003  # a change must cut the loss by this share, which is about the luck of a short chain
SHORT_RUN_BIAS = 0.02  # how much worse a higher rank may look in a trial than it is after a full run
RANK_MARGIN = 0.01  # a point estimate's extra components must earn more, since nothing shrinks them
VAGUENESS_SHARE = 0.25
LARGEST_RANK = 128
LARGEST_CORE = 1000
CLOSE = 1.1  # a rival likelihood within this factor of the best loss gets a second try
MOST_UNKNOWNS_A_CELL = 4  # beyond it a long chain drifts into fitting the noise, which a trial does not show
USUAL_RANK = 16
MOST_SECONDS = 120.0  # of a final fit, by the rough cost of a sweep
HURRIED_SWEEPS = 80
HURRIED_RANKS = (3, 8, 16, 32, 48, 64, 96, 128)
MOST_MEMORY = 4e9  # unless the smallest candidate needs more


@dataclass(frozen=True, eq=False)
class Question:
    observations: Observations
    spec: AnySpec
    families: Families

    def search(self) -> Search:
        if self.spec.kind == "auto":
            return self._for_ranking() if self._ranking else self._everything()
        if self.spec.kind == "bayesian_cp" or (self.spec.kind == "cp" and self._ranking):
            return self._from_generous(self.spec)
        return self._ladder()

    def first_guess(self) -> AnySpec:
        """What is fitted when nothing is tried: under a time limit, the highest rank that it can carry."""
        if self.spec.kind not in ("auto", "bayesian_cp"):
            return self._at_rank(2)
        spec: AnySpec = self.spec
        if spec.kind == "auto" and self._ranking:
            spec = feedback.starting_spec(spec)
        elif spec.kind == "auto":
            spec = options.starting_specs(self.observations, spec, self.families)[0]
        if spec.rank != "auto" or not spec.time_limit or spec.kind != "bayesian_cp":
            return self._generous(spec)
        supported = max(
            planning.generous_rank(self.observations), len(self.observations.values) / (2 * sum(self.shape))
        )
        largest = min(supported, planning.useful_rank(self.observations))
        specs = [spec.model_copy(update={"rank": rank}) for rank in HURRIED_RANKS if rank <= largest]
        in_time = (
            own for own in reversed(specs) if self.effort.seconds(own, HURRIED_SWEEPS) <= spec.time_limit
        )
        return next(in_time, specs[:2][-1])

    @cached_property
    def hurried(self) -> bool:
        """Whether the time limit is better spent on one fit than on a search."""
        if not self.spec.time_limit or self.spec.kind not in ("auto", "bayesian_cp"):
            return False
        trials = 50 if self.effort.few_cells else 10  # with their folds and chains
        return self.effort.seconds(self.first_guess(), trials * TRIAL_SWEEPS) > self.spec.time_limit

    @property
    def _ranking(self) -> bool:
        """Implicit feedback: spare rank is harmless, and the measure is too noisy to cut it by."""
        return self.observations.absent == "implicit"

    @cached_property
    def effort(self) -> Effort:
        return Effort(self.observations)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.effort.shape

    def _everything(self) -> Search:
        """The likelihood first; then one change of noise or time; then the rank; then a core."""
        specs = options.starting_specs(self.observations, self.spec, self.families)
        outcomes = yield [self._generous(spec) for spec in specs]
        first = _first_of_best(outcomes, MARGIN, _overall)
        rival = min((own for own in outcomes if own is not first), key=_overall, default=None)
        changed, reasons = yield from self._changed(first)
        if rival:
            reasons.insert(
                0, f"{options.name_of(first.spec.likelihood)} was the best of {len(specs)} likelihoods"
            )
        if self.spec.rank != "auto":
            return changed, reasons
        best, why = yield from self._resized(changed)
        reasons += why
        if (
            rival
            and _overall(rival) < CLOSE * _overall(first)
            and (again := self._rematch(rival, best, changed))
        ):
            (outcome,) = yield [again]
            if _overall(outcome) < _overall(best):
                best, reasons = (
                    outcome,
                    [f"{options.name_of(again.likelihood)} did best, given rank {again.rank}"],
                )
        if with_core := self._with_core(best):
            (outcome,) = yield [with_core]
            if outcome.loss < best.loss * (1 - RANK_MARGIN):
                return outcome, [*reasons, f"a Tucker core of the ranks {with_core.rank} did better than CP"]
        return best, reasons

    def _rematch(self, rival: Candidate, best: Candidate, before_resizing: Candidate) -> AnySpec | None:
        """The second likelihood at a higher rank: some do more with few components than others can."""
        if best is before_resizing:
            return self._scaled(rival.spec, 2)
        assert isinstance(best.spec.rank, int)
        assert isinstance(rival.spec.rank, int)
        higher = best.spec.rank > rival.spec.rank
        return rival.spec.model_copy(update={"rank": best.spec.rank}) if higher else None

    def _with_core(self, best: Candidate) -> AnySpec | None:
        """The Tucker model that could hold the best CP fit, if it is leaner and not much slower."""
        if len(self.shape) < 3 or not best.mode_ranks or not lists_every_observation(self.observations):
            return None
        ranks = [min(rank + 1, size) for rank, size in zip(best.mode_ranks, self.shape, strict=True)]
        spec = BayesianTuckerSpec(**best.spec.model_dump(exclude={"kind", "rank"}), rank=ranks)
        leaner = planning.unknowns(self.shape, tuple(ranks), True) < planning.unknowns(
            self.shape, planning.ranks_of(best.spec, len(ranks)), False
        )
        quick = math.prod(ranks) <= LARGEST_CORE / 2 and self.effort.seconds(
            spec, 1
        ) < 3 * self.effort.seconds(best.spec, 1)
        return spec if leaner and quick else None

    def _for_ranking(self) -> Search:
        best, reasons = yield from feedback.search(self.spec, self.first_guess())
        if self.spec.rank != "auto":
            return best, reasons
        best, why = yield from self._resized(best)
        return best, reasons + why

    def _changed(self, best: Candidate) -> Search:
        changes = options.changes(self.spec, best.spec)
        outcomes = (
            (yield [best.spec.model_copy(update=change.fields) for change in changes]) if changes else []
        )
        for outcome, change in sorted(zip(outcomes, changes, strict=True), key=lambda pair: pair[0].loss):
            if outcome.loss < best.loss * (1 - change.margin - MARGIN):
                return outcome, [f"{change.name} did better"]
        return best, []

    def _from_generous(self, spec: AnySpec) -> Search:
        (best,) = yield [self._generous(spec)]
        return (yield from self._resized(best))

    def _resized(self, best: Candidate) -> Search:
        """Drop the components if most are idle. Else double the rank while that pays, or else halve it."""
        start = best.spec.rank
        if (
            not self._ranking
            and isinstance(start, int)
            and best.active_ranks
            and 4 * best.active_ranks[0] <= start
        ):
            (lean,) = yield [best.spec.model_copy(update={"rank": 2 * best.active_ranks[0]})]
            # With more unknowns than cells, a short run has not yet shown what its weak components add.
            if lean.loss <= best.loss * (1 + MARGIN if self._determined(best.spec) else 1 - SHORT_RUN_BIAS):
                return lean, [f"of {start} components, only {best.active_ranks[0]} stood above the noise"]
        for factor in (2,) if self._ranking else (2, 0.5):
            while spec := self._scaled(best.spec, factor):
                (outcome,) = yield [spec]
                gain = 1 - outcome.loss / best.loss
                if gain > (self._least_gain(best, spec) if factor > 1 else SHORT_RUN_BIAS):
                    best = outcome
                if gain <= MARGIN or best is not outcome:
                    break
            if best.spec.rank != start:
                break
        return best, [f"no rank that was tried did clearly better than {best.spec.rank}"]

    def _least_gain(self, best: Candidate, higher: AnySpec) -> float:
        """A short run is hard on a higher rank, so a near tie will do where it is likely to be needed."""
        saturated = best.active_ranks is not None and best.active_ranks[0] == best.spec.rank
        needed = (saturated or self._ranking) and self._determined(higher)
        return -SHORT_RUN_BIAS if needed or "bernoulli" in self.families.names else MARGIN

    def _scaled(self, spec: AnySpec, factor: float) -> AnySpec | None:
        """The spec at this multiple of its rank, if that is another rank and within reach."""
        assert isinstance(spec.rank, int)
        rank = min(int(spec.rank * factor), LARGEST_RANK, planning.useful_rank(self.observations))
        scaled = spec.model_copy(update={"rank": rank})
        return scaled if 0 < rank < spec.rank or (rank > spec.rank and self._affordable(scaled)) else None

    def _affordable(self, spec: AnySpec) -> bool:
        quick = spec.rank == 2 * USUAL_RANK or self.effort.seconds(spec, SWEEPS[0]) <= MOST_SECONDS
        supported = self._determined(spec, MOST_UNKNOWNS_A_CELL)
        return quick and supported and planning.memory(self.observations, spec, self.families) <= MOST_MEMORY

    def _ladder(self) -> Search:
        """Climb until three rungs in a row gain nothing. For a core, then drop the idle components."""
        rungs = list({str(spec.rank): spec for spec in map(self._at_rank, LADDER)}.values())
        rungs = [spec for number, spec in enumerate(rungs) if not number or self._determined(spec)]
        tried: list[Candidate] = []
        while rungs and (not tried or len(tried) - tried.index(_first_of_best(tried, RANK_MARGIN)) <= 3):
            tried += yield rungs[:2]
            rungs = rungs[2:]
        best = _first_of_best(tried, RANK_MARGIN)
        if best.loss > 1:
            return tried[0], ["no rank did better than the baseline, so the least was taken"]
        if isinstance(best.spec.rank, list) and best.active_ranks and best.active_ranks != best.spec.rank:
            (trimmed,) = yield [best.spec.model_copy(update={"rank": best.active_ranks})]
            best = _first_of_best([trimmed, best], RANK_MARGIN)
        return best, [
            f"rank {best.spec.rank} is the least whose loss is within {RANK_MARGIN:.0%} of the best"
        ]

    def _determined(self, spec: AnySpec, unknowns_a_cell: float = 1) -> bool:
        """Whether there are cells enough for the unknowns. A point estimate needs one for each."""
        ranks, with_core = planning.ranks_of(spec, len(self.shape)), isinstance(spec.rank, list)
        cells = len(self.observations.values) if self.observations.absent == "missing" else math.inf
        return (
            spec.kind in ("dynamic", "bayesian_tucker")
            or planning.unknowns(self.shape, ranks, with_core) <= unknowns_a_cell * cells
        )

    def _generous(self, spec: AnySpec) -> AnySpec:
        return (
            spec.model_copy(update={"rank": planning.generous_rank(self.observations)})
            if spec.rank == "auto"
            else spec
        )

    def _at_rank(self, rank: int) -> AnySpec:
        shape, recipe = self.observations.shape, recipe_for(self.spec, self.families)
        chosen: Any = min(rank, min(shape)) if len(shape) == 2 else rank
        if recipe.core:
            most = LARGEST_CORE * (30 if recipe.core == "mode" and not recipe.centred else 1)
            while math.prod(chosen := [min(rank, size) for size in shape]) > most:
                rank -= 1
        return self.spec.model_copy(update={"rank": chosen})


def _overall(outcome: Candidate) -> float:
    """Likelihoods differ most in their intervals and tails, which errors alone do not show."""
    return float(outcome.loss ** (1 - VAGUENESS_SHARE) * outcome.vagueness**VAGUENESS_SHARE)


def _first_of_best(
    outcomes: list[Candidate], margin: float, loss: Callable[[Candidate], float] = attrgetter("loss")
) -> Candidate:
    """The earliest that is within the margin of the best. Losses below a millionth are as good as exact."""
    least = min(map(loss, outcomes))
    return next(outcome for outcome in outcomes if loss(outcome) <= least * (1 + margin) + 1e-6)
