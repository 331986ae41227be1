"""The predictive distribution of any cell."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.calibration import Calibration
from tuckerbox.ensemble import FIRST_EXTRA, SPECIAL_ROWS, Ensemble, ExtraRows
from tuckerbox.likelihoods.family import Numbers
from tuckerbox.modes import UNKNOWN
from tuckerbox.slices import Selection, Slice, split
from tuckerbox.temporal.clocks import Clock


@dataclass(frozen=True, eq=False, slots=True)
class Predictive:
    """Cells of one slice, with eta ~ N(m, v) and dispersion phi. Values are on the data's scale."""

    slice: Slice
    calibration: Calibration
    m: Floats
    v: Floats
    phi: Numbers

    def mean(self) -> Floats:
        return self.slice.in_units(self.slice.family.mean(self.m, self.v))

    def summary(self, level: float) -> tuple[Floats, Floats, Floats, Floats]:
        """The mean, the standard deviation and a central interval of a new observation."""
        family, unit, belief = self.slice.family, self.slice.scale, (self.m, self.v, self.phi)
        scale = self.calibration.scale(self.m)
        reach = scale * self.calibration.reach(level)
        sd = np.sqrt(family.variance(*belief)) * (scale * (self.calibration.spread * unit))
        lower, upper = family.interval(reach, *belief)
        return self.mean(), sd, self.slice.in_units(lower), self.slice.in_units(upper)

    def normal_scores(self, values: Floats) -> tuple[Floats, Floats]:
        """The normal scores of P(Y < value) and P(Y <= value)."""
        family, y, belief = self.slice.family, values / self.slice.scale, (self.m, self.v, self.phi)
        upper = family.normal_score(y, *belief)
        return family.normal_score(y - 1, *belief) if family.discrete else upper, upper

    def residual(self, values: Floats) -> Floats:
        """The calibrated score of the tail that holds the value: 0 if it straddles the median."""
        return np.asarray(np.clip(0.0, *self.normal_scores(values)) / self.calibration.scale(self.m))


@dataclass(frozen=True, eq=False)
class Predictor:
    """informed and noise have an entry for each row of the ensemble's table.

    With a mode `by`, `slices` and `calibrations` have an entry for each label, and a last for unknown ones.
    """

    ensemble: Ensemble
    informed: Mask
    """False for the priors' rows, and for labels that no observation says anything about."""
    noise: Floats
    """The row's factor on an additive family's noise variance."""
    by: int | None
    slices: tuple[Slice, ...]
    calibrations: tuple[Calibration, ...]
    core_variance: float
    interaction_variance: float
    """What the variance by parts misses when several labels of a cell are unknown."""
    clock: Clock | None = None

    def rows(self, index: Ints) -> Ints:
        """Positions (order, n) as the table rows (n, order) that answer for them."""
        return self._answering.take(index.T + self.ensemble.firsts)

    def moments(
        self, index: Ints, extra: ExtraRows | None = None, times: Floats | None = None
    ) -> tuple[Ints, Floats, Floats]:
        """The cells' table rows, and their `Ensemble.moments`. `times` serve where a time is no label."""
        rows, ensemble, cells = self.placed(index, extra, times)
        return rows, *ensemble.moments(cells)

    def placed(
        self, index: Ints, extra: ExtraRows | None, times: Floats | None
    ) -> tuple[Ints, Ensemble, Ints]:
        """The cells' table rows, an ensemble that has all the rows they need, and the cells as rows of it."""
        rows = self.rows(np.where(index <= FIRST_EXTRA, UNKNOWN, index) if extra else index)
        if self.clock:
            index, extra = self.clock.place(self.ensemble, index, times, extra)
        ensemble, cells = self.ensemble.with_extra(rows, index, extra) if extra else (self.ensemble, rows)
        return rows, ensemble, cells

    def predict(
        self, index: Ints, extra: ExtraRows | None = None, times: Floats | None = None
    ) -> Iterator[tuple[Selection, Predictive]]:
        rows, f, parts = self.moments(index, extra, times)
        v = reduce(np.add, parts.T) + self.core_variance
        if self.interaction_variance and not self.informed.take(rows).all():
            v += self.interaction_variance * (self.unknown(index, times).sum(axis=1) > 1)
        return self.by_slice(index, rows, f, v)

    def unknown(self, index: Ints, times: Floats | None = None) -> Mask:
        """(n, order): which labels the prior answers for."""
        unknown = ~self.informed.take(np.maximum(index.T, UNKNOWN) + self.ensemble.firsts) & (
            index.T >= UNKNOWN
        )
        if self.clock and times is not None:
            unknown[:, self.clock.mode] &= np.isnan(times)
        return np.asarray(unknown)

    def by_slice(
        self, index: Ints, rows: Ints, f: Floats, v: Floats
    ) -> Iterator[tuple[Selection, Predictive]]:
        noise = reduce(np.multiply, self.noise.take(rows.T))
        for number, cells in self.slices_of(index):
            part = self.slices[number]
            phi = part.dispersion * noise[cells] if part.family.additive else part.dispersion
            yield cells, Predictive(part, self.calibrations[number], f[cells] + part.offset, v[cells], phi)

    def slices_of(self, index: Ints) -> Iterator[tuple[int, Selection]]:
        """Each slice that has some of these cells, and which they are."""
        if self.by is None or index.shape[1] == 1:
            yield 0 if self.by is None else int(index[self.by, 0]), slice(None)
            return
        selections = split(index[self.by, None] % len(self.slices), 0, len(self.slices))
        yield from (
            (number, cells)
            for number, cells in enumerate(selections)
            if isinstance(cells, np.ndarray) and len(cells)
        )

    def means(self, index: Ints, extra: ExtraRows | None = None, times: Floats | None = None) -> Floats:
        means = np.empty(index.shape[1])
        for cells, predictive in self.predict(index, extra, times):
            means[cells] = predictive.mean()
        return means

    @cached_property
    def _answering(self) -> Ints:
        priors = np.repeat(self.ensemble.firsts + UNKNOWN, np.add(self.ensemble.sizes, SPECIAL_ROWS))
        return np.where(self.informed, np.arange(len(priors)), priors).astype(np.int32)
