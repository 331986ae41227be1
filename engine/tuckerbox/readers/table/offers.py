"""For a table whose columns are in doubt: its likely readings, as queries tried on its first rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from urllib.parse import urlencode

import pyarrow as pa

from tuckerbox.arguments import quoted
from tuckerbox.data.conforming import WIDE_MODE
from tuckerbox.data.modes import RESERVED_NAMES
from tuckerbox.errors import InvalidInput, TuckerboxError
from tuckerbox.readers.messages import shown
from tuckerbox.readers.options import ReadOptions, split
from tuckerbox.readers.summary import Reading
from tuckerbox.readers.table.column_kinds import SAMPLE_ROWS, Column, may_name_a_measure
from tuckerbox.readers.table.column_roles import Header, free_columns, listed_columns
from tuckerbox.readers.table.keys import are_a_key

Query = dict[str, str]

_MOST_OFFERS, _MOST_TRIALS, _MOST_MODES = 4, 8, 6
_TRIAL_CELLS = 1 << 19


def trial_rows(first: pa.Table) -> int:
    return min(SAMPLE_ROWS, _TRIAL_CELLS // first.num_columns + 1)


def advice(
    header: Header, first: pa.Table, given: ReadOptions, trial: Callable[[ReadOptions], Reading]
) -> str:
    """The end of a refusal. The caller's own options stay in each query."""
    kept = given.model_dump(exclude_defaults=True, include=set(ReadOptions.model_fields))
    kept |= {name: str(flag).lower() for name, flag in kept.items() if isinstance(flag, bool)}
    offers, obstacle = dict[str, str](), ""
    with suppress(TuckerboxError, pa.ArrowException):
        for query in islice(_Readings(header, first[: trial_rows(first)], given).all(), _MOST_TRIALS):
            if not query["modes"]:
                continue
            options = query | kept | {name: query[name] for name in ("unlabelled", "names") if name in query}
            try:
                told = _described(trial(ReadOptions.model_validate(options)))
            except InvalidInput as error:
                obstacle = obstacle or str(error)
                if "ambiguous" not in str(error) or len(first) <= trial_rows(first):
                    continue
                told = "if later rows settle the dates and the decimal mark"
            offers.setdefault(told, urlencode(options, True, safe=",:*"))
    listed = [f"`?{query}` ({told})" for told, query in offers.items()][:_MOST_OFFERS]
    if listed:
        return f". Likely readings: {'; or '.join(listed)}"
    return f". Besides, {obstacle}" if obstacle and not obstacle.startswith(("modes", "value")) else ""


def listed(header: Header, places: list[int], runs: bool = False) -> str:
    """These columns as an option lists them."""
    names = [header.names[place] for place in places]
    if runs and len(places) > 3 and places == [*range(places[0], places[-1] + 1)] and ".." not in names[0]:
        names = [f"{names[0]}..{names[-1]}"]
    return joined(names)


def joined(names: list[str]) -> str:
    return ",".join(quoted(name) if set(name) & set(',"') else name for name in names)


def _described(reading: Reading) -> str:
    summary = reading.summary
    what = "the rows counted" if "count" in summary.read_as else "several columns of values"
    what = shown(summary.read_as["value"]) if "value" in summary.read_as else what
    parts = [f"{what} by {' x '.join(mode.name for mode in summary.modes)}"]
    parts += [f"{m.name} by the {m.bucket.unit}" for m in reading.observations.modes if m.bucket]
    parts += ["to recommend from"] if summary.absent == "implicit" else []
    if summary.repeated and "count" not in summary.read_as:
        fate = {"keep": "are all kept", "sum": "are added up", "mean": "are averaged"}
        parts.append(f"rows of the same cell {fate.get(summary.duplicates, 'give way to the last')}")
    if any(skipped.reason in ("no label", "no time") for skipped in summary.skipped):
        parts.append("losing the rows that lack a label or a time")
    if unused := summary.ignored_columns:
        parts.append(f"without {', '.join(unused[:4])}{' and more' if len(unused) > 4 else ''}")
    return ", ".join(parts)


def _as_a_value(column: Column) -> tuple[bool, int, bool, int]:
    """The likeliest sorts first."""
    rank = {"rating": 0, "amount": 1, "price": 3}.get(column.word or "", 2)
    return bool(column.unix_unit and not column.word), rank, not column.fractional, -column.place


def _may_be_a_level(column: Column) -> bool:
    return column.word in (None, "time") and 4 * len(column.distinct) <= column.rows


class _Readings:
    """The likeliest first."""

    def __init__(self, header: Header, sample: pa.Table, given: ReadOptions) -> None:
        self.header, self.given = header, given
        self.columns = [Column(place, name, sample, given) for place, name in enumerate(header.names)]
        places = free_columns(header, sample, given)
        self.named = [self.columns[header.find(name, "modes")] for name in split(given.modes)]
        value = given.value or ("value" if "value" in header and not (given.count or given.values) else None)
        fixed = [header.find(value, "value")] if value else []
        rest = [place for place in places if self.columns[place] not in self.named]
        self.fixed = [self.columns[p] for p in fixed or listed_columns(given.values, "values", header, rest)]
        self.clock = self.columns[header.find(given.timestamp, "timestamp")] if given.timestamp else None
        taken = {self.clock, *self.fixed}
        free = [c for c in map(self.columns.__getitem__, rest) if c not in taken and len(c.distinct)]
        free = [column for column in free if not self._numbers_rows(column, free)]
        self.numbers = [column for column in free if column.may_be_value]
        self.numbers = self.numbers or [c for c in free[-1:] if c.numeric and c.word == "key"]  # a `target`
        self.keys = [c for c in free if c not in self.numbers and c.name.casefold() != "value"]
        self.headings = [c for c in map(self.columns.__getitem__, rest) if c.named_as_period and c.numeric]

    def all(self) -> Iterator[Query]:
        if self.given.values:
            yield from self._wide(self.fixed)
            return
        if not (self.fixed or self.given.count) and (
            self.headings[1:] or self.headings == self.numbers != []
        ):
            yield from self._wide(self.headings)
            return
        values = [] if self.given.count else self.fixed or sorted(self.numbers, key=_as_a_value)
        logged = bool(self.clock) or any(column.word == "user" for column in self.keys + self.named)
        ids = [column for column in self._modes(self.numbers[-1:]) if column in self.numbers]
        series = [column for column in self.numbers if column not in ids and not column.named_as_total]
        wide = [*self._wide(series, ids)] if values[1:] and not logged else []
        counted = [] if self.fixed else [*self._counted(logged)]
        if sum(c.fractional for c in values) > 1 or (values[2:] and any(c.is_time for c in self.keys)):
            yield from wide
        if any(c.unix_unit and c.mostly_differs for c in self.columns) and not logged and len(values) < 4:
            yield from counted[: not any(column.word == "amount" for column in values)]
        yield from () if self.clock or self.fixed or self.given.count else self._as_matrix()
        for value in values[:1]:
            yield from self._long(value, logged)
        yield from self._by_all(values)
        yield from counted if logged else wide
        for value in values[1:]:
            yield from islice(self._long(value, logged), 1)
        yield from counted

    def _numbers_rows(self, column: Column, free: list[Column]) -> bool:
        """Unless no other column tells one row from another, as in a matrix with its rows' names."""
        unnamed = self.given.header and column.place in self.header.unnamed
        differs = (column.never_repeats and column.rows > 1) or column.mostly_differs
        if column.is_time or not ((unnamed or column.named_as_row_id) and differs):
            return False
        return any(not other.may_be_value for other in free if other is not column)

    def _modes(self, values: list[Column], fewest: int = 1) -> list[Column]:
        """The keys that repeat and are filled in. Whole numbers make up for those that are lacking."""
        if self.named:
            return self.named
        taken = set(values)
        keys = [column for column in self.keys if column not in taken]
        good = [c for c in keys if c.is_time or c.word in ("user", "item") or not c.mostly_differs]
        good = [c for c in good if 2 * c.blanks < c.rows or (values and not self.clock)]
        before = [c for c in good if not values or c.place < values[0].place or c.word not in (None, "time")]
        before += [] if any(c.is_time for c in before) else [c for c in good if c.is_time and c not in before]
        good = before if len(before) >= fewest else good
        whole = [c for c in self.numbers if c not in taken and not (c.fractional or c.word or c.unix_unit)]
        if len(values) == 1:
            front = (column for column in self.numbers if column.place < values[0].place)
            for column in takewhile(_may_be_a_level, front):
                good += [] if are_a_key(good) else [column]
        spare = [column for column in keys + whole if column not in good]
        spare += [
            c for c in self.columns[:1] if c not in (*spare, *good, *values, self.clock) and not c.fractional
        ]
        series = bool(values) and len(good) == 1 and good[0].is_time and good[0].never_repeats
        good += [] if series else spare[: max(fewest - len(good), 0)]
        return sorted(good[:_MOST_MODES], key=lambda column: column.place)

    def _query(self, modes: list[Column], **options: str) -> Query:
        query = options | {"modes": listed(self.header, [column.place for column in modes])}
        blank_rows = min(column.blanks for column in self.columns)
        lacking = [column for column in modes if column.blanks > blank_rows]
        if lacking and self.given.unlabelled == "error":
            query["unlabelled"] = "skip" if any(column.dated for column in lacking) else "keep"
        if not self.given.names and any(column.name in RESERVED_NAMES for column in modes):
            names = [f"{c.name}_label" if c.name in RESERVED_NAMES else c.name for c in modes]
            query["names"] = joined(names + [WIDE_MODE] * ("values" in options))
        return query

    def _as_log(self, modes: list[Column], **options: str) -> Iterator[Query]:
        times = [column for column in self.keys if column.dated and not column.blanks]
        times = times or [c for c in self.keys if c.is_time and c.numeric and c.mostly_differs]
        times = times or [c for c in self.numbers if c.unix_unit and c.name != options.get("value")]
        time = self.clock or max(times, key=lambda column: len(column.distinct), default=None)
        rest = self.named or [
            column
            for column in modes
            if column is not time and not column.is_time and 2 * column.blanks < column.rows
        ]
        if time and len(rest) >= 2 and not self.given.bucket:
            yield self._query(rest, timestamp=time.name, **options)

    def _by_time(self, modes: list[Column], **options: str) -> Iterator[Query]:
        for time in [c for c in modes if c.dated and c.has_clock and not self.given.bucket][:1]:
            unix = {"date_format": time.unix_unit} if time.unix_unit else {}
            yield self._query(modes, bucket=f"{time.name}:hour", **unix, **options)

    def _long(self, value: Column, logged: bool) -> Iterator[Query]:
        modes = self._modes([value], 2)
        amounts = (
            {"absent": "implicit", "duplicates": "sum"} if value.word == "amount" and not self.fixed else {}
        )
        if logged or any(c.unix_unit and c is not value for c in self.numbers):
            yield from self._as_log(modes, value=value.name, **amounts)
        if not self.clock:
            yield self._query(modes, value=value.name)
            keys = [c for c in modes if not (may_name_a_measure(c.name) and c.histogram.heaped)]
            if 2 <= len(keys) < len(modes) and not self.named:
                yield self._query(keys, value=value.name)
        unshared = len(modes) > 1 and any(c.dated and c.mostly_differs for c in modes)
        if unshared and not logged and len(self.numbers) < 2:
            yield from self._by_time(modes, value=value.name)

    def _by_all(self, values: list[Column]) -> Iterator[Query]:
        """With all the other numbers taken for ids, if they are whole."""
        measured = [column for column in values if column.fractional] or values[:1]
        ids = [column for column in self.numbers if column not in measured]
        if len(measured) == 1 and ids and not (self.named or self.clock or any(c.word for c in ids)):
            modes = sorted(self.keys + ids, key=lambda column: column.place)
            yield self._query(modes, value=measured[0].name)

    def _counted(self, logged: bool) -> Iterator[Query]:
        modes = self._modes([], 2)
        timed = any(column.is_time for column in modes)
        logs = list(self._as_log(self._modes([], 2 + timed), count="true"))
        yield from logs
        if not (logs and logged):
            gathered = list(self._by_time(modes, count="true"))
            implicit = {"absent": "implicit"} if logged else {}
            yield from gathered or [self._query(modes, count="true", **implicit)]

    def _as_matrix(self) -> Iterator[Query]:
        """Beside a column that names each row, any column of numbers may hold values, whatever its name."""
        for key in [c for c in self.keys if c.never_repeats and (c.is_time or not c.numeric)][:1]:
            others = [column for column in self.keys + self.numbers if column is not key]
            if len(others) > 1 and all(c.numeric and not c.is_time and c.word != "user" for c in others):
                places = sorted(column.place for column in others if not column.named_as_total)
                yield self._query([key], values=listed(self.header, places, runs=True))

    def _wide(self, values: list[Column], ids: Sequence[Column] = ()) -> Iterator[Query]:
        if len(values) > 1 or self.given.values or values == self.headings != []:
            names = listed(self.header, [column.place for column in values], runs=True)
            modes = self.named or sorted({*self._modes(values), *ids}, key=lambda column: column.place)
            yield self._query(modes, values=names)
