"""Each series' own process: what the factorization leaves, as an AR(1) state plus noise.

    y[s, t] - factorization[s, t] = d[s, t] + noise,    d[s, t] = decay_s d[s, t - 1] + a step

So a gap is bridged by its neighbours, and a forecast starts from the last residuals.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np

from tuckerbox.algebra import autoregression
from tuckerbox.arrays import Floats, Ints
from tuckerbox.formats.stored import stored
from tuckerbox.model.series import Order
from tuckerbox.model.terms import Effect, Located


@dataclass(frozen=True, eq=False)
class SeriesProcess:
    """A node is a cell of a series. Residuals and noise are in units of the state's standard deviation."""

    order: Annotated[Order, stored("order")]
    keys: Annotated[Ints, stored("keys", "series", np.int64)]
    decays: Annotated[Floats, stored("decays", "series")]
    units: Annotated[Floats, stored("units", "series")]
    """That standard deviation, in the linear predictor's units."""
    shares: Annotated[Floats, stored("shares", "series")]
    """The state's, of the variance that the factorization leaves."""
    usual: Annotated[Floats, stored("usual", "series")]
    """That variance, at the series' average node."""
    counts: Annotated[Ints, stored("counts", "series", np.int64)]
    steps: Annotated[Floats, stored("steps", "series_nodes")]
    residuals: Annotated[Floats, stored("residuals", "series_nodes", np.float32)]
    noise: Annotated[Floats, stored("noise", "series_nodes", np.float32)]
    kind: Annotated[Literal["process"], stored("kind")] = "process"

    def effect(self, cells: Located, left_out: bool = False) -> Effect | None:
        steps = self.order.steps(cells.index, cells.times)
        series = np.where(np.isnan(steps), -1, self.order.places(self.keys, cells.index))
        if series.max(initial=-1) < 0:
            return None
        mean, variance = autoregression.posterior(*self._smoothed, series, steps, left_out)
        explained, usual = self.shares[series] * (1 - variance), self.usual[series]
        # More variance than usual, as in a blackout of all the series, has causes that no neighbour shows.
        return Effect(
            mean * self.units[series],
            lambda at, before: before - explained[at] * np.minimum(before, usual[at]),
        )

    def is_whole(self, shape: tuple[int, ...], axes: Mapping[str, int]) -> bool:
        counted = self.counts.min() > 0 and sum(self.counts.tolist()) == axes["series_nodes"]
        positive = min(self.noise.min(), self.decays.min(), self.usual.min()) > 0
        return bool(
            self.order.is_whole(shape)
            and counted
            and positive
            and max(self.decays.max(), self.shares.max()) < 1
        )

    @cached_property
    def _smoothed(self) -> tuple[Ints, Floats, Floats, Floats]:
        starts, steps, decays = np.r_[0, np.cumsum(self.counts)], self.steps.copy(), self.decays.copy()
        sent = autoregression.messages(
            starts, steps, self.residuals.astype(float), self.noise.astype(float), decays
        )
        return starts, steps, sent, decays
