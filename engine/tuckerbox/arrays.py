"""Names for the array types that the engine passes around."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[Any]  # float32 or float64: contractions run in either
Ints: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]
Numbers: TypeAlias = Floats | float
Places: TypeAlias = Ints | slice  # some of a list of cells

UNKNOWN = -1  # as a position: a label that the mode lacks


def concatenated(parts: Sequence[Floats]) -> Floats:
    """Without copying a single part."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
