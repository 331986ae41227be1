"""The term of models stored before format 5: each series' last residual, which fades in its forecasts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from tuckerbox.algebra.random_walk import carried, spread
from tuckerbox.arrays import Floats, Ints
from tuckerbox.formats.stored import stored
from tuckerbox.model.calibration import Calibration
from tuckerbox.model.series import Order
from tuckerbox.model.terms import Effect, Located

LONGER = 5.0  # times as long as the residuals seemed to last, for which the decays were stored


@dataclass(frozen=True, eq=False)
class LastResiduals:
    order: Annotated[Order, stored("order")]
    keys: Annotated[Ints, stored("keys", "series", np.int64)]
    end: Annotated[float, stored("end")]
    levels: Annotated[Floats, stored("levels", "series")]
    decays: Annotated[Floats, stored("decays", "series")]
    steps: Annotated[Floats, stored("steps", "series")]
    """The variance that each gains in one step."""
    kind: Annotated[Literal["last_residuals"], stored("kind")] = "last_residuals"

    def effect(self, cells: Located, calibration: Calibration, left_out: bool = False) -> Effect | None:
        if cells.times is None:
            return None
        series = self.order.places(self.keys, cells.index)
        found = (series >= 0) & (cells.times > self.end)
        decays, ahead = self.decays[series], np.where(found, cells.times - self.end, 0.0)
        added = self.steps[series] * (spread(decays, ahead) - spread(decays**LONGER, ahead))
        means = found * self.levels[series] * carried(decays, ahead)
        return Effect(lambda at, before: (before.m + means[at], before.v + before.phi + added[at]))

    def is_whole(self, shape: tuple[int, ...], axes: Mapping[str, int]) -> bool:
        return self.order.is_whole(shape) and axes["series"] > 0
