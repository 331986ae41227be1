"""The term that turns the factorization's forecast of a series into a combination with the series' own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.formats.stored import stored
from tuckerbox.model.calibration import Calibration
from tuckerbox.model.series import Order
from tuckerbox.model.terms import Effect, Located


@dataclass(frozen=True, eq=False)
class SeriesForecast:
    """Tables by series and by step ahead. Further ahead, their last `period` steps repeat."""

    order: Annotated[Order, stored("order")]
    keys: Annotated[Ints, stored("keys", "forecast_series", np.int64)]
    end: Annotated[float, stored("end")]
    period: Annotated[int, stored("period")]
    means: Annotated[Floats, stored("means", "forecast_series steps_ahead")]
    variances: Annotated[Floats, stored("variances", "forecast_series steps_ahead")]
    growth: Annotated[float, stored("growth")]
    """The power of the steps ahead by which variances go on growing: 1 for a random walk."""
    spikes: Annotated[Ints | None, stored("spikes", "order spikes", np.int32)] = None
    """The cells that it was not made from, which a small update leaves out again."""
    kind: Annotated[Literal["forecast"], stored("kind")] = "forecast"

    def effect(self, cells: Located, calibration: Calibration, left_out: bool = False) -> Effect | None:
        if cells.times is None:
            return None
        series = self.order.places(self.keys, cells.index)
        if not (covered := (series >= 0) & (cells.times > self.end)).any():
            return None
        means, variances = self.at(series, np.where(covered, cells.times - self.end, 1.0))
        means *= covered
        return Effect(
            lambda at, before: (
                before.m + means[at],
                np.where(covered[at], variances[at], before.v + before.phi),
            ),
            covered,
        )

    def at(self, series: Ints, ahead: Floats) -> tuple[Floats, Floats]:
        """The means and the variances this many steps after `end`."""
        horizon, columns = self.means.shape[1], np.maximum(np.rint(ahead), 1).astype(np.int64) - 1
        columns = np.where(columns < horizon, columns, horizon - 1 - (horizon - 1 - columns) % self.period)
        variances = self.variances[series, columns] * np.maximum(ahead / horizon, 1) ** self.growth
        return self.means[series, columns], variances

    def is_whole(self, shape: tuple[int, ...], axes: Mapping[str, int]) -> bool:
        if self.spikes is not None and not (
            len(self.spikes) == len(shape) and ((self.spikes.T >= 0) & (shape > self.spikes.T)).all()
        ):
            return False
        return bool(
            self.order.is_whole(shape) and 0 < self.period <= axes["steps_ahead"] and self.variances.min() > 0
        )
