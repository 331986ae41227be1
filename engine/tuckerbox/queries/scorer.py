"""The scores by which a mode's labels are ranked. `recommend` serves them, and the search judges them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tuckerbox.algebra.query_kernels import AVERAGE
from tuckerbox.arrays import UNKNOWN, Floats, Ints
from tuckerbox.model.ensemble import Ensemble, ExtraRows
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.time_rows import WalkRows


@dataclass(frozen=True, eq=False)
class Scorer:
    """For q contexts: cells (order, q) whose mode `target` is left open. The others may be AVERAGE."""

    predictor: Predictor
    target: int
    contexts: Ints
    extra: ExtraRows | None = None
    times: Floats | None = None

    @cached_property
    def designs(self) -> Floats | None:
        """(q, members, padded R): what a label's row multiplies, if all share that and it orders them."""
        predictor, by, time_rows = self.predictor, self.predictor.by, self.predictor.time_rows
        if (
            self.extra
            and len(self.contexts) == 2
            and by is None
            and not time_rows
            and predictor.ensemble.cores is None
        ):
            return self.extra.means  # in a matrix, an item's row multiplies just the user's
        cells = predictor.low_rank.locate(self.contexts, self.extra, self.times)
        timed = self.times is not None or (time_rows and time_rows.mode == self.target)
        walking = isinstance(time_rows, WalkRows) and timed
        # A series' own terms need all its labels, and do not follow its rows.
        by_series = (predictor.further_terms or predictor.covariates) and (
            np.delete(self.contexts, self.target, 0) >= UNKNOWN
        ).all()
        several_links = by is not None and (self.contexts[by] == AVERAGE).any()
        if walking or several_links or by_series:
            return None
        return Ensemble.designs(*predictor.low_rank.placed(cells), self.target)

    def scores(self, labels: Ints) -> "Scores":
        ensemble, by = self.predictor.ensemble, self.predictor.by
        numbers = {0} if by is None else set(np.maximum(self.contexts[by], UNKNOWN).tolist())
        part = self.predictor.slices[min(numbers)]
        if self.designs is None or len(numbers) > 1 or not part.family.linear:
            return self._predicted(labels)
        # A linear family's mean needs no variance, which costs far more than the mean does.
        rows = ensemble.rows(ensemble.firsts[self.target] + labels)[:, :, : self.designs.shape[2]]
        sums = self.designs.reshape(len(self.designs), -1) @ rows.reshape(-1, self.designs[0].size).T
        predictors = sums.astype(np.float64) / ensemble.members + part.offset
        return Scores(part.in_units(predictors), predictors)

    def _predicted(self, labels: Ints) -> "Scores":
        by, count = self.predictor.by, self.contexts.shape[1]
        index = np.repeat(self.contexts, len(labels), axis=1)
        index[self.target] = np.tile(labels, count)
        times = None if self.times is None else np.repeat(self.times, len(labels))
        # Each slice has its own link, so it is the slices' answers that are averaged and not their rows.
        averaged = by is not None and by != self.target and self.contexts[by, 0] == AVERAGE
        totals, slices = np.zeros((2, index.shape[1])), len(self.predictor.slices) - 1 if averaged else 1
        for position in range(slices if len(labels) else 0):
            if averaged:
                index[by] = position
            for places, predictive in self.predictor.predict(index, self.extra, times):
                totals[:, places] += predictive.mean(), predictive.m
        return Scores(*totals.reshape(2, count, -1) / slices)


class Scores(NamedTuple):
    """(q, labels)."""

    means: Floats
    predictors: Floats
    """The linear ones, which order the labels whose means are at the end of a scale."""
