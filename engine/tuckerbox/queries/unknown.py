"""The labels of a history that the model knows nothing of."""

import numpy as np

from tuckerbox.arrays import Mask
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.queries.cells import Cells
from tuckerbox.queries.times import times_of


def unknown_in_history(model: Model, past: Cells, subject: int, refuse: bool) -> Mask:
    """(n, order). The subject may be new: that is what a history is for."""
    flags = model.predictor.unknown(past.index, times_of(model, past))
    flags[:, subject] = False
    if refuse and flags.any():
        number, mode = np.argwhere(flags)[0]
        raise InvalidInput(
            f"history[{number}].{model.modes[mode].name}: the model has no observation of the label "
            f'{past.labels(mode, np.array([number]))[0]!r}; without "unknown": "error" the prior stands in'
        )
    return flags
