"""About how much memory answers take, for `supervision.reserve`."""

import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox import spill
from tuckerbox.data.labels import is_text
from tuckerbox.model import Model
from tuckerbox.queries.cache import derived

AS_TEXT = 12
"""A streamed batch against its own size: it is worked out, and its text waits beside the last batch's."""

_OBJECT_BYTES = 400


@derived
def label_bytes(model: Model, mode: int) -> int:
    """In a column, of the mode's longest label."""
    labels = model.modes[mode].labels
    return 8 + (pc.max(pc.binary_length(labels.cast(pa.large_string()))).as_py() if is_text(labels) else 0)


def piece_bytes(model: Model, each: int) -> int:
    """Of work that takes `each` for a cell, and goes through the training cells a piece at a time."""
    return each * min(len(model.observations.values), spill.PIECE)


def row_bytes(model: Model, numbers: int) -> int:
    """Of a table's row that has a label of each mode, and so many numbers."""
    return sum(label_bytes(model, mode) for mode in range(len(model.modes))) + 8 * numbers


def item_bytes(model: Model, mode: int) -> int:
    """Of a label and its score, as Python's objects and then as JSON."""
    return _OBJECT_BYTES + 3 * label_bytes(model, mode)
