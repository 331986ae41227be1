"""What a refit starts from: the cells that a model holds, and the spec that it was asked for."""

from dataclasses import replace

import numpy as np

from tuckerbox.appending.labels import Labeller
from tuckerbox.arrays import UNKNOWN, Mask
from tuckerbox.data.attributes import rows_of_labels
from tuckerbox.data.labels import label_values, meaning
from tuckerbox.data.merge import merge
from tuckerbox.data.modes import Mode, mode_number
from tuckerbox.data.observations import Observations
from tuckerbox.data.stamps import DateLabels, seconds_of
from tuckerbox.data.subsets import Labels, events_since, only_labels, what_is_left
from tuckerbox.data.timeline import Timeline, is_dated
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.planning.update import within
from tuckerbox.spec import AnySpec, AutoSpec, Time


def refit_of(
    model: Model,
    more: Observations | None,
    since: str | float | None,
    forgotten: Labels,
    spec: AnySpec | None,
) -> tuple[Observations, AnySpec]:
    """The spec loses what it says of labels that are gone."""
    spec = spec or _spec_of(model)
    cells = _cells_of(model, more, since, forgotten, spec)
    return cells, within(spec, cells, model.predictor.by)


def _spec_of(model: Model) -> AnySpec:
    """For a model whose request is not known: a new search if it came from one, or else its own spec."""
    spec = model.report.spec
    if not model.report.selection:
        return spec
    time = spec.time and Time(mode=spec.time.mode, timezone=spec.time.timezone)
    return AutoSpec(time=time, roles=spec.roles, seed=spec.seed, wild_values=spec.wild_values)


def _cells_of(
    model: Model, more: Observations | None, since: str | float | None, forgotten: Labels, spec: AnySpec
) -> Observations:
    cells = (
        merge(replace(model.observations, modes=model.modes), more).observations
        if more
        else model.observations
    )
    cells = what_is_left(cells, forgotten)
    if since is None:
        return cells
    if cells.events:
        cells, time = events_since(cells, seconds_of(since, "since")), None
    else:
        time = _time_mode(cells, spec.time or model.report.spec.time)
        kept = [np.ones(size, bool) for size in cells.shape]
        kept[time] = _not_before(replace(cells.modes[time], timezone=model.modes[time].timezone), since)
        cells = only_labels(cells, kept)
    if not len(cells.values):
        raise InvalidInput(f"since: the model holds no rows from {since} on")
    return _without_idle_labels(cells, time)


def _time_mode(cells: Observations, time: Time | None) -> int:
    if time:
        return mode_number(cells.modes, time.mode, "spec.time.mode")
    if len(dated := [number for number, mode in enumerate(cells.modes) if is_dated(mode)]) != 1:
        raise InvalidInput(
            "since: the model has no `timestamp` and no time mode to go by; "
            'name one in "spec": {"time": {"mode": NAME}}'
        )
    return dated[0]


def _not_before(mode: Mode, since: str | float) -> Mask:
    if (calendar := Timeline.of(mode).calendar).dated:
        labels = DateLabels(mode.labels, mode.timezone, calendar.spelling)
        if (start := Labeller(mode, calendar, zeros=False).stamps([since])).valid[0]:
            clock = labels.clock(np.r_[start.moments, labels.stamps.moments])
            return np.asarray(labels.stamps.instants(clock) >= start.instants(clock))
    elif isinstance(number := meaning(since), int | float):
        return np.asarray(np.asarray(label_values(mode.labels)) >= number)
    raise InvalidInput(
        f"since: {since!r} is no time of the mode {mode.name!r}; write it like {str(mode.labels[-1])!r}"
    )


def _without_idle_labels(cells: Observations, time: int | None) -> Observations:
    """A label with no cell in the window goes, unless it has attributes. Times stay, as the calendar's."""
    modes, kept = [], []
    for number, (mode, used) in enumerate(zip(cells.modes, cells.used_labels, strict=True)):
        used = used | (number == time)
        unseen = (rows_of_labels(mode) != UNKNOWN) & ~(used & mode.seen)
        modes.append(replace(mode, unseen=unseen))
        kept.append(used | unseen)
    return only_labels(replace(cells, modes=tuple(modes)), kept)
