"""Rows for any time, from a fitted model that has a time mode."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from tuckerbox.algebra import packed
from tuckerbox.algebra.products import others
from tuckerbox.algebra.random_walk import bridge
from tuckerbox.arrays import Floats, Ints, Numbers
from tuckerbox.data.calendar import Calendar
from tuckerbox.formats.stored import stored
from tuckerbox.model.ensemble import FIRST_EXTRA, Ensemble, ExtraRows
from tuckerbox.model.trend_forecast import TrendForecast


@dataclass(frozen=True, eq=False)
class TrendRows:
    """The parts of a `TrendPrior`, by member."""

    mode: Annotated[int, stored("mode")]
    calendar: Annotated[Calendar, stored("calendar")]
    times: Annotated[Floats, stored("times", "times")]
    periods: Annotated[Ints, stored("periods", "periods", np.int64)]
    level: Annotated[Floats, stored("level", "times members rank", np.floating)]
    seasons: Annotated[Floats, stored("seasons", "phases members rank", np.floating)]
    centre: Annotated[Floats, stored("centre", "members rank", np.floating)]
    decay: Annotated[Floats, stored("decay", "members")]
    drift: Annotated[Floats, stored("drift", "members packed", np.floating)]
    rest: Annotated[Floats, stored("rest", "members packed", np.floating)]
    level_covariance: Annotated[Floats, stored("level_covariance", "members packed", np.floating)]
    forecast: Annotated[TrendForecast | None, stored("forecast")] = None
    """Answers for the times after the last, if there were enough to learn it from."""
    closed: Annotated[Floats | None, stored("closed", "times")] = None

    @cached_property
    def end(self) -> float:
        """Forecasts start after it, even if later times are labels without cells."""
        return float(self.times[-1]) + (self.forecast.last if self.forecast else 0.0)

    def place(
        self, ensemble: Ensemble, index: Ints, times: Floats | None, extra: ExtraRows | None
    ) -> tuple[Ints, ExtraRows | None]:
        """Point the cells whose time is no label of the mode at rows made for it."""
        if times is None or not (new := (index[self.mode] < 0) & ~np.isnan(times)).any():
            return index, extra
        distinct, which = np.unique(times[new], return_inverse=True)
        index = index.copy()
        index[self.mode, new] = FIRST_EXTRA - which - (len(extra.means) if extra else 0)
        rows = ensemble.extra_rows(*self.rows_at(distinct))
        return index, extra.joined(rows) if extra else rows

    def rows_at(self, times: Floats) -> tuple[Floats, Floats]:
        ahead = times > self.end
        if self.forecast and ahead.all():
            means, covariances = self.forecast.rows(times - self.times[-1])
        else:
            means, covariances = self._bridged(times)
            if self.forecast and ahead.any():
                means[ahead], covariances[ahead] = self.forecast.rows(times[ahead] - self.times[-1])
        return means + self.seasons_at(times), covariances

    def _bridged(self, times: Floats) -> tuple[Floats, Floats]:
        later = np.searchsorted(self.times, times)
        closed = 0 * self.times if self.closed is None else self.closed
        known, elapsed = (
            np.r_[-np.inf, self.times + closed, np.inf],
            times + np.interp(times, self.times, closed),
        )
        weights = bridge(
            self.decay[:, None],
            (elapsed - known[later])[:, None, None],
            (known[later + 1] - elapsed)[:, None, None],
        )
        means = self.centre + weights.before * self.level[later - 1]
        means += weights.after * self.level[np.minimum(later, len(self.times) - 1)]
        level = (weights.before + weights.after) ** 2 * self.level_covariance
        return means, self.rest + weights.variance * self.drift + level

    def seasons_at(self, times: Floats) -> Numbers:
        steps, firsts = np.rint(times).astype(np.int64), np.cumsum(self.periods) - self.periods
        return sum(
            self.seasons[first + steps % period] for period, first in zip(self.periods, firsts, strict=True)
        )


@dataclass(frozen=True, eq=False)
class WalkRows:
    """The dynamic model's nodes, the modes one after another. The ensemble holds each label's last.

    A node's key is its label's row in the ensemble's table times T, plus its time's position.
    """

    mode: Annotated[int, stored("mode")]
    calendar: Annotated[Calendar, stored("calendar")]
    times: Annotated[Floats, stored("times", "times")]
    keys: Annotated[Ints, stored("keys", "nodes", np.int64)]
    means: Annotated[Floats, stored("means", "nodes rank", np.floating)]
    covariances: Annotated[Floats, stored("covariances", "nodes packed", np.floating)]
    drifts: Annotated[Floats, stored("drifts", "order rank")]

    @property
    def end(self) -> float:
        return float(self.times[-1])

    def place(
        self, ensemble: Ensemble, index: Ints, times: Floats | None, extra: ExtraRows | None
    ) -> tuple[Ints, ExtraRows | None]:
        """Point each label at its row for the cell's time."""
        distinct, ticks = np.unique(self.cell_times(index, times), return_inverse=True)
        index = index.copy()
        for mode in others(self.mode, len(index)):
            rows = ensemble.firsts[mode].astype(np.int64) + np.maximum(index[mode], -1)
            first_nodes = np.searchsorted(self.keys, rows * len(self.times)) % len(self.keys)
            walking = np.flatnonzero(self.keys[first_nodes] // len(self.times) == rows)
            pairs, which = np.unique(rows[walking] * len(distinct) + ticks[walking], return_inverse=True)
            index[mode, walking] = FIRST_EXTRA - which - (len(extra.means) if extra else 0)
            means, covariances = self.rows_at(mode, pairs // len(distinct), distinct[pairs % len(distinct)])
            more = ensemble.extra_rows(means[:, None], covariances[:, None])
            extra = extra.joined(more) if extra else more
        return index, extra

    def cell_times(self, index: Ints, times: Floats | None) -> Floats:
        """A cell with no time gets the latest."""
        given = self.times[-1] if times is None else np.where(np.isnan(times), self.times[-1], times)
        return np.where(index[self.mode] >= 0, self.times[np.maximum(index[self.mode], 0)], given)

    def rows_at(self, mode: int, rows: Ints, times: Floats) -> tuple[Floats, Floats]:
        count = len(self.times)
        later = np.searchsorted(self.keys, rows * count + np.searchsorted(self.times, times, "right"))
        earlier, last = later - 1, np.minimum(later, len(self.keys) - 1)
        has_earlier = (later > 0) & (self.keys[earlier] // count == rows)
        has_later = (later == last) & (self.keys[last] // count == rows)
        since = np.where(has_earlier, times - self.times[self.keys[earlier] % count], np.inf)
        until = np.where(has_later, self.times[self.keys[last] % count] - times, np.inf)
        before, after, steps = bridge(1.0, since[:, None], until[:, None])
        covariances = before * self.covariances[earlier] + after * self.covariances[last]
        covariances += steps * packed.pack(np.diag(self.drifts[mode]))
        return before * self.means[earlier] + after * self.means[last], covariances


TimeRows = TrendRows | WalkRows
