"""A mode of a tensor, and the way from a caller's label to its position."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tuckerbox.arrays import Ints
from tuckerbox.errors import InvalidInput

Label: TypeAlias = str | int | float | bool | date

UNKNOWN = -1


@dataclass(frozen=True, eq=False)
class Mode:
    """One axis. `labels` are distinct, not null, and sorted by value."""

    name: str
    labels: pa.Array

    def __len__(self) -> int:
        return len(self.labels)

    def position(self, label: object) -> int:
        """The position of one label, or UNKNOWN. 7 and "7" find the same label."""
        return self._positions.get(str(label), UNKNOWN)

    def positions(self, labels: pa.Array | pa.ChunkedArray) -> Ints:
        """`position` for a whole column, as int32."""
        return np.array([self.position(label) for label in labels.to_pylist()], np.int32)

    def labels_at(self, positions: Ints) -> list[Label]:
        return list(self.labels.take(positions).to_pylist())

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {str(label): position for position, label in enumerate(self.labels.to_pylist())}


def mode_number(modes: Sequence[Mode], name: str, field: str) -> int:
    """Which of the modes the request's `field` names."""
    names = [mode.name for mode in modes]
    if name not in names:
        raise InvalidInput(f"{field}: there is no mode {name!r}; the modes are {names}")
    return names.index(name)
