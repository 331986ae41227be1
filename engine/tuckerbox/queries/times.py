"""The times of cells whose label in the time mode the model has not seen."""

import numpy as np

from tuckerbox.arrays import UNKNOWN, Floats
from tuckerbox.data.timeline import Timeline
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.queries.cache import derived
from tuckerbox.queries.cells import Cells


@derived
def timeline(model: Model) -> Timeline:
    time_rows = model.predictor.time_rows
    if time_rows is None:
        raise InvalidInput(
            'this model has no time mode, so no forecast; fit one whose spec has "time": {"mode": NAME}, '
            f"NAME being one of {[mode.name for mode in model.modes]}"
        )
    return Timeline.on(model.modes[time_rows.mode], time_rows.calendar)


def time_of(model: Model, label: object) -> float:
    """NaN if the label is no time of the model's calendar."""
    return float(timeline(model).times_of([label])[0])


def times_of(model: Model, cells: Cells) -> Floats | None:
    """NaN where the label is known, or is no time. None if that is so for every cell."""
    time_rows = model.predictor.time_rows
    if time_rows is None or not len(new := np.flatnonzero(cells.index[time_rows.mode] == UNKNOWN)):
        return None
    times, (labels, codes) = np.full(cells.index.shape[1], np.nan), cells.distinct_labels(time_rows.mode, new)
    times[new] = timeline(model).times_of(labels).take(codes)
    return times
