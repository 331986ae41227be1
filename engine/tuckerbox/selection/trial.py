"""Short fits of a candidate, on folds of the training cells."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from tuckerbox.data.folds import Fold, hold_out
from tuckerbox.data.implicit import users_and_items
from tuckerbox.errors import FitDiverged
from tuckerbox.inference.monitor import Monitor
from tuckerbox.model.canonical import canonical
from tuckerbox.model.predictor import Predictor
from tuckerbox.report import Candidate
from tuckerbox.selection import ranking, scoring
from tuckerbox.selection.space import SearchSpace
from tuckerbox.spec import AnySpec, CpSpec
from tuckerbox.training.train import Training
from tuckerbox.validation import diagnostics

FAILED = 1e6


@dataclass(frozen=True, eq=False)
class Trials:
    space: SearchSpace

    @cached_property
    def folds(self) -> list[Fold]:
        """Several where one would hide too few cells, or too few fibres, to tell candidates apart."""
        space, spec = self.space, self.space.spec
        if space.ranking:
            return ranking.hold_out_pairs(space.observations, self._pair, spec.seed)
        folds = hold_out(space.observations, spec.seed, space.time if spec.kind == "auto" else None)
        first = list(islice(folds, 1))
        if not first or spec.kind != "auto":
            return first
        more = 2 if space.budget.few_cells else 0 if first[0].along is None else 1
        return first + list(islice(folds, more))

    def run(self, spec: AnySpec, monitor: Monitor) -> Candidate:
        space, verdicts = self.space, []
        short, families = space.budget.shortened(spec), space.families_of(spec)
        for number, fold in enumerate(self.folds):
            shares = number / len(self.folds), (number + 1) / len(self.folds)
            training = Training(fold.kept, self._for_fold(short, number), families)
            try:
                trained = training.whole(monitor.part(monitor.stage, *shares, own_deadline=False))
            except FitDiverged:
                return Candidate(spec=spec, loss=FAILED, sweeps=0)
            verdicts.append(self._verdict(fold, trained.predictor))
        loss, validation = float(np.mean([own.loss for own in verdicts])), None
        found = None
        if space.ranking:
            found = ranking.averaged([own.ranking for own in verdicts if own.ranking])
            loss = ranking.loss(found)
        elif loss < FAILED:
            predicted = np.concatenate([own.predicted for own in verdicts])
            validation = diagnostics.held_out_validation(trained.predictor, self.folds, predicted)
        return Candidate(
            spec=spec,
            loss=loss if loss < FAILED else FAILED,
            vagueness=float(np.mean([own.vagueness for own in verdicts])),
            alarms=float(np.mean([own.alarms for own in verdicts])),
            sweeps=len(trained.trace),
            validation=validation,
            ranking=found,
            widening=verdicts[0].widening,
            **self._ranks_in_use(trained.predictor, spec),
        )

    def _verdict(self, fold: Fold, predictor: Predictor) -> scoring.Verdict:
        if not self.space.ranking:
            return scoring.verdict(fold, predictor, self.space.spec.kind == "auto")
        found = ranking.ranking(fold, predictor, self._pair)
        return scoring.Verdict(ranking.loss(found), np.empty(0), found)

    @cached_property
    def _pair(self) -> list[int]:
        return users_and_items(self.space.observations, self.space.spec)

    def _for_fold(self, spec: AnySpec, number: int) -> AnySpec:
        fields: dict[str, Any] = {"seed": spec.seed + number}
        if self.space.ranking and isinstance(spec, CpSpec) and spec.ridge:
            # The ridge is relative to chance, above which the structure stands higher in all the cells.
            share = len(self.folds[number].kept.values) / len(self.space.observations.values)
            fields["ridge"] = spec.ridge / share**0.5
        return spec.model_copy(update=fields)

    def _ranks_in_use(self, predictor: Predictor, spec: AnySpec) -> dict[str, Any]:
        form = canonical(predictor.ensemble.factorization(0), spec)
        share = diagnostics.observed_share(self.space.observations)
        active = [max(rank, 1) for rank in diagnostics.effective_rank(form, predictor, share)]
        by_mode = diagnostics.mode_ranks(form, predictor, share) if spec.kind == "bayesian_cp" else None
        return {"active_ranks": active, "mode_ranks": by_mode}
