"""Runs a search: here and now, or from outcomes that were worked out elsewhere or earlier."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from tuckerbox import diagnostics, planning, spectral
from tuckerbox.canonical import canonical
from tuckerbox.errors import FitDiverged, InvalidInput
from tuckerbox.families import Families, named
from tuckerbox.inference.monitor import Monitor
from tuckerbox.observations import Observations
from tuckerbox.predictor import Predictor
from tuckerbox.report import Candidate, Ranking, Selection, Validation
from tuckerbox.selection import judging
from tuckerbox.selection.holdout import Holdout, hold_out, pooled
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
    ranking: Ranking | None = None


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
        fibres = self._folds[0].fibres_of
        selection = Selection(
            measure=judging.RANKING if self._observations.absent == "implicit" else judging.ERRORS,
            held_out=sum(len(fold.hidden.values) for fold in self._folds),
            hidden_along=None if fibres is None else self._observations.modes[fibres].name,
            candidates=[
                outcome.model_copy(
                    update=dict.fromkeys(("validation", "ranking", "active_ranks", "mode_ranks"))
                )
                for outcome in tried
            ],
            reason="; ".join(reasons) or "it was the only candidate",
        )
        spec = self._truncated(winner.spec, monitor) if self._by_tolerance else winner.spec
        return replace(
            self._choice(spec), selection=selection, validation=winner.validation, ranking=winner.ranking
        )

    def try_out(self, spec: AnySpec, monitor: Monitor) -> Candidate:
        trial, verdicts = self.question.effort.shortened(spec), []
        for number, fold in enumerate(self._folds):
            shares = number / len(self._folds), (number + 1) / len(self._folds)
            training = Training(
                fold.kept, trial.model_copy(update={"seed": spec.seed + number}), self._families(spec)
            )
            try:
                trained = training.whole(monitor.part(monitor.stage, *shares, own_deadline=False))
            except FitDiverged:
                return Candidate(spec=spec, loss=FAILED, sweeps=0)
            verdicts.append(judging.verdict(fold, trained.predictor, self.question.spec.kind == "auto"))
        outcome = Candidate(
            spec=spec,
            loss=min(float(np.nan_to_num(np.mean([own.loss for own in verdicts]), nan=FAILED)), FAILED),
            vagueness=float(np.mean([own.vagueness for own in verdicts])),
            sweeps=len(trained.trace),
            ranking=verdicts[0].ranking,
            **self._ranks_in_use(trained.predictor, spec),
        )
        if outcome.loss == FAILED or self._observations.absent == "implicit":
            return outcome
        predicted = np.concatenate([own.predicted for own in verdicts])
        validation = diagnostics.validation(trained.predictor, pooled(self._folds), predicted, "held_out")
        return outcome.model_copy(update={"validation": validation})

    def _replay(self, known: Sequence[Candidate]) -> tuple[list[AnySpec], Candidate | None, list[str]]:
        whole = self._by_tolerance and len(self._observations.values) >= self._observations.size
        if not self._open or whole or self.question.hurried or not self._folds:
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

    def _choice(self, spec: AnySpec) -> Choice:
        spec = self.question.effort.full(spec)
        return Choice(spec, self._families(spec))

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

    def _ranks_in_use(self, predictor: Predictor, spec: AnySpec) -> dict[str, Any]:
        form = canonical(predictor.ensemble.network(0), spec)
        share = diagnostics.observed_share(self._observations)
        return {
            "active_ranks": [max(rank, 1) for rank in diagnostics.effective_rank(form, predictor, share)],
            "mode_ranks": diagnostics.mode_ranks(form, predictor, share)
            if spec.kind == "bayesian_cp"
            else None,
        }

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
    def _folds(self) -> list[Holdout]:
        """Several where one would hide too few cells, or too few fibres, to tell candidates apart."""
        spec, cells = self.question.spec, self._observations
        folds = hold_out(cells, spec.seed, spec.time if spec.kind == "auto" else None)
        first = list(islice(folds, 1))
        if not first or spec.kind != "auto" or cells.absent == "implicit":
            return first
        few = self.question.effort.few_cells
        return first + list(islice(folds, 2 if few else int(first[0].fibres_of is not None)))
