"""What a model said of cells that it had not seen. Selection, calibration and the report all read this."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import length_hint
from typing import Any, Literal, Self

import numpy as np

from tuckerbox import supervision
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.folds import AHEAD, LONE, Fold
from tuckerbox.data.observations import Observations
from tuckerbox.inference.monitor import Monitor
from tuckerbox.model.leave_one_out import leave_one_out
from tuckerbox.model.predictive import Predictive, Predictives, means_of
from tuckerbox.model.predictor import Predictor
from tuckerbox.planning.plan import Plan
from tuckerbox.spec import AnySpec, CpSpec, series_order
from tuckerbox.training.series import order_of, periods_of
from tuckerbox.training.train import Training, TrainResult
from tuckerbox.training.warm_start import WarmStart
from tuckerbox.validation.series_baseline import series_baseline

LEFT_OUT_CELLS = 40_000


@dataclass(frozen=True, eq=False)
class HeldOut:
    method: Literal["leave_one_out", "held_out"]
    cells: Observations
    predictives: list[tuple[Ints, Predictive]]
    """With their places among the cells. Each is in the units of the fit that it comes from."""
    baseline: Floats
    """The mean of the other values in the cell's slice; or 0, among countless zeros."""
    series_baseline: Floats
    """NaN if cells form no series."""
    gaps: Ints
    """How each cell was hidden: its place in GAPS."""
    typical: Mask
    """The cells that are like those that the data lack: in their gaps or, without any, ahead."""
    known: Mask
    """The cells whose labels the fit knew. Hiding a label whole is an artefact: real gaps have known ones."""

    @classmethod
    def left_out(cls, predictor: Predictor, observations: Observations, most: int = LEFT_OUT_CELLS) -> Self:
        """A sample of its own training cells, each without itself."""
        cells = observations.sample(most)
        count, baseline = len(cells.values), np.zeros(len(cells.values))
        predictives = placed(leave_one_out(predictor, cells.index, cells.values), count)
        for places, _ in () if observations.has_unlisted_zeros else predictives:
            values = cells.values[places]
            baseline[places] = values.mean() + (values.mean() - values) / max(len(values) - 1, 1)
        every = np.ones(count, bool)
        return cls(
            "leave_one_out",
            cells,
            predictives,
            baseline,
            np.full(count, np.nan),
            np.full(count, LONE),
            every,
            every,
        )

    @classmethod
    def of_folds(cls, fitted: Iterable[tuple[Fold, Predictor]], spec: AnySpec) -> Self | None:
        """Each fold's hidden cells, by the predictor that was fitted to its kept ones."""
        cells, columns, predictives, count = None, [], [], 0
        for fold, predictor in fitted:
            cells, ahead, time_rows = fold.hidden, fold.gaps == AHEAD, predictor.time_rows
            typical = ahead if ahead.all() or (ahead.any() and fold.complete) else ~ahead
            known = fold.known(time_rows.mode if time_rows else None)
            baseline = fold.baseline(predictor.by)
            simple = np.full(len(baseline), np.nan)
            if order := order_of(predictor, cells, series_order(spec)):
                period = max(periods_of(predictor, cells, spec), default=1) if order.times is not None else 1
                simple = series_baseline(
                    fold, order, period * math.prod(cells.shape[mode] for mode in order.modes[1:])
                )
                simple = np.where(np.isnan(simple), baseline, simple)
            columns.append((cells.index, cells.values, baseline, simple, fold.gaps, typical, known))
            found = placed(predictor.predict(cells.index), len(ahead))
            predictives += [(count + places, predictive) for places, predictive in found]
            count += len(ahead)
        if cells is None:
            return None
        index, values, *rest = map(np.hstack, zip(*columns, strict=True))
        return cls("held_out", replace(cells, index=index, values=values), predictives, *rest)

    @cached_property
    def expected(self) -> Floats:
        return means_of(self.predictives, len(self.baseline))

    @cached_property
    def scores(self) -> Floats:
        """Standard normal if the intervals hold. NaN for flags."""
        rng, scores = np.random.default_rng(0), np.full(len(self.baseline), np.nan)
        for places, predictive in self.predictives:
            if not predictive.slice.family.binary:
                scores[places] = predictive.calibration_scores(self.cells.values[places], rng)
        return scores

    @cached_property
    def depths(self) -> Floats:
        depths = np.empty(len(self.baseline))
        for places, predictive in self.predictives:
            depths[places] = predictive.depth
        return depths

    def by_slice(self, chosen: Mask | None = None) -> dict[int, list[tuple[Floats, Predictive]]]:
        """Each slice's predictives, with the values that they are of."""
        groups = defaultdict(list)
        for places, predictive in self.predictives:
            if chosen is None or chosen[places].all():
                groups[predictive.number].append((self.cells.values[places], predictive))
            elif (some := chosen[places]).any():
                groups[predictive.number].append((self.cells.values[places[some]], predictive.of(some)))
        return groups


def cross_fit(
    plan: Plan,
    folds: Iterable[Fold],
    monitor: Monitor,
    start: Predictor | None = None,
    forecasts: bool = False,
    factors: Sequence[TrainResult] = (),
) -> Iterator[tuple[Fold, TrainResult]]:
    """The plan's spec fitted to each fold's kept cells, afresh or from `start`, or on its known `factors`."""
    count = length_hint(folds, 1)
    for number, fold in enumerate(folds):
        supervision.check()
        kept, fields = fold.kept, dict[str, Any](seed=plan.spec.seed + number)
        if kept.absence.ranks and isinstance(plan.spec, CpSpec) and plan.spec.ridge:
            # The ridge is relative to chance, above which the structure stands higher in all the cells.
            fields["ridge"] = plan.spec.ridge * (len(plan.observations.values) / len(kept.values)) ** 0.5
        positions = tuple(np.arange(size, dtype=np.int32) for size in kept.shape)
        warm_start = WarmStart(start, positions, np.broadcast_to(True, len(kept.values))) if start else None
        training = Training(
            Plan(kept, plan.spec.model_copy(update=fields), plan.families), warm_start, forecasts=forecasts
        )
        part = monitor.part(monitor.stage, number / count, (number + 1) / count)
        yield fold, training.from_factors(factors[number]) if factors else training.whole(part)


def placed(predictives: Predictives, count: int) -> list[tuple[Ints, Predictive]]:
    places = np.arange(count)
    return [(places[chosen], predictive) for chosen, predictive in predictives if count]
