"""Runs a search: here and now, or from outcomes that were worked out elsewhere or earlier."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tuckerbox import diagnostics, planning, spectral
from tuckerbox.canonical import canonical
from tuckerbox.errors import FitDiverged, InvalidInput
from tuckerbox.families import Families, named
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.problem import lists_every_observation
from tuckerbox.observations import Observations
from tuckerbox.predictor import Predictor
from tuckerbox.report import Candidate, Selection, Validation
from tuckerbox.selection import effort, judging
from tuckerbox.selection.holdout import Holdout, hold_out
from tuckerbox.selection.search import Question
from tuckerbox.spec import AnySpec, HosvdSpec
from tuckerbox.training import Training

SEARCH_SHARE = 0.5  # of the progress bar, and of a time limit
EXPECTED_TRIALS = 6
FAILED = 1e6


def searched(trials: int) -> float:
    """The share of a search that is shown as done after this many trials, its length being unknown."""
    return 1 - (1 - 1 / EXPECTED_TRIALS) ** trials


@dataclass(frozen=True)
class Choice:
    spec: AnySpec
    families: Families
    selection: Selection | None = None
    validation: Validation | None = None


@dataclass(frozen=True, eq=False)
class Chooser:
    question: Question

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
        while (waiting := self.pending(tried)) and not (tried and monitor.out_of_time):
            done, further = searched(len(tried)), searched(len(tried) + 1)
            tried.append(
                self.try_out(waiting[0], monitor.part("choosing", done, further, own_deadline=False))
            )
            on_outcome(tried[-1])
        if not tried:
            return self._choice(
                self.question.first_guess() if self._open and not self._by_tolerance else self._given(monitor)
            )
        _, winner, reasons = self._replay(tried)
        if winner is None:
            winner, reasons = (
                min(tried, key=lambda outcome: outcome.loss),
                ["the time limit ended the search"],
            )
        assert self._holdout
        fibres = self._holdout.fibres_of
        selection = Selection(
            measure=judging.RANKING if self._observations.absent == "implicit" else judging.ERRORS,
            held_out=len(self._holdout.hidden.values),
            hidden_along=None if fibres is None else self._observations.modes[fibres].name,
            candidates=[
                outcome.model_copy(update={"validation": None, "active_ranks": None}) for outcome in tried
            ],
            reason="; ".join(reasons) or "it was the only candidate",
        )
        spec = self._truncated(winner.spec, monitor) if self._by_tolerance else winner.spec
        return self._choice(spec, selection, winner.validation)

    def try_out(self, spec: AnySpec, monitor: Monitor) -> Candidate:
        holdout = self._holdout
        assert holdout
        trial = effort.shortened(spec, len(self._observations.values), self.question.shape)
        try:
            trained = Training(holdout.kept, trial, self._families(spec)).whole(monitor)
        except FitDiverged:
            return Candidate(spec=spec, loss=FAILED, sweeps=0)
        predictor, validation = trained.predictor, None
        if holdout.kept.absent == "implicit":
            loss = judging.relative_ranking(holdout, predictor)
        elif not np.isfinite(predicted := predictor.means(holdout.hidden.index)).all():
            loss = FAILED
        else:
            validation = diagnostics.validation(predictor, holdout.hidden, predicted, "held_out")
            if lists_every_observation(self._observations):
                loss = judging.relative_error(holdout, predicted, self.question.families.by)
            else:
                loss = judging.relative_error_with_zeros(holdout, predictor, predicted)
        active = self._active_ranks(predictor, spec)
        return Candidate(
            spec=spec,
            loss=min(loss, FAILED),
            sweeps=len(trained.trace),
            validation=validation,
            active_ranks=active,
        )

    def _replay(self, known: Sequence[Candidate]) -> tuple[list[AnySpec], Candidate | None, list[str]]:
        whole = self._by_tolerance and len(self._observations.values) >= self._observations.size
        if not self._open or whole or self.question.hurried or self._holdout is None:
            return [], None, []
        outcomes, search = (
            {outcome.spec.model_dump_json(): outcome for outcome in known},
            self.question.search(),
        )
        try:
            specs = next(search)
            while not (waiting := [spec for spec in specs if spec.model_dump_json() not in outcomes]):
                specs = search.send([outcomes[spec.model_dump_json()] for spec in specs])
        except StopIteration as end:
            winner, reasons = end.value
            return [], winner, reasons
        return waiting, None, []

    def _choice(
        self, spec: AnySpec, selection: Selection | None = None, validation: Validation | None = None
    ) -> Choice:
        spec = effort.with_effort(spec, len(self._observations.values), self.question.shape)
        return Choice(spec, self._families(spec), selection, validation)

    def _given(self, monitor: Monitor) -> AnySpec:
        spec, observations = self.question.spec, self._observations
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
        observations = self._observations
        whole = len(observations.values) == observations.size  # then any rank gives all the singular values
        probe = spec.model_copy(update={"rank": 1}) if whole else spec
        values = Training(observations, probe, self.question.families).whole(
            monitor.part("choosing", 1, 1, own_deadline=False)
        )
        ranks = spectral.truncated_ranks(values.diagnostics["singular_values"], spec.tolerance)
        if math.prod(ranks) > planning.MAX_CORE:
            raise InvalidInput(
                f"spec.tolerance: {spec.tolerance:g} needs the ranks {ranks}, and a core may have "
                f"{planning.MAX_CORE:,} entries; allow more error"
            )
        return spec.model_copy(update={"rank": ranks})

    def _active_ranks(self, predictor: Predictor, spec: AnySpec) -> list[int]:
        form, share = (
            canonical(predictor.ensemble.network(0), spec),
            diagnostics.observed_share(self._observations),
        )
        return [max(rank, 1) for rank in diagnostics.effective_rank(form, predictor, share)]

    def _families(self, spec: AnySpec) -> Families:
        assert spec.likelihood != "auto"
        return named(self._observations, spec.likelihood)

    @property
    def _observations(self) -> Observations:
        return self.question.observations

    @property
    def _open(self) -> bool:
        return self.question.spec.kind == "auto" or self.question.spec.rank == "auto"

    @property
    def _by_tolerance(self) -> bool:
        return self._open and self.question.spec.kind == "hosvd" and self.question.spec.tolerance is not None

    @cached_property
    def _holdout(self) -> Holdout | None:
        spec = self.question.spec
        return hold_out(self._observations, spec.seed, spec.time if spec.kind == "auto" else None)
