"""The times of cells whose label in the time mode the model has not seen."""

import numpy as np

from tuckerbox.arrays import Floats
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.modes import UNKNOWN
from tuckerbox.queries.cells import Cells
from tuckerbox.queries.derived import derived
from tuckerbox.temporal.timeline import Timeline


@derived
def timeline(model: Model) -> Timeline:
    clock = model.predictor.clock
    if clock is None:
        raise InvalidInput(
            'this model has no time mode, so no forecast; fit one whose spec has "time": {"mode": NAME}, '
            f"NAME being one of {[mode.name for mode in model.modes]}"
        )
    return Timeline.of(model.modes[clock.mode], clock.step)


def time_of(model: Model, label: object) -> float:
    """NaN if the label is no time. A date may be spelled as the uploaded file spelled them."""
    line = timeline(model)
    return line.time_of(line.mode.with_date_read(label))


def times_of(model: Model, cells: Cells) -> Floats | None:
    """NaN where the label is known, or is no time. None if that is so for every cell."""
    clock = model.predictor.clock
    if clock is None or not len(new := np.flatnonzero(cells.index[clock.mode] == UNKNOWN)):
        return None
    times, (labels, codes) = np.full(cells.index.shape[1], np.nan), cells.distinct_labels(clock.mode, new)
    times[new] = np.array([time_of(model, label) for label in labels]).take(codes)
    return times
