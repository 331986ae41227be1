"""Priors on the rows of a factor."""

from typing import Protocol, Self

import numpy as np

from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.normal_equations import RowSystems
from tuckerbox.inference.solve import Solver


class Prior(Protocol):
    def update(self, systems: RowSystems, update: Solver, old: Floats) -> tuple[Self, Rows, float]:
        """The prior with its own unknowns updated, the new rows, and their misfit (see `Solver.rows`)."""

    def penalty(self, rows: Rows) -> float:
        """The prior's part of the objective."""

    def learned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        """With its parameters re-estimated from the rows, or with `rng` drawn anew."""
