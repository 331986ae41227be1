"""How large a series' scores usually are: for each window a Student t, matched far out in their tail."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Ints, Numbers
from tuckerbox.model.calibration import SMALLEST_P
from tuckerbox.queries.monitor.course import WINDOWS
from tuckerbox.queries.monitor.panel import Panel

HEAVIEST = 6.0  # degrees of freedom. Under heavier tails nothing would ever be a fault.
RARE = 0.01  # what a series does more often is its nature
LEAST_FAULTS = 5  # that a short series may have without their setting its scale
BULK = 0.75
LEAST_WINDOWS = 10
POOLED_CELLS = 500  # the weight of the other series in a series' tail


@dataclass(frozen=True, eq=False)
class Tails:
    """Each is (series, WINDOWS). A window that a series is too short for has an infinite scale."""

    scales: Floats
    freedoms: Floats

    @classmethod
    def fit(cls, panel: Panel, scores: Floats, floors: Floats) -> Self:
        """`scores` (WINDOWS, cells) are NaN where they do not count. `floors` are least scales."""
        counts = np.maximum([panel.sums(~np.isnan(row)) for row in scores], 1).T
        levels = 1 - np.clip(LEAST_FAULTS * WINDOWS / counts, RARE, 1 - BULK)
        found = [panel.quantiles(np.abs(row), BULK, levels[:, w]) for w, row in enumerate(scores)]
        bulk, far = np.transpose(found, (1, 2, 0))
        bulk = np.maximum(bulk, floors[:, None] * _reach(0.0, BULK))
        far = np.maximum(far, floors[:, None] * _reach(0.0, levels))
        heaviness = _heaviness(far[:, 0] / bulk[:, 0], levels[:, 0], counts[:, 0])
        heaviness = np.maximum(heaviness, np.minimum(floors, 1) / HEAVIEST)  # small counts are skewed
        # A scale that is known from few windows makes the tail heavier, as Student found.
        inverses = heaviness[:, None] + np.minimum(3 * WINDOWS / counts, 1 / HEAVIEST)
        scales = far / _reach(heaviness[:, None], levels)
        return cls(np.where(counts >= LEAST_WINDOWS * WINDOWS, scales, np.inf), 1 / inverses)

    def limits(self, p: float) -> Floats:
        return np.asarray(-special.stdtrit(self.freedoms, p / 2) * self.scales)

    def p_values(self, series: Ints, scores: Floats) -> Floats:
        """Two-sided, for the first rows of WINDOWS. 1 where there is no score."""
        scales, freedoms = (part[series, : len(scores)].T for part in (self.scales, self.freedoms))
        sizes = np.nan_to_num(np.abs(scores) / scales)
        return np.asarray(np.maximum(2 * special.stdtr(freedoms, -sizes), SMALLEST_P))


def _reach(inverse: Numbers, level: Numbers) -> Floats:
    """A quantile of |t|, by the inverse of its freedom."""
    return np.asarray(special.stdtrit(1 / np.maximum(inverse, 1e-6), (1 + level) / 2))


def _heaviness(ratios: Floats, levels: Floats, counts: Floats) -> Floats:
    """The inverse freedom that gives the quantiles at these levels this ratio to the bulk's."""
    distinct, which = np.unique(levels, return_inverse=True)
    light, heavy = (np.log(_reach(end, distinct) / _reach(end, BULK))[which] for end in (0.0, 1 / HEAVIEST))
    # Each series' own is rough where its two quantiles are close, so the weights follow their distance.
    weights = counts * (heavy - light) ** 2 / 0.04
    own = (np.log(ratios) - light) / (heavy - light + 1e-9)
    pooled = np.average(own.clip(-1, 2), weights=weights + 1e-9)
    pooled = (pooled * weights.sum() + 0.25 * POOLED_CELLS / 10) / (weights.sum() + POOLED_CELLS / 10)
    shares = (weights * own + POOLED_CELLS * pooled) / (weights + POOLED_CELLS)
    return np.asarray(shares.clip(0, 1) / HEAVIEST)
