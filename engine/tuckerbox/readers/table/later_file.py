"""The options that give a later file's columns the roles that they have in a model."""

from tuckerbox.data.conforming import WIDE_MODE
from tuckerbox.data.observations import Observations
from tuckerbox.readers.options import ReadOptions
from tuckerbox.readers.table.column_kinds import names_a_period
from tuckerbox.readers.table.column_roles import Header, folded
from tuckerbox.readers.table.offers import joined, listed
from tuckerbox.readers.upload import KnownColumns

_ROLE_OPTIONS = ("modes", "value", "values", "count", "timestamp", "names")


def known_columns(own: Observations) -> KnownColumns:
    wide = not own.headings.value
    series = [label for m in own.modes if wide and m.name == WIDE_MODE for label in m.labels.to_pylist()]
    return KnownColumns(
        modes=[mode.name for mode in own.modes],
        left_out=[column.name for column in own.left_out],
        series=[*map(str, series)],
        headings=own.headings,
        counted=own.counts_rows and not own.headings.value,
        buckets={mode.name: mode.bucket for mode in own.modes if mode.bucket},
        absent=own.absent,
    )


def with_known_roles(
    options: ReadOptions, known: KnownColumns, header: Header, free: list[int]
) -> ReadOptions:
    """As they are, if they give roles themselves or the header is not that of the model's table."""
    value, timestamp = known.headings.value, known.headings.timestamp
    modes = [name for name in known.modes if name != WIDE_MODE or name in header]
    needed = [*modes, *filter(None, [value, timestamp])]
    if any(getattr(options, name) for name in _ROLE_OPTIONS) or not all(name in header for name in needed):
        return options
    # Joining the model leaves these out again, once it has seen that they still tell no rows apart.
    modes += [name for name in known.left_out if name in header]
    placed = {*map(folded, [*needed, *modes, *known.headings.unused])}
    rest = [place for place in free if folded(header.names[place]) not in placed]
    roles: dict[str, object] = {"modes": [joined(modes)], "timestamp": timestamp}
    if known.counted or known.absent == "implicit":  # values to evaluate may be only some of the cells
        roles["absent"] = options.absent or known.absent
    if known.buckets and not options.bucket:
        roles["bucket"] = [joined([f"{name}:{bucket.unit}" for name, bucket in known.buckets.items()])]
        roles["timezone"] = options.timezone or next(iter(known.buckets.values())).timezone
    if not rest and (value or known.counted):
        return options.model_copy(update=roles | {"value": value, "count": known.counted})
    series = set(known.series)
    if rest and series and all(header.names[p] in series or names_a_period(header.names[p]) for p in rest):
        return options.model_copy(update=roles | {"values": [listed(header, rest)]})
    return options
