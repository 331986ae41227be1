"""Rows in one byte an entry. Draws differ by far more than that loses, unless there is hardly any noise."""

from dataclasses import dataclass
from functools import cache
from typing import Annotated, Self

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.formats.stored import stored

LARGEST_CODE = 127


@dataclass(frozen=True, eq=False)
class Quantization:
    """Row i of mode m is centres[m] + steps[i] * units[m] * codes[i], for int8 codes (members, padded R)."""

    centres: Annotated[Floats, stored("centres", "order members padded_rank", np.floating)]
    units: Annotated[Floats, stored("units", "order members padded_rank", np.floating)]
    steps: Annotated[Floats, stored("steps", "rows", np.floating)]

    def __post_init__(self) -> None:
        for array in self.arrays:  # read-only, as when mapped from a file, so that one compiled kernel serves
            array.flags.writeable = False

    @classmethod
    @cache
    def none(cls, dtype: np.dtype) -> Self:
        """What the kernels take beside a table of floats."""
        return cls(np.empty((0, 0, 0), dtype), np.empty((0, 0, 0), dtype), np.empty(0, dtype))

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats]:
        return self.centres, self.units, self.steps

    def encoded(self, rows: Floats, mode: int) -> tuple[Ints, Floats]:
        """The codes and the steps of rows (n, members, padded R). Each row's codes span their whole range."""
        units = self.units[mode]
        scores = (rows - self.centres[mode]) * np.divide(1, units, out=0 * units, where=units > 0)
        steps = np.abs(scores).max(axis=(1, 2)) / LARGEST_CODE
        scores /= np.where(steps > 0, steps, 1)[:, None, None]
        return np.rint(scores, out=scores).astype(np.int8), steps
