"""A series is the cells that differ only along their order: the time mode, or the modes of `spec.order`."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.observations import fibres
from tuckerbox.formats.stored import stored


@dataclass(frozen=True, eq=False)
class Order:
    modes: Annotated[tuple[int, ...], stored("modes")]
    """The slowest first, as day and then slot."""
    shape: Annotated[tuple[int, ...], stored("shape")]
    """Of the tensor."""
    times: Annotated[Floats | None, stored("times", "times")] = None
    """If the first is the time mode, those of its labels. Other labels are one step apart."""

    def keys(self, index: Ints) -> Ints:
        """Each cell's series, or -1 if one of its labels is not known."""
        digits = index.copy()
        digits[list(self.modes)] = 0
        return np.where((digits >= 0).all(axis=0), fibres(digits, self.shape, self.modes[0]), -1)

    def steps(self, index: Ints, times: Floats | None = None) -> Floats:
        """Where each cell stands in its series, or NaN. `times` serve where a time is no label."""
        first, *inner = (np.where(index[mode] >= 0, index[mode], np.nan) for mode in self.modes)
        if self.times is not None:
            known = index[self.modes[0]] >= 0
            first = np.where(
                known, self.times[index[self.modes[0]] * known], np.nan if times is None else times
            )
        for mode, positions in zip(self.modes[1:], inner, strict=True):
            first = first * self.shape[mode] + positions
        return first

    def places(self, keys: Ints, index: Ints) -> Ints:
        """Of the cells' series among these sorted keys, or -1."""
        places = np.searchsorted(keys, wanted := self.keys(index)) % len(keys)
        return np.where(keys[places] == wanted, places, -1)

    def is_whole(self, shape: tuple[int, ...]) -> bool:
        inside = 0 <= min(self.modes) <= max(self.modes) < len(shape)
        return (
            self.shape == shape and inside and (self.times is None or len(self.times) == shape[self.modes[0]])
        )
