"""What is kept of a finished run, or of one draw."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Blocks, Rows
from tuckerbox.inference.priors import Prior
from tuckerbox.inference.sweep import State
from tuckerbox.likelihoods.slices import Slice


@dataclass(frozen=True, eq=False)
class Member:
    blocks: Blocks
    priors: tuple[Prior, ...]
    slices: tuple[Slice, ...]
    label_noise: tuple[Floats, ...]
    loss: float

    @classmethod
    def of(cls, state: State, dtype: DTypeLike = np.float64) -> Self:
        blocks, cell_set = state.blocks, state.cell_set
        shifted = zip(cell_set.slices, blocks.shifts.tolist(), strict=True)
        slices = tuple(replace(part, offset=part.offset + shift) for part, shift in shifted)
        bare = tuple(Rows(rows.mean.astype(dtype, copy=False), rows.covariance) for rows in blocks.rows)
        return cls(replace(blocks, rows=bare), state.priors, slices, cell_set.label_noise, cell_set.loss)
