"""The scale on which a series' noise is about even: its values, their roots or their logarithms."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.queries.monitor.panel import Panel

PLAIN, ROOT, LOG = range(3)
LEAST_GAIN = 0.03  # in log likelihood for each cell. Series that are linear in each other should stay so.
POOLED_CELLS = 100  # the weight of the other series in a series' choice
LARGEST = 1e60  # units
FARTHEST = 1e10  # once transformed, so that rounding does not swallow what a wild value is compared with


@dataclass(frozen=True, eq=False)
class Transforms:
    """By series. Each is odd, so it takes a value of either sign."""

    kinds: Ints
    units: Floats
    """Roots and logarithms are of 1 + value / unit."""
    resolutions: Floats
    """The least difference that its values can show."""

    @classmethod
    def of(cls, panel: Panel) -> Self:
        """Those under which the changes from step to step are likeliest, as Laplace variables."""
        values, series = panel.values, panel.series
        typical = panel.quantiles(np.where(values != 0, np.abs(values), np.nan), 0.5)[0]
        changes = np.abs(panel.changes(values))
        smallest = panel.quantiles(np.where(changes > 0, changes, np.nan), 0.0)[0]
        whole = panel.sums(values != np.rint(values)) == 0
        # One that has changed only by a fault does not show its resolution.
        resolutions = np.where(whole, 1.0, np.clip(smallest, 1e-9 * typical, 0.01 * typical)) + 1e-300
        plain = cls(np.zeros(len(whole), np.intp), np.maximum(resolutions, typical / 10), resolutions)
        losses = np.empty((3, len(whole)))
        for kind in PLAIN, ROOT, LOG:
            tried = replace(plain, kinds=plain.kinds + kind)
            steps = tried.steps(series, values)
            sizes = np.hypot(panel.changes(tried.forward(series, values)), steps / 2)
            sizes = np.minimum(sizes, panel.quantiles(sizes, 0.99)[0, series])
            losses[kind] = np.log(panel.means(sizes, panel.places > 0))
            losses[kind] -= panel.sums(np.log(steps)) / panel.lengths
        losses -= losses[PLAIN]
        own = panel.lengths / (panel.lengths + POOLED_CELLS)
        losses = own * losses + (1 - own) * np.median(losses, axis=1, keepdims=True)
        losses[PLAIN] -= LEAST_GAIN
        return replace(plain, kinds=np.where(panel.quantiles(values, 0.1)[0] >= 0, losses.argmin(0), PLAIN))

    def forward(self, series: Ints, values: Floats) -> Floats:
        kinds, size = self.kinds[series], self._sizes(series, values)
        curved = np.where(kinds == ROOT, 2 * np.sqrt(1 + size) - 2, np.log1p(size))
        return np.asarray(np.sign(values) * np.where(kinds == PLAIN, size, curved).clip(max=FARTHEST))

    def inverse(self, series: Ints, numbers: Floats) -> Floats:
        kinds, size = self.kinds[series], np.abs(numbers)
        curved = np.where(kinds == ROOT, size + size**2 / 4, np.expm1(np.minimum(size, np.log(LARGEST))))
        return np.asarray(np.sign(numbers) * np.where(kinds == PLAIN, size, curved) * self.units[series])

    def steps(self, series: Ints, values: Floats) -> Floats:
        """What one resolution comes to at these values."""
        slopes = (1 + self._sizes(series, values)) ** (-self.kinds[series] / 2)
        return np.asarray(slopes * (self.resolutions / self.units)[series])

    def bends(self, series: Ints, values: Floats) -> Floats:
        """The inverse's second derivative over its first, at these values."""
        kinds = self.kinds[series]
        return np.asarray(
            np.where(kinds == ROOT, 0.5 / np.sqrt(1 + self._sizes(series, values)), kinds == LOG)
        )

    def _sizes(self, series: Ints, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray(np.minimum(np.abs(values) / self.units[series], LARGEST))
