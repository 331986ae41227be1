"""Each series' own process, which bridges a gap by its neighbours and starts a forecast from the last values.

    y[s, t] = factorization[s, t] + d[s, t] + noise        the residual's smoother
    y[s, t] = centre[s] + d[s, t] + noise                  the series' alone

d is a stationary state (`algebra/autoregression`). Factors can make a smooth series rough, or lend it the
others' wanderings. So the two answers are averaged by their variances.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import numpy as np

from tuckerbox.algebra import autoregression
from tuckerbox.arrays import Floats, Ints, Numbers, Places
from tuckerbox.formats.stored import stored
from tuckerbox.model.calibration import Calibration
from tuckerbox.model.predictive import Predictive
from tuckerbox.model.series import Order
from tuckerbox.model.terms import Effect, Located

JUMP_FREEDOM = 2.0  # steps have heavy tails, so a gap whose ends disagree is a wide one


class Smoothed(NamedTuple):
    mean: Floats
    share: Floats
    """The variance of a new value, over that which the factorization alone usually leaves."""
    since: Floats
    until: Floats
    """The steps to the nearest nodes."""

    def at(self, places: Places) -> "Smoothed":
        return Smoothed(*(numbers[places] for numbers in self))


@dataclass(frozen=True, eq=False)
class Smoother:
    """A node is a cell of a series. Values and noise are in units of the state's standard deviation."""

    starts: Annotated[Ints, stored("starts", "series_edges", np.int64)]
    steps: Annotated[Floats, stored("steps", "series_nodes")]
    values: Annotated[Floats, stored("values", "series_nodes", np.float32)]
    noise: Annotated[Floats, stored("noise", "series_nodes", np.float32)]
    shapes: Annotated[Floats, stored("shapes", "series shape")]
    centres: Annotated[Floats, stored("centres", "series")]
    units: Annotated[Floats, stored("units", "series")]
    """That standard deviation, in the linear predictor's units."""
    shares: Annotated[Floats, stored("shares", "series")]
    """The state's variance, over that which the factorization alone usually leaves."""
    usual_noise: Annotated[Floats, stored("usual_noise", "series")]

    def at(self, series: Ints, steps: Floats, left_out: bool) -> Smoothed:
        mean, variance, since, until, jumps = autoregression.posterior(
            *self._smoothed, np.ascontiguousarray(series), np.ascontiguousarray(steps), left_out
        )
        variance *= (JUMP_FREEDOM + jumps) / (JUMP_FREEDOM + 1)
        share = self.shares[series] * (variance + self.usual_noise[series])
        return Smoothed(self.centres[series] + self.units[series] * mean, share, since, until)

    def is_whole(self, axes: Mapping[str, int]) -> bool:
        ends = len(self.starts), self.starts[0], self.starts[-1], axes["shape"]
        positive = np.diff(self.starts), self.noise, self.shares, self.usual_noise, self.shapes
        fits = ends == (axes["series"] + 1, 0, axes["series_nodes"], 3)
        return fits and all(numbers.min() > 0 for numbers in positive) and bool(self.shapes[:, :2].max() < 1)

    @cached_property
    def _smoothed(self) -> tuple[Ints, Floats, Floats, Floats, Floats, Floats]:
        """Writable even if mapped from a file, so one compiled kernel serves."""
        starts, steps, values, noise, shapes = (
            np.require(array, requirements=["C", "W"])
            for array in (self.starts, self.steps, self.values, self.noise, self.shapes)
        )
        return (
            starts,
            steps,
            values,
            noise,
            shapes,
            autoregression.checkpoints(starts, steps, values, noise, shapes),
        )


@dataclass(frozen=True, eq=False)
class SeriesProcess:
    order: Annotated[Order, stored("order")]
    keys: Annotated[Ints, stored("keys", "series", np.int64)]
    usual: Annotated[Floats, stored("usual", "series")]
    """The factorization's own variance at the series' average node."""
    residual: Annotated[Smoother, stored("residual")]
    alone: Annotated[Smoother | None, stored("alone")] = None
    odds: Annotated[float, stored("odds")] = 1.0
    """On the series alone, where both have the same variance."""
    kind: Annotated[Literal["process"], stored("kind")] = "process"

    def effect(self, cells: Located, calibration: Calibration, left_out: bool = False) -> Effect | None:
        steps = self.order.steps(cells.index, cells.times)
        series = self.order.places(self.keys, cells.index)
        if not (found := (series >= 0) & ~np.isnan(steps)).any():
            return None
        series, steps = series * found, np.where(found, steps, 0.0)
        residual, alone = (
            self.residual.at(series, steps, left_out),
            self.alone.at(series, steps, left_out) if self.alone else None,
        )
        depths = found * 2 / (1 / (residual.since + 1e-9) + 1 / residual.until + 1e-9)
        # Far past its values, a series alone knows nothing of seasons or growth, and would still be sure.
        powers = np.where(np.isfinite(residual.since + residual.until), calibration.alone_power, -1.0)
        odds = self.odds * np.maximum(depths, 1) ** powers

        def moved(at: Places, before: Predictive) -> tuple[Floats, Floats]:
            m, v, phi = before.m, before.v, before.phi
            mean, variance = blended(
                m, v, phi, self.usual[series[at]], residual.at(at), alone and alone.at(at), odds[at]
            )
            return np.where(found[at], mean, m), np.where(found[at], variance, v + phi)

        return Effect(moved, depths=depths)

    def is_whole(self, shape: tuple[int, ...], axes: Mapping[str, int]) -> bool:
        smoothers = filter(None, (self.residual, self.alone))
        return self.order.is_whole(shape) and self.odds > 0 and all(part.is_whole(axes) for part in smoothers)


def blended(
    m: Floats,
    v: Floats,
    phi: Numbers,
    usual: Floats,
    residual: Smoothed,
    alone: Smoothed | None,
    odds: Numbers,
) -> tuple[Floats, Floats]:
    """The mean and the whole variance, from the factorization's."""
    # More variance than usual, as in a blackout of all the series, has causes that no neighbour shows.
    ordinary = phi + np.minimum(v, usual) + 1e-300
    mean, share = m + residual.mean, residual.share + np.maximum(v - usual, 0) / ordinary
    if alone:
        # Errors of the two are much alike, so weights by their precision would be too even.
        weight = odds / (odds + (alone.share / share) ** 2)
        mean, share = mean + weight * (alone.mean - mean), (1 - weight) * share + weight * alone.share
    return mean, share * ordinary
