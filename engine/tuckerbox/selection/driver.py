"""Runs a search: here and now, or from outcomes that were worked out elsewhere or earlier."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from tuckerbox.errors import InvalidInput
from tuckerbox.inference.monitor import Monitor
from tuckerbox.model.kinds import MAX_CORE
from tuckerbox.planning.plan import Plan
from tuckerbox.report import Candidate, Ranking, Selection, Validation, Widening
from tuckerbox.selection import ranking, scoring
from tuckerbox.selection.search import search
from tuckerbox.selection.space import SearchSpace
from tuckerbox.selection.trial import Trials
from tuckerbox.spec import AnySpec, HosvdSpec
from tuckerbox.training import spectral
from tuckerbox.training.train import Training

SEARCH_SHARE = 0.5  # of the progress bar, and of a time limit
EXPECTED_TRIALS = 6


def searched(trials: int) -> float:
    """The share of a search that is shown as done after this many trials, its length being unknown."""
    return 1 - (1 - 1 / EXPECTED_TRIALS) ** trials


@dataclass(frozen=True)
class Choice:
    plan: Plan
    selection: Selection | None = None
    validation: Validation | None = None
    ranking: Ranking | None = None
    widening: Widening | None = None


@dataclass(frozen=True, eq=False)
class Chooser:
    space: SearchSpace

    def pending(self, known: Sequence[Candidate]) -> list[AnySpec]:
        """The specs to try next, given these outcomes. Empty when the choice can be made."""
        return self._replay(known)[0]

    def choose(
        self,
        known: Sequence[Candidate],
        monitor: Monitor,
        on_outcome: Callable[[Candidate], None] = lambda _: None,
    ) -> Choice:
        tried = list(known)
        for waiting in monitor.paced(iter(lambda: self.pending(tried), [])):
            done, further = searched(len(tried)), searched(len(tried) + 1)
            part = monitor.part("choosing", done, further, shares_time=False)
            tried.append(self._trials.run(waiting[0], part))
            on_outcome(tried[-1])
        if not tried:
            guessing = self._open and not self._by_tolerance
            return self._choice(self.space.first_guess() if guessing else self._given(monitor))
        _, winner, reasons = self._replay(tried)
        if winner is None:
            winner, reasons = min(tried, key=attrgetter("loss")), ["the time limit ended the search"]
        choice = self._choice(self._truncated(winner.spec, monitor) if self._by_tolerance else winner.spec)
        selection = self._selection(tried, reasons)
        # A sample's errors are above those of the whole, which the fit measures itself.
        return Choice(choice.plan, selection, None if self._sampled else winner.validation, winner.ranking)

    def _selection(self, tried: list[Candidate], reasons: list[str]) -> Selection:
        folds, along = self._trials.folds, self._trials.folds[0].along
        details = ("jackknife", "validation", "ranking", "active_ranks", "mode_ranks", "order")
        if self._sampled:
            reasons = [
                *reasons,
                f"the search ran on a sample of {len(self.space.observations.values):,} cells",
            ]
        return Selection(
            measure=ranking.RANKING if self.space.ranking else scoring.ERRORS,
            held_out=sum(len(fold.hidden.values) for fold in folds),
            hidden_along=None if along is None else self.space.observations.modes[along].name,
            candidates=[outcome.model_copy(update=dict.fromkeys(details)) for outcome in tried],
            reason="; ".join(reasons) or "it was the only candidate",
        )

    def _replay(self, known: Sequence[Candidate]) -> tuple[list[AnySpec], Candidate | None, list[str]]:
        whole = self._by_tolerance and len(self.space.observations.values) >= self.space.observations.size
        if not self._open or whole or self.space.hurried or not self._trials.folds:
            return [], None, []
        outcomes = {outcome.spec.model_dump_json(): outcome for outcome in known}
        rounds = search(self.space)
        try:
            specs = next(rounds)
            while not (waiting := [spec for spec in specs if spec.model_dump_json() not in outcomes]):
                specs = rounds.send([outcomes[spec.model_dump_json()] for spec in specs])
        except StopIteration as end:
            winner, reasons = end.value
            return [], winner, reasons
        return waiting, None, []

    def _choice(self, spec: AnySpec) -> Choice:
        whole = SearchSpace(self.space.whole) if self.space.whole else self.space
        return Choice(whole.plan.with_spec(whole.budget.full(spec)))

    def _given(self, monitor: Monitor) -> AnySpec:
        spec, observations = self.space.spec, self.space.observations
        if not self._by_tolerance:
            return spec
        full = [
            min(size, observations.size // size, 64 if len(observations.values) < observations.size else size)
            for size in observations.shape
        ]
        return self._truncated(spec.model_copy(update={"rank": full}), monitor)

    def _truncated(self, spec: AnySpec, monitor: Monitor) -> AnySpec:
        """`hosvd` at the least ranks, within those of `spec`, that keep to its tolerance."""
        assert isinstance(spec, HosvdSpec)
        assert spec.tolerance is not None
        observations = self.space.observations
        whole = len(observations.values) == observations.size  # then any rank gives all the singular values
        probe = spec.model_copy(update={"rank": 1}) if whole else spec
        part = monitor.part("choosing", 1, 1, shares_time=False)
        values = Training(self.space.plan.with_spec(probe)).whole(part)
        ranks = spectral.truncated_ranks(values.diagnostics["singular_values"], spec.tolerance)
        if math.prod(ranks) > MAX_CORE:
            raise InvalidInput(
                f"spec.tolerance: {spec.tolerance:g} needs the ranks {ranks}, and a core may have "
                f"{MAX_CORE:,} entries; allow more error"
            )
        return spec.model_copy(update={"rank": ranks})

    @property
    def _open(self) -> bool:
        return self.space.spec.kind == "auto" or self.space.spec.rank == "auto"

    @property
    def _sampled(self) -> bool:
        return bool(self.space.whole and self.space.whole.observations is not self.space.observations)

    @property
    def _by_tolerance(self) -> bool:
        return self._open and self.space.spec.kind == "hosvd" and self.space.spec.tolerance is not None

    @cached_property
    def _trials(self) -> Trials:
        return Trials(self.space)
