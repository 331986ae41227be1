"""Inputs with a known low rank."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations

NAMES = ("user", "item", "context")
CHUNK = 200_000
PLANTED_SEED = 1_000_003  # no fit has it: with a shared seed, its random start would be the true factors


@dataclass(frozen=True)
class Planted:
    """A CP tensor of variance 1, plus noise, seen at `cells` uniformly drawn cells, or at all."""

    shape: tuple[int, ...]
    cells: int | None = None
    rank: int = 16
    noise: float = 0.3

    def scaled(self, share: float) -> Self:
        """This share of the cells, at the same density."""
        shape = tuple(round(size * share ** (1 / len(self.shape))) for size in self.shape)
        return replace(self, shape=shape, cells=self.cells and round(self.cells * share))

    def observations(self) -> Observations:
        rng = np.random.default_rng(1)
        index = self._index(rng)
        values = self.truth(index) + self.noise * rng.standard_normal(index.shape[1])
        modes = tuple(Mode(NAMES[m], pa.array(np.arange(size))) for m, size in enumerate(self.shape))
        return Observations.from_cells(modes, index, values)

    def truth(self, index: Ints) -> Floats:
        rng = np.random.default_rng(PLANTED_SEED)
        factors = [rng.standard_normal((size, self.rank)) for size in self.shape]
        if self.cells is None:
            whole = np.einsum("ir,jr,kr->ijk", *factors, optimize=True)
            return whole[tuple(index)] / math.sqrt(self.rank)
        return cp_at(factors, index) / math.sqrt(self.rank)

    def _index(self, rng: np.random.Generator) -> Ints:
        size = math.prod(self.shape)
        if self.cells is None:
            return np.indices(self.shape, np.int32).reshape(len(self.shape), -1)
        flat = np.sort(rng.choice(size, self.cells, replace=False, shuffle=False))
        return np.array(np.unravel_index(flat, self.shape), np.int32)


def cp_at(factors: list[Floats], index: Ints) -> Floats:
    chunks = np.array_split(index, index.shape[1] // CHUNK + 1, axis=1)
    return np.concatenate([math.prod(map(_rows, factors, chunk)).sum(axis=1) for chunk in chunks])


def table_of(observations: Observations) -> pa.Table:
    """For planted cells, whose labels are their positions."""
    names = [mode.name for mode in observations.modes]
    return pa.table([*observations.index, observations.values], [*names, "value"])


def _rows(factor: Floats, positions: Ints) -> Floats:
    return factor.take(positions, axis=0)
