"""What a mode's attributes say of each label's row, before any of its cells."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from tuckerbox.algebra import packed
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.formats.stored import stored
from tuckerbox.model.ensemble import Ensemble


@dataclass(frozen=True, eq=False)
class LabelPriors:
    """u_i ~ N(the mean of an unknown label + shift_i, covariance). A chain's draws share their shifts."""

    mode: Annotated[int, stored("mode")]
    new: Annotated[Mask, stored("new")]
    """The labels with attributes and no cells, whose rows are these priors."""
    shifts: Annotated[Floats, stored("shifts")]
    """(I, chains, R)."""
    variances: Annotated[Floats, stored("variances")]
    """(chains, groups, R), of the regression's coefficients, for an update to start from."""
    chains: Annotated[Ints, stored("chains", "members", np.int64)]
    """Each member's."""
    covariances: Annotated[Floats, stored("covariances", "members padded_packed", np.floating)]

    def of(self, positions: Ints | int) -> Floats:
        """(..., members, R): the shifts of these labels."""
        return self.shifts[positions].take(self.chains, axis=-2)

    def covariance(self, member: int | slice = slice(None)) -> Floats:
        """(..., R, R)."""
        return packed.unpack(self.covariances[member, : packed.width(self.shifts.shape[2])])

    def is_whole(self, ensemble: Ensemble) -> bool:
        size, rank, chains = ensemble.sizes[self.mode], ensemble.ranks[self.mode], len(self.variances)
        return bool(
            self.mode >= 0
            and self.new.shape == (size,)
            and self.new.dtype == np.bool_
            and self.shifts.shape == (size, chains, rank)
            and self.variances.shape[2:] == (rank,)
            and self.covariances.dtype == ensemble.dtype
            and 0 <= self.chains.min() <= self.chains.max() < chains
        )
