"""Short fits of a candidate, on folds of the training cells."""

from dataclasses import dataclass, field
from functools import cached_property
from heapq import nsmallest
from itertools import islice
from typing import Any

import numpy as np

from tuckerbox.data.folds import Fold, hold_out
from tuckerbox.data.gaps import possible_orders
from tuckerbox.data.observations import fibres, first_of_each_cell
from tuckerbox.data.roles import users_and_items
from tuckerbox.errors import FitDiverged
from tuckerbox.inference.monitor import Monitor
from tuckerbox.model.canonical import canonical
from tuckerbox.model.predictor import Predictor
from tuckerbox.report import Candidate
from tuckerbox.selection import ranking, scoring
from tuckerbox.selection.order import likeliest_order
from tuckerbox.selection.space import SearchSpace
from tuckerbox.spec import AnySpec, BayesianCpSpec
from tuckerbox.training.train import TrainResult
from tuckerbox.validation.diagnostics import cell_variance, effective_rank, mode_ranks
from tuckerbox.validation.figures import UnlistedZeros, validation
from tuckerbox.validation.held_out import HeldOut, cross_fit

FAILED = 1e6
LEADERS = 2


@dataclass(frozen=True, eq=False)
class Trials:
    space: SearchSpace
    leaders: list[tuple[Candidate, list[TrainResult]]] = field(default_factory=list)
    """The best fits so far, whose factors a trial that only adds an order would find again."""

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
        plan = self.space.plan.with_spec(self.space.budget.shortened(spec))
        unordered = spec.model_copy(update={"order": None})
        factors = next((fits for leader, fits in self.leaders if leader.spec == unordered), ())
        try:
            trained = [result for _, result in cross_fit(plan, self.folds, monitor, factors=factors)]
        except FitDiverged:
            return Candidate(spec=spec, loss=FAILED, sweeps=0)
        fitted = [(fold, result.predictor) for fold, result in zip(self.folds, trained, strict=True)]
        predictor, share = trained[-1].predictor, plan.observations.observed_share
        found = self._ranked(fitted) if self.space.ranking else self._scored(fitted, spec)
        if not found["loss"] < FAILED:
            return Candidate(spec=spec, loss=FAILED, sweeps=0)
        form = canonical(predictor.ensemble.factorization(0), plan.recipe)
        noise = cell_variance(predictor, self.folds[-1].kept) / share
        outcome = Candidate(
            spec=spec,
            sweeps=len(trained[-1].run.trace),
            active_ranks=[max(rank, 1) for rank in effective_rank(form, predictor, noise)],
            mode_ranks=mode_ranks(form, predictor, noise) if isinstance(spec, BayesianCpSpec) else None,
            **found,
        )
        if possible_orders(plan.observations):
            self.leaders[:] = nsmallest(LEADERS, [*self.leaders, (outcome, trained)], lambda fit: fit[0].loss)
        return outcome

    def _ranked(self, fitted: list[tuple[Fold, Predictor]]) -> dict[str, Any]:
        found = ranking.averaged([ranking.ranking(fold, predictor, self._pair) for fold, predictor in fitted])
        return {"loss": ranking.loss(found), "ranking": found}

    def _scored(self, fitted: list[tuple[Fold, Predictor]], spec: AnySpec) -> dict[str, Any]:
        (fold, predictor), held = fitted[-1], HeldOut.of_folds(fitted, spec)
        if not held or not np.isfinite(held.expected).all():
            return {"loss": FAILED}
        found: dict[str, Any] = {"validation": validation(held, predictor)}
        if fold.kept.has_unlisted_zeros:
            overall = UnlistedZeros(predictor, fold.kept).validation(found["validation"])
            return found | {"loss": overall.rmse / (overall.baseline_rmse or 1.0)}
        # Cells that were hidden together err together, so they stay in one group.
        along = len(held.cells.modes) - 1 if fold.along is None else fold.along
        together = np.unique(fibres(held.cells.index, held.cells.shape, along), return_inverse=True)[1]
        if fold.along is None or together.max() < scoring.GROUPS:
            together = np.cumsum(first_of_each_cell(held.cells.index))
        loss, *jackknife = scoring.losses(held, predictor, together % scoring.GROUPS).tolist()
        found |= {"loss": loss, "jackknife": jackknife}
        if spec.order is None and spec in self.space.starting_specs:
            found["order"] = likeliest_order(predictor, fold.kept, spec)
        return found | scoring.densities(held, predictor) if self.space.spec.kind == "auto" else found

    @cached_property
    def _pair(self) -> list[int]:
        return users_and_items(self.space.observations, self.space.spec)
