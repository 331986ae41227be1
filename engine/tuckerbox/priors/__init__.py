"""Priors on the rows of a factor."""

from typing import Protocol, Self

import numpy as np

from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.contract import RowSystems
from tuckerbox.inference.update import Update


class Prior(Protocol):
    def update(self, systems: RowSystems, update: Update, old: Floats) -> tuple[Self, Rows, float]:
        """The prior with its own unknowns updated, the new rows, and their misfit (see `Update.rows`)."""

    def penalty(self, rows: Rows) -> float:
        """The prior's part of the objective."""

    def learned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        """With its parameters re-estimated from the rows, or with `rng` drawn anew."""
