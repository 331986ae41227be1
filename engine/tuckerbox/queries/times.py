"""The times of cells whose label in the time mode the model has not seen."""

import numpy as np

from tuckerbox.arrays import UNKNOWN, Floats
from tuckerbox.data.modes import Mode
from tuckerbox.data.timeline import Timeline, is_dated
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


def has_time(model: Model) -> bool:
    return bool(model.predictor.time_rows or _mode_of_times(model))


@derived
def any_timeline(model: Model) -> Timeline:
    """For what needs only the order of the cells, and no fitted time mode."""
    if model.predictor.time_rows:
        return timeline(model)
    if not (mode := _mode_of_times(model)):
        raise InvalidInput(
            'this model has no time mode, so its cells form no series; fit one whose spec has "time": '
            f'{{"mode": NAME}}, NAME being one of {[mode.name for mode in model.modes]}'
        )
    return Timeline.of(mode, model.report.spec.time)


def _mode_of_times(model: Model) -> Mode | None:
    time = model.report.spec.time
    modes = [mode for mode in model.modes if (mode.name == time.mode if time else is_dated(mode))]
    return modes[0] if len(modes) == 1 else None


def span_of(model: Model, since: object, until: object) -> slice:
    """The time mode's labels from `since` up to and with `until`. Either may be None."""
    line = any_timeline(model)

    def ends(name: str, label: object, default: float) -> tuple[float, float]:
        if np.isnan(found := (default, default) if label is None else line.ends_of(label)).any():
            example = line.mode.labels_at(np.array([len(line.mode) - 1]))[0]
            raise InvalidInput(
                f"{name}: {label!r} is no time like those of {line.mode.name!r}, such as {example}"
            )
        return found

    if (start := ends("since", since, -np.inf)[0]) > (end := ends("until", until, np.inf)[1]):
        raise InvalidInput(f"since: {since!r} is after `until`, {until!r}")
    return slice(int(np.searchsorted(line.times, start)), int(np.searchsorted(line.times, end, "right")))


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
