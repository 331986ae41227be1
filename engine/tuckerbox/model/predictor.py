"""The predictive distribution of any cell."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tuckerbox.algebra import batches, query_kernels
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.modes import UNKNOWN
from tuckerbox.likelihoods import FAMILIES
from tuckerbox.likelihoods.family import Family, Numbers
from tuckerbox.likelihoods.slices import Selection, Slice, split
from tuckerbox.likelihoods.student_t import BULK_VARIANCE
from tuckerbox.model.calibration import Curve
from tuckerbox.model.ensemble import Ensemble, ExtraRows
from tuckerbox.model.ridge_bias import Shrinkage, with_bias
from tuckerbox.model.series_residual import SeriesResidual, series_keys
from tuckerbox.model.time_rows import TimeRows, WalkRows
from tuckerbox.report import Widening

_NORMAL_REACH = Curve().reach(0.9)


@dataclass(eq=False, slots=True)
class Predictive:
    """Cells of one slice, with eta ~ N(m, v) and dispersion phi. Values are on the data's scale."""

    slice: Slice
    calibration: Curve
    m: Floats
    v: Floats
    phi: Numbers
    widening: Numbers = 1.0
    """A further factor on the calibration's scale, for forecasts."""

    def of(self, cells: Mask) -> "Predictive":
        phi, widening = (
            own[cells] if isinstance(own, np.ndarray) else own for own in (self.phi, self.widening)
        )
        return Predictive(self.slice, self.calibration, self.m[cells], self.v[cells], phi, widening)

    def mean(self) -> Floats:
        if self.slice.family.rooted:  # the mean of a square
            return self.slice.in_units(
                np.hypot(np.maximum(self.m, 0), self._spread(self.calibration.scale(self.m)))
            )
        return self.slice.in_units(self.slice.family.mean(self.m, self.v))

    def summary(self, level: float) -> tuple[Floats, Floats, Floats, Floats]:
        """The mean, the standard deviation and a central interval of a new observation."""
        (family, predictive), unit = self._shape(), self.slice.scale
        scale = self.calibration.scale(self.m) * self.widening
        reach = scale * self.calibration.reach(level)
        sd = self._spread(scale) * unit
        if self.slice.family.rooted:
            sd = sd * np.hypot(2 * unit * np.maximum(self.m, 0), math.sqrt(2) * sd)
        lower, upper = family.interval(reach, *predictive)
        return self.mean(), sd, self.slice.in_units(lower), self.slice.in_units(upper)

    def normal_scores(self, values: Floats) -> tuple[Floats, Floats]:
        """The normal scores of P(Y < value) and P(Y <= value)."""
        (family, predictive), y = self._shape(), self.slice.standard(values)
        upper = family.normal_score(y, *predictive)
        return family.normal_score(y - 1, *predictive) if family.discrete else upper, upper

    def residual(self, values: Floats) -> Floats:
        """The calibrated score of the tail that holds the value: 0 if it straddles the median."""
        return np.asarray(
            np.clip(0.0, *self.normal_scores(values)) / (self.calibration.scale(self.m) * self.widening)
        )

    def _spread(self, scale: Numbers) -> Floats:
        """The calibrated standard deviation of the family's y."""
        family, predictive = self._shape()
        return np.asarray(np.sqrt(family.variance(*predictive)) * (scale * self.calibration.spread))

    def _shape(self) -> tuple[Family, tuple[Floats, Floats, Numbers]]:
        """The family whose normal scores are calibrated, and its arguments."""
        m = self.slice.within_support(self.m)
        if self.calibration.of_residual:
            return FAMILIES["gaussian"], (m, self.v, BULK_VARIANCE * self.phi)
        return self.slice.family, (m, self.v, self.phi)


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
    calibrations: tuple[Curve, ...]
    core_variance: float
    interaction_variance: float
    """What the variance by parts misses when several labels of a cell are unknown."""
    time_rows: TimeRows | None = None
    shrinkage: Shrinkage | None = None
    noise_evidence: Floats | None = None
    """How many cells the row's `noise` rests on, its prior included, if noise is learned by label."""
    masked: Mapping[tuple[int, int], Curve] = field(default_factory=dict)
    """For cells with unknown labels, by slice and by the mode of the label, or SEVERAL."""
    departures: SeriesResidual | None = None
    widening: Widening | None = None

    def rows(self, index: Ints) -> Ints:
        """Positions (order, n) as the table rows (n, order) that answer for them."""
        return self._found(index, None)[0]

    def moments(
        self, index: Ints, extra: ExtraRows | None = None, times: Floats | None = None
    ) -> tuple[Ints, Floats, Floats]:
        """The cells' table rows, and their `Ensemble.moments`. `times` serve where a time is no label."""
        index, times = self._beyond_the_data(index, times)
        rows = self.rows(index)
        return rows, *self._moments(rows, index, extra, times, None)

    def batches(self, index: Ints, times: Floats | None, each: int = 0) -> Sequence[Selection]:
        """Groups of cells to be `placed` together, by time. `each` is the caller's own bytes for a cell."""
        index, times = self._beyond_the_data(index, times)
        count, each_time = index.shape[1], 0
        if not batches.fits(self.ensemble.nbytes):
            each += len(index) * self.ensemble.nbytes // len(self.ensemble.table)
        if isinstance(self.time_rows, WalkRows):  # each label of a cell gets a row for its time
            each += (len(index) - 1) * self.ensemble.extra_row_bytes
            times = self.time_rows.cell_times(index, times)
        elif times is not None:
            each_time = self.ensemble.extra_row_bytes
        if batches.fits(count * (each + each_time)):
            return [slice(None)]
        if times is None:
            return batches.cut(np.full(count, each))
        order = np.argsort(times, kind="stable")
        first_of_its_time = np.diff(times[order], prepend=-np.inf) > 0
        return [order[run] for run in batches.cut(each + each_time * first_of_its_time)]

    def placed(
        self, index: Ints, extra: ExtraRows | None, times: Floats | None
    ) -> tuple[Ints, Ensemble, Ints]:
        """The cells' table rows, an ensemble that has all the rows they need, and the cells as rows of it.

        Its memory grows with the cells, so give it one of their `batches` at a time.
        """
        index, times = self._beyond_the_data(index, times)
        rows = self.rows(index)
        return rows, *self._with_rows(rows, index, extra, times)

    def predict(
        self, index: Ints, extra: ExtraRows | None = None, times: Floats | None = None
    ) -> Iterator[tuple[Selection, Predictive]]:
        index, times = self._beyond_the_data(index, times)
        rows, unknown = self._found(index, times)
        (f, parts), v = self._moments(rows, index, extra, times, self.shrinkage), np.empty(len(rows))
        strangers = query_kernels.add_parts(parts, unknown, self.core_variance, self.interaction_variance, v)
        if self.departures and self.time_rows and times is not None:
            keys = series_keys(index, self.ensemble.sizes, self.time_rows.mode)
            left, gained = self.departures.at(keys, times - self.time_rows.end)
            f, v = f + left, v + gained
        predictives = self.by_slice(index, rows, f, v)
        predictives = (
            self._by_unknown(index, unknown, predictives) if strangers and self.masked else predictives
        )
        if self.widening and self.time_rows and times is not None:
            return _widened(predictives, np.nan_to_num(times - self.time_rows.end), self.widening)
        return predictives

    def unknown(self, index: Ints, times: Floats | None = None) -> Mask:
        """(n, order): which labels the prior answers for."""
        return self._found(index, times)[1]

    def by_slice(
        self, index: Ints, rows: Ints, f: Floats, v: Floats
    ) -> Iterator[tuple[Selection, Predictive]]:
        noise = np.empty(len(rows))
        query_kernels.multiply_rows(self._noise, rows, noise)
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

    def _by_unknown(
        self, index: Ints, unknown: Mask, predictives: Iterator[tuple[Selection, Predictive]]
    ) -> Iterator[tuple[Selection, Predictive]]:
        """Each slice's cells split by which label is unknown, and given the calibration for that."""
        cases, places = np.empty(len(unknown), np.int32), np.arange(len(unknown))
        query_kernels.unknown_cases(unknown, cases)
        for (number, _), (cells, predictive) in zip(self.slices_of(index), predictives, strict=True):
            own = cases[cells]
            for case in (present := set(own.tolist()) if len(own) < 64 else np.unique(own).tolist()):
                predictive.calibration = self.masked.get((number, case), self.calibrations[number])
                if len(present) == 1:
                    yield cells, predictive
                else:
                    yield places[cells][own == case], predictive.of(own == case)

    def _beyond_the_data(self, index: Ints, times: Floats | None) -> tuple[Ints, Floats | None]:
        """Labels of the time mode that come after all the cells are forecast, as if they were no labels."""
        if not (time_rows := self.time_rows) or time_rows.end >= time_rows.times[-1]:
            return index, times
        own = time_rows.times[np.maximum(index[time_rows.mode], 0)]
        if not (late := own > time_rows.end).any():
            return index, times
        index = index.copy()
        index[time_rows.mode, late] = UNKNOWN
        return index, np.where(late, own, np.nan if times is None else times)

    def _found(self, index: Ints, times: Floats | None) -> tuple[Ints, Mask]:
        rows = index.T.astype(np.int32, "C")
        unknown = np.empty(rows.shape, bool)
        query_kernels.find_rows(rows, self.ensemble.firsts, self._informed, unknown)
        if self.time_rows and times is not None:
            unknown[:, self.time_rows.mode] &= np.isnan(times)
        return rows, unknown

    def _moments(
        self,
        rows: Ints,
        index: Ints,
        extra: ExtraRows | None,
        times: Floats | None,
        shrinkage: Shrinkage | None,
    ) -> tuple[Floats, Floats]:
        def of(rows: Ints, index: Ints, times: Floats | None) -> tuple[Floats, Floats]:
            ensemble, cells = self._with_rows(rows, index, extra, times)
            f, parts = ensemble.moments(cells)
            if shrinkage and shrinkage.touches(rows):
                parts = with_bias(parts, shrinkage.parts(ensemble, rows, cells))
            return f, parts

        makes_rows = extra or times is not None or isinstance(self.time_rows, WalkRows)
        if not makes_rows or len(groups := self.batches(index, times)) == 1:
            return of(rows, index, times)
        f, parts = np.empty(len(rows)), np.empty((len(rows), len(index) + 1))
        for own in groups:
            f[own], parts[own] = of(rows[own], index[:, own], None if times is None else times[own])
        return f, parts

    def _with_rows(
        self, rows: Ints, index: Ints, extra: ExtraRows | None, times: Floats | None
    ) -> tuple[Ensemble, Ints]:
        if extra and len(extra.means) > len(rows):
            index, extra = extra.needed_by(index)
        if self.time_rows:
            index, extra = self.time_rows.place(self.ensemble, index, times, extra)
        return self.ensemble.with_extra(rows, index, extra) if extra else (self.ensemble, rows)

    @cached_property
    def _informed(self) -> Mask:
        return self.informed.copy()  # writable even if mapped from a file, so one compiled kernel serves

    @cached_property
    def _noise(self) -> Floats:
        return self.noise.copy()


def _widened(
    predictives: Iterator[tuple[Selection, Predictive]], ahead: Floats, widening: Widening
) -> Iterator[tuple[Selection, Predictive]]:
    """The factor was measured over all the backtest's steps, and so holds in full from their middle.

    A calibration comes from cells among others. However well those fit, it never narrows a forecast.
    """
    factors = widening.factor ** np.clip(2 * ahead / widening.steps, 0, 1)
    for cells, predictive in predictives:
        least = (ahead[cells] > 0) * _NORMAL_REACH / predictive.calibration.reach(0.9)
        yield (
            cells,
            replace(
                predictive,
                widening=np.maximum(factors[cells], least / predictive.calibration.scale(predictive.m)),
            ),
        )
