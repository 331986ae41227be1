"""Which columns of a table are modes, and which hold values."""

import re
import unicodedata
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.data import durations
from tuckerbox.data.durations import Duration
from tuckerbox.data.labels import is_text
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import listing, shown
from tuckerbox.readers.options import ReadOptions, split
from tuckerbox.readers.table.buckets import CYCLES
from tuckerbox.readers.table.column_kinds import Column
from tuckerbox.readers.table.shapes import Shape, long_shape, shape_of

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")


class UnclearColumns(InvalidInput):
    """The columns' roles are in doubt, or cannot be as the options have them."""


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Header:
    """A table's column names, found whatever their spaces and letter case."""

    def __init__(self, names: list[str]) -> None:
        self.unnamed = {place for place, name in enumerate(names) if not name.strip(" ,;\t")}
        self.names = [name.strip() or f"column{place + 1}" for place, name in enumerate(names)]
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            self._places.setdefault(folded(name), []).append(place)

    def __contains__(self, name: str) -> bool:
        return folded(name) in self._places

    def find(self, name: str, option: str) -> int:
        alike = self._places.get(folded(name), [])
        places = [place for place in alike if self.names[place] == name] or alike
        if not places:
            raise InvalidInput(
                f"{option}: there is no column {shown(name)}; the columns are {listing(self.names)}"
            )
        if len(places) > 1:
            raise InvalidInput(
                f"{option}: {len(places)} columns are called {shown(name)}; rename all but one"
            )
        return places[0]

    def listing(self, places: list[int]) -> str:
        return listing([self.names[place] for place in places])


@dataclass(frozen=True)
class ModeColumn:
    name: str
    place: int
    bucket: str | None = None


@dataclass(frozen=True)
class Roles:
    modes: list[ModeColumn]
    values: list[int]
    """None for an event log, one for a long table, any number for a wide one."""
    wide: bool
    value_guessed: bool
    time: int | None


def assign_roles(header: Header, first: pa.Table, options: ReadOptions) -> Roles:
    """`first` is the table's first piece."""
    if len(given := [option for option in ("value", "values", "count") if getattr(options, option)]) > 1:
        raise InvalidInput(f"`{given[0]}` and `{given[1]}` both say where the values are; set only one")
    named = [ModeColumn(name, header.find(name, "modes")) for name in split(options.modes)]
    taken = {mode.place for mode in named}
    time = header.find(options.timestamp, "timestamp") if options.timestamp else None
    free = [place for place in free_columns(header, first, options) if place not in taken and place != time]
    columns = [Column(place, name, first, options) for place, name in enumerate(header.names)]
    shape = _shape(header, columns, free, sorted(taken), options)
    values, time = [c.place for c in shape.values], shape.timestamp.place if shape.timestamp else time
    if both := sorted(taken & set(values)):
        raise InvalidInput(f"column {header.listing(both)} cannot be both a mode and the value")
    others = sorted(set(free) - {time, *values, *(column.place for column in shape.unused)})
    modes = named or _default_modes(header, [columns[place] for place in others], shape, options)
    modes = _with_buckets(modes, header, options)
    if time is not None and time in (*values, *(mode.place for mode in modes if not mode.bucket)):
        raise InvalidInput(
            f"timestamp: column {header.listing([time])} cannot also be the value, or a mode without `bucket`"
        )
    return Roles(modes, values, shape.wide, bool(values) and not given and "value" not in header, time)


def free_columns(header: Header, first: pa.Table, options: ReadOptions) -> list[int]:
    return [place for place in range(len(header.names)) if not _is_filler(header, first, place, options)]


def listed_columns(listed: list[str], option: str, header: Header, free: list[int]) -> list[int]:
    """Those that an option lists: by name, as the run `a..z` of the free ones, or as `*` for all of these."""
    runs = (_run(item, option, header, free) for item in split(listed))
    return list(dict.fromkeys(place for run in runs for place in run))


def _is_filler(header: Header, first: pa.Table, place: int, options: ReadOptions) -> bool:
    """What a trailing separator leaves, or the row numbers that pandas adds."""
    column = first.column(place)
    if _PANDAS_INDEX.fullmatch(header.names[place]):
        return pa.types.is_integer(column.type) and not options.values
    if place in header.unnamed and is_text(column):
        return not pc.any(pc.match_substring_regex(column, r"[^\s,;]")).as_py()
    return place in header.unnamed and column.null_count == len(column)


def _shape(
    header: Header, columns: list[Column], free: list[int], taken: list[int], options: ReadOptions
) -> Shape:
    if options.count:
        return Shape([])
    if options.values:
        if "*" in split(options.values) and "*" not in header and not options.modes:
            raise InvalidInput("values=* means every column that is not in `modes`, so set `modes` too")
        if places := listed_columns(options.values, "values", header, free):
            return Shape([columns[place] for place in places], wide=True)
        raise InvalidInput(f"values: no column is left for it; the columns are {listing(header.names)}")
    others, modes = ([columns[place] for place in places] for places in (free, taken))
    if options.value or "value" in header:
        return long_shape(columns[header.find(options.value or "value", "value")], others, modes, options, [])
    if not (shape := shape_of(others, modes, options)):
        raise no_value_column(header)
    if options.header and not shape.wide and any(_NUMBER.fullmatch(value.name) for value in shape.values):
        raise InvalidInput(
            f"the first row ({listing(header.names)}) looks like data, not column names; "
            "set `header=false`. If it does name them, name the column in `value`, or in `values` if it is "
            "a period of a wide table"
        )
    return shape


def no_value_column(header: Header) -> InvalidInput:
    return UnclearColumns(
        f"value: which column holds the values is not clear; set `value` to one of {listing(header.names)} "
        "(or `values` for a wide table, or `count=true` for an event log, with `absent=implicit` to "
        "recommend from it)"
        + ("; if these are several columns, set `delimiter`" if len(header.names) == 1 else "")
    )


def _run(item: str, option: str, header: Header, free: list[int]) -> list[int]:
    if item in header or not (item == "*" or ".." in item):
        return [header.find(item, option)]
    if item == "*":
        return free
    start, stop = sorted(header.find(end.strip(), option) for end in item.split("..", 1))
    return [place for place in free if start <= place <= stop]


def _default_modes(
    header: Header, others: list[Column], shape: Shape, options: ReadOptions
) -> list[ModeColumn]:
    """What follows the value is often a remark on it, unless its name or its dates say otherwise."""
    places, values = [column.place for column in others], [column.place for column in shape.values]
    ask = f"set `modes` to those of {header.listing(places)} that are modes"
    after = [column for column in others if column.place > min(values)] if values else []
    lone_time = [column for column in others if column.dated] if after else []
    keys = all([c] == lone_time or c.word in ("user", "item", "event", "key", "id") for c in after)
    if after and places[0] < max(values) and (options.values or not keys):
        raise UnclearColumns(
            f"modes: columns stand on both sides of the value column {header.listing(values)}; {ask}"
        )
    unnamed = [column.place for column in others if column.place in header.unnamed and not column.dated]
    unnamed += [c.place for c in shape.values if c.place == 0 and 0 in header.unnamed and not c.fractional]
    if options.header and not options.values and unnamed:
        raise UnclearColumns(f"modes: {header.listing(unnamed)} has no name and may be a row number; {ask}")
    return [ModeColumn(column.name, column.place) for column in others]


def _with_buckets(modes: list[ModeColumn], header: Header, options: ReadOptions) -> list[ModeColumn]:
    """A column with several buckets makes a mode of each, named for the unit."""
    units: dict[int, list[str | None]] = {}
    for item in split(options.bucket):
        column, _, unit = item.rpartition(":")
        if not column or not (unit in CYCLES or Duration.parse(unit)):
            raise InvalidInput(
                f"bucket: {shown(item)} is not column:unit with {durations.FORM}, or one of {list(CYCLES)}"
            )
        place = header.find(column, "bucket")
        if place not in (mode.place for mode in modes):
            raise InvalidInput(f"bucket: column {shown(column)} is not a mode; add it to `modes`")
        units.setdefault(place, []).append(unit)
    return [
        ModeColumn(unit if unit and len(units[mode.place]) > 1 else mode.name, mode.place, unit)
        for mode in modes
        for unit in units.get(mode.place) or [None]
    ]
