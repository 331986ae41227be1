"""A dataset's cells among a model's labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import pyarrow as pa

from tuckerbox import supervision
from tuckerbox.arrays import UNKNOWN, Floats, Ints
from tuckerbox.data.merge import moved
from tuckerbox.data.observations import Observations
from tuckerbox.data.sorting import places_in
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.queries.cells import Cells, from_table
from tuckerbox.queries.times import times_of

BATCH = 1 << 19


@dataclass(frozen=True, eq=False)
class Matched:
    model: Model
    cells: Observations
    name: str
    """For messages."""
    order: list[int]
    """The dataset's number for each of the model's modes."""

    @classmethod
    def of(cls, model: Model, cells: Observations, name: str) -> Self:
        names, given = [mode.name for mode in model.modes], [mode.name for mode in cells.modes]
        if sorted(names) != sorted(given):
            raise InvalidInput(
                f"dataset: it has the modes {given} and {name} has {names}; upload it with the options that "
                "the model's own data had"
            )
        return cls(model, cells, name, [given.index(each) for each in names])

    @cached_property
    def positions(self) -> list[Ints]:
        """By the model's mode, the position there of each of the dataset's labels."""
        theirs = (self.cells.modes[number].labels for number in self.order)
        return [mode.positions(labels) for mode, labels in zip(self.model.modes, theirs, strict=True)]

    def moved(self, index: Ints) -> Ints:
        return moved(index, self.positions, self.order)

    def asked(self, index: Ints) -> Cells:
        """These cells of the dataset, as a request would bring them."""
        columns = {
            mode.name: pa.DictionaryArray.from_arrays(at, mode.labels)
            for mode, at in zip(self.cells.modes, index, strict=True)
        }
        return from_table(self.model.modes, pa.table(columns))

    def located(self, index: Ints) -> tuple[Ints, Floats | None]:
        """Their positions in the model, and their times where those are no labels of it."""
        cells = self.asked(index)
        return cells.index, times_of(self.model, cells)

    @cached_property
    def counts(self) -> dict[str, int]:
        """The cells that the model holds, and those with a label that only its prior can answer for."""
        held = unknown = 0
        for start in range(0, len(self.cells.values), BATCH):
            supervision.check()
            index, times = self.located(self.cells.index[:, start : start + BATCH])
            held += int((places_in(self.model.observations.index, index) != UNKNOWN).sum())
            unknown += int(self.model.predictor.unknown(index, times).any(axis=1).sum())
        return {"held": held, "unknown": unknown}
